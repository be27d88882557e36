#!/usr/bin/env python3
"""Print each account's jobs, waits and GPU-hours from the folder of a run.

usage: read_results.py RUN_DIR        (after: pip install polars)
"""

import sys
from pathlib import Path

import polars as pl


def by_account(folder: Path) -> pl.DataFrame:
    # Times are seconds, and are empty for what never happened. Names stay text even if they look like numbers.
    jobs = pl.read_csv(folder / "jobs.csv", schema_overrides={"account": pl.String}, infer_schema_length=None)
    usage = pl.read_csv(folder / "usage.csv", schema_overrides={"account": pl.String}, infer_schema_length=None)
    wait_hours = (pl.col("start") - pl.col("eligible")) / 3600
    waits = jobs.group_by("account").agg(jobs=pl.len(), mean_wait_hours=wait_hours.mean(),
                                         p95_wait_hours=wait_hours.quantile(0.95, "linear"))
    hours = usage.group_by("account").agg(gpu_hours=pl.col("gpu_hours_allocated").sum())
    return waits.join(hours, on="account", how="left").sort("account")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    print(by_account(Path(sys.argv[1])))
