//! Why jobs wait, `gresim explain`, and where the GPU-hours went. Expected times follow from the job lists by hand.

use std::collections::BTreeMap;

use crate::support::{Desk, number};

const SITE: &str = "AccountingStorageEnforce = 'limits'\nAccountingStorageTRES = 'gres/gpu'\nDefMemPerCPU = 100
    SchedulerParameters = 'bf_interval=1,bf_resolution=1,batch_sched_delay=0'
    nodes.n = { count = 2, cores = 8, memory = '8G', cards = [{ model = 'l4', count = 4 }] }\n";

/// A job starts at the next pass of a scheduler, and the jobs before it at theirs. Together that adds at most this.
const A_PASS: i64 = 4;

fn played(settings: &str, jobs: &str) -> Desk {
    let desk = Desk::new();
    desk.write("site.toml", format!("{SITE}{settings}")).write("jobs.txt", jobs).run("site.toml --trace jobs.txt");
    desk
}

/// Each cause of the job `x`, with the limit's name in place of `limit`.
fn causes_of_x(desk: &Desk) -> BTreeMap<String, i64> {
    let rows = desk.rows("causes.csv").into_iter().filter(|row| row["name"] == "x");
    rows.map(|row| (row[if row["limit"].is_empty() { "cause" } else { "limit" }].clone(), number(&row, "seconds")))
        .collect()
}

#[test]
fn each_cause_is_told_from_the_others() {
    let on_both =
        |options: &str| format!("0 a 600 -J one -w n1 -t 10 {options}\n0 a 600 -J two -w n2 -t 10 {options}\n");
    let x = "100 b 60 -J x -t 60 -N 1 -c 2 --mem=2G --gres=gpu:2\n";
    for (cause, settings, before) in [
        ("no_free_card", "", on_both("--gres=gpu:4")),
        ("priority", "", on_both("--gres=gpu:4") + "50 c 60 -J ahead -t 1 --gres=gpu:1"),
        ("stranded_by_cores", "", on_both("-c 7")),
        ("stranded_by_memory", "", on_both("--mem=7G")),
        ("fragmentation", "", on_both("--gres=gpu:3")),
        ("QOSMaxGRESPerUser", "qos.normal.MaxTRESPerUser = 'gres/gpu=4'", "0 b 600 -J own -t 10 --gres=gpu:3".into()),
        ("QOSMaxNodePerUserLimit", "qos.normal.MaxTRESPerUser = 'node=1'", "0 b 600 -J own -t 10 --gres=gpu:3".into()),
        ("backfill_reservation", "", on_both("--gres=gpu:1") + "50 c 1 -J wide -t 1 -N 2 --gres=gpu:4"),
        (
            "not_reached",
            "SchedulerType = 'sched/builtin'",
            on_both("--gres=gpu:1") + "50 c 1 -J wide -t 1 -N 2 --gres=gpu:4",
        ),
        (
            "reservation",
            "reservation.r = { StartTime = '300s', EndTime = '600s', Nodes = 'n', Users = 'c' }",
            String::new(),
        ),
        (
            "nodes_down",
            "nodes.m = { cores = 8, memory = '8G' }\npartition.p = { Nodes = 'n', Default = 'YES' }\noutage = [{ nodes = 'n', from = '1s', until = '600s' }]",
            String::new(),
        ),
    ] {
        let causes = causes_of_x(&played(settings, &format!("{x}{before}")));
        assert!(causes.get(cause).is_some_and(|seconds| (seconds - 500).abs() <= A_PASS), "{cause}: {causes:?}");
    }
}

#[test]
fn idle_cards_explain_only_as_many_waits_as_they_could_end() {
    let ahead = "0 a 600 -J cores -N 2 -c 8 -t 10\n50 c 1 -J first -t 1 -N 2 --gres=gpu:3\n";
    for (gpus, cause) in [(2, "stranded_by_cores"), (3, "priority")] {
        let causes = causes_of_x(&played("", &format!("{ahead}100 b 60 -J x -t 1 --gres=gpu:{gpus}")));
        assert!(causes.get(cause).is_some_and(|seconds| (seconds - 500).abs() <= A_PASS), "{cause}: {causes:?}");
    }
}

#[test]
fn time_before_a_job_is_eligible_has_a_cause_but_is_no_wait() {
    let desk = played("", "0 a 600 -J first -t 10\n100 a 60 -J x -t 5 --dependency=afterok:first");
    let rows = desk.rows("causes.csv");
    let row = rows.iter().find(|row| row["cause"] == "dependency").unwrap();
    assert!((number(row, "seconds") - 500).abs() <= A_PASS && row["is_wait"] == "0", "{row:?}");
    assert_eq!(desk.json("explain out x")["stretches"][0]["in_the_way"][0], "1");
}

#[test]
fn explain_names_who_was_in_the_way_and_its_remedy_works() {
    let others = "0 a 3000 -J one -N 2 -t 50 --gres=gpu:1\n50 c 60 -J wide -t 1 -N 2 --gres=gpu:4\n";
    let desk = played("PriorityWeightPartition = 700", &format!("{others}100 b 600 -J x -t 120 --gres=gpu:2"));
    let story = desk.json("explain out x");
    let longest =
        story["stretches"].as_array().unwrap().iter().max_by_key(|stretch| stretch["seconds"].as_i64()).unwrap();
    assert_eq!((&longest["cause"], &longest["in_the_way"][0]), (&"backfill_reservation".into(), &"2".into()));
    assert_eq!((&story["priority"]["total"], &story["priority"]["factors"]["partition"]), (&700.into(), &700.0.into()));
    // The wide job is planned for second 3000, so the mildest round limit that ends before then is half an hour.
    assert_eq!(story["changes"][0]["options"][0], "--time=00:30:00");
    let text = desk.succeed("explain out 3").0.replace('\n', " ");
    assert!(text.contains("With --time=00:30:00 in place of --time=02:00:00") && text.contains("job 2 (c)"), "{text}");

    desk.write("jobs.txt", format!("{others}100 b 600 -J x -t 30 --gres=gpu:2"));
    assert!(
        desk.json("explain out x")["remedies_not_tried_because"].as_str().unwrap().ends_with("jobs.txt has changed")
    );
    assert_eq!(story["changes"][0]["start"], number(&desk.run("site.toml --trace jobs.txt")["x"], "start"));
    assert!(
        desk.refuse("explain out y").contains("no job has")
            && desk.refuse("explain . x").contains("not the folder of a run")
    );
}

#[test]
fn explain_finds_what_frees_a_stranded_or_a_forbidden_job() {
    let stranded = played("", "0 a 600 -J one -N 2 -t 10 --mem=6G\n100 b 60 -J x -t 1 --mem=4G --gres=gpu:1");
    assert_eq!(stranded.json("explain out x")["changes"][0]["options"][0], "--mem=2048");
    let forbidden =
        played("qos.normal.MaxTRESPerUser = 'gres/gpu=3'", "100 b 60 -J x -t 1 --gres=gpu:4").json("explain out x");
    assert_eq!(
        (&forbidden["reason"], &forbidden["changes"][0]["options"][0]),
        (&"QOSMaxGRESPerUser".into(), &"--gres=gpu:3".into())
    );
}

fn assert_hours(desk: &Desk, expected: &[(&str, f64)]) {
    let hours = &desk.summary()["gpu_hours"];
    assert!(expected.iter().all(|(name, value)| (hours[name].as_f64().unwrap() - value).abs() < 0.01), "{hours}");
}

#[test]
fn each_card_hour_goes_under_one_heading() {
    let closed = "reservation.r = { StartTime = '1h', EndTime = '2h', Nodes = 'n2', Users = 'c' }
        outage = [{ nodes = 'n2', from = '3h', until = '210m' }]";
    let desk = played(closed, "0 a 14400 -J one -t 300 -w n1 --gres=gpu:1\n0 a 7200 -J cores -t 300 -w n1 -c 7");
    assert_hours(
        &desk,
        &[
            ("capacity", 32.0),
            ("allocated_unknown", 4.0),
            ("stranded", 6.0),
            ("reserved", 4.0),
            ("down", 2.0),
            ("free", 16.0),
        ],
    );
}

#[test]
fn recorded_gpu_use_counts_for_whole_cards_and_is_unknown_for_slices() {
    let desk = Desk::new();
    desk.write("slurm.conf", "DefMemPerCPU=1\nNodeName=n CPUs=8 RealMemory=99 Gres=gpu:h200_nvl:2\nNodeName=m CPUs=8 RealMemory=99 Gres=gpu:h200_nvl_1g.18gb:7");
    desk.write(
        "sacct.txt",
        "JobID|Submit|Start|Elapsed|AllocTRES|TRESUsageInTot
        1|1000|1000|01:00:00|cpu=1,gres/gpu:h200_nvl=2|
        1.0|1000|1000|00:30:00|cpu=1|cpu=00:10:00,gres/gpumem=20G,gres/gpuutil=160
        2|1000|1000|01:00:00|cpu=7,gres/gpu:h200_nvl_1g.18gb=7|
        2.0|1000|1000|01:00:00|cpu=7|gres/gpumem=0,gres/gpuutil=0",
    );
    desk.run("--slurm .");
    assert_hours(
        &desk,
        &[
            ("busy", 0.8),
            ("allocated_idle", 1.2),
            ("allocated_unknown", 1.0),
            ("within_a_quarter_of_memory", 2.0),
            ("with_recorded_memory", 2.0),
        ],
    );
}

#[test]
fn the_warm_up_and_the_drain_stay_out_of_the_figures() {
    let jobs = "0 a 7200 -J early -t 200 -N 2 --gres=gpu:4\n0 a 60 -J queued -t 1 --gres=gpu:1\n\
        90000 a 60 -J middle -t 1\n180000 a 86400 -J last -t 2-0 -N 2 --gres=gpu:4";
    let summary = played("warmup = '10000s'", jobs).summary();
    assert_eq!(summary["period"], serde_json::json!({ "from": 10_000, "until": 180_000 }));
    assert_eq!((&summary["jobs"]["total"], &summary["wait_seconds"]["jobs"]), (&4.into(), &2.into()));
    assert!(summary["wait_seconds"]["max"].as_f64() < Some(2.0) && summary["hardware"]["card_hours_allocated"] == 0.0);
}

#[test]
fn explain_offers_no_change_under_which_the_job_would_be_killed() {
    let partitions = "nodes.m = { cores = 8, memory = '8G', cards = [{ model = 'l4' }] }\nPreemptType = 'preempt/partition_prio'\nPreemptMode = 'CANCEL'
        partition = { own = { Nodes = 'n', Default = 'YES' }, spare = { Nodes = 'm' }, owner = { Nodes = 'm', PriorityTier = 9, RootOnly = 'YES' } }";
    let jobs = "0 a 9000 -J one -N 2 -t 200 --gres=gpu:4\n100 b 3000 -J x -t 51 --gres=gpu:1\n";
    assert_eq!(played(partitions, jobs).json("explain out x")["changes"][0]["options"][0], "--partition=own,spare");
    let story =
        played(partitions, &format!("{jobs}900 root 60 -J owner -p owner -t 1 --gres=gpu:1")).json("explain out x");
    assert_eq!(story["changes"], serde_json::json!([]));
}
