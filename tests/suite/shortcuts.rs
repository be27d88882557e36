//! The fast scheduler writes the same bytes as the plain one, on seeded random sites. A failure names its seed.

use std::collections::BTreeSet;
use std::fs;

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rayon::prelude::*;

use crate::properties::{desk_with, seeds};
use crate::random_site::RandomSite;
use crate::support::Desk;

/// Compares every file but `run.json`, which has the command line. Returns the shortcuts that were taken.
fn assert_reference_agrees(desk: &Desk, arguments: &str, seed: u64) -> BTreeSet<String> {
    let (_, counts) = desk.succeed(&format!("run {arguments} --priorities-at 700 --out fast --count-shortcuts"));
    let jobs = desk.run(&format!("{arguments} --priorities-at 700 --reference"));
    assert!(jobs.values().any(|job| !job["start"].is_empty()), "seed {seed}: nothing started");
    for name in fs::read_dir(desk.path("out"))
        .unwrap()
        .map(|entry| entry.unwrap().file_name())
        .filter(|name| name != "run.json")
    {
        let [fast, plain] = ["fast", "out"].map(|folder| desk.read(&format!("{folder}/{}", name.display())));
        assert!(fast == plain, "seed {seed}, {name:?}: {:?}", fast.lines().zip(plain.lines()).find(|(a, b)| a != b));
    }
    let counts = counts.lines().filter_map(|line| line.strip_prefix("shortcut ")?.split_once(' '));
    counts.filter(|(_, count)| *count != "0").map(|(name, _)| name.into()).collect()
}

/// Runs `compare` on so many seeds, which between them must take each of these shortcuts.
fn assert_taken(shortcuts: &str, seed_count: u64, compare: impl Fn(u64) -> BTreeSet<String> + Sync + Send) {
    let taken: BTreeSet<_> = seeds(seed_count).flat_map(compare).collect();
    shortcuts.split_whitespace().for_each(|name| assert!(taken.contains(name), "{name} was never taken"));
}

#[test]
fn every_shortcut_has_a_test_that_takes_it() {
    let refusal = String::from_utf8(Desk::new().gresim("run --without none").stderr).unwrap();
    let names = refusal.split_once("use one of: ").unwrap().1.lines().next().unwrap();
    let tested: BTreeSet<_> = include_str!("shortcuts.rs").split(['"', ' ']).collect();
    names.split(", ").for_each(|name| assert!(tested.contains(name), "{name}"));
}

/// Each seed has a few of the features of real sites, so that both they and the shortcuts meet.
#[test]
fn the_shortcuts_change_no_result_with_delays_topologies_sharing_licences_and_commands() {
    assert_taken("timelines no-trial only-starts stuck-queue", 90, |seed| {
        let mut dice = ChaCha8Rng::seed_from_u64(seed);
        let mut one_of =
            |among: &'static str| among.split('|').nth(dice.random_range(0..=among.matches('|').count())).unwrap();
        let settings = [
            one_of("slurm_version = '26.05'|slurm_version = '22.05'\nSelectType = 'select/cons_tres'"),
            one_of(
                "||delay = { epilog = '20s' }|delay = [{ nodes = 'g1', epilog = '70s' }, { prolog = '9s', epilog = '4s', resume = '50s' }]",
            ),
            one_of("|||CompleteWait = 12"),
            one_of("||||SuspendProgram = 'off'\nSuspendTime = 40"),
            one_of("||TopologyPlugin = 'topology/tree'|TopologyPlugin = 'topology/block'"),
            one_of(
                "|||SelectTypeParameters = 'CR_Socket_Memory'|SelectTypeParameters = 'CR_Core_Memory,CR_ONE_TASK_PER_CORE'",
            ),
            one_of(
                "|||PreemptMode = 'GANG'|PreemptType = 'preempt/partition_prio'\nPreemptMode = 'SUSPEND,GANG'|PreemptType = 'preempt/partition_prio'\nPreemptMode = 'REQUEUE'",
            ),
            one_of("Licenses = 'solver:3'||"),
            one_of(
                "||SchedulerParameters = 'bf_licenses,reduce_completing_frag'|SchedulerParameters = 'bf_max_job_test=12'",
            ),
            one_of("|||reservation.maintenance = { StartTime = '14m', Duration = 3, Nodes = 'ALL', Flags = 'MAINT' }"),
        ];
        let mut scenario = format!(
            "{}\nDefMemPerCPU = 500\nPriorityWeightFairshare = 9000
            topology = [{{ SwitchName = 'a', Nodes = 'c[1-4]' }}, {{ SwitchName = 'b', Nodes = 'c[5-6],g[1-2]' }},
                {{ SwitchName = 'top', Switches = 'a,b' }}, {{ BlockName = 'a', Nodes = 'c[1-4]' }}, {{ BlockName = 'b', Nodes = 'c[5-6],g[1-2]' }}]
            nodes.c = {{ count = 6, cores = 8, sockets = 2, threads_per_core = 2, memory = '64G' }}
            nodes.g = {{ count = 2, cores = 16, memory = '64G', cards = [{{ model = 'l4', count = 4 }}] }}
            partition.cpu = {{ Nodes = 'c', OverSubscribe = '{}' }}\npartition.gpu.Nodes = 'g'\npartition.high = {{ Nodes = 'c[1-3]', PriorityTier = 5 }}
            reservation.r = {{ StartTime = '6m', Duration = 20, Users = 'u1', {} }}\n",
            settings.join("\n"), one_of("NO|NO|YES:2|FORCE:2"),
            one_of("Nodes = 'c2'|Nodes = 'c2', Flags = 'FLEX'|Nodes = 'c[1-2]', Flags = 'MAGNETIC'|Nodes = 'c1,g1', TRES = 'cpu=8,gres/gpu=1'|Nodes = 'c3', created = '4m'"),
        );
        if seed % 4 == 0 {
            scenario.truncate(scenario.rfind("reservation.r").unwrap());
        }
        let rare = one_of("|||--exclusive=user|: -p gpu --gres=gpu:2");
        let (mut jobs, mut commands) = (String::new(), String::new());
        for number in 0..70 {
            let (user, limit, run_time) = (one_of("0|1|2"), one_of("3|8|21"), one_of("20|150|400"));
            let place = one_of("-p cpu|-p cpu|-p cpu -s|-p high|-p gpu --gres=gpu:1|-p gpu --gpus=5|-p cpu,high");
            let size = one_of("-c1|-c3|-c8|-c16|-N2 -c9|-N3 --switches=1@2:00|-N2 --segment=1 -c12|-n24|--exclusive");
            let license = if scenario.contains("Licenses") { one_of("||-L solver|-L solver:3") } else { "" };
            let reservation =
                if user == "1" && scenario.contains("reservation.r") { one_of("||--reservation=r") } else { "" };
            let (time, last) = (number * 23, if number % 6 == 0 { rare } else { "" });
            jobs += &format!(
                "{time} u{user} {run_time} -J j{number} -t {limit} {place} {size} {license} {reservation} {last}\n"
            );
            commands += &match one_of("hold|shorten|lengthen||||||||") {
                "hold" => format!("{} hold j{number}\n{} release j{number}\n", time + 5, time + 200),
                "" => String::new(),
                change => format!(
                    "{} update JobId=j{number} TimeLimit={}\n",
                    time + 40,
                    if change == "shorten" { 2 } else { 30 }
                ),
            };
        }
        let desk = desk_with(&RandomSite { scenario, jobs });
        desk.write("commands.txt", commands);
        assert_reference_agrees(
            &desk,
            &format!("site.toml --trace jobs.txt {}", if seed % 3 == 0 { "" } else { "--no-report" }),
            seed,
        )
    });
}

/// Owners and scavengers, caps on backfill, arrays and varied requests, as on a campus; and many reservations.
#[test]
fn the_shortcuts_change_no_result_under_preemption_and_reservations_in_a_busy_queue() {
    assert_taken("reserved-slots failed-slots", 40, |seed| {
        let mut dice = ChaCha8Rng::seed_from_u64(seed);
        let mut one_of =
            |among: &'static str| among.split('|').nth(dice.random_range(0..=among.matches('|').count())).unwrap();
        let mut scenario = format!(
            "slurm_version = '{}'\nPriorityWeightFairshare = 9000\nPriorityWeightAge = 900\nDefMemPerCPU = 500\n{}\nPreemptMode = '{}'
            PreemptExemptTime = {}\nSchedulerParameters = 'bf_window={},bf_resolution={},{}'
            qos.normal.Preempt = 'low'\nqos.low.GraceTime = {}
            nodes.c = {{ count = {}, cores = 16, memory = '32G' }}\nnodes.l = {{ count = 3, cores = 32, memory = '32G' }}
            nodes.g = {{ count = 3, cores = 16, memory = '32G', cards = [{{ model = 'l4', count = 4 }}] }}
            partition.DEFAULT = {{ PriorityTier = 2, PreemptMode = 'OFF' }}\npartition.cpu.Nodes = 'c'\npartition.gpu.Nodes = 'g'
            partition.lab = {{ Nodes = 'l', PriorityTier = 3 }}
            partition.spare = {{ Nodes = 'c,l', PriorityTier = 1, PreemptMode = 'REQUEUE', GraceTime = {} }}\n",
            one_of("26.05|26.05|24.11|22.05"), one_of("PreemptType = 'preempt/qos'|PreemptType = 'preempt/partition_prio'|"),
            one_of("REQUEUE|REQUEUE|CANCEL|REQUEUE,PRIORITY"), one_of("0|0|3"), one_of("25|60|200"), one_of("60|300"),
            one_of("bf_max_job_user=6|bf_max_job_test=40|bf_node_space_size=14|bf_continue|bf_continue"), one_of("0|0|70"), one_of("4|9"),
            one_of("0|0|70"),
        );
        for number in 0..one_of("0|2|12").parse().unwrap() {
            let (start, minutes, nodes) = (5 + 7 * number, one_of("2|6|15"), one_of("c1|c2|c[2-3]|g1|l1"));
            scenario += &format!(
                "reservation.r{number} = {{ StartTime = '{start}m', Duration = {minutes}, Nodes = '{nodes}', Users = 'u1' }}\n"
            );
        }
        let mut jobs = String::new();
        for number in 0..130 {
            let place = one_of(
                "-p cpu|-p cpu|-p lab|-p spare -q low|-p cpu -q low|-p gpu --gres=gpu:1|-p gpu --gres=gpu:3|-p cpu,lab",
            );
            let size = one_of(
                "-c1|-c3 --mem=9G|-c8|-c16|-N2 --ntasks-per-node=12|-n24|-c2 --array=1-9|-c5 --array=1-7%3|--exclusive",
            );
            let (user, limit, run_time) = (one_of("0|1|2|3"), one_of("3|8|8|21|40"), one_of("20|150|400|1100"));
            for copy in 0..one_of("1|1|3").parse().unwrap() {
                jobs += &format!("{} u{user} {run_time} -J j{number}-{copy} -t {limit} {place} {size}\n", number * 19);
            }
        }
        let flags = if seed % 3 == 0 { "" } else { "--no-report" };
        assert_reference_agrees(
            &desk_with(&RandomSite { scenario, jobs }),
            &format!("site.toml --trace jobs.txt {flags}"),
            seed,
        )
    });
}

#[test]
fn the_shortcuts_change_no_result() {
    assert_taken(
        "quiet-queue stuck-queue priorities-on-demand all-blocked no-room only-starts timelines lanes no-trial straight-to-batch kept-causes same-run",
        150,
        |seed| {
            assert_reference_agrees(&desk_with(&RandomSite::new(seed, true, 70)), "site.toml --trace jobs.txt", seed)
        },
    );
}

#[test]
fn the_shortcuts_change_no_result_when_the_queue_outgrows_its_sorted_front() {
    assert_taken("sorted-front", 6, |seed| {
        let mut dice = ChaCha8Rng::seed_from_u64(seed);
        // Of two users, each has more than a front's worth of jobs to overtake the other with.
        let users = if seed / 4 % 2 == 0 { 9 } else { 2 };
        let job = |number: u32| {
            let (user, run_time, gpus, limit) = (
                dice.random_range(0..users),
                dice.random_range(5..90),
                dice.random_range(1..=4),
                dice.random_range(2..30),
            );
            format!(
                "{} u{user} {run_time} -J j{number} --gres=gpu:{gpus} -t {limit} --mem=1G --nice={}\n",
                number / 10,
                number % 3 * 40
            )
        };
        let (share, flags) = [(900, ""), (30_000, ""), (9000, "INCR_ONLY"), (9000, "NO_FAIR_TREE")][seed as usize % 4];
        let scenario = format!("PriorityWeightFairshare = {share}\nPriorityWeightAge = 90000\nPriorityFlags = '{flags}'\nPriorityCalcPeriod = 2
            SchedulerParameters = 'bf_max_job_test=40,bf_window=20'
            nodes.n = {{ count = 12, cores = 8, memory = '8G', cards = [{{ model = 'l4', count = 4 }}] }}");
        let desk = desk_with(&RandomSite { scenario, jobs: (0..3000).map(job).collect() });
        assert_reference_agrees(&desk, "site.toml --trace jobs.txt --no-report", seed)
    });
}

/// They come first by name, and so push the others across the edge of a word of a set, or into a later one.
fn unused_nodes(seed: u64) -> String {
    let count = [1, 12, 58, 70, 125][seed as usize % 5];
    format!("nodes.a = {{ count = {count}, cores = 8, memory = '8G' }}\npartition.a.Nodes = 'a'\n")
}

/// With a queue longer than `bf_max_job_test`, backfill bounds its depth and puts off other islands.
#[test]
fn the_shortcuts_change_no_result_for_a_long_queue_over_several_islands() {
    assert_taken("other-islands out-of-reach", 60, |seed| {
        let mut dice = ChaCha8Rng::seed_from_u64(seed);
        let mut one_of = |among: &[u32]| among[dice.random_range(0..among.len())];
        let mut scenario = format!(
            "PriorityWeightFairshare = 9000\nPriorityWeightAge = 900\npartition.DEFAULT = {{ DefCpuPerGPU = 1, DefMemPerCPU = 100 }}
            SchedulerParameters = 'bf_max_job_test={},bf_interval={},bf_window={},bf_resolution={}'\n",
            one_of(&[15, 40, 90]), one_of(&[10, 30]), one_of(&[30, 90, 200]), one_of(&[60, 300])
        );
        scenario += &unused_nodes(seed);
        for island in 0..3 {
            let nodes = format!(
                "count = {}, cores = 8, memory = '8G', cards = [{{ model = 'l4', count = 4 }}]",
                one_of(&[2, 5, 9])
            );
            scenario += &format!("nodes.p{island}n = {{ {nodes} }}\npartition.p{island}.Nodes = 'p{island}n'\n");
        }
        let mut jobs = String::new();
        for batch in 0..90 {
            let (user, island, gpus, limit) =
                (one_of(&[0, 1, 2, 3, 4]), one_of(&[0, 1, 2]), one_of(&[1, 1, 2, 3, 4]), one_of(&[3, 7, 20, 45]));
            let options = format!("-p p{island} -N {} --gres=gpu:{gpus} -t {limit}", one_of(&[1, 1, 1, 2]));
            for place in 0..one_of(&[1, 3, 6]) {
                jobs += &format!(
                    "{} u{user} {} -J j{batch}-{place} {options}\n",
                    batch * 10,
                    limit * one_of(&[7, 25, 59, 65])
                );
            }
        }
        assert_reference_agrees(
            &desk_with(&RandomSite { scenario, jobs }),
            "site.toml --trace jobs.txt --no-report",
            seed,
        )
    });
}

/// Whether a small job deep in the queue starts hangs on how many jobs count before the window is full on other islands.
#[test]
fn the_shortcuts_change_no_result_when_plans_fill_the_window() {
    assert_taken("out-of-reach", 60, |seed| {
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
            let nodes = |count, cards| {
                format!("count = {count}, cores = 8, memory = '8G', cards = [{{ model = 'l4', count = {cards} }}]")
            };
            let (most, odd) = (nodes(one_of(&[1, 3, 6]), 4), nodes(1, one_of(&[4, 4, 2])));
            scenario += &format!("nodes.p{island}n = {{ {most} }}\nnodes.p{island}o = {{ {odd} }}\n");
            scenario += &format!("partition.p{island}.Nodes = 'p{island}n,p{island}o'\n");
        }
        let mut jobs = String::new();
        for number in 0..350 {
            let (user, island, gpus, limit) =
                (one_of(&[0, 1, 2, 3, 4]), one_of(&[0, 1, 2]), one_of(&[1, 2, 3, 3, 4]), one_of(&[2, 5, 9, 14, 20]));
            let more = ["-N 2", "--array=0-2", "--time-min=2"].get(number % 41).unwrap_or(&"");
            let run_time = limit * one_of(&[9, 30, 59]);
            jobs += &format!(
                "{} u{user} {run_time} -J j{number} -p p{island} --gres=gpu:{gpus} -t {limit} {more}\n",
                number * 3
            );
        }
        assert_reference_agrees(
            &desk_with(&RandomSite { scenario, jobs }),
            "site.toml --trace jobs.txt --no-report",
            seed,
        )
    });
}

/// Batches of like jobs on alike nodes, with no reservation or preemption, are where backfill skips most.
#[test]
fn the_shortcuts_change_no_result_for_batches_on_many_alike_nodes() {
    assert_taken("failed-slots no-trial", 12, |seed| {
        let mut dice = ChaCha8Rng::seed_from_u64(seed);
        let (nodes, version) = ([9, 37, 70, 131][seed as usize % 4], ["26.05", "26.05", "22.05"][seed as usize % 3]);
        let (window, resolution, tests) =
            (dice.random_range(20..90), dice.random_range(1..5) * 30, dice.random_range(30..200));
        let slots = if dice.random_bool(0.5) {
            format!(",bf_node_space_size={}", dice.random_range(4..40))
        } else {
            String::new()
        };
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
            let (submit, user, limit) =
                (number * 900 / (150 + 3 * nodes), dice.random_range(0..9), dice.random_range(1..8) * 5);
            let (partition, gpus) = (if dice.random_bool(0.85) { "a" } else { "b" }, dice.random_range(1..=4));
            let more = ["", "", "", "-N 2", "-N 3", "--cpus-per-gpu=2"][dice.random_range(0..6)];
            for _ in 0..dice.random_range(1..12) {
                let run_time = dice.random_range(5..limit * 60);
                jobs += &format!(
                    "{submit} u{user} {run_time} -J j{number} -p {partition} --gres=gpu:{gpus} -t {limit} {more}\n"
                );
                number += 1;
            }
        }
        assert_reference_agrees(
            &desk_with(&RandomSite { scenario, jobs }),
            "site.toml --trace jobs.txt --no-report",
            seed,
        )
    });
}

/// Between rare events the controller sleeps while ages and usage move on.
#[test]
fn the_shortcuts_change_no_result_over_long_lulls() {
    assert_taken("stuck-queue", 40, |seed| {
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
            let (user, partition, limit) =
                (one_of(&[0, 1, 2, 3]), ["a", "b"][one_of(&[0, 0, 1]) as usize], one_of(&[10, 45, 120, 240]));
            let options = format!(
                "-p {partition} --gres=gpu:{} -t {limit} {}",
                one_of(&[1, 1, 2, 4]),
                ["", "--array=1-3"][one_of(&[0, 0, 0, 1]) as usize]
            );
            for place in 0..one_of(&[1, 2, 3]) {
                jobs +=
                    &format!("{submit} u{user} {} -J j{batch}-{place} {options}\n", limit * one_of(&[7, 25, 59, 70]));
            }
        }
        let flags = if seed % 4 == 0 { "" } else { "--no-report" };
        assert_reference_agrees(
            &desk_with(&RandomSite { scenario, jobs }),
            &format!("site.toml --trace jobs.txt {flags}"),
            seed,
        )
    });
}

#[test]
fn easy_on_a_pool_of_processors_equals_easy_by_trial_placement() {
    assert_taken("", 60, |seed| {
        let mut dice = ChaCha8Rng::seed_from_u64(seed);
        let job = |id: u32| {
            let (run_time, size, estimate) =
                (dice.random_range(1..200), dice.random_range(1..=16), dice.random_range(1..30) * 10);
            format!("{id} {} -1 {run_time} {size} -1 -1 {size} {estimate}\n", id / 2 * 50)
        };
        let desk = Desk::new();
        desk.write("log.swf", format!("; MaxProcs: 16\n{}", (0..400).map(job).collect::<String>()));
        assert_reference_agrees(&desk, "--trace log.swf --policy easy --no-report", seed)
    });
}
