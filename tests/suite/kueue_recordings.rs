//! The recordings of real Kueue in `tests/oracle/kueue`, judged by the rules of the README there.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use rayon::prelude::*;

use crate::support::{Desk, Row, by_name, number, read_rows, repository};

type Schedule = BTreeMap<String, Row>;

const TOLERANCE: i64 = 4;
const MIX_TOLERANCE: i64 = 15;

fn cases() -> PathBuf {
    repository().join("tests/oracle/kueue/cases/0.19")
}

/// With the columns of a recording.
fn simulate(case: &Path) -> Schedule {
    let desk = Desk::new();
    let [cluster, jobs] = ["cluster.yaml", "jobs.yaml"].map(|name| fs::read_to_string(case.join(name)).unwrap());
    let grace = jobs.split("terminationGracePeriodSeconds").nth(1).unwrap_or("0");
    let stop_time = grace.split(|letter: char| !letter.is_ascii_digit()).find(|digits| !digits.is_empty()).unwrap();
    desk.write("site/cluster.yaml", cluster).write("site/jobs.yaml", &jobs);
    let (mut schedule, admissions) =
        (desk.run(&format!("--kueue site --set kueue.stop_time={stop_time}s")), desk.rows("admissions.csv"));
    for (name, row) in &mut schedule {
        let evicted =
            admissions.iter().filter(|admission| admission["name"] == *name && !admission["eviction"].is_empty());
        let evictions: Vec<_> =
            evicted.map(|admission| format!("{}@{}", admission["eviction"], admission["released"])).collect();
        row.extend([("evictions".into(), evictions.join(";")), ("queue".into(), row["account"].clone())]);
    }
    schedule
}

fn evictions(row: &Row) -> Vec<(&str, &str)> {
    row["evictions"].split(';').filter_map(|eviction| eviction.split_once('@')).collect()
}

fn is_near(real: &str, ours: &str, tolerance: i64) -> bool {
    real.parse::<i64>()
        .ok()
        .zip(ours.parse::<i64>().ok())
        .map_or(real == ours, |(real, ours)| (real - ours).abs() <= tolerance)
}

fn agrees(real: &Row, ours: &Row) -> bool {
    let same_names =
        |column: &str| real[column].split(',').collect::<BTreeSet<_>>() == ours[column].split(',').collect();
    let same_run = || {
        ["admitted", "start", "end"].iter().all(|&column| is_near(&real[column], &ours[column], TOLERANCE))
            && ["queue", "flavors", "nodes"].into_iter().all(same_names)
    };
    let [theirs, mine] = [real, ours].map(evictions);
    real["outcome"] == ours["outcome"]
        && (real["start"].is_empty() || same_run())
        && theirs.len() == mine.len()
        && theirs.iter().zip(&mine).all(|(a, b)| a.0 == b.0 && is_near(a.1, b.1, TOLERANCE))
}

fn judge_mix(recordings: &[Schedule], ours: &Schedule) -> bool {
    let share_near = |real: &Schedule, other: &Schedule| {
        real.iter().filter(|&(name, row)| is_near(&row["start"], &other[name]["start"], MIX_TOLERANCE)).count() as f64
            / real.len() as f64
    };
    let is_within = |figure: &dyn Fn(&Schedule) -> f64, margin: f64| {
        recordings.iter().any(|real| figure(ours) >= figure(real) * (1.0 - margin))
            && recordings.iter().any(|real| figure(ours) <= figure(real) * (1.0 + margin))
    };
    let mean_wait = |all: &Schedule| {
        all.values().map(|row| number(row, "start") - number(row, "submit")).sum::<i64>() as f64 / all.len() as f64
    };
    let pairs = recordings.iter().flat_map(|one| recordings.iter().map(move |other| share_near(one, other)));
    let share = recordings.iter().map(|real| share_near(real, ours)).sum::<f64>() / recordings.len() as f64;
    share >= pairs.fold(1.0, f64::min) - 0.15
        && is_within(&mean_wait, 0.15)
        && is_within(&|all| all.values().map(|row| evictions(row).len()).sum::<usize>() as f64, 0.25)
}

#[test]
fn every_recorded_case_agrees() {
    let cases: Vec<_> = fs::read_dir(cases()).unwrap().map(|entry| entry.unwrap().path()).collect();
    let differs = |case: &&PathBuf| {
        let files = ["expected.csv", "expected.2.csv", "expected.3.csv"].map(|name| case.join(name));
        let recordings: Vec<_> =
            files.iter().filter(|path| path.exists()).map(|path| by_name(read_rows(path))).collect();
        let ours = simulate(case);
        match case.file_name().unwrap().to_string_lossy().starts_with("mix-") {
            true => !judge_mix(&recordings, &ours),
            false => !recordings[0].keys().all(|name| recordings.iter().any(|real| agrees(&real[name], &ours[name]))),
        }
    };
    let failed: Vec<_> = cases.par_iter().filter(differs).collect();
    assert!(cases.len() >= 50 && failed.is_empty(), "tests/oracle/kueue/compare shows how these differ: {failed:#?}");
}

#[test]
fn validate_agrees_with_the_workloads_that_a_cluster_kept() {
    let (desk, case) = (Desk::new(), cases().join("random-1"));
    let read = |name: &str| fs::read(case.join(name)).unwrap();
    desk.write("site/cluster.yaml", read("cluster.yaml")).write("site/workloads.yaml", read("workloads.txt"));
    let verdict = desk.json("validate --kueue site --out out")["verdict"].clone();
    assert_eq!([&verdict["single_jobs"], &verdict["use_of_hardware"]], [true, true], "{verdict}");
    let (real, ours) = (by_name(read_rows(&case.join("expected.csv"))), by_name(desk.rows("jobs.csv")));
    for (name, row) in real.iter().filter(|(_, row)| row["outcome"] == "completed") {
        let [theirs, mine] = [row, &ours[name]].map(|row| number(row, "start") - number(row, "submit"));
        assert!((theirs - mine).abs() <= TOLERANCE, "{name} waited {theirs} s, and here {mine} s");
    }
}
