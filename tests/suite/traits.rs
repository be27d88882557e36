//! Exports and site files with one awkward trait each, from `tests/inputs`. Each right value is worked out from the files.

use std::collections::{BTreeMap, BTreeSet};

use crate::support::{Desk, Row, number, repository};

fn input(name: &str) -> Desk {
    let desk = Desk::new();
    desk.copy(&repository().join("tests/inputs").join(name), ".");
    desk
}

fn completed(jobs: &BTreeMap<String, Row>) -> usize {
    jobs.values().filter(|job| job["outcome"] == "completed").count()
}

fn wait(job: &Row) -> i64 {
    number(job, "start") - number(job, "submit")
}

#[test]
fn gpu_hours_are_those_that_the_rows_of_this_cluster_held() {
    for (name, hours) in
        [("gpus-per-node-halved", 8.0), ("unequal-nodes", 6.0), ("other-cluster-rows", 2.0), ("resized-job", 28.0)]
    {
        let desk = input(&format!("history/{name}"));
        desk.run("--slurm .");
        let found = desk.summary()["hardware"]["card_hours_allocated"].as_f64().unwrap();
        assert!((found - hours).abs() < 0.05, "{name}: {found}");
    }
}

#[test]
fn a_bar_inside_a_field_stays_in_that_field() {
    assert!(wait(&input("history/bar-in-constraint").run("--slurm .")["second"]) <= 120);
    assert_eq!(completed(&input("history/bar-in-two-fields").run("--slurm .")), 2);
}

#[test]
fn start_and_end_settle_what_elapsed_means() {
    for (name, trace, longest) in
        [("elapsed-as-hours-and-minutes", "sacct.csv", 12_600), ("elapsed-contradicts-end", "sacct.txt", 3600)]
    {
        let desk = input(&format!("history/{name}"));
        desk.run(&format!("hw.toml --trace {trace}"));
        let run_times = desk.rows("jobs.csv").into_iter().map(|job| number(&job, "end") - number(&job, "start"));
        assert_eq!(run_times.max(), Some(longest), "{name}");
    }
}

#[test]
fn a_record_without_gpus_gives_no_verdict_on_their_use() {
    let found = input("history/no-gpus-recorded-trusted").json("validate --slurm . --out out");
    assert!(found["verdict"]["use_of_hardware"].is_null(), "{found}");
}

#[test]
fn a_job_that_states_no_memory_does_not_take_a_whole_node() {
    let summary = input("history/no-memory-stated").json("run s.toml --out out");
    assert!(summary["wait_seconds"]["mean"].as_f64().unwrap() < 60.0);
}

#[test]
fn a_node_that_is_drained_today_runs_the_jobs_that_it_ran() {
    let desk = input("history/node-drained-today");
    desk.run("--slurm .");
    assert!(desk.rows("jobs.csv").iter().any(|job| job["nodes"].split(',').any(|node| node == "r1")));
}

#[test]
fn one_odd_row_does_not_cost_the_rest() {
    let summary = input("history/one-odd-row").json("run site.toml --trace log.txt --out out");
    assert!(summary["jobs"]["total"].as_u64().unwrap() >= 8);
}

#[test]
fn the_time_zone_applies_to_our_own_trace() {
    let summary = input("history/own-trace-time-zone")
        .json("run hw.toml --trace jobs.csv --timezone America/Chicago --from '2026-03-02 09:00' --out out");
    assert_eq!(summary["wait_seconds"]["jobs"], 4);
}

#[test]
fn a_runaway_job_does_not_stretch_the_period() {
    let summary = input("history/runaway-job").json("run --slurm . --out out");
    assert!((0.75..1.0).contains(&summary["hardware"]["card_share_allocated"].as_f64().unwrap()));
}

#[test]
fn users_whose_names_were_cut_or_are_not_in_utf_8_are_never_merged() {
    assert!(input("history/truncated-names").refuse("run hw.toml --trace wide.txt --out out").contains("alexandr+"));
    let desk = input("history/windows-1252");
    desk.run("hw.toml --trace jobs.csv");
    assert_eq!(desk.rows("jobs.csv").iter().map(|job| &job["user"]).collect::<BTreeSet<_>>().len(), 2);
}

#[test]
fn a_job_that_held_all_of_a_nodes_memory_is_billed_as_recorded() {
    let desk = input("history/whole-node-memory");
    desk.run("--slurm .");
    assert_eq!(desk.rows("jobs.csv")[0]["billing"], "71");
}

#[test]
fn a_dump_may_add_a_qos_and_set_a_priority_threshold() {
    for name in ["site/dump-adds-qos", "site/dump-min-priority"] {
        assert_eq!(completed(&input(name).run("--slurm . --trace jobs.txt")), 2, "{name}");
    }
}

#[test]
fn dynamic_nodes_and_includes_in_subfolders_count() {
    for name in ["site/dynamic-beside-static-nodes", "site/include-in-subfolder"] {
        assert_eq!(input(name).json("check --slurm .")["gpus"], 8, "{name}");
    }
}

#[test]
fn slices_tell_which_a100_a_node_has() {
    let desk = input("site/mig-on-a100-80gb");
    desk.run("--slurm . --trace jobs.txt");
    assert_eq!(desk.summary()["hardware"]["installed_cards"], 4);
    assert!(!desk.json("check --slurm .")["findings"].to_string().contains("L18"));
}

#[test]
fn the_limits_of_a_relative_qos_are_percentages() {
    let jobs = input("site/relative-qos").run("--slurm . --trace jobs.txt");
    assert!((3500..=3700).contains(&wait(&jobs["second"])));
}

/// PyArrow wrote this file, with a timestamp, a duration, an 8-bit integer and a dictionary as its columns.
#[test]
fn parquet_columns_are_read_by_their_types() {
    let desk = input("history/typed-parquet");
    desk.run("hw.toml --trace jobs.parquet");
    let job = &desk.rows("jobs.csv")[1];
    assert_eq!(number(job, "submit"), 1_772_445_600, "2 March 2026 at 10:00 UTC");
    assert_eq!(number(job, "end") - number(job, "start"), 7200);
    assert_eq!((job["user"].as_str(), job["gpus"].split(',').count()), ("b", 2));
}

/// PyArrow wrote this file in two row groups, with dates, decimals and bytes, and columns that no trace uses:
/// a list, a struct, a time of day and a 16-bit float.
#[test]
fn parquet_columns_of_other_types_are_read_or_passed_over() {
    let desk = input("history/typed-parquet");
    desk.succeed("convert other-types.parquet --out out/trace.csv");
    let rows = desk.rows("trace.csv");
    let jobs: Vec<_> =
        rows.iter().map(|job| (number(job, "submit"), number(job, "run_time"), job["user"].as_str())).collect();
    let (monday, tuesday) = (1_772_409_600, 1_772_496_000);
    assert_eq!(jobs, [(monday, 60, "ann"), (monday, 7200, r"m\xfcller"), (tuesday, 30, r"m\xf6ller")]);
}
