//! `gresim forecast`: starts that follow from time limits by hand or were recorded from real Slurm, and what it may know.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::support::{Desk, repository};

const HEADER: &str =
    "JobID|User|Account|Partition|Submit|Eligible|Start|End|Elapsed|Timelimit|State|ReqTRES|AllocTRES|NodeList\n";
const CONF: &str = "SelectType=select/cons_tres\nGresTypes=gpu\nAccountingStorageTRES=gres/gpu
NodeName=n[1-2] CPUs=8 RealMemory=9000 Gres=gpu:2\nPartitionName=gpu Nodes=n1 Default=YES MaxTime=2-0
PartitionName=spare Nodes=n2 MaxTime=2-0\n";
/// 12:00 UTC on 30 December 2026.
const NOON: i64 = 1_798_632_000;
const HOUR: i64 = 3600;

/// A job of two GPUs. Its times are hours from noon, and an end without a start is a cancellation.
fn row(id: u32, user: &str, submit: i64, start: Option<i64>, end: Option<i64>, limit: i64) -> String {
    let date = |hours: Option<i64>| {
        let time = hours.and_then(|hours| chrono::DateTime::from_timestamp(NOON + hours * HOUR, 0));
        time.map_or("Unknown".into(), |time| time.format("%Y-%m-%dT%H:%M:%S").to_string())
    };
    let (asked, elapsed) = ("cpu=1,gres/gpu=2,mem=1000M,node=1", start.map_or(0, |start| end.unwrap_or(0) - start));
    let (held, node) = if start.is_some() { (asked, "n1") } else { ("", "None assigned") };
    let state = match (start, end) {
        (None, None) => "PENDING",
        (None, Some(_)) => "CANCELLED",
        (Some(_), None) => "RUNNING",
        _ => "COMPLETED",
    };
    let [submit, start, end] = [Some(submit), start, end].map(date);
    format!(
        "{id}|{user}|lab|gpu|{submit}|{submit}|{start}|{end}|{elapsed:02}:00:00|{limit:02}:00:00|{state}|{asked}|{held}|{node}\n"
    )
}

fn site(rows: &[String]) -> Desk {
    let desk = Desk::new();
    desk.write("site/slurm.conf", CONF).write("site/sacct.txt", [HEADER, &rows.concat()].concat());
    desk
}

/// Job 1 has 6 of its 10 hours left, and two jobs of 8 hours wait behind it.
fn short_queue() -> Vec<String> {
    vec![row(1, "ann", -4, Some(-4), None, 10), row(2, "bob", -3, None, None, 8), row(3, "cat", -2, None, None, 8)]
}

fn by_id(answer: &Value) -> BTreeMap<&str, &Value> {
    answer["jobs"].as_array().unwrap().iter().map(|job| (job["id"].as_str().unwrap(), job)).collect()
}

/// In seconds from noon.
fn wait(job: &Value, figure: &str) -> i64 {
    job["start"][figure].as_i64().unwrap() - NOON
}

#[test]
fn on_limits_each_job_waits_for_the_limits_before_it_and_without_history_the_range_is_wide() {
    let desk = site(&short_queue());
    let answer = desk.json("forecast --slurm site --out out");
    let jobs = by_id(&answer);
    assert_eq!((answer["at"].as_i64(), jobs.len()), (Some(NOON), 2));
    for (id, hours) in [("2", 6), ("3", 14)] {
        assert!((0..=180).contains(&(wait(jobs[id], "on_limits") - hours * HOUR)), "{answer}");
        assert!(wait(jobs[id], "p10") < wait(jobs[id], "p50") && wait(jobs[id], "p50") <= wait(jobs[id], "p90"));
    }
    assert!(wait(jobs["2"], "p10") < 2 * HOUR && wait(jobs["2"], "p90") >= 6 * HOUR, "{answer}");
    assert_eq!(jobs["2"]["in_the_way"], "1");
    assert!(answer["notes"].to_string().contains("too little history"));
    assert_eq!(desk.rows("forecast.csv")[1]["on_limits"], jobs["3"]["start"]["on_limits"].to_string());
}

#[test]
fn a_running_job_is_expected_to_end_when_its_users_earlier_ones_did() {
    // Each day ann's job took 5 of its 10 hours. Today's has run for 4.
    let earlier =
        (1..=40).map(|day| row(100 + day as u32, "ann", -4 - 24 * day, Some(-4 - 24 * day), Some(1 - 24 * day), 10));
    let answer = site(&earlier.rev().chain(short_queue()).collect::<Vec<_>>()).json("forecast --slurm site");
    assert!((0..=600).contains(&(wait(by_id(&answer)["2"], "p50") - HOUR)), "{answer}");
}

#[test]
fn nothing_after_the_moment_changes_a_forecast() {
    let past: Vec<_> =
        (1..=9).map(|day| row(day as u32, "ann", -24 * day, Some(-24 * day), Some(day - 24 * day), 10)).rev().collect();
    let with =
        |later: &[String]| site(&[&past[..], later].concat()).json("forecast --slurm site --at 2026-12-30T12:00");
    let as_exported = with(&[row(11, "ann", -4, Some(-4), None, 10), row(12, "bob", -3, None, None, 8)]);
    let soon = [row(11, "ann", -4, Some(-4), Some(1), 10), row(12, "bob", -3, Some(1), Some(2), 8)];
    let never = [
        row(11, "ann", -4, Some(-4), Some(6), 10),
        row(12, "bob", -3, None, Some(3), 8),
        row(13, "dan", 1, Some(6), Some(9), 8),
    ];
    assert_eq!(by_id(&as_exported).len(), 1);
    assert_eq!((with(&soon), with(&never)), (as_exported.clone(), as_exported));
}

#[test]
fn a_new_job_gets_its_start_the_change_that_helps_or_the_reason_for_never() {
    let desk = site(&short_queue());
    let answer = desk.json("forecast --slurm site --user ann --submit '--gres=gpu:2 --mem=1G -t 8:00:00'");
    assert!((0..=180).contains(&(wait(&answer["jobs"][0], "on_limits") - 22 * HOUR)), "{answer}");
    assert_eq!(answer["changes"][0]["options"][0], "--partition=spare");
    assert!(wait(&answer["changes"][0], "p50") <= 60);
    let impossible = desk.json("forecast --slurm site --user ann --submit '--gres=gpu:3'");
    assert!(
        impossible["jobs"][0]["start"]["p50"].is_null() && impossible["jobs"][0]["never_starts_because"].is_string()
    );
}

#[test]
fn explain_gives_the_story_and_the_forecast_of_a_waiting_job() {
    let desk = site(&short_queue());
    desk.run("--slurm site");
    let story = desk.succeed("explain out 3").0;
    assert!(story.contains("It should start") && story.contains("the jobs ahead of it"), "{story}");
}

/// `tests/oracle/queue` has snapshots of Slurm 22.05 with a full queue, and the starts that followed.
#[test]
fn starts_on_limits_are_those_of_real_slurm() {
    let desk = Desk::new();
    desk.copy(&repository().join("tests/oracle/queue"), "queue");
    let starts = desk.read("queue/starts.txt");
    let real: BTreeMap<_, _> = starts
        .lines()
        .filter_map(|line| Some((line.split('|').next()?, line.rsplit('|').next()?.parse::<i64>().ok()?)))
        .collect();
    for folder in ["plain", "keyed"] {
        let answer = desk.json(&format!("forecast --slurm queue/{folder}"));
        let mut jobs = by_id(&answer);
        assert_eq!(jobs.remove("10").unwrap()["never_starts_because"], "JobHeldUser");
        assert_eq!(jobs.len(), 8);
        for (id, job) in jobs {
            // A job whose begin time has come may have to wait for the main scheduler's next minute.
            let tolerance = if job["cause"] == "deferred" { 60 } else { 4 };
            assert!((job["start"]["on_limits"].as_i64().unwrap() - real[id]).abs() <= tolerance, "{job}");
        }
    }
    let keyed = desk.read("queue/keyed/queue.txt");
    assert!(
        ["alice", "carol", "sweep", "gpu_bio", "gpu_rtx", "|h1|"].iter().all(|name| !keyed.contains(name)),
        "{keyed}"
    );
}
