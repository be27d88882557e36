//! What must hold on any input, checked on seeded random ones. A failure names its seed.

use std::collections::BTreeMap;

use rayon::prelude::*;

use crate::random_site::{CPUS, MEMORY_MIB, RandomSite, SHARDS_PER_CARD};
use crate::support::{Desk, Row, number};

/// `GRESIM_SEEDS=5000 cargo test --release properties` searches further.
pub fn seeds(default: u64) -> impl ParallelIterator<Item = u64> {
    (0..std::env::var("GRESIM_SEEDS").map_or(default, |seeds| seeds.parse().unwrap())).into_par_iter()
}

pub fn desk_with(site: &RandomSite) -> Desk {
    let desk = Desk::new();
    desk.write("site.toml", &site.scenario).write("jobs.txt", &site.jobs);
    desk
}

/// Shards on each of the job's cards. Zero if it holds them whole.
fn shards_each(job: &Row) -> i64 {
    number(job, "shares") / job["nodes"].split(',').count() as i64
}

fn devices(job: &Row) -> Vec<(&str, &str)> {
    let nodes = job["gpus"].split(';').filter_map(|node| node.split_once(':'));
    nodes.flat_map(|(node, indexes)| indexes.split(',').map(move |index| (node, index))).collect()
}

/// At each start, adds up what every job running then holds.
fn assert_nothing_is_held_twice(started: &[&Row], seed: u64) {
    for time in started.iter().map(|job| number(job, "start")) {
        let running: Vec<_> =
            started.iter().filter(|job| (number(job, "start")..number(job, "end")).contains(&time)).collect();
        let mut shards = BTreeMap::<_, i64>::new();
        for job in &running {
            let units = Some(shards_each(job)).filter(|&units| units > 0).unwrap_or(SHARDS_PER_CARD);
            devices(job).into_iter().for_each(|device| *shards.entry(device).or_default() += units);
        }
        assert!(shards.values().all(|&units| units <= SHARDS_PER_CARD), "seed {seed} at {time}: {shards:?}");
        // jobs.csv has job totals, so each job's nodes must hold all the jobs that lie within them.
        for nodes in running.iter().map(|job| job["nodes"].split(',').collect::<Vec<_>>()) {
            let within = || running.iter().filter(|job| job["nodes"].split(',').all(|node| nodes.contains(&node)));
            for (column, each) in [("cpus", CPUS), ("memory_mib", MEMORY_MIB)] {
                assert!(
                    within().map(|job| number(job, column)).sum::<i64>() <= each * nodes.len() as i64,
                    "seed {seed} at {time}: {column} on {nodes:?}"
                );
            }
        }
    }
}

#[test]
fn no_device_core_or_byte_is_held_twice_and_gpu_seconds_add_up() {
    seeds(60).for_each(|seed| {
        let desk = desk_with(&RandomSite::new(seed + 1_000_000, false, 70));
        let jobs = desk.run(&format!(
            "site.toml --trace jobs.txt --no-report --policy {}",
            ["slurm", "slurm", "easy", "fcfs"][seed as usize % 4]
        ));
        let started: Vec<_> = jobs.values().filter(|job| !job["start"].is_empty()).collect();
        assert!(
            started
                .iter()
                .all(|job| ["submit", "eligible", "start", "end"].map(|column| number(job, column)).is_sorted()),
            "seed {seed}"
        );
        assert_nothing_is_held_twice(&started, seed);
        let card_seconds = |job: &&Row| {
            let part = |(node, _): (&str, &str)| match shards_each(job) {
                0 => {
                    if node == "m1" {
                        1.0 / 3.0
                    } else {
                        1.0
                    }
                }
                units => units as f64 / SHARDS_PER_CARD as f64,
            };
            devices(job).into_iter().map(part).sum::<f64>() * (number(job, "end") - number(job, "start")) as f64
        };
        let reported = desk.summary()["hardware"]["card_hours_allocated"].as_f64().unwrap() * 3600.0;
        assert!((started.iter().map(card_seconds).sum::<f64>() - reported).abs() < 1e-3, "seed {seed}");
    });
}

#[test]
fn causes_add_up_to_each_wait_and_gpu_hours_to_capacity_and_watching_changes_no_start() {
    seeds(80).for_each(|seed| {
        let desk = desk_with(&RandomSite::new(seed + 2_000_000, true, 70));
        let arguments = format!(
            "site.toml --trace jobs.txt --policy {}",
            ["slurm", "slurm", "slurm", "easy", "fcfs"][seed as usize % 5]
        );
        let (unobserved, jobs) = (desk.run(&format!("{arguments} --no-report")), desk.run(&arguments));
        let mut seconds = BTreeMap::<_, i64>::new();
        for row in desk.rows("causes.csv") {
            assert!(number(&row, "seconds") > 0, "seed {seed}: {row:?}");
            *seconds.entry((row["name"].clone(), number(&row, "is_wait"))).or_default() += number(&row, "seconds");
        }
        for (name, job) in jobs.iter().filter(|(_, job)| !job["start"].is_empty()) {
            let total = |is_wait| seconds.get(&(name.clone(), is_wait)).copied().unwrap_or(0);
            assert_eq!(total(1), number(job, "start") - number(job, "eligible"), "seed {seed}: {job:?}");
            assert!(
                job["attempts"] != "1" || total(0) == number(job, "eligible") - number(job, "submit"),
                "seed {seed}: {job:?}"
            );
            assert_eq!(
                (&job["start"], &job["gpus"]),
                (&unobserved[name]["start"], &unobserved[name]["gpus"]),
                "seed {seed}"
            );
        }
        let hours = &desk.summary()["gpu_hours"];
        let parts = ["busy", "allocated_idle", "allocated_unknown", "stranded", "reserved", "down", "free"];
        let total: f64 = parts.iter().map(|part| hours[part].as_f64().unwrap()).sum();
        assert!((total - hours["capacity"].as_f64().unwrap()).abs() < 1e-6, "seed {seed}: {hours}");
    });
}
