//! MIG layouts that change, maintenance, failures, idle jobs, links, and what it all costs.

use crate::support::{Desk, number};

const HOUR: i64 = 3600;
const NODE: &str = "[nodes.n]\ncores = 32\nmemory = '256G'\ncards = [{ model = 'rtx_pro_6000', count = 2 }]\n";
const BY_DAY: &str = "[nodes.n.layouts.teaching]\nduring = 'Mon-Fri 08:00-18:00'\nmig = { '1g.24gb' = 4 }\n";

/// Each job is `name,submit,run_time,time_limit,gres,class,idle_from`, and the last cells may be left out.
fn site(scenario: &str, jobs: &[&str]) -> Desk {
    let desk = Desk::new();
    desk.write("s.toml", format!("trace = 'jobs.csv'\nDefMemPerCPU = 1000\n{scenario}"));
    desk.write("jobs.csv", format!("name,submit,run_time,time_limit,gres,class,idle_from\n{}", jobs.join("\n")));
    desk
}

fn figure(desk: &Desk, pointer: &str) -> f64 {
    desk.summary().pointer(pointer).and_then(|value| value.as_f64()).unwrap_or_else(|| panic!("no {pointer}"))
}

#[test]
fn a_layout_changes_only_after_a_drain_and_a_rebuild_whose_hours_are_counted() {
    let jobs = [
        "long,0,36000,40000,gpu:rtx_pro_6000:1",
        "slice,25200,600,900,gpu:1g.24gb:1",
        "whole,30000,600,900,gpu:rtx_pro_6000:1",
    ];
    let desk = site(&format!("{NODE}{BY_DAY}"), &jobs);
    for flags in ["", "--reference", "--policy easy"] {
        let jobs = desk.run(&format!("s.toml {flags}"));
        let starts = ["slice", "whole"].map(|name| number(&jobs[name], "start") / 60);
        assert_eq!(starts, [10 * 60 + 10, 18 * 60 + 10], "{flags}");
        // One card for the two hours of the drain, and both for two rebuilds.
        assert!((figure(&desk, "/hardware/card_hours_lost_to_layout_changes") - (2.0 + 4.0 / 6.0)).abs() < 0.01);
        assert_eq!([figure(&desk, "/hardware/installed_cards"), figure(&desk, "/hardware/layout_changes")], [2.0; 2]);
    }
    let jobs = desk.run("s.toml --set nodes.n.longest_drain=30m");
    assert!(number(&jobs["slice"], "start") / 60 == 8 * 60 + 40 && jobs["long"]["attempts"] == "2");
    assert_eq!(
        number(&desk.run("s.toml --set nodes.n.layouts.teaching.weeks=3")["slice"], "start") / HOUR,
        14 * 24 + 8
    );
}

#[test]
fn a_job_that_no_layout_can_hold_does_not_keep_the_run_going() {
    let desk = site(
        &format!("{NODE}{BY_DAY}[[maintenance]]\nfrom = '1d'\nlasts = '1h'\nevery = '1d'"),
        &["both,0,60,60,gpu:10"],
    );
    assert_eq!(desk.run("s.toml")["both"]["outcome"], "pending");
}

#[test]
fn layouts_go_to_mig_parted_and_come_back() {
    let desk = site(&format!("{NODE}{BY_DAY}"), &["a,0,60,60,gpu:1g.24gb:1"]);
    desk.succeed("convert s.toml --out mig.yaml");
    let direct = desk.run("s.toml");
    let from_file = desk.read("s.toml").replace("mig = { '1g.24gb' = 4 }", "mig_config = 'n-teaching'");
    desk.write("s.toml", from_file.replace("cores = 32", "cores = 32\nmig_parted = 'mig.yaml'\nmig_config = 'n'"));
    assert!(desk.run("s.toml") == direct);
    let with = |entries: &str| {
        desk.write("mig.yaml", format!("version: v1\nmig-configs:\n  n-teaching: &same\n{entries}\n  n: *same\n"))
    };
    let filtered = "  - {devices: all, mig-enabled: false}\n  - {device-filter: [\"0x233B10DE\"], devices: all, mig-enabled: true, mig-devices: {1g.18gb: 7}}\n  \
        - {device-filter: 0x2BB510DE, devices: [1], mig-enabled: true, mig-devices: {\"2g.48gb\": 2}}";
    assert_eq!(with(filtered).json("check s.toml")["gpus"], 3);
    for (entry, cause) in [
        ("{devices: all, mig-enabled: true}", "mig-devices"),
        ("{devices: all, mig-enabled: false, colour: red}", "colour"),
        ("{devices: all, mig-enabled: true, mig-devices: {1g.24gb: 5}}", "at most 4"),
    ] {
        let message = with(&format!("  - {entry}")).refuse("run s.toml");
        assert!(message.contains("mig.yaml:4") && message.contains(cause), "{message}");
    }
    let doubling: String = (1..40).map(|level| format!("a{level}: &a{level} [*a{0}, *a{0}]\n", level - 1)).collect();
    assert!(desk.write("mig.yaml", format!("a0: &a0 [x]\n{doubling}")).refuse("run s.toml").contains("aliases"));
    assert!(desk.refuse("convert s.toml --out mig.yaml").contains("mig.yaml"));
}

#[test]
fn slurm_starts_no_job_that_would_run_into_maintenance() {
    let desk = site(
        &format!("{NODE}[[maintenance]]\nfrom = '5h'\nlasts = '2h'"),
        &["long,0,600,21600,gpu:1", "short,0,600,3600,gpu:1"],
    );
    let jobs = desk.run("s.toml");
    assert_eq!(["short", "long"].map(|name| number(&jobs[name], "start") / HOUR), [0, 7]);
    assert!((figure(&desk, "/gpu_hours/down") - 4.0).abs() < 0.01);
}

#[test]
fn a_requeued_job_goes_on_from_its_last_checkpoint() {
    let desk = site(&format!("{NODE}[[outage]]\nnodes = 'n'\nfrom = '150m'\nuntil = '4h'"), &["a,0,18000,36000,gpu:1"]);
    for (flags, hours_left, hours_lost) in [("", 5, 2.5), ("--set checkpoint_every=1h", 3, 0.5)] {
        let job = &desk.run(&format!("s.toml {flags}"))["a"];
        assert_eq!(number(job, "end") - number(job, "start"), hours_left * HOUR);
        assert!((figure(&desk, "/hardware/card_hours_lost_to_node_failure") - hours_lost).abs() < 0.01);
    }
}

#[test]
fn nodes_are_down_for_the_share_that_their_failures_and_repairs_give() {
    let scenario = format!("failures = {{ every = '9d', repair = '1d' }}\n{NODE}count = 40");
    let desk = site(&scenario, &["first,0,60,60,gpu:1", "last,63072000,60,60,gpu:1"]);
    desk.run("s.toml");
    let down = figure(&desk, "/gpu_hours/down");
    assert!((down / figure(&desk, "/gpu_hours/capacity") - 0.1).abs() < 0.006, "{down}");
    desk.run("s.toml --seed 2");
    assert_ne!(figure(&desk, "/gpu_hours/down"), down);
}

#[test]
fn an_idle_notebook_is_ended_and_a_busy_one_is_not() {
    let desk = site(
        &format!("end_idle_after = '1h'\n{NODE}"),
        &["idle,0,28800,30000,gpu:1,,1800", "busy,0,28800,30000,gpu:1"],
    );
    let jobs = desk.run("s.toml");
    assert_eq!(["idle", "busy"].map(|name| number(&jobs[name], "end") - number(&jobs[name], "start")), [5400, 28_800]);
    assert!(jobs["idle"]["outcome"] == "cancelled" && figure(&desk, "/jobs_ended_idle") == 1.0);
}

#[test]
fn training_slows_across_bridges_and_needs_a_fabric_across_nodes() {
    let scenario = "class.t = { limited_by = 'tensor', exchange_gb_s = 10 }\n[nodes.n]\ncount = 2\ncores = 32\nmemory = '256G'\n\
        network_gbps = 400\ncards = [{ model = 'h200_nvl', count = 4, nvlink_bridge = 2 }]";
    let desk = site(scenario, &["bridge,0,10000,90000,gpu:2,t", "node,50000,10000,90000,gpu:4,t"]);
    desk.write(
        "jobs.csv",
        desk.read("jobs.csv").replace("idle_from", "nodes") + "\nfabric,100000,10000,90000,gpu:2,t,2",
    );
    let (jobs, at) = (desk.run("s.toml"), |gb_s: f64| (10_000.0 * (1.0 + 10.0 / gb_s - 10.0 / 450.0)).round() as i64);
    let times = ["bridge", "node", "fabric"].map(|name| number(&jobs[name], "end") - number(&jobs[name], "start"));
    assert_eq!(times, [10_000, at(64.0), at(50.0)]);
    assert_eq!(desk.run("s.toml --set nodes.n.network_gbps=25")["fabric"]["failure"], "slow_network");
}

#[test]
fn power_and_cost_add_up_as_by_hand() {
    let costs = "costs = { currency = 'EUR', life = '1000h', price_per_kwh = 0.5, cooling_overhead = '20%', rack_kw = 1, cloud_per_gpu_hour = 3 }\n\
        cards.rtx_pro_6000.idle_watts = 100\n";
    let desk = site(&format!("policy = 'fcfs'\n{costs}{NODE}price = 20_000\npeak_kw = 1.84"), &[]);
    desk.write(
        "jobs.csv",
        "submit,run_time,gres,account,outcome,cpus-per-task\n0,36000,gpu:1,a,completed,16\n0,18000,gpu:1,b,failed,16",
    );
    let (text, _) = desk.succeed("run s.toml --out out");
    // At rest 0.2 kW for the cards and 0.32 for the host. A job adds 0.5 and 0.16.
    let (kwh, total) = (0.52 * 10.0 + 0.66 * 15.0, 200.0 + 15.1 * 1.2 * 0.5);
    for (pointer, expected) in [
        ("/power/energy_kwh", kwh),
        ("/power/peak_kw", 1.84),
        ("/power/hours_over_rack_limit", 10.0),
        ("/cost/total", total),
        ("/cost/per_useful_gpu_hour", total / 10.0),
        ("/cost/accounts/b", total / 3.0),
        ("/cost/in_the_cloud", 45.0),
    ] {
        assert!((figure(&desk, pointer) - expected).abs() < 1e-3, "{pointer}: {}", figure(&desk, pointer));
    }
    assert!(text.contains("EUR") && !text.contains("example"), "{text}");
    assert!(
        site(&format!("costs.life = '4y'\n{NODE}"), &["a,0,60,60,gpu:1"])
            .succeed("run s.toml")
            .0
            .contains("example prices")
    );
    assert!(desk.refuse("run s.toml --set nodes.n.peak_kw=1").contains("GPUs alone"));
}

#[test]
fn no_shortcut_changes_a_run_with_layouts_failures_and_users_who_react() {
    let desk = Desk::new();
    let people = "[users]\nDEFAULT.waits_for_results = true\na = { preset = 'fine-tuning', count = 8 }\nb = { preset = 'sweep', count = 3, patience = '9h' }\n\
        c = { preset = 'notebook', count = 20, patience = '1h' }";
    let running = "duration = '10d'\nruns = 1\nrun_times_on = 'h200_nvl'\nPriorityType = 'priority/multifactor'\nPriorityWeightFairshare = 1000\n\
        end_idle_after = '1h'\ncheckpoint_every = '1h'\nfailures = { every = '5d', repair = '5h' }\nmaintenance = { from = '2d', lasts = '3h', every = '3d' }\n\
        partition.p = { Nodes = 'n', Default = 'YES', MaxTime = '9:00:00' }";
    desk.write("s.toml", format!("{running}\n{NODE}count = 3\nlongest_drain = '3h'\n{BY_DAY}{people}"));
    for seed in 1..=3 {
        let fast = desk.run(&format!("s.toml --seed {seed}"));
        let hours = &desk.summary()["gpu_hours"];
        let parts = ["busy", "allocated_idle", "allocated_unknown", "down", "reserved", "stranded", "free"]
            .map(|part| hours[part].as_f64().unwrap());
        assert!((parts.iter().sum::<f64>() - 6.0 * 240.0).abs() < 0.01, "{hours}");
        assert!(fast.len() > 100 && fast == desk.run(&format!("s.toml --seed {seed} --reference")), "seed {seed}");
    }
}
