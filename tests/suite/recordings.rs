//! gresim beside recordings of real Slurm, by the rules of tests/oracle/README.md.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use crate::support::{Desk, Row, by_name, number, read_rows, repository};

type Schedule = BTreeMap<String, Row>;

const INPUTS: [&str; 8] = ["slurm.conf", "gres.conf", "accounts.cfg", "qos.txt", "jobs.txt", "steps.txt", "reservations.txt", "t0.txt"];
const SLACK_S: i64 = 4;

fn folders_in(folder: &Path) -> Vec<PathBuf> {
    let mut folders: Vec<_> = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    folders.sort();
    folders
}

fn cases() -> Vec<PathBuf> {
    folders_in(&repository().join("tests/oracle/cases")).iter().flat_map(|version| folders_in(version)).collect()
}

fn is_mix(case: &Path) -> bool {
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
    real["outcome"] == ours["outcome"] && (real["start"].is_empty() || (placed_alike && near(real, ours, "start", SLACK_S) && near(real, ours, "end", SLACK_S)))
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
    let share_near = |a: &Schedule, b: &Schedule| a.iter().filter(|(name, job)| near(job, &b[*name], "start", 15)).count() as f64 / a.len() as f64;
    let mean_wait = |jobs: &Schedule| {
        let waits: Vec<_> = jobs.values().filter(|job| !job["start"].is_empty()).map(|job| number(job, "start") - number(job, "submit")).collect();
        waits.iter().sum::<i64>() as f64 / waits.len() as f64
    };
    for case in cases().iter().filter(|case| is_mix(case)) {
        let (real, (_, ours)) = (recordings(case), simulate(case, "--no-report"));
        let pairs = (0..real.len()).flat_map(|a| (0..a).map(move |b| (a, b)));
        let own = pairs.map(|(a, b)| share_near(&real[a], &real[b])).fold(1.0, f64::min);
        let share = real.iter().map(|real| share_near(real, &ours)).sum::<f64>() / real.len() as f64;
        assert!(share >= own - 0.15, "{}: {share} against {own}", case.display());
        let (least, most) = real.iter().map(mean_wait).fold((f64::MAX, 0.0_f64), |(least, most), wait| (least.min(wait), most.max(wait)));
        assert!((0.85 * least..=1.15 * most).contains(&mean_wait(&ours)), "{}", case.display());
    }
}

#[test]
fn nine_in_ten_jobs_that_waited_have_slurms_reason() {
    // scontrol prints some reasons as sentences.
    let name_of = |reason: &str| match reason.split(',').next().unwrap() {
        sentence if sentence.starts_with("Nodes_required") => "Resources".to_owned(),
        sentence if sentence.starts_with("Job's_account") => "AccountNotAllowed".to_owned(),
        name => name.to_owned(),
    };
    for mixes in [false, true] {
        let (mut waited, mut wrong) = (0, Vec::new());
        for case in cases().iter().filter(|case| is_mix(case) == mixes) {
            let (real, (_, ours)) = (by_name(read_rows(&case.join("expected.csv"))), simulate(case, ""));
            let has_waited = |job: &&Row| job["outcome"] == "pending" || (!job["start"].is_empty() && !near_submit(job));
            for job in real.values().filter(has_waited) {
                waited += 1;
                let own = &ours[&job["name"]]["reason"];
                if name_of(&job["reason"]) != *own {
                    wrong.push(format!("{} {}: {own}, not {}", case.display(), job["name"], job["reason"]));
                }
            }
        }
        println!("{} of {waited} reasons agree{}", waited - wrong.len(), if mixes { " in mixes" } else { "" });
        assert!(waited > 100 && wrong.len() * 10 <= waited, "{} of {waited}\n{}", wrong.len(), wrong.join("\n"));
    }
}

fn near_submit(job: &Row) -> bool {
    number(job, "start") - number(job, "submit") <= SLACK_S
}

#[test]
fn each_task_of_a_step_sees_the_devices_that_it_saw_in_slurm() {
    let mut tasks = 0;
    for case in cases().iter().filter(|case| case.join("steps.txt").exists()) {
        let key = |row: &Row| ["name", "step", "task", "node", "cuda_visible_devices"].map(|column| row[column].clone());
        let keyed = |rows: Vec<Row>| rows.into_iter().filter(|row| row["step"] != "batch").map(|row| (key(&row), row)).collect::<BTreeMap<_, _>>();
        let (real, ours) = (keyed(read_rows(&case.join("visible.csv"))), keyed(simulate(case, "--no-report").0.rows("steps.csv")));
        assert_eq!(ours.keys().collect::<Vec<_>>(), real.keys().collect::<Vec<_>>(), "{}", case.display());
        assert!(real.iter().all(|(key, task)| near(task, &ours[key], "start", SLACK_S)), "{}", case.display());
        tasks += real.len();
    }
    assert!(tasks >= 26);
}

/// The lines of each `# offset N` snapshot, after its header.
fn snapshots(path: &Path) -> Vec<(i64, Vec<String>)> {
    let text = fs::read_to_string(path).unwrap();
    let snapshot = |text: &str| (text.lines().next().unwrap().parse().unwrap(), text.lines().skip(2).map(String::from).collect());
    text.split("# offset ").skip(1).map(snapshot).collect()
}

/// Directed cases under multifactor priority, run with a snapshot wherever Slurm's was taken.
fn with_snapshots(file: &'static str) -> impl Iterator<Item = (PathBuf, Desk, Vec<(i64, Vec<String>)>)> {
    cases().into_iter().filter(move |case| !is_mix(case) && case.join(file).exists()).map(move |case| {
        let real = snapshots(&case.join(file));
        let times: Vec<_> = real.iter().map(|(time, _)| time.to_string()).collect();
        let (desk, _) = simulate(&case, &format!("--no-report --priorities-at {}", times.join(",")));
        (case, desk, real)
    })
}

#[test]
fn usage_and_fair_share_factors_are_those_of_sshare() {
    let (mut compared, mut faults) = (0, Vec::new());
    for (case, desk, real) in with_snapshots("sshare.txt") {
        let ours = desk.rows("shares.csv");
        let is_by_rank = !desk.read("slurm.conf").contains("NO_FAIR_TREE") && !desk.read("slurm.conf").contains("DEPTH_OBLIVIOUS");
        for (time, line) in real.iter().flat_map(|(time, lines)| lines.iter().map(move |line| (*time, line))) {
            let fields: Vec<_> = line.trim().split('|').collect();
            let own = ours.iter().find(|row| number(row, "time") == time && row["account"] == fields[0] && row["user"] == fields[1]).unwrap();
            let (usage, own_usage) = (fields[4].parse::<f64>().unwrap(), own["usage"].parse::<f64>().unwrap());
            // sshare cuts usage to a whole number. The classic factors are continuous in usage, so they share its 2%.
            let usage_agrees = (own_usage - usage).abs() <= 0.02 * usage + 1.0;
            let factors = fields[7].parse::<f64>().ok().zip(own["fair_share"].parse::<f64>().ok());
            if !usage_agrees || factors.is_some_and(|(real, ours)| (real - ours).abs() > if is_by_rank { 1e-6 } else { 0.02 * real }) {
                faults.push(format!("{} at {time}: {} {} {} {}, not {own:?}", case.display(), fields[0], fields[1], fields[4], fields[7]));
            }
            compared += 1;
        }
    }
    println!("{} of {compared} rows of sshare agree", compared - faults.len());
    assert!(compared > 500 && faults.is_empty(), "{} of {compared}\n{}", faults.len(), faults.join("\n"));
}

#[test]
fn priorities_are_those_of_sprio() {
    let (mut compared, mut faults) = (0, Vec::new());
    for (case, desk, real) in with_snapshots("sprio.txt") {
        let (ours, sacct) = (desk.rows("priorities.csv"), fs::read_to_string(case.join("sacct.txt")).unwrap());
        for (time, line) in real.iter().flat_map(|(time, lines)| lines.iter().map(move |line| (*time, line))) {
            let fields: Vec<_> = line.split_whitespace().collect();
            let name = sacct.lines().map(|row| row.split('|').collect::<Vec<_>>()).find(|row| row[1] == fields[0]).map(|row| row[2]);
            let own = ours.iter().find(|row| number(row, "time") == time && Some(row["name"].as_str()) == name && row["partition"] == fields[1]);
            if own.is_none_or(|own| own["priority"] != fields[3]) {
                faults.push(format!("{} at {time}: {name:?} {}, not {own:?}", case.display(), fields.join(" ")));
            }
            compared += 1;
        }
    }
    println!("{} of {compared} rows of sprio agree", compared - faults.len());
    assert!(compared > 100 && faults.is_empty(), "{} of {compared}\n{}", faults.len(), faults.join("\n"));
}
