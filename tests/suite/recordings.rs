//! gresim beside recordings of real Slurm, by the rules of tests/oracle/README.md.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use crate::support::{Desk, Row, by_name, number, read_rows, repository};

type Schedule = BTreeMap<String, Row>;

const INPUTS: [&str; 12] = [
    "slurm.conf",
    "gres.conf",
    "accounts.cfg",
    "qos.txt",
    "jobs.txt",
    "steps.txt",
    "reservations.txt",
    "t0.txt",
    "topology.conf",
    "job_submit.lua",
    "delays.txt",
    "commands.txt",
];
const SLACK_S: i64 = 4;

fn folders_in(folder: &Path) -> Vec<PathBuf> {
    let mut folders: Vec<_> = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    folders.sort();
    folders
}

pub fn cases() -> Vec<PathBuf> {
    folders_in(&repository().join("tests/oracle/cases")).iter().flat_map(|version| folders_in(version)).collect()
}

pub fn is_mix(case: &Path) -> bool {
    case.file_name().unwrap().to_string_lossy().starts_with("mix-")
}

/// gresim is shown the inputs alone, never the recording.
fn simulate(case: &Path, flags: &str) -> (Desk, Schedule) {
    let desk = Desk::new();
    for name in INPUTS.into_iter().filter(|name| case.join(name).exists()) {
        desk.write(name, fs::read(case.join(name)).unwrap());
    }
    let version = case.parent().unwrap().file_name().unwrap().display();
    let jobs = desk.run(&format!("--slurm . --trace jobs.txt --slurm-version {version} {flags}"));
    (desk, jobs)
}

fn recordings(case: &Path) -> Vec<Schedule> {
    let is_recording = |path: &PathBuf| path.file_name().unwrap().to_string_lossy().starts_with("expected");
    folders_in(case).into_iter().filter(is_recording).map(|path| by_name(read_rows(&path))).collect()
}

fn near(real: &Row, ours: &Row, column: &str, seconds: i64) -> bool {
    match (real[column].parse::<i64>(), ours[column].parse::<i64>()) {
        (Ok(real), Ok(ours)) => (real - ours).abs() <= seconds,
        (real, ours) => real.is_err() && ours.is_err(),
    }
}

fn agrees(real: &Row, ours: &Row) -> bool {
    let placed_alike = ["partition", "nodes", "gpus", "billing"].iter().all(|&column| real[column] == ours[column]);
    real["outcome"] == ours["outcome"]
        && (real["start"].is_empty()
            || (placed_alike && near(real, ours, "start", SLACK_S) && near(real, ours, "end", SLACK_S)))
}

#[test]
fn every_job_of_a_directed_case_does_what_it_did_in_slurm() {
    let mut faults = Vec::new();
    for case in cases().iter().filter(|case| !is_mix(case)) {
        let (real, (_, ours)) = (recordings(case), simulate(case, "--no-report"));
        assert!(ours.keys().eq(real[0].keys()), "{}", case.display());
        let wrong = ours.iter().filter(|(name, job)| !real.iter().any(|real| agrees(&real[*name], job)));
        faults.extend(wrong.map(|(name, job)| format!("{}: {name}: {job:?}", case.display())));
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn a_mix_agrees_with_slurm_nearly_as_well_as_slurm_does_with_itself() {
    let share_near = |a: &Schedule, b: &Schedule| {
        a.iter().filter(|(name, job)| near(job, &b[*name], "start", 15)).count() as f64 / a.len() as f64
    };
    let mean_wait = |jobs: &Schedule| {
        let waits: Vec<_> = jobs
            .values()
            .filter(|job| !job["start"].is_empty())
            .map(|job| number(job, "start") - number(job, "submit"))
            .collect();
        waits.iter().sum::<i64>() as f64 / waits.len() as f64
    };
    for case in cases().iter().filter(|case| is_mix(case)) {
        let (real, (_, ours)) = (recordings(case), simulate(case, "--no-report"));
        let pairs = (0..real.len()).flat_map(|a| (0..a).map(move |b| (a, b)));
        let own = pairs.map(|(a, b)| share_near(&real[a], &real[b])).fold(1.0, f64::min);
        let share = real.iter().map(|real| share_near(real, &ours)).sum::<f64>() / real.len() as f64;
        assert!(share >= own - 0.15, "{}: {share} against {own}", case.display());
        let (least, most) = real
            .iter()
            .map(mean_wait)
            .fold((f64::MAX, 0.0_f64), |(least, most), wait| (least.min(wait), most.max(wait)));
        assert!((0.85 * least..=1.15 * most).contains(&mean_wait(&ours)), "{}", case.display());
    }
}

/// How many jobs waited in `real`, and for how many of those `other` has the same reason.
fn reasons_shared(real: &Schedule, other: &Schedule) -> (usize, usize) {
    // scontrol prints some reasons as sentences.
    let name_of = |job: &Row| match job["reason"].split(',').next().unwrap() {
        sentence if sentence.starts_with("Nodes_required") => "Resources".to_owned(),
        sentence if sentence.starts_with("Job's_account") => "AccountNotAllowed".to_owned(),
        name => name.to_owned(),
    };
    let has_waited = |job: &&Row| {
        job["outcome"] == "pending"
            || job["start"].parse().is_ok_and(|start: i64| start - number(job, "submit") > SLACK_S)
    };
    let waited = || real.values().filter(has_waited);
    (waited().count(), waited().filter(|job| name_of(job) == name_of(&other[&job["name"]])).count())
}

#[test]
fn nine_in_ten_jobs_that_waited_in_a_directed_case_have_slurms_reason() {
    let counts = cases()
        .into_iter()
        .filter(|case| !is_mix(case))
        .map(|case| reasons_shared(&recordings(&case)[0], &simulate(&case, "").1));
    let (waited, same) = counts.fold((0, 0), |all, one| (all.0 + one.0, all.1 + one.1));
    println!("{same} of {waited} reasons agree");
    assert!(waited > 200 && same * 10 >= waited * 9, "{same} of {waited}");
}

/// Slurm itself repeats under 90% of a mix's reasons, so the rule for a mix's starts applies.
#[test]
fn reasons_in_a_mix_agree_nearly_as_well_as_slurms_do_with_each_other() {
    let share = |a: &Schedule, b: &Schedule| {
        Some(reasons_shared(a, b)).map(|(waited, same)| same as f64 / waited as f64).unwrap()
    };
    for case in cases().iter().filter(|case| is_mix(case)) {
        let (real, (_, ours)) = (recordings(case), simulate(case, ""));
        let own = (0..real.len())
            .flat_map(|a| (0..a).map(move |b| (a, b)))
            .map(|(a, b)| share(&real[a], &real[b]))
            .fold(1.0, f64::min);
        let agreement = real.iter().map(|real| share(real, &ours)).sum::<f64>() / real.len() as f64;
        println!("{}: reasons {agreement:.2}, and Slurm against itself {own:.2}", case.display());
        assert!(agreement >= own - 0.15, "{}", case.display());
    }
}

#[test]
fn each_task_of_a_step_sees_the_devices_that_it_saw_in_slurm() {
    let mut tasks = 0;
    for case in cases().iter().filter(|case| case.join("steps.txt").exists()) {
        let key =
            |row: &Row| ["name", "step", "task", "node", "cuda_visible_devices"].map(|column| row[column].clone());
        let keyed = |rows: Vec<Row>| {
            rows.into_iter()
                .filter(|row| row["step"] != "batch")
                .map(|row| (key(&row), row))
                .collect::<BTreeMap<_, _>>()
        };
        let (real, ours) =
            (keyed(read_rows(&case.join("visible.csv"))), keyed(simulate(case, "--no-report").0.rows("steps.csv")));
        assert_eq!(ours.keys().collect::<Vec<_>>(), real.keys().collect::<Vec<_>>(), "{}", case.display());
        assert!(real.iter().all(|(key, task)| near(task, &ours[key], "start", SLACK_S)), "{}", case.display());
        tasks += real.len();
    }
    assert!(tasks >= 26);
}

/// The fields of each line in each `# offset N` snapshot.
fn snapshots(path: &Path, split: fn(&str) -> Vec<String>) -> BTreeMap<i64, Vec<Vec<String>>> {
    let text = fs::read_to_string(path).unwrap();
    let snapshot =
        |text: &str| (text.lines().next().unwrap().parse().unwrap(), text.lines().skip(2).map(split).collect());
    text.split("# offset ").skip(1).map(snapshot).collect()
}

#[derive(Default, Debug)]
struct Compared {
    usage: usize,
    usage_within_2_percent: usize,
    factors: usize,
    priorities: usize,
}

/// Slurm's timers drift by up to this much, which is over 2% of a job that has only just started.
const DRIFT_S: f64 = 2.0;

/// Usage must be within 2%, or else within the drift of the jobs that had just started. Fair Tree's factors, and the
/// priorities under it, must be equal. The classic factors follow usage itself, so they are compared where it
/// agrees, and to about the same share.
fn compare_shares_and_priorities(case: &Path, compared: &mut Compared) {
    let sshare = snapshots(&case.join("sshare.txt"), |line| line.trim().split('|').map(String::from).collect());
    let sprio = snapshots(&case.join("sprio.txt"), |line| line.split_whitespace().map(String::from).collect());
    let times: Vec<_> = sshare.keys().map(i64::to_string).collect();
    let (desk, jobs) = simulate(case, &format!("--no-report --priorities-at {}", times.join(",")));
    let (shares, priorities, sacct) =
        (desk.rows("shares.csv"), desk.rows("priorities.csv"), fs::read_to_string(case.join("sacct.txt")).unwrap());
    let is_classic = desk.read("slurm.conf").contains("NO_FAIR_TREE");
    for (&time, real) in &sshare {
        let at = format!("{} at {time}", case.display());
        let own = |fields: &[String]| {
            shares
                .iter()
                .find(|row| number(row, "time") == time && row["account"] == fields[0] && row["user"] == fields[1])
                .unwrap()
        };
        let is_recent = |job: &&Row| job["start"].parse().is_ok_and(|start: i64| (time - 100..time).contains(&start));
        let drift =
            DRIFT_S * jobs.values().filter(is_recent).map(|job| number(job, "billing")).max().unwrap_or(0) as f64;
        let mut usage_agrees = true;
        for fields in real {
            let usage = fields[4].parse::<f64>().unwrap();
            // sshare cuts usage to a whole number.
            let error = (own(fields)["usage"].parse::<f64>().unwrap() - usage).abs() - 1.0;
            assert!(error <= (0.02 * usage).max(drift), "{at}: {fields:?} against {:?}", own(fields));
            usage_agrees &= error <= 0.02 * usage;
            compared.usage += 1;
            compared.usage_within_2_percent += usize::from(error <= 0.02 * usage);
        }
        if is_classic && !usage_agrees {
            continue;
        }
        let is_equal = |real: f64, ours: &str| {
            (ours.parse::<f64>().unwrap() - real).abs() <= if is_classic { 0.025 * real } else { 1e-6 }
        };
        for fields in real.iter().filter(|fields| !fields[1].is_empty()) {
            assert!(
                is_equal(fields[7].parse().unwrap(), &own(fields)["fair_share"]),
                "{at}: {fields:?} against {:?}",
                own(fields)
            );
            compared.factors += 1;
        }
        for fields in &sprio[&time] {
            let name =
                sacct.lines().map(|row| row.split('|').collect::<Vec<_>>()).find(|row| row[1] == fields[0]).unwrap()[2];
            let own = priorities
                .iter()
                .find(|row| number(row, "time") == time && row["name"] == name && row["partition"] == fields[1]);
            // Newer releases print the account between the user and the priority.
            let priority = fields[3..].iter().find_map(|field| field.parse().ok()).unwrap();
            assert!(own.is_some_and(|own| is_equal(priority, &own["priority"])), "{at}: {fields:?} against {own:?}");
            compared.priorities += 1;
        }
    }
}

#[test]
fn usage_factors_and_priorities_are_those_of_sshare_and_sprio() {
    let mut compared = Compared::default();
    cases()
        .iter()
        .filter(|case| !is_mix(case) && case.join("sshare.txt").exists())
        .for_each(|case| compare_shares_and_priorities(case, &mut compared));
    println!("{compared:?}");
    assert!(compared.usage > 1000 && compared.factors > 500 && compared.priorities > 150);
}
