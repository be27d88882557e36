//! Admission cycles whose outcomes are those of the test tables of Kueue v0.19.2 (kubernetes-sigs/kueue, Apache-2.0).
//!
//! Running jobs are submitted first, and the pending ones all at `NOW`. Victims keep their quota for a second, so what
//! happens at `NOW` is one cycle's work.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::manifests::*;
use crate::support::{Desk, number};

const NOW: i64 = 1000;

/// `NAME[@COHORT] FLAVOR=NOMINAL[+BORROW][-LEND]... OPTION:VALUE...`. A name in brackets is a cohort's.
fn holder(line: &str) -> Vec<Value> {
    let mut words = line.split_whitespace();
    let first = words.next().unwrap();
    let (name, cohort) = first.split_once('@').map_or((first, None), |(name, cohort)| (name, Some(cohort)));
    let (mut spec, mut quotas) = (json!({}), Vec::new());
    for word in words {
        match word.split_once(':') {
            Some(("within", policy)) => spec["preemption"]["withinClusterQueue"] = policy.into(),
            Some(("reclaim", policy)) => spec["preemption"]["reclaimWithinCohort"] = policy.into(),
            Some(("threshold", most)) => {
                spec["preemption"]["borrowWithinCohort"] =
                    json!({ "policy": "LowerPriority", "maxPriorityThreshold": most })
            }
            Some(("prefer", which)) => {
                spec["flavorFungibility"] = json!({ "whenCanBorrow": "TryNextFlavor", "preference": which })
            }
            Some((key, value)) => spec[key] = value.into(),
            None => {
                let (flavor, amounts) = word.split_once('=').unwrap();
                let (amounts, lend) = amounts.split_once('-').map_or((amounts, None), |(own, lend)| (own, Some(lend)));
                let (nominal, borrow) =
                    amounts.split_once('+').map_or((amounts, None), |(own, more)| (own, Some(more)));
                quotas
                    .push((flavor, json!({ "nominalQuota": nominal, "borrowingLimit": borrow, "lendingLimit": lend })));
            }
        }
    }
    spec["resourceGroups"] = groups("cpu", &quotas);
    spec[if name.starts_with('[') { "parentName" } else { "cohortName" }] = cohort.into();
    match name.strip_prefix('[') {
        Some(name) => vec![object("Cohort", name.trim_end_matches(']'), spec)],
        None => queue(name, spec).into(),
    }
}

/// `QUEUE NAME CPUS [PRIORITY [SUBMIT]]`, with commas between jobs.
fn jobs(list: &str, usual_submit: i64) -> Vec<Value> {
    let one = |text: &str| {
        let words: Vec<_> = text.split_whitespace().collect();
        let optional = |place: usize, default| words.get(place).map_or(default, |word| word.parse().unwrap());
        with_priority(
            job(words[1], words[0], [optional(4, usual_submit), 5000], json!({ "cpu": words[2] })),
            optional(3, 0),
        )
    };
    list.split(',').filter(|text| !text.is_empty()).map(one).collect()
}

fn outcome(holders: &[&str], running: &str, pending: &str, more: Vec<Value>) -> String {
    let mut objects = [more, jobs(running, 100), jobs(pending, NOW)].concat();
    objects.extend(holders.iter().flat_map(|line| holder(line)));
    objects.extend(["main", "fast", "slow"].map(|name| object("ResourceFlavor", name, json!({}))));
    objects.extend([-10, -2, -1, 0, 1, 2, 3].map(priority_class));
    objects.push(node("n", json!({}), json!({ "cpu": 1000 })));
    let desk = Desk::new();
    desk.write("case.yaml", file(&objects)).run("--kueue case.yaml");
    let mut events = BTreeSet::new();
    for row in desk.rows("admissions.csv") {
        let (admitted, released) = (number(&row, "admitted"), number(&row, "released"));
        assert!(
            admitted >= NOW || released > NOW || row["eviction"] == "PodsReadyTimeout",
            "{row:?} was to be running"
        );
        events.extend((admitted == NOW).then(|| format!("{} on {}", row["name"], row["flavors"])));
        events.extend((released == NOW + 1).then(|| format!("{} {}", row["name"], row["eviction"])));
    }
    Vec::from_iter(events).join(", ")
}

fn plain(holders: &[&str], running: &str, pending: &str) -> String {
    outcome(holders, running, pending, Vec::new())
}

fn fair(holders: &[&str], running: &str, pending: &str) -> String {
    outcome(holders, running, pending, vec![configuration(json!({ "fairSharing": fair_sharing() }))])
}

#[test]
fn k1_a_victim_is_given_back_when_a_later_one_is_enough() {
    let running = "solo tiny 1 -1, solo medium 2, solo large 3 1";
    assert_eq!(plain(&["solo main=6 within:LowerPriority"], running, "solo new 2 1"), "medium InClusterQueue");
}

/// The pending job must be older than those that run. It is, if it comes back from a timeout with its creation time.
#[test]
fn k2_of_equal_priority_the_latest_start_goes() {
    let mut old = jobs("solo old 2 1 0", 0).remove(0);
    old["spec"]["template"]["spec"]["nodeSelector"] = json!({ "no": "node" });
    let requeuing = json!({ "timestamp": "Creation", "backoffBaseSeconds": NOW - 10 });
    let more =
        vec![old, configuration(json!({ "waitForPodsReady": { "timeout": "10s", "requeuingStrategy": requeuing } }))];
    let running = "solo top 2 2, solo late 2 1 101, solo early 2 1";
    assert_eq!(outcome(&["solo main=6 within:LowerOrNewerEqualPriority"], running, "", more), "late InClusterQueue");
}

#[test]
fn k3_reclaiming_must_not_leave_the_claimant_borrowing() {
    let queues = ["bio@lab main=6+6 within:LowerPriority reclaim:LowerPriority", "geo@lab main=6+6 reclaim:Any"];
    assert_eq!(plain(&queues, "bio b1 4 1, geo g1 4 -1, geo g2 4 -1", "bio new 4 1"), "");
}

#[test]
fn k4_victims_in_the_cohort_and_at_home() {
    let queues = ["bio@lab fast=50+50 slow=100+0", "geo@lab fast=50+10 slow=0+100 within:LowerPriority reclaim:Any"];
    let running = "bio b1 60, bio b2 100, geo g1 30 -1, geo g2 10 -2";
    assert_eq!(plain(&queues, running, "geo new 20"), "b1 InCohortReclamation, g2 InClusterQueue");
}

#[test]
fn k5_preempting_while_borrowing_and_its_threshold() {
    let queues = [
        "prod@lab main=1+12 reclaim:LowerPriority threshold:0",
        "peer@lab main=1+12 within:LowerPriority reclaim:Any threshold:0",
        "idle1@lab main=1+12 reclaim:LowerPriority threshold:0",
        "idle2@lab main=0+13 reclaim:LowerPriority threshold:0",
        "pool@lab main=10",
    ];
    assert_eq!(plain(&queues, "idle1 big 10 -1, idle2 small 1 -1", "prod new 10"), "big InCohortReclaimWhileBorrowing");
    assert_eq!(plain(&queues, "peer big 10 1", "prod new 10 2"), "");
    assert_eq!(plain(&queues, "peer big 13 1", "prod new 1 2"), "big InCohortReclamation");
}

#[test]
fn k6_a_lending_limit_holds_quota_back() {
    assert_eq!(plain(&["bio@lab main=3-2", "geo@lab main=2-2"], "geo g1 2", "geo new 3"), "");
    assert_eq!(plain(&["bio@lab main=3-2", "geo@lab main=2-2"], "geo g1 2", "geo new 2"), "new on main");
}

/// Under StrictFIFO the owner's job stays the head, so the block of one cycle lasts.
#[test]
fn k7_a_waiting_owner_blocks_borrowers_unless_it_can_always_reclaim() {
    let with = |options: &str| {
        plain(&["guest@lab main=0", &format!("owner@lab main=2 {options}")], "owner o1 1", "owner o2 2, guest visit 1")
    };
    let strictly = |policy: &str| with(&format!("reclaim:{policy} queueingStrategy:StrictFIFO"));
    assert_eq!(["Any", "LowerPriority", "Never"].map(strictly), ["visit on main", "", ""]);
    assert_eq!(with("reclaim:Never"), "visit on main");
}

#[test]
fn k8_borrowing_from_nearer_beats_priority() {
    let holders = ["[dept]@campus main=4", "inside@dept main=0", "outside@campus main=0"];
    assert_eq!(plain(&holders, "", "inside near 4, outside far 4 3"), "near on main");
}

#[test]
fn k9_borrow_the_second_flavor_or_preempt_in_the_first() {
    let preferring = |which: &str| {
        let bio = format!("bio@lab fast=5+0 slow=0+5 within:LowerPriority prefer:{which}");
        plain(&["lender@lab fast=0 slow=5", &bio], "bio low 5 -1", "bio new 5")
    };
    assert_eq!(
        ["BorrowingOverPreemption", "PreemptionOverBorrowing"].map(preferring),
        ["new on slow", "low InClusterQueue"]
    );
}

#[test]
fn k10_a_cohorts_own_quota_is_reclaimed_from_outsiders_only() {
    let queues = ["inside@dept main=0", "owner@campus main=2", "guest@campus main=0"]
        .map(|own| format!("{own} within:LowerPriority reclaim:Any"));
    let holders = ["[dept]@campus main=2", &queues[0], &queues[1], &queues[2]];
    assert_eq!(plain(&holders, "owner safe 2 -10, guest visit 2", "inside new 2"), "visit InCohortReclamation");
}

#[test]
fn k11_fair_sharing_admits_the_lowest_share_after_admission() {
    let holders = ["[lab] main=100", "bio@lab main=0", "geo@lab main=0"];
    assert_eq!(fair(&holders, "bio b1 10", "geo a-first 75, bio b2 50"), "b2 on main");
}

fn among_three_equals(running: &str, pending: &str) -> String {
    let queues =
        ["art", "bio", "geo"].map(|name| format!("{name}@lab main=3 within:LowerPriority reclaim:Any threshold:-3"));
    fair(&queues.each_ref().map(String::as_str), running, pending)
}

#[test]
fn k12_fair_sharing_evicts_only_if_the_imbalance_shrinks() {
    let running = "art a1 1, art a2 1, art a3 1, bio b1 1, bio b2 1, bio b3 1, bio b4 1, bio b5 1";
    assert_eq!(among_three_equals(&format!("{running}, geo g1 1"), "art new 1"), "b1 InCohortFairSharing");
    assert_eq!(among_three_equals(running, "art new 2"), "");
}

#[test]
fn k13_the_second_strategy_takes_one_victim_per_queue() {
    let running = "bio b1 2, bio b2 2.5, geo g1 2, geo g2 2.5";
    assert_eq!(among_three_equals(running, "art new 3.5"), "b1 InCohortFairSharing, g1 InCohortFairSharing");
}
