//! What must hold on any input, checked on seeded random ones. A failure names its seed.

use std::collections::BTreeMap;

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rayon::prelude::*;

use crate::random_site::{CPUS, MEMORY_MIB, RandomSite, SHARDS_PER_CARD};
use crate::support::{Desk, Row, number};

/// `GRESIM_SEEDS=5000 cargo test --release properties` searches further.
pub fn seeds(default: u64) -> impl ParallelIterator<Item = u64> {
    (0..std::env::var("GRESIM_SEEDS").map_or(default, |seeds| seeds.parse().unwrap())).into_par_iter()
}

fn desk_with(site: &RandomSite) -> Desk {
    let desk = Desk::new();
    desk.write("site.toml", &site.scenario).write("jobs.txt", &site.jobs);
    desk
}

fn assert_reference_agrees(desk: &Desk, arguments: &str, seed: u64) {
    let (fast, plain) = (desk.run(arguments), desk.run(&format!("{arguments} --reference")));
    let first = fast
        .values()
        .zip(plain.values())
        .filter(|(fast, plain)| fast != plain)
        .min_by_key(|(_, plain)| plain["start"].parse::<i64>().ok());
    assert!(first.is_none(), "seed {seed}: {first:?}");
    assert!(fast.values().any(|job| !job["start"].is_empty()), "seed {seed}: nothing started");
}

#[test]
fn the_shortcuts_change_no_result() {
    seeds(150).for_each(|seed| {
        assert_reference_agrees(&desk_with(&RandomSite::new(seed, true, 70)), "site.toml --trace jobs.txt", seed)
    });
}

#[test]
fn the_shortcuts_change_no_result_when_the_queue_outgrows_its_sorted_front() {
    seeds(6).for_each(|seed| {
        let mut dice = ChaCha8Rng::seed_from_u64(seed);
        // Of two users, each has more than a front's worth of jobs to overtake the other with.
        let users = if seed / 4 % 2 == 0 { 9 } else { 2 };
        let job = |number: u32| {
            let (user, run_time, gpus, limit) = (dice.random_range(0..users), dice.random_range(5..90), dice.random_range(1..=4), dice.random_range(2..30));
            format!("{} u{user} {run_time} -J j{number} --gres=gpu:{gpus} -t {limit} --mem=1G --nice={}\n", number / 10, number % 3 * 40)
        };
        let (share, flags) = [(900, ""), (30_000, ""), (9000, "INCR_ONLY"), (9000, "NO_FAIR_TREE")][seed as usize % 4];
        let scenario = format!("PriorityWeightFairshare = {share}\nPriorityWeightAge = 90000\nPriorityFlags = '{flags}'\nPriorityCalcPeriod = 2
            SchedulerParameters = 'bf_max_job_test=40,bf_window=20'
            nodes.n = {{ count = 12, cores = 8, memory = '8G', cards = [{{ model = 'l4', count = 4 }}] }}");
        let desk = desk_with(&RandomSite { scenario, jobs: (0..3000).map(job).collect() });
        assert_reference_agrees(&desk, "site.toml --trace jobs.txt --no-report", seed);
    });
}

/// They come first by name, and so push the others across the edge of a word of a set, or into a later one.
fn unused_nodes(seed: u64) -> String {
    let count = [1, 12, 58, 70, 125][seed as usize % 5];
    format!("nodes.a = {{ count = {count}, cores = 8, memory = '8G' }}\npartition.a.Nodes = 'a'\n")
}

/// With a queue longer than `bf_max_job_test`, backfill repeats its last pass on the islands that have not changed.
#[test]
fn the_shortcuts_change_no_result_for_a_long_queue_over_several_islands() {
    seeds(60).for_each(|seed| {
        let mut dice = ChaCha8Rng::seed_from_u64(seed);
        let mut one_of = |among: &[u32]| among[dice.random_range(0..among.len())];
        let mut scenario = format!(
            "PriorityWeightFairshare = 9000\nPriorityWeightAge = 900\npartition.DEFAULT = {{ DefCpuPerGPU = 1, DefMemPerCPU = 100 }}
            SchedulerParameters = 'bf_max_job_test={},bf_interval={},bf_window={},bf_resolution={}'\n",
            one_of(&[15, 40, 90]), one_of(&[10, 30]), one_of(&[30, 90, 200]), one_of(&[60, 300])
        );
        scenario += &unused_nodes(seed);
        for island in 0..3 {
            let nodes = format!("count = {}, cores = 8, memory = '8G', cards = [{{ model = 'l4', count = 4 }}]", one_of(&[2, 5, 9]));
            scenario += &format!("nodes.p{island}n = {{ {nodes} }}\npartition.p{island}.Nodes = 'p{island}n'\n");
        }
        let mut jobs = String::new();
        for batch in 0..90 {
            let (user, island, gpus, limit) = (one_of(&[0, 1, 2, 3, 4]), one_of(&[0, 1, 2]), one_of(&[1, 1, 2, 3, 4]), one_of(&[3, 7, 20, 45]));
            let options = format!("-p p{island} -N {} --gres=gpu:{gpus} -t {limit}", one_of(&[1, 1, 1, 2]));
            for place in 0..one_of(&[1, 3, 6]) {
                jobs += &format!("{} u{user} {} -J j{batch}-{place} {options}\n", batch * 10, limit * one_of(&[7, 25, 59, 65]));
            }
        }
        assert_reference_agrees(&desk_with(&RandomSite { scenario, jobs }), "site.toml --trace jobs.txt --no-report", seed);
    });
}

/// Whether a small job deep in the queue starts hangs on how many jobs count before the window is full on other islands.
#[test]
fn the_shortcuts_change_no_result_when_plans_fill_the_window() {
    seeds(60).for_each(|seed| {
        let mut dice = ChaCha8Rng::seed_from_u64(seed);
        let mut one_of = |among: &[u32]| among[dice.random_range(0..among.len())];
        let mut scenario = format!(
            "slurm_version = '{}'\nPriorityWeightFairshare = 9000\nPriorityWeightAge = 900\nAccountingStorageEnforce = 'limits'
            qos.normal.MaxTRESPerUser = 'gres/gpu=20'\npartition.DEFAULT = {{ DefCpuPerGPU = 1, DefMemPerCPU = 100 }}
            SchedulerParameters = 'bf_max_job_test={},bf_window={},bf_resolution={},bf_node_space_size=500'\n",
            ["26.05", "26.05", "22.05"][seed as usize % 3], one_of(&[30, 50, 80]), one_of(&[15, 25, 35, 50]), one_of(&[30, 60, 170])
        );
        scenario += &unused_nodes(seed);
        for island in 0..3 {
            let nodes = |count, cards| format!("count = {count}, cores = 8, memory = '8G', cards = [{{ model = 'l4', count = {cards} }}]");
            let (most, odd) = (nodes(one_of(&[1, 3, 6]), 4), nodes(1, one_of(&[4, 4, 2])));
            scenario += &format!("nodes.p{island}n = {{ {most} }}\nnodes.p{island}o = {{ {odd} }}\n");
            scenario += &format!("partition.p{island}.Nodes = 'p{island}n,p{island}o'\n");
        }
        let mut jobs = String::new();
        for number in 0..350 {
            let (user, island, gpus, limit) = (one_of(&[0, 1, 2, 3, 4]), one_of(&[0, 1, 2]), one_of(&[1, 2, 3, 3, 4]), one_of(&[2, 5, 9, 14, 20]));
            let more = ["-N 2", "--array=0-2", "--time-min=2"].get(number % 41).unwrap_or(&"");
            let run_time = limit * one_of(&[9, 30, 59]);
            jobs += &format!("{} u{user} {run_time} -J j{number} -p p{island} --gres=gpu:{gpus} -t {limit} {more}\n", number * 3);
        }
        assert_reference_agrees(&desk_with(&RandomSite { scenario, jobs }), "site.toml --trace jobs.txt --no-report", seed);
    });
}

/// Batches of like jobs on alike nodes, with no reservation or preemption, are where backfill skips most.
#[test]
fn the_shortcuts_change_no_result_for_batches_on_many_alike_nodes() {
    seeds(12).for_each(|seed| {
        let mut dice = ChaCha8Rng::seed_from_u64(seed);
        let (nodes, version) = ([9, 37, 70, 131][seed as usize % 4], ["26.05", "26.05", "22.05"][seed as usize % 3]);
        let (window, resolution, tests) = (dice.random_range(20..90), dice.random_range(1..5) * 30, dice.random_range(30..200));
        let slots = if dice.random_bool(0.5) { format!(",bf_node_space_size={}", dice.random_range(4..40)) } else { String::new() };
        let scenario = format!(
            "slurm_version = '{version}'\nPriorityWeightFairshare = 900\nPriorityWeightAge = 9000\nAccountingStorageEnforce = 'limits'
            SchedulerParameters = 'bf_max_job_test={tests},bf_window={window},bf_resolution={resolution}{slots}'
            qos.normal.MaxTRESPerUser = 'gres/gpu={nodes}'
            nodes.a = {{ count = {nodes}, cores = 8, memory = '8G', cards = [{{ model = 'l4', count = 4 }}] }}
            nodes.b = {{ count = 3, cores = 8, memory = '8G', cards = [{{ model = 'l4', count = 4 }}] }}
            partition.DEFAULT = {{ DefCpuPerGPU = 1, DefMemPerCPU = 100 }}
            partition.a.Nodes = 'a'\npartition.b.Nodes = 'b'"
        );
        let (mut jobs, mut number) = (String::new(), 0);
        while number < 150 + 3 * nodes {
            let (submit, user, limit) = (number * 900 / (150 + 3 * nodes), dice.random_range(0..9), dice.random_range(1..8) * 5);
            let (partition, gpus) = (if dice.random_bool(0.85) { "a" } else { "b" }, dice.random_range(1..=4));
            let more = ["", "", "", "-N 2", "-N 3", "--cpus-per-gpu=2"][dice.random_range(0..6)];
            for _ in 0..dice.random_range(1..12) {
                let run_time = dice.random_range(5..limit * 60);
                jobs += &format!("{submit} u{user} {run_time} -J j{number} -p {partition} --gres=gpu:{gpus} -t {limit} {more}\n");
                number += 1;
            }
        }
        assert_reference_agrees(&desk_with(&RandomSite { scenario, jobs }), "site.toml --trace jobs.txt --no-report", seed);
    });
}

/// Between rare events the controller dozes, or stands still behind one plan, while ages and usage move on.
#[test]
fn the_shortcuts_change_no_result_over_long_lulls() {
    seeds(40).for_each(|seed| {
        let mut dice = ChaCha8Rng::seed_from_u64(seed);
        let mut one_of = |among: &[u32]| among[dice.random_range(0..among.len())];
        let scenario = format!(
            "PriorityWeightFairshare = {}\nPriorityWeightAge = 9000\nPriorityMaxAge = 300\nPriorityDecayHalfLife = 90
            PriorityCalcPeriod = {}\nSchedulerParameters = 'bf_interval={},bf_window={},bf_resolution={},default_queue_depth={}'
            AccountingStorageEnforce = 'limits'\nqos.normal.MaxTRESPerUser = 'gres/gpu=6'\nOverTimeLimit = {}
            nodes.a = {{ count = {}, cores = 8, memory = '8G', cards = [{{ model = 'l4', count = 4 }}] }}
            nodes.b = {{ count = 1, cores = 8, memory = '8G', cards = [{{ model = 'l4', count = 4 }}] }}
            partition.DEFAULT = {{ DefCpuPerGPU = 1, DefMemPerCPU = 100 }}\npartition.a.Nodes = 'a'\npartition.b.Nodes = 'b'
            reservation.class = {{ StartTime = '{}m', Duration = 40, Nodes = '{}1', Users = 'u1', Flags = 'DAILY,MAGNETIC' }}",
            one_of(&[0, 3000, 30_000]), one_of(&[1, 5]), one_of(&[30, 47, 400]), one_of(&[60, 200, 900]), one_of(&[60, 600]),
            one_of(&[2, 100]), one_of(&[0, 0, 20]), one_of(&[1, 2, 3]), one_of(&[200, 700]), ["a", "b"][seed as usize % 2]
        );
        let (mut jobs, mut submit) = (String::new(), 0);
        for batch in 0..40 {
            submit += one_of(&[0, 7, 611, 2903, 9001]);
            let (user, partition, limit) = (one_of(&[0, 1, 2, 3]), ["a", "b"][one_of(&[0, 0, 1]) as usize], one_of(&[10, 45, 120, 240]));
            let options = format!("-p {partition} --gres=gpu:{} -t {limit} {}", one_of(&[1, 1, 2, 4]), ["", "--array=1-3"][one_of(&[0, 0, 0, 1]) as usize]);
            for place in 0..one_of(&[1, 2, 3]) {
                jobs += &format!("{submit} u{user} {} -J j{batch}-{place} {options}\n", limit * one_of(&[7, 25, 59, 70]));
            }
        }
        let flags = if seed % 4 == 0 { "" } else { "--no-report" };
        assert_reference_agrees(&desk_with(&RandomSite { scenario, jobs }), &format!("site.toml --trace jobs.txt {flags}"), seed);
    });
}

#[test]
fn easy_on_a_pool_of_processors_equals_easy_by_trial_placement() {
    seeds(60).for_each(|seed| {
        let mut dice = ChaCha8Rng::seed_from_u64(seed);
        let job = |id: u32| {
            let (run_time, size, estimate) =
                (dice.random_range(1..200), dice.random_range(1..=16), dice.random_range(1..30) * 10);
            format!("{id} {} -1 {run_time} {size} -1 -1 {size} {estimate}\n", id / 2 * 50)
        };
        let desk = Desk::new();
        desk.write("log.swf", format!("; MaxProcs: 16\n{}", (0..400).map(job).collect::<String>()));
        assert_reference_agrees(&desk, "--trace log.swf --policy easy --no-report", seed);
    });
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
