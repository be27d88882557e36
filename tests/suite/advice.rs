//! `tune` on seeded random sites, with a planted mistake and with none.

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rayon::prelude::*;
use serde_json::Value;

use crate::properties::seeds;
use crate::support::Desk;

const SOUND: [&str; 2] = ["CPU=1,GRES/gpu=100", "PriorityWeightFairshare=100000\nPriorityWeightAge=1000"];

/// Accounts with equal shares each queue more than their part of the cluster every Monday. The first asks for few
/// cores and little memory, and submits before the others.
fn site(seed: u64, [weights, priorities]: [&str; 2]) -> Desk {
    let mut rng = ChaCha8Rng::seed_from_u64(seed);
    let (nodes, accounts) = (rng.random_range(1..3), rng.random_range(2..5));
    let conf = format!(
        "ClusterName=lab\nSelectType=select/cons_tres\nGresTypes=gpu\nAccountingStorageTRES=gres/gpu\nMaxJobCount=100000\nDefMemPerCPU=4096\n\
         PriorityType=priority/multifactor\n{priorities}\nNodeName=h[1-{nodes}] CPUs=96 RealMemory=1024000 Gres=gpu:h200_nvl:8\n\
         PartitionName=gpu Nodes=h[1-{nodes}] Default=YES DefaultTime=480 MaxTime=1-0 TRESBillingWeights={weights}\n"
    );
    let mut jobs = String::new();
    for account in 0..accounts {
        let (cores, after) = if account == 0 { (1, 0) } else { (rng.random_range(6..12), 7200) };
        for week in 0..6 {
            for _ in 0..nodes * 80 / accounts {
                let (submit, run_time) =
                    (week * 604_800 + after + rng.random_range(0..3600), rng.random_range(14_000..28_000));
                jobs += &format!("{submit} u{account} {run_time} -A a{account} --gres=gpu:2 -c {}\n", cores * 2);
            }
        }
    }
    let desk = Desk::new();
    desk.write("site/slurm.conf", conf).write("jobs.txt", jobs);
    desk
}

fn tuned(desk: &Desk, seed: u64) -> Value {
    desk.json(&format!("tune --slurm site --trace jobs.txt --runs 4 --seed {seed} --no-report --out out"))
}

/// `GRESIM_SEEDS=20` gives the figures in docs/admin.md.
#[test]
fn a_planted_mistake_is_mended_alike_on_every_seed_and_a_sound_site_gets_no_patch() {
    let mistakes = [
        ["CPU=1", SOUND[1]],
        ["CPU=1,Mem=0.25,GRES/gpu=100", SOUND[1]],
        [SOUND[0], "PriorityWeightFairshare=100\nPriorityWeightAge=100000"],
    ];
    let judge = |seed: u64| {
        let desk = site(seed, mistakes[seed as usize % mistakes.len()]);
        let answers: Vec<_> = (1..=5).map(|seed| tuned(&desk, seed)).collect();
        let error = |side: &str| answers[0]["share_error"][side]["mean"].as_f64().unwrap();
        let sound = tuned(&site(seed, SOUND), 1);
        println!(
            "site {seed}: {:.3} to {:.3}, {}; if sound {}",
            error("present"),
            error("proposed"),
            answers[0]["settings"],
            sound["settings"]
        );
        [
            error("proposed") <= error("present") / 2.0,
            answers.iter().all(|answer| answer["settings"] == answers[0]["settings"]),
            sound["changed"] == false,
        ]
    };
    let sites: Vec<_> = seeds(3).map(judge).collect();
    let [halved, steady, left_alone] = [0, 1, 2].map(|part| sites.iter().filter(|site| site[part]).count());
    println!("Of {} sites, {halved} halved, {steady} steady, {left_alone} left alone", sites.len());
    assert!(halved * 10 >= sites.len() * 9 && steady * 10 >= sites.len() * 9 && left_alone == sites.len());
}
