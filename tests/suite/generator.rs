//! Generated workloads, against queueing theory and against their own description.

use crate::support::{Desk, Row, number, read_rows, repository};

/// The mean wait in an M/M/c queue.
pub fn erlang_c_wait(servers: u32, load: f64, mean_service: f64) -> f64 {
    let blocking = (1..=servers).fold(1.0, |blocking, server| load * blocking / (f64::from(server) + load * blocking));
    let waits = f64::from(servers) * blocking / (f64::from(servers) - load * (1.0 - blocking));
    waits * mean_service / (f64::from(servers) - load)
}

#[test]
fn poisson_jobs_on_single_gpus_wait_as_erlang_c_says() {
    // A median of 4 h is a mean of 4 / ln 2 h, beside which Slurm's few seconds between passes are nothing.
    let mean_service = 4.0 * 3600.0 / std::f64::consts::LN_2;
    let expected = erlang_c_wait(4, 81.5 / 604_800.0 * mean_service, mean_service);
    let desk = Desk::new();
    desk.write(
        "mmc.toml",
        "duration = '40y'\nruns = 4\nPriorityType = 'priority/basic'\n\
         nodes.n = { cores = 8, memory = '64G', cards = [{ model = 'l4', count = 4 }] }\n\
         users.all = { preset = 'poisson', count = 1, jobs_per_week = 81.5, run_time = '4h' }",
    );
    for policy in ["slurm", "fcfs"] {
        desk.succeed(&format!("run mmc.toml --policy {policy} --no-report --out out"));
        let wait = desk.summary()["over_runs"]["wait_mean"]["mean"].as_f64().unwrap();
        println!("{policy}: {wait:.0} s against {expected:.0} s");
        assert!((wait / expected - 1.0).abs() < 0.03, "{policy}: {wait} against {expected}");
    }
}

fn lab() -> Desk {
    let desk = Desk::new();
    desk.copy(&repository().join("scenarios"), ".");
    desk
}

fn generated(desk: &Desk, flags: &str) -> Vec<Row> {
    desk.succeed(&format!("generate lab.toml --out trace.csv {flags}"));
    read_rows(&desk.path("trace.csv"))
}

#[test]
fn the_course_opens_thirty_notebooks_within_the_hour_every_tuesday() {
    let jobs = generated(&lab(), "");
    let class: Vec<_> = jobs.iter().filter(|job| job["account"] == "teaching").collect();
    assert_eq!(class.len(), 30 * 26);
    assert!(class.iter().all(|job| number(job, "submit") % 604_800 / 3600 == 24 + 10 && job["gres"] == "shard:1"));
}

#[test]
fn research_arrives_in_bursts_where_poisson_work_would_not() {
    let daily_dispersion = |jobs: Vec<Row>| {
        let mut counts = [0.0_f64; 26 * 7];
        jobs.iter()
            .filter(|job| job["user"].starts_with("students"))
            .for_each(|job| counts[number(job, "submit") as usize / 86_400] += 1.0);
        let mean = counts.iter().sum::<f64>() / counts.len() as f64;
        counts.iter().map(|count| (count - mean).powi(2)).sum::<f64>() / counts.len() as f64 / mean
    };
    let desk = lab();
    assert!(daily_dispersion(generated(&desk, "")) > 4.0);
    assert!(
        (0.7..1.4)
            .contains(&daily_dispersion(generated(&desk, "--set \"users.students={preset='poisson', count=16}\"")))
    );
}

#[test]
fn more_users_leave_everyone_elses_jobs_as_they_were() {
    let of_chemists = |jobs: Vec<Row>| -> Vec<_> {
        let own = jobs.into_iter().filter(|job| job["account"] == "chemistry");
        own.map(|job| ["name", "submit", "run_time", "gres"].map(|column| job[column].clone())).collect()
    };
    let desk = lab();
    let before = of_chemists(generated(&desk, ""));
    assert!(before.len() > 100);
    assert_eq!(before, of_chemists(generated(&desk, "--set users.students.count=40")));
    assert_ne!(before, of_chemists(generated(&desk, "--seed 2")));
}

#[test]
fn a_generated_trace_replays_as_the_run_that_it_came_from_in_any_format() {
    let desk = lab();
    let settings = "--set duration=3w --set runs=1";
    let direct = desk.run(&format!("lab.toml {settings} --no-report"));
    for name in ["trace.csv", "trace.csv.gz", "trace.parquet"] {
        desk.succeed(&format!("generate lab.toml {settings} --out {name}"));
        assert!(direct == desk.run(&format!("lab.toml {settings} --trace {name} --no-report")), "{name}");
    }
}
