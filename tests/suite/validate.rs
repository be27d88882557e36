//! `gresim validate` on what real Slurm recorded, and on recordings made with something that the settings lack.

use std::fs;

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rayon::prelude::*;
use serde_json::Value;

use crate::recordings::{cases, is_mix};
use crate::support::{Desk, repository};

fn assert_every_start_agrees(found: &Value, case: &str) {
    assert_eq!(found["starts_alike"], found["wait_seconds"]["recorded"]["jobs"], "{case}");
    assert_eq!((found["only_recorded"].as_object().unwrap().len(), &found["only_simulated"]), (0, &0.into()), "{case}");
    assert!(
        found["verdict"].as_object().unwrap().values().all(|holds| *holds != false),
        "{case}: {}",
        found["verdict"]
    );
}

#[test]
fn each_directed_case_is_reproduced_from_its_own_sacct_with_or_without_slurm_conf() {
    // sacct does not show what scontrol did to a job.
    let needs_job_list =
        |case: &std::path::Path| ["hold-release-a", "time-limit-change-a"].iter().any(|name| case.ends_with(name));
    cases().par_iter().filter(|case| !is_mix(case) && !needs_job_list(case)).for_each(|case| {
        let (desk, name) = (Desk::new(), case.display().to_string());
        desk.copy(case, "site");
        assert_every_start_agrees(&desk.json("validate --slurm site --no-report --out out"), &name);
        let (starts, conf) = (desk.read("out/comparison.csv"), desk.read("site/slurm.conf"));
        let partitions = conf.lines().filter(|line| line.starts_with("PartitionName="));
        if partitions.clone().all(|line| !line.contains("=DEFAULT") && !line.contains('"') && !line.contains("PerGPU"))
        {
            fs::remove_file(desk.path("site/slurm.conf")).unwrap();
            desk.write("site/partitions.txt", partitions.collect::<Vec<_>>().join("\n"))
                .succeed("validate --slurm site --no-report --out out");
            assert_eq!(desk.read("out/comparison.csv"), starts, "{name}");
        }
    });
}

#[test]
fn a_snapshot_of_real_slurm_agrees_with_or_without_pseudonyms() {
    let desk = Desk::new();
    desk.copy(&repository().join("tests/oracle/snapshot"), ".");
    for folder in ["plain", "keyed"] {
        let found = desk.json(&format!("validate --slurm {folder} --out out"));
        assert_every_start_agrees(&found, folder);
        assert_eq!(found["verdict"]["fair_share"], true);
        let causes: Vec<_> = desk.rows("causes.csv").into_iter().map(|row| row["cause"].clone()).collect();
        assert!(
            ["reservation", "nodes_down", "limit"].iter().all(|cause| causes.contains(&cause.to_string())),
            "{causes:?}"
        );
    }
    let wrong = desk.json("validate --slurm plain --out out --set partition.gpu_h200.Nodes=r1");
    // Four jobs asked for eight cards there, and that node has four.
    let missing: u64 = wrong["only_recorded"].as_object().unwrap().values().filter_map(Value::as_u64).sum();
    assert!(
        wrong["verdict"]["single_jobs"] == false && wrong["verdict"]["length_of_waits"] == false && missing >= 4,
        "{wrong}"
    );
}

const SITE: &str = "AccountingStorageEnforce = 'limits'\nAccountingStorageTRES = 'gres/gpu'\nDefMemPerCPU = 1
    nodes.n = { count = 4, cores = 8, memory = '8G', cards = [{ model = 'l4', count = 2 }] }\n";
const DAY: i64 = 86_400;
const EPOCH: i64 = 20_000 * DAY;

/// Plays the jobs with `hidden` settings, and validates the result against the site without them.
fn validate_against(hidden: &str, jobs: &str, with_nodes: bool) -> (Desk, Value) {
    let desk = Desk::new();
    desk.write("site.toml", SITE)
        .write("true.toml", format!("{SITE}{hidden}"))
        .write("jobs.txt", jobs)
        .run("true.toml --trace jobs.txt");
    let row = |job: &crate::support::Row| {
        let [submit, start, end] = ["submit", "start", "end"].map(|column| EPOCH + crate::support::number(job, column));
        let nodes = if with_nodes { &job["nodes"] } else { "" };
        format!("{}|{}|{submit}|{submit}|{start}|{end}|120|cpu=1,gres/gpu=2,node=1|{nodes}\n", job["id"], job["user"])
    };
    desk.write(
        "sacct.txt",
        format!(
            "JobID|User|Submit|Eligible|Start|End|Timelimit|AllocTRES|NodeList\n{}",
            desk.rows("jobs.csv").iter().map(row).collect::<String>()
        ),
    );
    let found = desk.json("validate site.toml --trace sacct.txt --out twin");
    (desk, found)
}

#[test]
fn nodes_that_were_down_are_found_with_or_without_their_names() {
    let jobs: String = (0..480)
        .map(|job| format!("{} u{} {} -t 120 --gres=gpu:2\n", job * 1080, job % 7, 3300 + job % 5 * 100))
        .collect();
    let (desk, found) =
        validate_against("outage = [{ nodes = 'n2,n3', from = '2d', until = '4d', state = 'drain' }]", &jobs, true);
    assert_eq!(
        (&found["verdict"]["length_of_waits"], &found["adjusted"]["verdict"]["length_of_waits"]),
        (&false.into(), &true.into())
    );
    let outages = found["evidence"]["outages"].as_array().unwrap();
    let is_near = |time: &Value, day: i64| (time.as_i64().unwrap() - EPOCH - day * DAY).abs() <= 3700;
    assert!(
        outages.len() == 2 && outages.iter().all(|outage| is_near(&outage["from"], 2) && is_near(&outage["until"], 4)),
        "{outages:?}"
    );
    assert_eq!(desk.json("validate twin/twin.toml --out again")["wait_seconds"], found["adjusted"]["wait_seconds"]);

    let (_, found) =
        validate_against("outage = [{ nodes = 'n2,n3', from = '46h', until = '4d', state = 'drain' }]", &jobs, false);
    let outage = &found["evidence"]["outages"][0];
    assert!(
        outage["nodes"].as_array().unwrap().len() == 2 && is_near(&outage["from"], 2) && is_near(&outage["until"], 4),
        "{outage}"
    );
    assert_eq!(validate_against("", &jobs, true).1["evidence"], Value::Null);
}

#[test]
fn a_cap_that_one_user_had_is_found() {
    let batches = (0..60).map(|job| format!("{} big {} -t 120 --gres=gpu:2\n", job / 12 * DAY, 3000 + job % 7 * 200));
    let jobs: String =
        batches.chain((0..30).map(|job| format!("{} u{} 900 -t 120 --gres=gpu:2\n", job * 14_000, job % 3))).collect();
    let (_, found) = validate_against("cap = [{ user = 'big', GrpTRES = 'gres/gpu=4' }]", &jobs, true);
    let caps = found["evidence"]["caps"].as_array().unwrap();
    assert_eq!(
        (caps.len(), &caps[0]["user"], &caps[0]["measure"], &caps[0]["most"]),
        (1, &"big".into(), &"gpus".into(), &4.into())
    );
    assert_eq!(
        (found["evidence"]["outages"].as_array().unwrap().len(), &found["adjusted"]["verdict"]["single_jobs"]),
        (0, &true.into())
    );
}

#[test]
fn the_rank_correlation_is_spearmans() {
    // One GPU serves the five in order. The recording swaps two pairs, so rho = 1 - 6 * 4 / (5 * 24).
    let row = |(id, place): (i64, i64)| format!("{id}|1000|{}|00:10:00|cpu=1,gres/gpu=1\n", 1000 + 600 * place);
    let desk = Desk::new();
    desk.write("slurm.conf", "NodeName=n Gres=gpu:1").write(
        "sacct.txt",
        format!("JobID|Submit|Start|Elapsed|AllocTRES\n{}", (1..).zip([0, 2, 1, 4, 3]).map(row).collect::<String>()),
    );
    assert!((desk.json("validate --slurm . --out out")["rank_correlation"].as_f64().unwrap() - 0.8).abs() < 1e-9);
    assert!(
        desk.write("jobs.txt", "0 u 60 -J a")
            .refuse("validate --slurm . --trace jobs.txt")
            .contains("no recorded starts")
    );
}

/// Two weeks of bursts at about 85% load, from users who are held by nothing but the nodes.
fn busy_jobs(seed: u64) -> String {
    let (mut random, mut submit, mut jobs) = (ChaCha8Rng::seed_from_u64(seed), 0, String::new());
    while submit < 14 * DAY {
        submit += random.random_range(0..14_000);
        let [user, nodes, gpus] = [0..8, 0..8, 0..3].map(|range| random.random_range(range));
        let (nodes, gpus) = if nodes == 0 { (2 + user % 3, 2) } else { (1, 1 + gpus / 2) };
        for _ in 0..random.random_range(1..6) {
            let run_time = random.random_range(600..16_000);
            jobs += &format!("{submit} u{user} {run_time} -t 480 -N {nodes} --gres=gpu:{gpus}\n");
        }
    }
    jobs
}

/// What `validate` infers from a history that was made with `hidden` settings.
fn evidence_in(seed: u64, hidden: &str) -> Value {
    let desk = Desk::new();
    desk.write("site.toml", SITE).write("true.toml", format!("{SITE}{hidden}")).write("jobs.txt", busy_jobs(seed));
    desk.succeed("run true.toml --trace jobs.txt --no-report --out out");
    let row = |job: &crate::support::Row| {
        let [submit, start, end] = ["submit", "start", "end"].map(|column| EPOCH + crate::support::number(job, column));
        let (gpus, nodes) = (job["gpus"].split([',', ';']).count(), job["nodes"].split(',').count());
        let held = format!("cpu={},gres/gpu={gpus},node={nodes}", job["cpus"]);
        format!("{}|{}|{submit}|{submit}|{start}|{end}|480|{held}|{}\n", job["id"], job["user"], job["nodes"])
    };
    let rows: String = desk.rows("jobs.csv").iter().map(row).collect();
    desk.write("sacct.txt", format!("JobID|User|Submit|Eligible|Start|End|Timelimit|AllocTRES|NodeList\n{rows}"));
    desk.json("validate site.toml --trace sacct.txt --forecasts 0 --no-report --out twin")["evidence"].clone()
}

#[test]
fn a_history_with_other_priorities_and_no_outage_or_cap_shows_none() {
    let hidden = "PriorityType = 'priority/multifactor'\nPriorityWeightFairshare = 10000\nPriorityWeightAge = 1000\n";
    let found: Vec<_> = (0..20).into_par_iter().map(|seed| evidence_in(seed, hidden)).collect();
    let has = |evidence: &Value, kind: &str| evidence[kind].as_array().is_some_and(|items| !items.is_empty());
    let wrong: Vec<_> = found.iter().filter(|evidence| has(evidence, "outages") || has(evidence, "caps")).collect();
    println!(
        "{} of 20 were searched, and {} had findings",
        found.iter().filter(|it| !it.is_null()).count(),
        wrong.len()
    );
    assert!(wrong.len() <= 1, "{wrong:?}");
}

#[test]
fn an_outage_in_a_busy_history_is_found() {
    let hidden = "outage = [{ nodes = 'n3', from = '5d', until = '8d', state = 'drain' }]";
    let is_found = |&seed: &u64| evidence_in(seed, hidden)["outages"][0]["nodes"] == serde_json::json!(["n3"]);
    let found = (0..20).into_par_iter().filter(is_found).count();
    println!("found in {found} of 20");
    assert!(found >= 18, "{found}");
}
