//! The tables that a live run adds to its folder. docs/live.md describes their columns.

use std::io;

use super::results::devices;
use crate::io::{Cell, Sheet, write_table};
use crate::model::{Ledger, LiveRecord, Run};

pub fn samples(record: &LiveRecord, sheet: &mut dyn Sheet) -> io::Result<()> {
    write_table(
        sheet,
        record.samples.iter(),
        &[
            ("time", &|sample| Cell::time(sample.time)),
            ("wall_seconds", &|sample| Cell::Real(Some(sample.wall_seconds))),
            ("uuid", &|sample| Cell::text(&record.devices[sample.device].uuid)),
            ("memory_used_mib", &|sample| Cell::Whole(sample.reading.memory_used_mib.map(|mib| mib as i64))),
            ("utilisation_percent", &|sample| Cell::Whole(sample.reading.utilisation_percent.map(i64::from))),
            ("card_watts", &|sample| Cell::Real(sample.reading.card_watts)),
            ("card_joules", &|sample| Cell::Real(sample.reading.card_joules)),
        ],
    )
}

pub fn comparison(
    Run { site, trace, ledger: live }: Run,
    record: &LiveRecord,
    sheet: &mut dyn Sheet,
) -> io::Result<()> {
    let simulated = &record.simulated;
    let start = |ledger: &Ledger, job| Cell::time(ledger.last_attempt(job).map(|attempt| attempt.start));
    let end = |ledger: &Ledger, job| Cell::time(ledger.last_attempt(job).map(|attempt| attempt.end));
    let gpus = |ledger: &Ledger, job| {
        Cell::text(
            ledger
                .last_attempt(job)
                .map(|attempt| devices(&site.cluster, ledger.holdings_of(attempt)))
                .unwrap_or_default(),
        )
    };
    write_table(
        sheet,
        live.jobs.ids(),
        &[
            ("id", &|&job| Cell::text(trace.id_of(job))),
            ("name", &|&job| Cell::text(trace.name_of(job))),
            ("live_outcome", &|&job| Cell::text(live.jobs[job].outcome.name())),
            ("live_start", &|&job| start(live, job)),
            ("live_end", &|&job| end(live, job)),
            ("live_gpus", &|&job| gpus(live, job)),
            ("simulated_outcome", &|&job| Cell::text(simulated.jobs[job].outcome.name())),
            ("simulated_start", &|&job| start(simulated, job)),
            ("simulated_end", &|&job| end(simulated, job)),
            ("simulated_gpus", &|&job| gpus(simulated, job)),
            ("overhead_seconds", &|job| Cell::Real(record.overheads.get(job).copied())),
        ],
    )
}
