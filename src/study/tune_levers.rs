//! The settings that `tune` tries, in lists from each of which it takes at most one.

use crate::analysis::CostWeights;
use crate::base::Seconds;
use crate::model::{Lever, Site, is_gpu_resource};
use crate::scenario::Input;

const HALF_LIFE_DAYS: [i64; 5] = [1, 3, 7, 14, 28];
/// Kueue's sites also use half-lives of hours.
const USAGE_HALF_LIFE_HOURS: [i64; 5] = [1, 6, 24, 168, 672];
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
    Some(with_weights(
        input,
        "billing weights that follow the cost of each GPU",
        &CostWeights::of(&input.scenario.site),
    ))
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
        .then(|| lever(format!("a fair-share weight of {weight}"), settings))
}

/// Slurm's, or that of Kueue's admission fair sharing.
pub fn present_half_life(site: &Site) -> Seconds {
    let of_kueue = site.kueue.as_ref().and_then(|objects| objects.admission_fair_sharing.as_ref());
    of_kueue.map_or(site.policy.priority.half_life, |rules| rules.half_life)
}

pub fn usual_half_lives(site: &Site) -> [Seconds; 5] {
    match site.kueue {
        Some(_) => USAGE_HALF_LIFE_HOURS.map(|hours| Seconds::HOUR * hours),
        None => HALF_LIFE_DAYS.map(|days| Seconds::DAY * days),
    }
}

pub fn half_life(site: &Site, life: Seconds) -> Lever {
    let (days, hours) = (life.0 / Seconds::DAY.0, life.0 / Seconds::HOUR.0);
    let setting = match site.kueue {
        Some(_) if life == Seconds::HOUR * hours => format!("kueue.admissionFairSharing.usageHalfLifeTime={hours}h"),
        Some(_) => format!("kueue.admissionFairSharing.usageHalfLifeTime={}s", life.0),
        None if life == Seconds::DAY * days => format!("PriorityDecayHalfLife={days}-0"),
        None => format!("PriorityDecayHalfLife={}", life.0 / 60),
    };
    lever(if days > 1 { format!("a half-life of {days} days") } else { format!("a half-life of {hours} h") }, [setting])
}

/// A history shows little of a half-life that is over half as long.
pub fn half_lives(input: &Input, history: Seconds) -> Vec<Lever> {
    let site = &input.scenario.site;
    let lives =
        usual_half_lives(site).into_iter().filter(|&life| life * 2 <= history && life != present_half_life(site));
    lives.map(|life| half_life(site, life)).collect()
}

/// Kueue weighs a byte of memory as it does a GPU. With this, only GPUs count, each by its part of a card.
pub fn usage_weights(site: &Site) -> Option<Lever> {
    let objects = site.kueue.as_ref().filter(|objects| objects.rations_gpus)?;
    let weight = |name: &String| {
        let pair = objects.pairs.ids().find(|&pair| objects.resource_of(pair) == name && is_gpu_resource(name));
        format!("{name:?} = {:.3}", pair.map_or(0.0, |pair| objects.cards_in_one(&site.cluster, pair)))
    };
    let weights: Vec<_> = objects.resources.iter().map(weight).collect();
    let setting = format!("kueue.admissionFairSharing.resourceWeights={{ {} }}", weights.join(", "));
    (weights.len() > 1).then(|| lever("resource weights that count only GPUs", [setting]))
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
            format!("a cap of {gpus} GPU{} for each {who}", if gpus == 1 { "" } else { "s" }),
            needed.iter().cloned().chain([setting]),
        )
    };
    let kinds = [("MaxTRESPerUser", "MaxTRESPU", "user"), ("MaxTRESPerAccount", "MaxTRESPA", "account")];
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
