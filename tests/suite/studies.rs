//! `compare`, `sweep` and `shares`, and what all studies share: the same bytes, however they are run.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::support::{Desk, read_rows, repository};

/// M/M/4 at 70%.
const QUEUE: &str = "duration = '8w'\npolicy = 'fcfs'\nnodes.n = { cores = 8, memory = '64G', cards = [{ model = 'l4', count = 4 }] }\n\
    users.all = { preset = 'poisson', count = 1, jobs_per_week = 326, run_time = '1h' }\n";

fn queue() -> Desk {
    let desk = Desk::new();
    desk.write("a.toml", QUEUE);
    desk
}

fn files_in(desk: &Desk, folder: &str) -> BTreeMap<std::ffi::OsString, Vec<u8>> {
    let entries = std::fs::read_dir(desk.path(folder)).unwrap().map(Result::unwrap);
    entries.map(|entry| (entry.file_name(), std::fs::read(entry.path()).unwrap())).collect()
}

fn differences_claimed(trials: u32, other: &str) -> usize {
    let desk = queue();
    let claims = |trial: &u32| {
        desk.write("first.toml", format!("extends = 'a.toml'\nseed = {trial}"));
        desk.write("second.toml", format!("extends = 'a.toml'\nseed = {}\n{other}", trial + 1000));
        desk.json("compare first.toml second.toml --no-report")["tie"] == false
    };
    (0..trials).filter(claims).count()
}

#[test]
#[ignore = "takes minutes"]
fn chance_is_seldom_called_a_difference_and_a_fifth_more_waiting_mostly_is() {
    // By Erlang's C formula, 338 jobs a week wait 20% longer than 326.
    let (false_alarms, found) =
        (differences_claimed(200, ""), differences_claimed(100, "users.all.jobs_per_week = 338"));
    println!("{false_alarms} of 200, and {found} of 100");
    assert!(false_alarms <= 17 && found >= 80);
}

#[test]
fn a_scenario_ties_with_itself_and_not_with_a_larger_cluster() {
    assert!(differences_claimed(5, "") <= 1);
    let desk = queue();
    let found = desk.json("compare a.toml a.toml --vary nodes.n.count=2");
    let differs: Vec<_> = found["options"].as_array().unwrap().iter().map(|own| own["differs"] == true).collect();
    assert_eq!(differs, [false, false, true]);
    assert!(found["options"][2]["wait_mean_change"]["mean"].as_f64() < Some(-1000.0));
    assert!(desk.refuse("compare a.toml").contains("only one option"));
    assert!(desk.refuse("compare a.toml --vary nodes.m.count=2").contains("did you mean"));
}

#[test]
fn a_sweep_has_a_row_for_each_point_whose_waits_are_erlangs() {
    let desk = queue();
    desk.succeed(
        "sweep a.toml --set duration=1y --vary nodes.n.cards.0.count=4..6 --vary demand=0.5 --vary demand=1 --out out",
    );
    let rows = read_rows(&desk.path("out/sweep.csv"));
    assert_eq!(rows.len(), 6);
    let mean_service = 3600.0 / std::f64::consts::LN_2;
    for row in rows.iter().filter(|row| row["demand"] == "1") {
        let expected = crate::generator::erlang_c_wait(
            row["nodes.n.cards.0.count"].parse().unwrap(),
            326.0 / 604_800.0 * mean_service,
            mean_service,
        );
        assert!((row["wait_mean"].parse::<f64>().unwrap() / expected - 1.0).abs() < 0.1, "{row:?} against {expected}");
    }
    assert!(
        desk.read("out/report.html").contains("Heat map")
            && desk.summary()["best"] == "nodes.n.cards.0.count=6, demand=0.5"
    );
    assert!(desk.refuse("sweep a.toml --vary demand=2..1").contains("range"));
    assert!(desk.refuse("sweep a.toml --vary seed=1..200 --vary demand=1..100").contains("combinations"));
}

const LONG_SWEEP: &str = "sweep a.toml --set duration=1y --vary nodes.n.count=1..4";

#[test]
fn a_study_gives_the_same_bytes_on_any_threads_and_after_a_kill() {
    let desk = queue();
    desk.succeed(&format!("{LONG_SWEEP} --threads 1 --out one"));
    let mut child = desk.command(&format!("{LONG_SWEEP} --threads 1 --out stopped")).spawn().unwrap();
    let has_begun = || {
        std::fs::read_dir(desk.path("stopped/unfinished"))
            .is_ok_and(|all| all.flatten().any(|own| own.metadata().unwrap().len() > 0))
    };
    while !has_begun() && child.try_wait().unwrap().is_none() {
        std::thread::sleep(Duration::from_millis(2));
    }
    child.kill().and_then(|()| child.wait()).unwrap();
    assert!(desk.succeed(&format!("{LONG_SWEEP} --threads 3 --out stopped")).1.contains("Resuming"));
    assert!(files_in(&desk, "one") == files_in(&desk, "stopped") && files_in(&desk, "one").len() == 6);
}

/// `tests/oracle/run-study` does the same on a real Slurm.
#[test]
#[cfg(unix)]
fn job_arrays_repeat_only_what_is_missing() {
    use std::os::unix::fs::PermissionsExt;
    let mut desk = queue();
    let sbatch = "#!/bin/sh\nlast=$(echo \"$@\" | sed 's/.*--array=0-\\([0-9]*\\).*/\\1/')\ncat > script\necho $last >> arrays\n\
        [ -f lost ] && first=0 || first=1\ntouch lost\nfor task in $(seq $first $last); do SLURM_ARRAY_TASK_ID=$task sh script; done\n";
    desk.write("bin/sbatch", sbatch);
    std::fs::set_permissions(desk.path("bin/sbatch"), std::fs::Permissions::from_mode(0o755)).unwrap();
    let path = format!("{}:{}", desk.path("bin").display(), std::env::var("PATH").unwrap());
    desk.set("PATH", path).succeed("sweep a.toml --vary demand=0.5..1:0.5 --runs 3 --executor slurm --out 'on slurm'");
    desk.succeed("sweep a.toml --vary demand=0.5..1:0.5 --runs 3 --out here");
    assert!(files_in(&desk, "here") == files_in(&desk, "on slurm") && desk.read("arrays").starts_with("5\n0\n"));
}

#[test]
fn shares_are_priced_from_cost_and_capped_by_the_promise() {
    let desk = queue();
    desk.write("s.toml", "extends = 'a.toml'\nduration = '1y'\nruns = 3\nnodes.n = { price = 40_000, peak_kw = 1 }\n\
        nodes.m = { cores = 8, memory = '64G', price = 60_000, peak_kw = 1, cards = [{ model = 'a30', count = 2 }] }\n\
        users.all.device = 'l4'\ncosts = { life = '4y', price_per_kwh = 0 }\npromise.all = { start_within = '1h', kept = '90%' }\n\
        shares = { reference = 'l4', sold = 100, unused_quarters = '20%' }");
    let found = desk.json("shares s.toml");
    let near = |key: &serde_json::Value, expected: f64, within: f64| {
        assert!((key.as_f64().unwrap() / expected - 1.0).abs() < within, "{key} against {expected}")
    };
    near(&found["weights"]["a30"], 3.0, 1e-6);
    near(&found["break_even_price"], 25_000.0 / 80.0, 0.001);
    near(&found["gpu_hours_per_share"], 10.0 * 8760.0 / 100.0, 1e-6);
    // In M/M/4, a tenth of the jobs wait over an hour at a load of 2.35, and the scenario's is 2.8.
    near(&found["most_shares"], 100.0 * 2.35 / 2.8, 0.1);
}

#[test]
fn a_trace_is_studied_on_shaken_copies_of_itself() {
    let desk = Desk::new();
    desk.copy(&repository().join("scenarios"), ".").copy(&repository().join("traces"), ".");
    let found = desk.json("compare lab.toml --trace lab-week.csv --vary nodes.big.count=2 --runs 3 --out out");
    let jobs = read_rows(&desk.path("lab-week.csv")).len() as f64;
    assert!(desk.rows("runs.csv").iter().all(|run| run["jobs"].parse::<f64>().unwrap() == jobs) && found["runs"] == 6);
}

#[test]
fn rules_are_compared_one_by_one_with_their_commands_and_undo() {
    let desk = Desk::new();
    desk.succeed("init");
    let rules = "--vary account.vision.GrpTRES=gres/gpu=4 --vary qos.normal.MaxJobsPerUser=2 --separately";
    let limits = "--set AccountingStorageEnforce=limits --set qos.normal.MaxJobsPerUser=9 --set duration=1w --runs 2";
    let options = desk.json(&format!("compare cluster.toml {limits} {rules}"))["options"].clone();
    let words = |option: usize, side: usize| {
        shlex::split(options[option]["sacctmgr"][0][side].as_str().unwrap()).unwrap().join(" ")
    };
    // The scenario names no cluster, so the command asks Slurm for it.
    assert!(words(1, 0).starts_with("sacctmgr -i modify account vision where cluster=$(scontrol show config"));
    assert!(words(1, 0).ends_with(" set GrpTRES=gres/gpu=4") && words(1, 1).ends_with(" set GrpTRES=gres/gpu=-1"));
    assert_eq!(words(2, 1), "sacctmgr -i modify qos normal set MaxJobsPerUser=9");
}

#[test]
fn a_short_contested_burst_is_tuned_on_a_cluster_with_no_partition_of_its_own() {
    let desk = Desk::new();
    desk.write(
        "s.toml",
        "DefMemPerCPU = 1000\n[nodes.n]\ncores = 8\nmemory = '64G'\ncards = [{ model = 'l40s', count = 2 }]\n",
    );
    let jobs: String = (0..24).map(|job| format!("{job} u{0} 3600 -A a{0} --gres=gpu:1 -t 90\n", job % 3)).collect();
    assert_eq!(desk.write("jobs.txt", jobs).json("tune s.toml --trace jobs.txt --runs 2")["contested"], true);
}

#[test]
fn honest_limits_let_a_short_job_into_the_gap() {
    let desk = Desk::new();
    desk.write("s.toml", "DefMemPerCPU = 1000\n[nodes.n]\ncores = 4\nmemory = '64G'\n");
    desk.write(
        "jobs.txt",
        "0 ann 3000 -J first -c 2 -t 60\n1 ann 60 -J wide -c 4 -t 5\n2 bob 600 -J short -c 2 -t 600\n",
    );
    let start = |settings: &str| {
        crate::support::number(&desk.run(&format!("s.toml --trace jobs.txt {settings}"))["short"], "start")
    };
    assert!(start("") > 3000 && start("--set honest_limits=1.5") < 100);
}
