//! The settings that `tune` tries, in lists from each of which it takes at most one.

use crate::analysis::CostWeights;
use crate::formats::Input;
use crate::model::{Lever, Seconds};

pub const HALF_LIVES: [i64; 6] = [1, 3, 7, 14, 28, 56];
const MOST_TYPES_VARIED: usize = 4;

fn lever(label: impl Into<String>, settings: impl IntoIterator<Item = String>) -> Lever {
    Lever { label: label.into(), settings: settings.into_iter().collect() }
}

fn with_weights(input: &Input, label: &str, weights: &CostWeights) -> Lever {
    let (site, present) = (&input.scenario.site, input.written(&["AccountingStorageTRES"]).0.unwrap_or_default());
    let lines = site.partitions.entries().filter_map(|(id, own)| {
        let (line, old) = (weights.line(site, id)?, input.written(&["partition", &own.name, "TRESBillingWeights"]).0);
        old.is_none_or(|old| !old.eq_ignore_ascii_case(&line))
            .then(|| format!("partition.{}.TRESBillingWeights={line}", own.name))
    });
    let tracked = Some(weights.tracked(site, &present)).filter(|all| *all != present && weights.reference.is_some());
    lever(label, lines.chain(tracked.map(|all| format!("AccountingStorageTRES={all}"))))
}

/// Those from cost first.
pub fn weights(input: &Input) -> Vec<Lever> {
    let (from_cost, types) = (CostWeights::of(&input.scenario.site), &input.scenario.site.cluster.gpu_types);
    let mut all = vec![with_weights(input, "weights from cost", &from_cost)];
    if all[0].settings.iter().any(|line| line.contains("CPU=") || line.contains("Mem=")) {
        all.push(with_weights(input, "weights from cost, GPUs x 10", &from_cost.scaled(10.0, |_| true)));
    }
    let reference = from_cost.reference.map(|kind| types[kind].card);
    let mut cards: Vec<_> = types.iter().filter(|kind| Some(kind.card) != reference && !kind.is_slice).collect();
    cards.dedup_by_key(|kind| kind.card);
    for (kind, factor) in cards.iter().take(MOST_TYPES_VARIED).flat_map(|kind| [(kind, 0.5), (kind, 2.0)]) {
        let label = format!("weights from cost, {} x {factor}", kind.name);
        all.push(with_weights(input, &label, &from_cost.scaled(factor, |id| types[id].card == kind.card)));
    }
    all
}

pub fn priorities(input: &Input) -> Vec<Lever> {
    let priority = &input.scenario.site.policy.priority;
    let own = &priority.weights;
    let others = [own.age, own.association, own.job_size, own.partition, own.qos].into_iter().fold(1000.0, f64::max);
    let switch_on = (!priority.multifactor).then(|| "PriorityType=priority/multifactor".to_owned());
    let weights = [1.0, 10.0, 100.0]
        .map(|times| (others * times).min(1e9))
        .into_iter()
        .filter(|&weight| weight != own.fair_share || !priority.multifactor);
    weights
        .map(|weight| {
            lever(
                format!("fair-share weight {weight}"),
                switch_on.clone().into_iter().chain([format!("PriorityWeightFairshare={weight}")]),
            )
        })
        .collect()
}

pub fn half_life(days: i64) -> Lever {
    lever(format!("half-life {days} d"), [format!("PriorityDecayHalfLife={days}-0")])
}

/// A history shows little of a half-life that is over half as long.
pub fn half_lives(input: &Input, history: Seconds) -> Vec<Lever> {
    let present = input.scenario.site.policy.priority.half_life;
    HALF_LIVES
        .into_iter()
        .filter(|&days| Seconds::DAY * days * 2 <= history && Seconds::DAY * days != present)
        .map(half_life)
        .collect()
}

pub fn caps(input: &Input) -> Vec<Lever> {
    let (site, text) = (&input.scenario.site, |path: &[&str]| input.written(path).0.filter(|text| !text.is_empty()));
    let tracked = text(&["AccountingStorageTRES"]).unwrap_or_default();
    let mut needed = Vec::new();
    if !tracked.to_lowercase().split(',').any(|own| own == "gres/gpu") {
        needed.push(format!("AccountingStorageTRES={}", CostWeights::of(site).tracked(site, &tracked)));
    }
    if !site.policy.enforce.limits {
        needed.push(format!(
            "AccountingStorageEnforce={}limits",
            text(&["AccountingStorageEnforce"]).map(|own| own + ",").unwrap_or_default()
        ));
    }
    let cap = |(key, short, who, part): (&str, &str, &str, usize)| {
        let (key, gpus) = (
            if text(&["qos", "normal", short]).is_some() { short } else { key },
            (site.cluster.usual_devices().count() * part / 4).max(1),
        );
        let present = text(&["qos", "normal", key]).unwrap_or_default();
        let kept = present
            .split(',')
            .filter(|own| !own.is_empty() && !own.to_lowercase().starts_with("gres/gpu="))
            .map(String::from);
        let setting =
            format!("qos.normal.{key}={}", kept.chain([format!("gres/gpu={gpus}")]).collect::<Vec<_>>().join(","));
        lever(
            format!("{gpus} GPU{} for {who}", if gpus == 1 { "" } else { "s" }),
            needed.iter().cloned().chain([setting]),
        )
    };
    let kinds = [("MaxTRESPerUser", "MaxTRESPU", "a user"), ("MaxTRESPerAccount", "MaxTRESPA", "an account")];
    kinds.into_iter().flat_map(|(key, short, who)| [1, 2, 3].map(|part| (key, short, who, part))).map(cap).collect()
}

pub fn backfill(input: &Input) -> Vec<Lever> {
    let (site, present) = (&input.scenario.site, input.written(&["SchedulerParameters"]).0.unwrap_or_default());
    let longest = site.partitions.iter().map(|own| own.max_time).max().unwrap_or_default().min(Seconds::DAY * 30);
    let with = |change: String| {
        let name = change.split('=').next().unwrap_or_default();
        let kept = present.split(',').filter(|own| !own.is_empty() && own.split('=').next() != Some(name));
        lever(
            change.clone(),
            [format!("SchedulerParameters={}", kept.chain([change.as_str()]).collect::<Vec<_>>().join(","))],
        )
    };
    let window = (longest > site.policy.backfill.window).then(|| format!("bf_window={}", longest.0 / 60));
    let depth = format!("bf_max_job_test={}", site.policy.backfill.max_tests.saturating_mul(4).min(1_000_000));
    window.into_iter().chain([depth, "bf_max_job_user=10".into(), "bf_max_job_user=50".into()]).map(with).collect()
}
