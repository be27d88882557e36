//! Rules that no recording shows, each with the answer that Slurm's manuals give.

use std::collections::BTreeMap;

use gresim::Outcome;

use crate::story::{ONE_NODE, Story};
use crate::support::{Desk, Row, number};

/// Through the command line, for rules that show in a file other than `jobs.csv`.
fn play(settings: &str, jobs: &str, flags: &str) -> (Desk, BTreeMap<String, Row>) {
    let desk = Desk::new();
    desk.write("site.toml", format!("{ONE_NODE}{settings}")).write("jobs.txt", jobs);
    let jobs = desk.run(&format!("site.toml --trace jobs.txt {flags}"));
    (desk, jobs)
}

#[test]
fn billing_follows_the_example_of_the_tres_manual() {
    let weights =
        "partition.p = { Nodes = 'n', Default = true, TRESBillingWeights = 'CPU=1.0,Mem=0.25G,GRES/gpu=2.0' }";
    for (flags, without_gpu, with_gpu) in [("FAIR_TREE", 3, 5), ("MAX_TRES", 2, 2), ("MAX_TRES_GRES", 2, 4)] {
        let jobs = "0 u 9 -J cpu --mem=8G\n0 u 9 -J gpu --mem=8G -G1";
        let story = Story::play_with(weights, jobs, &[&format!("PriorityFlags={flags}")]);
        assert_eq!(["cpu", "gpu"].map(|name| story.job(name).billing as i32), [without_gpu, with_gpu], "{flags}");
    }
}

#[test]
fn usage_decays_by_slurms_own_constant() {
    // Billing 10 from second 100 to 1000, with d = 1 - 0.693 / 604800 and a tick every 300 s.
    let (desk, jobs) = play("", "100 u 900 -J job -c 10", "--priorities-at 300,600,900,1000,1200");
    assert_eq!(number(&jobs["job"], "start"), 100);
    let usage: Vec<f64> = desk
        .rows("shares.csv")
        .iter()
        .filter(|row| row["user"] == "u")
        .map(|row| row["usage"].parse().unwrap())
        .collect();
    let expected = [1999.5417, 4997.8234, 7995.0746, 8994.9601, 8991.8686];
    assert!(
        usage.len() == 5 && usage.iter().zip(expected).all(|(ours, expected)| (ours - expected).abs() < 1e-3),
        "{usage:?}"
    );
}

#[test]
fn the_classic_and_depth_oblivious_factors_follow_the_manuals_example() {
    let tree = "PriorityDecayHalfLife = 0\nPriorityCalcPeriod = 60\naccount.root.user.root.Fairshare = 0\naccount.rest = { Fairshare = 0, user.u6 = {} }\n\
        account.A.Fairshare = 40\naccount.D.Fairshare = 60\naccount.B = { Parent = 'A', Fairshare = 30, user.u1 = {} }\n\
        account.C = { Parent = 'A', Fairshare = 10, user.u2 = {}, user.u3 = {} }\naccount.E = { Parent = 'D', Fairshare = 25, user.u4 = {} }\n\
        account.F = { Parent = 'D', Fairshare = 35, user.u5 = {} }";
    let jobs = "0 u1 200 -J a\n0 u2 250 -J b\n0 u4 250 -J c\n0 u6 300 -J d";
    for (flag, expected) in [
        ("NO_FAIR_TREE", [0.408479, 0.022097, 0.125, 0.5, 0.749154]),
        ("DEPTH_OBLIVIOUS", [0.589340, 0.03125, 1.0, 0.739613, 1.0]),
    ] {
        let shares = play(tree, jobs, &format!("--set PriorityFlags={flag} --priorities-at 3700")).0.rows("shares.csv");
        for (user, expected) in (1..).map(|number| format!("u{number}")).zip(expected) {
            let factor: f64 = shares.iter().find(|row| row["user"] == user).unwrap()["fair_share"].parse().unwrap();
            assert!((factor - expected).abs() < 2e-6, "{flag} {user}: {factor}");
        }
    }
}

#[test]
fn a_daily_reset_clears_usage_and_frees_a_job_that_waits_for_its_budget() {
    let budget =
        "PriorityDecayHalfLife = 0\nPriorityUsageResetPeriod = 'DAILY'\nqos.normal.GrpTRESMins = 'gres/gpu=30'";
    let (_, jobs) = play(budget, "0 u 9000 -J spender -G1 -t 600\n4000 u 60 -J next -G1 -t 5", "");
    assert_eq!(jobs["spender"]["outcome"], "timeout");
    assert!((86_400..86_460).contains(&number(&jobs["next"], "start")));
    assert_eq!(jobs["next"]["reason"], "QOSGrpGRESMinutes");
}

#[test]
fn submit_rules_reject_fill_in_and_route() {
    let rules = "qos.short.Priority = 1\npartition = { p = { Nodes = 'n', Default = true }, cpu.Nodes = 'n' }\n\
        [[submit_rule]]\nwhen = { gpus = 'untyped', min_gpus = 2 }\nreject = true\n[[submit_rule]]\ngpu_type = 'l4'\n\
        [[submit_rule]]\nwhen = { gpus = 'none' }\npartition = 'cpu'\n[[submit_rule]]\nwhen = { max_time = 30, qos = 'none' }\nqos = 'short'";
    let jobs = "0 u 99 -J untyped -G2\n0 u 99 -J first -G1\n9 u 99 -J second -G1\n0 u 9 -J brief -t 10";
    let (_, jobs) = play(rules, jobs, "--set qos.normal.MaxTRESPerUser=gres/gpu:l4=1");
    assert_eq!([&jobs["untyped"]["outcome"], &jobs["untyped"]["reason"]], ["rejected", "SubmitRule"]);
    assert_eq!(
        jobs["second"]["reason"], "QOSMaxGRESPerUser",
        "a type that is filled in closes the loophole of typed limits"
    );
    assert_eq!([&jobs["brief"]["partition"], &jobs["brief"]["qos"]], ["cpu", "short"]);
}

#[test]
fn a_drained_node_finishes_its_jobs_and_a_failed_one_requeues_them() {
    let jobs = "0 u 900 -J running -G1\n0 u 900 -J fragile -G1 --no-requeue\n700 u 9 -J late";
    let outage = |state| format!("[[outage]]\nnodes = 'n1'\nfrom = '10m'\nuntil = '1h'\nstate = '{state}'");
    let (_, drained) = play(&outage("drain"), jobs, "");
    assert_eq!([number(&drained["running"], "end"), number(&drained["late"], "start")], [901, 3600]);
    let (desk, failed) = play(&outage("down"), jobs, "");
    assert_eq!(
        [&failed["fragile"]["outcome"], &failed["running"]["outcome"], &failed["running"]["attempts"]],
        ["node_fail", "completed", "2"]
    );
    assert_eq!(desk.summary()["hardware"]["card_hours_lost_to_node_failure"].as_f64(), Some(2.0 * 599.0 / 3600.0));
}

#[test]
fn jobs_that_can_never_run_are_rejected_or_left_pending_and_the_run_ends() {
    let jobs = "0 u 9 -J too_many --gres=gpu:5\n0 u 9 -J too_wide -N 2\n0 u 9 -J nowhere -p absent\n0 u 9 -J held -H\n0 u 9 -J orphan -d afterok:held\n\
        0 u 9 -J both --mem=1G --mem-per-cpu=1G\n0 u 9 -J forward -d afterok:fine\n9 u 9 -J fine";
    let story = Story::play("", jobs);
    for (outcome, names) in [
        (Outcome::Rejected, "too_many nowhere both forward"),
        (Outcome::Pending, "too_wide held orphan"),
        (Outcome::Completed, "fine"),
    ] {
        names.split(' ').for_each(|name| assert_eq!(story.job(name).outcome, outcome, "{name}"));
    }
    assert_eq!(story.reason("held"), "JobHeldUser");
}

#[test]
fn backfill_stops_after_bf_max_job_test_jobs() {
    let jobs = "0 u 3000 -J running -G3 -t 60\n5 u 9 -J big1 -G4 -t 9\n6 u 9 -J big2 -G4 -t 9\n7 u 9 -J small -G1 -t 5";
    let start_with = |tests| {
        Story::play(&format!("SchedulerParameters = 'bf_max_job_test={tests},bf_node_space_size=99'"), jobs)
            .start("small")
    };
    assert_eq!(start_with(3), 30);
    assert!(start_with(2) >= 3000);
}

#[test]
fn a_quirk_is_reported_and_can_be_switched_off() {
    let site = "nodes.s = { cores = 64, sockets = 2, memory = '256G', cards = [{ model = 'l40s', count = 2, socket = 0 }, { model = 'l40s', count = 2, socket = 1 }] }\n\
        partition = { a = { Nodes = 'n', DefCpuPerGPU = 8 }, b = { Nodes = 's', DefCpuPerGPU = 6, Default = true } }";
    let jobs = "0 u 900 -J fills -p a -G4\n9 u 9 -J bound --gres=gpu:1 -c 4 --gres-flags=enforce-binding\n60 u 9 -J either -p a,b --gres=gpu:1";
    let (desk, quirky) = play(site, jobs, "");
    assert_eq!([&quirky["bound"]["cpus"], &quirky["either"]["partition"]], ["32", "a"]);
    assert_eq!(
        desk.summary()["quirks"],
        serde_json::json!({ "binding_over_allocation": 1, "def_cpu_per_gpu_lockout": 1 })
    );
    let (desk, plain) =
        play(site, jobs, "--set quirks.binding_over_allocation=false --set quirks.def_cpu_per_gpu_lockout=false");
    assert_eq!([&plain["bound"]["cpus"], &plain["either"]["partition"], &plain["either"]["cpus"]], ["4", "b", "6"]);
    assert_eq!(desk.summary()["quirks"], serde_json::json!({}));
}

#[test]
fn a_cgroup_counts_a_steps_devices_from_zero_and_steps_add_nothing_to_any_total() {
    let desk = Desk::new();
    desk.write("site.toml", format!("{ONE_NODE}ConstrainDevices = 'yes'"))
        .write("jobs.txt", "0 u 3600 -J other -G1\n9 u 3600 -J job -n2 --gres=gpu:3");
    desk.write("steps.txt", "job all 0 1800 -n2\njob beside 0 1800 --overlap -n1 --gres=gpu:2")
        .run("site.toml --trace jobs.txt");
    let tasks: Vec<_> = desk
        .rows("steps.csv")
        .iter()
        .map(|task| format!("{} {} {}", task["step"], task["gpus"], task["cuda_visible_devices"]))
        .collect();
    assert_eq!(tasks, ["all 1,2,3 0,1,2", "all 1,2,3 0,1,2", "beside 1,2 0,1"]);
    let hardware = &desk.summary()["hardware"];
    assert_eq!(
        [hardware["card_hours_allocated"].as_f64(), hardware["card_hours_in_steps"].as_f64()],
        [Some(4.0), Some(1.5)]
    );
}

#[test]
fn easy_backfills_a_job_only_if_it_does_not_delay_the_head() {
    let jobs = "0 u 600 -J running --gres=gpu:3 -t 10\n1 u 60 -J head --gres=gpu:4 -t 1\n2 u 60 -J long --gres=gpu:1 -t 20\n3 u 60 -J short --gres=gpu:1 -t 5";
    let starts = |policy| ["head", "long", "short"].map(|name| Story::play_with("", jobs, &[policy]).start(name));
    assert_eq!(starts("policy=easy"), [600, 660, 3]);
    assert_eq!(starts("policy=fcfs"), [600, 660, 660]);
}
