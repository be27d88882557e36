//! The settings that `tune` tries, in lists from each of which it takes at most one.

use crate::analysis::CostWeights;
use crate::base::Seconds;
use crate::model::Lever;
use crate::scenario::Input;

pub const HALF_LIVES: [i64; 5] = [1, 3, 7, 14, 28];
/// A fair-share weight is raised to this many times the largest other weight, unless it has a third of that already.
const FAIR_SHARE_LEAD: f64 = 10.0;

fn lever(label: impl Into<String>, settings: impl IntoIterator<Item = String>) -> Lever {
    Lever { label: label.into(), settings: settings.into_iter().collect() }
}

fn with_weights(input: &Input, label: &str, weights: &CostWeights) -> Lever {
    let (site, present) = (&input.scenario.site, input.written(&["AccountingStorageTRES"]).0.unwrap_or_default());
    let lines = site.partitions.entries().filter_map(|(id, partition)| {
        let (line, old) =
            (weights.line(site, id)?, input.written(&["partition", &partition.name, "TRESBillingWeights"]).0);
        old.is_none_or(|old| !old.eq_ignore_ascii_case(&line))
            .then(|| format!("partition.{}.TRESBillingWeights={line}", partition.name))
    });
    let tracked = Some(weights.tracked(site, &present)).filter(|all| *all != present && weights.reference.is_some());
    lever(label, lines.chain(tracked.map(|all| format!("AccountingStorageTRES={all}"))))
}

pub fn weights(input: &Input) -> Option<Lever> {
    Some(with_weights(input, "weights from cost", &CostWeights::of(&input.scenario.site)))
        .filter(|lever| !lever.settings.is_empty())
}

pub fn fair_share_weight(input: &Input) -> Option<Lever> {
    let priority = &input.scenario.site.policy.priority;
    let weights = &priority.weights;
    let others = [weights.age, weights.association, weights.job_size, weights.partition, weights.qos]
        .into_iter()
        .fold(1000.0, f64::max);
    let weight = (others * FAIR_SHARE_LEAD).min(1e9);
    let switch_on = (!priority.multifactor).then(|| "PriorityType=priority/multifactor".to_owned());
    let settings = switch_on.into_iter().chain([format!("PriorityWeightFairshare={weight}")]);
    (!priority.multifactor || weights.fair_share * 3.0 < weight)
        .then(|| lever(format!("fair-share weight {weight}"), settings))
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
    if !tracked.to_lowercase().split(',').any(|tres| tres == "gres/gpu") {
        needed.push(format!("AccountingStorageTRES={}", CostWeights::of(site).tracked(site, &tracked)));
    }
    if !site.policy.enforce.limits {
        needed.push(format!(
            "AccountingStorageEnforce={}limits",
            text(&["AccountingStorageEnforce"]).map(|enforced| enforced + ",").unwrap_or_default()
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
            .filter(|word| !word.is_empty() && !word.to_lowercase().starts_with("gres/gpu="))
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
    let longest =
        site.partitions.iter().map(|partition| partition.max_time).max().unwrap_or_default().min(Seconds::DAY * 30);
    let with = |change: String| {
        let name = change.split('=').next().unwrap_or_default();
        let kept = present.split(',').filter(|word| !word.is_empty() && word.split('=').next() != Some(name));
        lever(
            change.clone(),
            [format!("SchedulerParameters={}", kept.chain([change.as_str()]).collect::<Vec<_>>().join(","))],
        )
    };
    let window = (longest > site.policy.backfill.window).then(|| format!("bf_window={}", longest.0 / 60));
    let depth = format!("bf_max_job_test={}", site.policy.backfill.max_tests.saturating_mul(4).min(1_000_000));
    window.into_iter().chain([depth, "bf_max_job_user=10".into(), "bf_max_job_user=50".into()]).map(with).collect()
}
