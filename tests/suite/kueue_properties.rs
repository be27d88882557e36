//! Random trees of cohorts, with the quotas counted again from `admissions.csv`.

use std::collections::{BTreeMap, BTreeSet};

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rayon::prelude::*;
use serde_json::{Value, json};

use crate::manifests::*;
use crate::properties::seeds;
use crate::support::{Desk, number};

const FLAVORS: [&str; 2] = ["fast", "slow"];

#[derive(Clone, Copy, Default)]
struct Quota {
    nominal: i64,
    borrow: Option<i64>,
    lend: Option<i64>,
}

/// Cohorts come first, and every parent before its children.
struct Holder {
    name: String,
    parent: Option<usize>,
    quotas: [Quota; 2],
}

fn pick<T: Copy>(dice: &mut ChaCha8Rng, among: &[T]) -> T {
    among[dice.random_range(0..among.len())]
}

fn policies(dice: &mut ChaCha8Rng, spec: &mut Value) {
    let reclaim = pick(dice, &["Never", "LowerPriority", "Any", "Any"]);
    spec["preemption"] = json!({
        "reclaimWithinCohort": reclaim,
        "withinClusterQueue": pick(dice, &["Never", "LowerPriority", "LowerOrNewerEqualPriority"]),
        "borrowWithinCohort": { "policy": if reclaim == "Never" { "Never" } else { pick(dice, &["Never", "LowerPriority"]) } },
    });
    spec["queueingStrategy"] = pick(dice, &["BestEffortFIFO", "BestEffortFIFO", "StrictFIFO"]).into();
    let search = ["MayStopSearch", "TryNextFlavor"];
    spec["flavorFungibility"] = json!({ "whenCanBorrow": pick(dice, &search), "whenCanPreempt": pick(dice, &search) });
}

/// With the size of each job.
fn draw(dice: &mut ChaCha8Rng) -> (Vec<Holder>, BTreeMap<String, i64>, Vec<Value>) {
    let (cohorts, queues) = (dice.random_range(1..4), dice.random_range(2..6));
    let (mut holders, mut objects) = (Vec::<Holder>::new(), Vec::from([0, 1, 2].map(priority_class)));
    for place in 0..cohorts + queues {
        let (is_queue, parent) = (place >= cohorts, (place > 0).then(|| dice.random_range(0..place.min(cohorts))));
        let quotas = [(); 2].map(|()| {
            let nominal = if is_queue { dice.random_range(0..7) } else { pick(dice, &[0, 0, 3]) };
            let mut limit = |most| (parent.is_some() && dice.random_bool(0.3)).then(|| dice.random_range(0..=most));
            Quota { nominal, borrow: limit(4), lend: limit(nominal) }
        });
        let written = quotas
            .map(|own| json!({ "nominalQuota": own.nominal, "borrowingLimit": own.borrow, "lendingLimit": own.lend }));
        let mut spec = json!({
            "resourceGroups": groups("cpu", &FLAVORS.into_iter().zip(written).collect::<Vec<_>>()),
            "fairSharing": { "weight": pick(dice, &["0", "0.5", "1", "3"]) },
        });
        spec[if is_queue { "cohortName" } else { "parentName" }] =
            parent.map(|parent| holders[parent].name.clone()).into();
        let name = format!("h{place}");
        if is_queue {
            policies(dice, &mut spec);
            objects.extend(queue(&name, spec));
        } else {
            objects.push(object("Cohort", &name, spec));
        }
        holders.push(Holder { name, parent, quotas });
    }
    for flavor in FLAVORS {
        let topology = dice.random_bool(0.2).then_some("hosts");
        objects.push(object(
            "ResourceFlavor",
            flavor,
            json!({ "nodeLabels": { "pool": flavor }, "topologyName": topology }),
        ));
        let cpus = pick(dice, &[5, 100]);
        objects.extend(
            (0..3).map(|host| node(&format!("{flavor}{host}"), json!({ "pool": flavor }), json!({ "cpu": cpus }))),
        );
    }
    objects.push(object("Topology", "hosts", json!({ "levels": [{ "nodeLabel": "kubernetes.io/hostname" }] })));
    let pods_ready = json!({ "timeout": "90s", "blockAdmission": dice.random_bool(0.2) });
    objects.push(configuration(
        json!({ "fairSharing": dice.random_bool(0.4).then(fair_sharing), "waitForPodsReady": pods_ready }),
    ));
    let mut sizes = BTreeMap::new();
    for number in 0..120 {
        let (name, cpus, pods) = (format!("j{number}"), pick(dice, &[1, 1, 2, 3]), pick(dice, &[1, 1, 1, 2]));
        let times = [dice.random_range(0..100) * 20, dice.random_range(1..400)];
        let mut own =
            job(&name, &holders[dice.random_range(cohorts..holders.len())].name, times, json!({ "cpu": cpus }));
        own["spec"]["parallelism"] = pods.into();
        objects.push(with_priority(own, dice.random_range(0..3)));
        sizes.insert(name, cpus * pods);
    }
    (holders, sizes, objects)
}

/// From the leaves up: a holder may use its own quota, what its children offer it, and up to its limit of the rest.
fn check_limits(holders: &[Holder], flavor: usize, mut used: Vec<i64>, context: &str) {
    let mut has: Vec<_> = holders.iter().map(|own| own.quotas[flavor].nominal).collect();
    for (place, holder) in holders.iter().enumerate().rev() {
        let Quota { borrow, lend, .. } = holder.quotas[flavor];
        let Some(parent) = holder.parent else {
            return assert!(
                used[place] <= has[place],
                "{context}: the cohort is past its total, or a lender past its limit"
            );
        };
        assert!(
            borrow.is_none_or(|limit| used[place] <= has[place] + limit),
            "{context}: {} borrows too much",
            holder.name
        );
        let offered = lend.map_or(has[place], |limit| limit.min(has[place]));
        used[parent] += (used[place] - (has[place] - offered)).max(0);
        has[parent] += offered;
    }
}

#[test]
fn quotas_hold_and_shortcuts_change_nothing() {
    let evictions = seeds(60).flat_map_iter(|seed| {
        let (dice, desk) = (&mut ChaCha8Rng::seed_from_u64(seed), Desk::new());
        let ((holders, sizes, objects), stop_time) = (draw(dice), pick(dice, &[0, 0, 15]));
        let arguments = format!("--kueue case.yaml --set kueue.stop_time={stop_time}s");
        let by_the_book = desk.write("case.yaml", file(&objects)).run(&format!("{arguments} --reference --no-report"));
        let (jobs, admissions) = (desk.run(&arguments), desk.rows("admissions.csv"));
        assert!(jobs == by_the_book, "seed {seed}");

        for time in BTreeSet::from_iter(admissions.iter().map(|row| number(row, "admitted"))) {
            let held =
                admissions.iter().filter(|row| (number(row, "admitted")..number(row, "released")).contains(&time));
            for (flavor, name) in FLAVORS.iter().enumerate() {
                let of = |holder: &Holder| {
                    held.clone()
                        .filter(|row| row["queue"] == holder.name && row["flavors"] == *name)
                        .map(|row| sizes[&row["name"]])
                        .sum()
                };
                check_limits(&holders, flavor, holders.iter().map(of).collect(), &format!("seed {seed} at {time}"));
            }
        }
        let finished = || jobs.values().filter(|row| row["outcome"] == "completed");
        let causes = desk.rows("causes.csv");
        for row in finished() {
            let own = causes.iter().filter(|cause| cause["id"] == row["id"] && cause["is_wait"] == "1");
            let wait = number(row, "start") - number(row, "eligible");
            assert_eq!(own.map(|cause| number(cause, "seconds")).sum::<i64>(), wait, "seed {seed}: {row:?}");
            assert_eq!(number(row, "wait_for_quota") + number(row, "wait_for_nodes"), wait);
        }
        admissions.into_iter().map(|row| row["eviction"].clone())
    });
    let reasons: BTreeSet<_> = evictions.collect();
    assert_eq!(reasons.len(), 6, "every kind of eviction must occur: {reasons:?}");
}
