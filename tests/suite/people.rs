//! Groups of users: how they react to the cluster, and how their work changes over the year.

use std::collections::{BTreeMap, BTreeSet};

use crate::support::{Desk, Row, number, read_rows, repository};

const WEEK: i64 = 604_800;
const FOUR_CARDS: &str = "nodes.n = { cores = 32, memory = '256G', cards = [{ model = 'h200_nvl', count = 4 }] }\n";
const TWO_TYPES: &str = "run_times_on = 'h200_nvl'\nAccountingStorageTRES = 'gres/gpu'\n\
    nodes.h = { cores = 32, memory = '256G', cards = [{ model = 'h200_nvl', count = 4 }] }\n\
    nodes.r = { cores = 32, memory = '256G', cards = [{ model = 'rtx_pro_6000', count = 4 }] }\n\
    partition.h = { Nodes = 'h', Default = 'YES', TRESBillingWeights = 'GRES/gpu=300' }\n\
    partition.r = { Nodes = 'r', TRESBillingWeights = 'GRES/gpu=100' }\n\
    class.flat = { limited_by = 'bandwidth' }\n";

fn desk_with(scenario: &str) -> Desk {
    let desk = Desk::new();
    desk.write("s.toml", format!("runs = 1\n{scenario}"));
    desk
}

fn generated(desk: &Desk, flags: &str) -> Vec<Row> {
    desk.succeed(&format!("generate s.toml --out trace.csv {flags}"));
    read_rows(&desk.path("trace.csv"))
}

fn share_of(jobs: &[Row], wanted: impl Fn(&Row) -> bool) -> f64 {
    jobs.iter().filter(|job| wanted(job)).count() as f64 / jobs.len() as f64
}

fn assert_near(found: f64, expected: f64, tolerance: f64) {
    assert!((found / expected - 1.0).abs() < tolerance, "{found} against {expected}");
}

#[test]
fn users_who_wait_for_results_follow_the_machine_repairman_formula() {
    // M/M/c//N. A median of 2 h is a mean of 2 / ln 2 h.
    let (users, cards, think, service) = (12, 4, 4.0 * 3600.0, 7200.0 / std::f64::consts::LN_2);
    let mut odds = vec![1.0];
    for busy in 1..=users {
        odds.push(odds[busy - 1] * (users - busy + 1) as f64 * service / think / busy.min(cards) as f64);
    }
    let mean = |of: &dyn Fn(usize) -> usize| {
        odds.iter().enumerate().map(|(jobs, odds)| of(jobs) as f64 * odds).sum::<f64>() / odds.iter().sum::<f64>()
    };
    let (in_use, queued) = (mean(&|jobs| jobs.min(cards)), mean(&|jobs| jobs.saturating_sub(cards)));
    let desk = desk_with(&format!(
        "duration = '10y'\nPriorityType = 'priority/basic'\n{FOUR_CARDS}\
         users.all = {{ preset = 'closed-loop', count = 12, think = '4h', run_time = '2h' }}"
    ));
    for policy in ["slurm", "fcfs"] {
        desk.succeed(&format!("run s.toml --policy {policy} --no-report --out out"));
        let summary = desk.summary();
        let (wait, used) = (&summary["wait_seconds"]["mean"], &summary["hardware"]["card_share_allocated"]);
        println!("{policy}: {wait} s against {}, {used} against {}", queued * service / in_use, in_use / 4.0);
        assert_near(wait.as_f64().unwrap(), queued * service / in_use, 0.03);
        assert_near(used.as_f64().unwrap(), in_use / 4.0, 0.03);
    }
}

#[test]
fn a_user_who_waits_submits_less_on_a_small_cluster_and_can_still_have_a_job_explained() {
    let desk = desk_with(&format!(
        "duration = '8w'\npartition.p = {{ Nodes = 'n', Default = 'YES', MaxTime = '6:00:00' }}\n{FOUR_CARDS}\
         users.all = {{ preset = 'fine-tuning', count = 30, gpus = 1, waits_for_results = true }}"
    ));
    let roomy = desk.run("s.toml --set nodes.n.count=20 --no-report").len();
    let jobs: Vec<_> = desk.run("s.toml").into_values().collect();
    assert!((jobs.len() as f64) < 0.9 * roomy as f64, "{} against {roomy}", jobs.len());
    assert!(jobs.iter().all(|job| job["outcome"] != "rejected" && job["outcome"] != "pending"));
    let longest = jobs.iter().max_by_key(|job| number(job, "start") - number(job, "eligible")).unwrap();
    assert!(desk.succeed(&format!("explain out {}", longest["id"])).0.contains(&longest["user"]));
}

#[test]
fn neither_policy_nor_hardware_nor_other_groups_change_a_users_draws() {
    let desk = Desk::new();
    desk.write("s.toml", std::fs::read(repository().join("scenarios/lab.toml")).unwrap());
    let submissions = |flags: &str| -> BTreeSet<_> {
        let jobs = generated(&desk, flags).into_iter().filter(|job| !job["options"].contains("dependency"));
        jobs.filter(|job| !job["user"].starts_with("new"))
            .map(|job| (job["name"].clone(), job["submit"].clone()))
            .collect()
    };
    let before = submissions("");
    for change in [
        "--set partition.DEFAULT.MaxTime=5:00:00",
        "--set PriorityDecayHalfLife=1-0 --set policy=fcfs",
        "--set nodes.small.count=3",
    ] {
        assert!(before == submissions(change), "{change}");
    }
    desk.write("s.toml", desk.read("s.toml") + "new = { preset = 'sweep', count = 9 }\n");
    assert!(before == submissions(""));
}

#[test]
fn the_batch_presets_are_as_bursty_as_real_traces_and_poisson_work_is_not() {
    // The least and the most among Lonestar6, ThetaGPU, Philly, ITP and Alibaba.
    let is_like_real = |desk: &Desk| {
        generated(desk, "");
        let found = &desk.json("fit trace.csv")["recorded"];
        println!("CV {}, dispersion {}", found["gap_cv"], found["hourly_dispersion"]);
        [("gap_cv", 1.6..=5.8), ("hourly_dispersion", 5.3..=276.0)]
            .map(|(key, real)| real.contains(&found[key].as_f64().unwrap()))
    };
    for (preset, expected) in [
        ("fine-tuning", true),
        ("training", true),
        ("sweep", true),
        ("fp64", true),
        ("tests", true),
        ("poisson", false),
    ] {
        let desk =
            desk_with(&format!("duration = '26w'\n{FOUR_CARDS}users.all = {{ preset = '{preset}', count = 30 }}"));
        assert_eq!(is_like_real(&desk), [expected; 2], "{preset}");
    }
    for name in ["lab", "facility"] {
        let desk = Desk::new();
        desk.write("s.toml", std::fs::read(repository().join(format!("scenarios/{name}.toml"))).unwrap());
        assert_eq!(is_like_real(&desk), [true; 2], "{name}");
    }
}

#[test]
fn demand_follows_terms_deadlines_growth_and_heavy_users() {
    let desk = desk_with(&format!(
        "duration = '52w'\n{FOUR_CARDS}users.all = {{ preset = 'poisson', count = 20, jobs_per_week = 40 }}"
    ));
    let weekly = |flags: &str, weeks: std::ops::Range<i64>| {
        let jobs = generated(&desk, flags);
        jobs.iter().filter(|job| weeks.contains(&(number(job, "submit") / WEEK))).count() as f64
            / (weeks.end - weeks.start) as f64
    };
    assert_near(weekly("--set demand=1.7", 0..52), 800.0 * 1.7, 0.03);
    assert_near(weekly("--set calendar.terms=1-10 --set calendar.out_of_term=0.25", 10..52), 200.0, 0.05);
    assert_near(weekly("--set calendar.growth_per_year=100% --set duration=104w", 78..104), 800.0 * 3.37, 0.03);
    // It rises from 1 to 3 over four weeks.
    assert_near(
        weekly("--set calendar.deadlines=10w --set calendar.deadline_rush=3 --set calendar.rush_for=4w", 6..10),
        1600.0,
        0.05,
    );
    let jobs = generated(&desk, "--set users.all.heavy_users=10%");
    assert_near(jobs.len() as f64, 800.0 * 52.0, 0.03);
    assert_near(share_of(&jobs, |job| ["all-01", "all-02"].contains(&job["user"].as_str())), 0.75, 0.03);
}

#[test]
fn people_choose_devices_by_speed_price_and_habit() {
    let desk = desk_with(&format!(
        "{TWO_TYPES}users.all = {{ preset = 'poisson', count = 40, class = 'flat', time_limit = '10h' }}"
    ));
    let on_h200 = |flags: &str| share_of(&generated(&desk, flags), |job| job["partition"] == "h");
    // The H200 has 4800 GB/s against 1597, and is billed three times as much.
    assert_near(on_h200(""), 0.5, 0.06);
    assert_near(on_h200("--set users.all.speed_matters=1"), 4800.0 / 6397.0, 0.04);
    assert_near(on_h200("--set users.all.price_matters=1"), 0.25, 0.08);
    let jobs = generated(&desk, "--set users.all.habit=100%");
    let pairs: BTreeSet<_> = jobs.iter().map(|job| (&job["user"], &job["partition"])).collect();
    assert_eq!(pairs.len(), 40);
    let limits: BTreeMap<_, _> =
        jobs.iter().map(|job| (job["partition"].as_str(), number(job, "time_limit") / 60)).collect();
    assert_eq!(limits, [("h", 600), ("r", (600.0_f64 * 4800.0 / 1597.0).ceil() as i64)].into());
    assert!(
        generated(&desk, "--set users.all.any_partition=true")
            .iter()
            .all(|job| job["partition"] == "h,r" && job["gres"] == "gpu:1")
    );
    let sliced = generated(&desk, "--set users.all.slice_share=30% --set \"nodes.r.cards.0.mig={'1g.24gb'=4}\"");
    assert_near(share_of(&sliced, |job| job["gres"] == "gpu:1g.24gb:1"), 0.3, 0.08);
}

#[test]
fn people_take_the_shortest_boosted_qos_that_fits() {
    let desk = desk_with(&format!(
        "{FOUR_CARDS}qos = {{ day = {{ Priority = 5, MaxWall = '1-0' }}, quick = {{ Priority = 9, MaxWall = '4:00:00' }}, low.MaxWall = 30 }}\n\
         users.all = {{ preset = 'fine-tuning', count = 20, qos = 'shortest' }}"
    ));
    let expected = |job: &Row| match job["time_limit"].parse().unwrap_or(i64::MAX) {
        ..=14_400 => "quick",
        14_401..=86_400 => "day",
        _ => "",
    };
    let jobs = generated(&desk, "");
    assert!(jobs.iter().all(|job| job["qos"] == expected(job)));
    assert_eq!(jobs.iter().map(expected).collect::<BTreeSet<_>>().len(), 3);
}

#[test]
fn work_past_the_longest_limit_becomes_a_chain_or_is_reported() {
    let desk = desk_with(&format!(
        "duration = '20w'\n{FOUR_CARDS}partition.p = {{ Nodes = 'n', Default = 'YES', MaxTime = '10:00:00' }}\n\
         users.all = {{ preset = 'poisson', count = 1, jobs_per_week = 1, run_time = '24h', run_time_spread = 0, if_too_long = 'chain' }}"
    ));
    let jobs = desk.run("s.toml");
    let links = ["all-01.1", "all-01.1.2", "all-01.1.3"].map(|name| &jobs[name]);
    assert!(jobs.values().all(|job| job["outcome"] == "completed") && !jobs.contains_key("all-01.1.4"));
    assert_eq!(links.map(|job| number(job, "end") - number(job, "start")), [28_800, 29_100, 29_100]);
    assert!(links.windows(2).all(|pair| number(pair[1], "start") >= number(pair[0], "end")));
    let (text, _) = desk.succeed("run s.toml --set users.all.if_too_long=unable --out out");
    assert!(
        text.contains("more time than any limit allows") && desk.summary()["jobs_too_long"] == jobs.len() / 3,
        "{text}"
    );
}

#[test]
fn a_course_keeps_to_its_terms_and_its_students_give_up() {
    let desk = desk_with(&format!(
        "duration = '6w'\n{FOUR_CARDS}users.c = {{ preset = 'course', count = 10, arrive_within = '1m', patience = '20m', terms = '1-2,5' }}"
    ));
    for policy in ["slurm", "easy"] {
        let jobs = desk.run(&format!("s.toml --policy {policy}"));
        let left: Vec<_> = jobs.values().filter(|job| job["reason"] == "GaveUp").collect();
        assert!(jobs.len() == 30 && left.len() == 18 && desk.summary()["groups"][0]["gave_up"] == 18, "{policy}");
        assert!(left.iter().all(|job| number(job, "end") - number(job, "submit") == 1200));
    }
    desk.run("s.toml --set users.c.reserve=n --set users.c.attendance=0 --set users.c.homework_due='Fri 17:00'");
    let (jobs, hours) = (desk.rows("jobs.csv"), &desk.summary()["gpu_hours"]);
    assert!(
        (30..100).contains(&jobs.len()) && hours["reserved"].as_f64().unwrap() <= 3.0 * (130.0 / 60.0) * 4.0,
        "{hours}"
    );
}

#[test]
fn impossible_figures_are_refused_at_their_line() {
    for (group, cause) in [
        ("preset = 'poisson', count = 90000, jobs_per_week = 1e6", "past 20000000 jobs"),
        ("preset = 'sweep', count = 5, slice_share = '120%'", "slice_share"),
        ("preset = 'notebook', count = 5, patience = '0s'", "patience"),
        ("preset = 'tests', count = 5, terms = '12-3'", "terms"),
        ("preset = 'tests', count = 5, growth_per_year = nan", "growth_per_year"),
        ("preset = 'course', count = 5, meets = 'Tue 10:00-10:00'", "meets"),
        ("preset = 'fitted', count = 5", "model"),
    ] {
        let message = desk_with(&format!("{FOUR_CARDS}users.all = {{ {group} }}")).refuse("generate s.toml");
        assert!(message.contains("s.toml:3") && message.contains(cause), "{message}");
    }
}

#[test]
fn every_preset_takes_its_gpu_hours_for_a_week() {
    for preset in
        ["fine-tuning", "training", "inference", "sweep", "tests", "fp64", "notebook", "poisson", "closed-loop"]
    {
        // Those who run a few long jobs in a year need many people for a steady mean.
        let people = if ["training", "inference"].contains(&preset) { 600 } else { 20 };
        let cluster = "duration = '52w'\npolicy = 'fcfs'\nnodes.n = { count = 40, cores = 128, memory = '2048G', cards = [{ model = 'h200_nvl', count = 8 }] }";
        let desk = desk_with(&format!(
            "{cluster}\nusers.all = {{ preset = '{preset}', count = {people}, gpu_hours_per_week = 12 }}"
        ));
        let hours =
            desk.json("run s.toml --no-report --out out")["groups"][0]["card_hours_per_person_week"].as_f64().unwrap();
        assert!((8.0..16.0).contains(&hours), "{preset}: {hours}");
    }
}

#[test]
fn a_class_is_seated_at_once_on_its_reserved_nodes_under_each_release() {
    let desk = Desk::new();
    desk.succeed("init lab");
    for version in ["22.05", "26.05"] {
        let jobs = desk.run(&format!("lab.toml --set duration=2w --set runs=1 --slurm-version {version}"));
        let waits: Vec<_> = jobs
            .values()
            .filter(|row| row["account"] == "teaching")
            .map(|row| number(row, "start") - number(row, "submit"))
            .collect();
        assert!(waits.len() > 30 && waits.iter().all(|&wait| wait <= 60), "{version}: {waits:?}");
    }
}
