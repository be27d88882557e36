//! What really happened comes first, and is never mixed with what was simulated.

use crate::support::{Desk, number};

const SLURM_CONF: &str = "ClusterName=t\nSelectType=select/cons_tres\nGresTypes=gpu\nAccountingStorageTRES=gres/gpu\n\
    NodeName=g1 CPUs=64 RealMemory=512000 Gres=gpu:h200_nvl:4\nNodeName=m1 CPUs=64 RealMemory=512000 Gres=gpu:1g.18gb:7\n\
    PartitionName=gpu Nodes=g1 Default=YES MaxTime=2-0\nPartitionName=mig Nodes=m1 MaxTime=2-0\n";

/// All were submitted at midnight. Times are hours. The use is that of the batch step.
fn job(id: u32, user: &str, (start, end): (u32, u32), state: &str, usage: &str) -> String {
    let (at, tres) =
        (|hour| format!("2026-03-02T{hour:02}:00:00"), "cpu=4,gres/gpu=1,gres/gpu:h200_nvl=1,mem=16G,node=1");
    let times = format!("{0}|{0}|{1}|{2}|{3:02}:00:00", at(0), at(start), at(end), end - start);
    format!(
        "{id}|j{id}|{user}|lab|gpu|normal|{times}|1-00:00:00|{state}|{tres}|{tres}|g1|\n{id}.batch|batch||lab|||{times}||{state}||{tres}|g1|{usage}\n"
    )
}

fn site() -> Desk {
    let header = "JobID|JobName|User|Account|Partition|QOS|Submit|Eligible|Start|End|Elapsed|Timelimit|State|ReqTRES|AllocTRES|NodeList|TRESUsageInTot\n";
    let jobs = [
        job(1, "ann", (0, 4), "COMPLETED", "gres/gpumem=120G,gres/gpuutil=100"),
        job(2, "bob", (4, 14), "FAILED", "gres/gpumem=2G,gres/gpuutil=2"),
        "3|j3|cat|lab|gpu|normal|2026-03-02T00:00:00|2026-03-02T00:00:00|Unknown|Unknown|00:00:00|01:00:00|PENDING|cpu=4,gres/gpu=4,mem=16G,node=1||None assigned|\n".into(),
    ];
    let desk = Desk::new();
    desk.write("site/slurm.conf", SLURM_CONF).write("site/sacct.txt", format!("{header}{}", jobs.concat()));
    desk
}

#[test]
fn a_run_opens_with_the_record_and_says_who_used_and_who_wasted() {
    let desk = site();
    let (text, _) = desk.write("s.toml", "slurm = 'site'").succeed("run s.toml --out out");
    assert!(
        text.starts_with("Recorded: 2 jobs started")
            && text.replace('\n', " ").contains("does not agree")
            && text.replace('\n', " ").contains("mostly idle: bob"),
        "{text}"
    );
    let recorded = &desk.summary()["recorded"];
    assert_eq!(
        [&recorded["wait_seconds"]["mean"], &recorded["gpu_hours"]["allocated"], &recorded["gpu_hours"]["lost"]],
        [7200.0, 14.0, 10.0]
    );
    let bob = &desk.rows("usage.csv")[1];
    assert_eq!([&bob["user"], &bob["gpu_type"], &bob["source"]], ["bob", "h200_nvl", "recorded"]);
    assert!((bob["gpu_hours_busy"].parse::<f64>().unwrap() - 0.2).abs() < 1e-6);
}

#[test]
fn explain_tells_the_recorded_story_and_never_ends_a_pending_job() {
    let desk = site();
    desk.succeed("run --slurm site --set replay_unstarted=true --out out");
    let told = |job: u32| desk.succeed(&format!("explain out {job}")).0.replace('\n', " ");
    let waited = told(2);
    assert!(
        ["waited 4 h", "ran job 1 (ann)", "differs from the record"].iter().all(|words| waited.contains(words)),
        "{waited}"
    );
    let pending = told(3);
    assert!(
        pending.contains("still pending") && !pending.contains("cancelled") && !pending.contains("ran for"),
        "{pending}"
    );
}

#[test]
fn explain_gives_a_limits_value_and_owner() {
    let desk = site();
    desk.write("jobs.txt", "0 ann 600 -J a --gres=gpu:2\n0 ann 600 -J b --gres=gpu:1\n");
    desk.succeed("run --slurm site --trace jobs.txt --set AccountingStorageEnforce=limits --set qos.normal.MaxTRESPerUser=gres/gpu=2 --out out");
    let told = desk.succeed("explain out b").0.split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(told.contains("gres/gpu=2 on QOS normal"), "{told}");
}

#[test]
fn a_move_follows_the_recorded_memory_and_use() {
    let desk = site();
    let jobs = desk.write("s.toml", "slurm = 'site'\nrun_times_on = 'h200_nvl'\nmove.to = '1g.18gb'").run("s.toml");
    // Its kernels run for 2% of ten hours, and take about eight times as long on a slice.
    let hours = (number(&jobs["j2"], "end") - number(&jobs["j2"], "start")) as f64 / 3600.0;
    assert!(jobs["j1"]["nodes"] == "g1" && jobs["j2"]["nodes"] == "m1" && (11.0..12.0).contains(&hours), "{hours}");
}

/// In the record, one job waited four hours beside free GPUs. In the twin it starts at once.
#[test]
fn a_study_warns_if_its_twin_is_far_from_the_record() {
    let desk = site();
    for command in ["tune --slurm site", "compare --slurm site --vary PriorityWeightAge=5 --runs 2"] {
        let answer = desk.json(&format!("{command} --out out"))["recommendation"].to_string();
        assert!(answer.contains("but 2 h in your history"), "{answer}");
    }
}
