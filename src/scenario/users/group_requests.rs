//! The requests that a group's people type, worked out from the hardware so that a preset needs only a head count.

use crate::base::{ParseError, Parsed, PartitionId, QosId, Result, Seconds};
use crate::formats::sbatch::JobOptions;
use crate::model::{Accounts, DeviceChoice, JobClass, JobSize, Request, Site, member_name};
use crate::scenario::gpu_targets::{self, Target, max_time, pick, targets};
use crate::sched::Quoter;
use crate::settings::tree::{Fields, Setting, Value};
use crate::settings::values::{self, boolean, count, real, share};

/// For `qos`, unless the site has one of that name.
const SHORTEST: &str = "shortest";

/// `gpus = 2`, or a table of counts and how often each is asked for.
pub(super) fn counts(setting: &Setting, most: u32) -> Result<Vec<(u32, f64)>> {
    let number = |text: &str| count(text, 0..=most);
    match &setting.value {
        Value::Table(entries) if !entries.is_empty() => {
            let entry = |entry: &Setting| {
                Ok((
                    number(&entry.key).map_err(|fault| setting.blame(fault))?,
                    entry.parse(|text| real(text, 1e-9..=1e9))?,
                ))
            };
            entries.iter().map(entry).collect()
        }
        _ => setting.parse(|text| text.split(',').map(|item| Ok((number(item)?, 1.0))).collect()),
    }
}

/// The QOS that the group may use, that outrank its usual one and that have a MaxWall.
pub(super) fn boosts(fields: &mut Fields, site: &Site, account: &str) -> Result<Vec<(String, Seconds)>> {
    let accounts = &site.accounts;
    let is_wanted = fields.text("qos")?.is_some_and(|name| name == SHORTEST) && accounts.qos_named(SHORTEST).is_none();
    let member = member_name(&fields.table.key, 0);
    let association = accounts
        .associations
        .iter()
        .find(|association| association.account == account && association.user.as_ref() == Some(&member));
    let usual =
        &accounts.qos[association.and_then(|association| association.default_qos).unwrap_or(Accounts::normal_qos())];
    let may_use = |id: &QosId| {
        !site.policy.enforce.qos || association.is_some_and(|association| association.allowed_qos.contains(id))
    };
    let higher =
        accounts.qos.ids().filter(may_use).map(|id| &accounts.qos[id]).filter(|qos| qos.priority > usual.priority);
    let mut boosts: Vec<_> =
        higher.filter(|_| is_wanted).filter_map(|qos| Some((qos.name.clone(), qos.max_wall()?))).collect();
    boosts.sort_by_key(|&(_, wall)| wall);
    Ok(boosts)
}

fn base_request(fields: &mut Fields, site: &Site) -> Result<Request> {
    let mut request = fields.parse("options", JobOptions::parse_line)?.unwrap_or_default().request;
    let partition = |name: &str| {
        let unknown =
            || ParseError::unknown("partition", name, site.partitions.iter().map(|partition| partition.name.as_str()));
        site.partition_named(name).map(|_| name.to_owned()).ok_or_else(unknown)
    };
    let partitions = fields.parse("partition", |text| values::list(text).map(partition).collect::<Parsed<Vec<_>>>())?;
    request.partitions.extend(partitions.into_iter().flatten());
    let qos = fields.parse("qos", |name| match site.accounts.qos_named(name) {
        None if name != SHORTEST => {
            Err(ParseError::unknown("QOS", name, site.accounts.qos.iter().map(|qos| qos.name.as_str())))
        }
        known => Ok(known),
    })?;
    request.qos = qos.flatten().map(|qos| site.accounts.qos[qos].name.clone()).or(request.qos);
    Ok(request)
}

struct Chooser<'a> {
    site: &'a Site,
    class: Option<&'a JobClass>,
    base: Request,
    shares: Option<u32>,
    /// The powers of speed and of cheapness to which a type's appeal is proportional.
    speed_matters: f64,
    price_matters: f64,
    lists_partitions: bool,
    quoter: Quoter<'a>,
}

fn is_part_of_a_card(site: &Site, device: &str) -> bool {
    ["slice", "shard", "mps", "smallest"].contains(&device)
        || site.cluster.cards.iter().any(|card| card.profile(device).is_some())
}

pub(super) fn takes_part_of_a_card(fields: &mut Fields, site: &Site) -> Result<bool> {
    let devices = fields.text("device")?.unwrap_or_default().to_lowercase();
    Ok(values::list(&devices).any(|device| is_part_of_a_card(site, device))
        || fields.parse("slice_share", share)? > Some(0.0))
}

/// People who `make_do` take the nearest thing to a partition or device that the site lacks. They also spread their
/// work over the cards in proportion to their speed, so that a slow card is not given as much as a fast one.
pub(super) fn sizes(fields: &mut Fields, site: &Site, class: Option<&JobClass>, make_do: bool) -> Result<Vec<JobSize>> {
    let power = |text: &str| real(text, 0.0..=20.0);
    let mut chooser = Chooser {
        site,
        class,
        base: base_request(fields, site)?,
        shares: fields.parse("shards", |text| count(text, 1..=100_000))?,
        speed_matters: fields.parse("speed_matters", power)?.unwrap_or(if make_do { 1.0 } else { 0.0 }),
        price_matters: fields.parse("price_matters", power)?.unwrap_or(0.0),
        lists_partitions: fields.parse("any_partition", boolean)?.unwrap_or(false),
        quoter: Quoter::new(site),
    };
    let counts = fields.get("gpus").map_or(Ok(vec![(1, 1.0)]), |setting| counts(setting, 100_000))?;
    if make_do && targets(site, &chooser.base).is_empty() {
        chooser.base.partitions.clear();
    }
    let all = targets(site, &chooser.base);
    // People avoid the devices on which their work fails, as long as they have another choice.
    let serving: Vec<_> = all.iter().copied().filter(|target| target.serves(site, class, 1)).collect();
    let picked = |name: &str| {
        let is_part = is_part_of_a_card(site, name);
        let names = [name, if is_part { "smallest" } else { "card" }];
        let names = &names[..if make_do { 2 } else { 1 }];
        let found =
            [&serving, &all].into_iter().find_map(|among| names.iter().find_map(|name| pick(site, among, name).ok()));
        found.map_or_else(|| pick(site, &all, name), Ok)
    };
    let wanted = fields.parse("device", |text| values::list(text).map(picked).collect::<Parsed<Vec<_>>>())?;
    let chosen = wanted.map_or_else(|| picked("card").unwrap_or_default(), |picks| picks.concat());
    let parts = pick(site, &serving, "slice").or_else(|_| pick(site, &serving, "shard")).unwrap_or_default();
    let slice_share = fields.parse("slice_share", share)?.filter(|_| !parts.is_empty());
    let cards = picked("card").unwrap_or_default();

    let size = |&(gpus, weight): &(u32, f64)| {
        let choices = match slice_share.filter(|_| gpus == 1) {
            _ if gpus == 0 || !chooser.base.resources.gres.is_empty() => vec![chooser.as_typed()],
            Some(share) => {
                let whole: Vec<_> = chosen.iter().copied().filter(|target| cards.contains(target)).collect();
                let whole = chooser.among(if whole.is_empty() { &cards } else { &whole }, 1, 1.0 - share);
                [whole, chooser.among(&parts, 1, share)].concat()
            }
            None => chooser.among(&chosen, gpus, 1.0),
        };
        JobSize { gpus, weight, choices }
    };
    let sizes: Vec<_> = counts.iter().map(size).filter(|size| !size.choices.is_empty()).collect();
    if sizes.is_empty() {
        let cause = "no partition has a GPU that this group could use";
        return Err(fields.table.problem(cause, "give a node `cards`, or set gpus = 0"));
    }
    Ok(sizes)
}

impl Chooser<'_> {
    fn as_typed(&self) -> DeviceChoice {
        let (site, request) = (self.site, self.base.clone());
        let partition =
            request.partitions.first().and_then(|name| site.partition_named(name)).or(site.default_partition);
        DeviceChoice {
            max_time: max_time(site, partition, &request),
            request,
            whole_gpus_of: None,
            weight: 1.0,
            slowdown: [1.0; 2],
            stretch: 1.0,
        }
    }

    /// Their weights add up to `share`.
    fn among(&mut self, targets: &[Target], wanted: u32, share: f64) -> Vec<DeviceChoice> {
        let (site, class, mut able) = (self.site, self.class, targets.to_vec());
        if able.iter().any(|target| target.serves(site, class, wanted)) {
            able.retain(|target| target.serves(site, class, wanted));
        }
        // Nobody asks for more than the cluster has. A job stays on one node where a type allows that.
        let gpus = wanted.min(able.iter().map(|target| target.total).max().unwrap_or(0));
        let on_one_node = able.iter().any(|target| target.per_node >= gpus);
        able.retain(|target| gpus <= if on_one_node { target.per_node } else { target.total });
        // People soon learn where their requests are refused.
        let mut is_accepted = |target: &Target| {
            self.quoter.of_request(&gpu_targets::request(site, &self.base, target, gpus, self.shares)).is_some()
        };
        if able.iter().any(&mut is_accepted) {
            able.retain(is_accepted);
        }
        let mut choices = Vec::new();
        for target in &able {
            let (request, slowdown) =
                (gpu_targets::request(site, &self.base, target, gpus, self.shares), target.slowdown(site, class));
            let billing = self.quoter.of_request(&request).map_or(1.0, |quote| quote.billing.max(1e-3));
            choices.push(DeviceChoice {
                weight: f64::from(target.total)
                    / libm::pow(slowdown, self.speed_matters)
                    / libm::pow(billing, self.price_matters),
                max_time: max_time(site, Some(target.partition), &request),
                slowdown: [slowdown; 2],
                whole_gpus_of: Some(target.gpu_type)
                    .filter(|&kind| target.shared.is_none() && !site.cluster.gpu_types[kind].is_slice),
                stretch: f64::from(wanted) / f64::from(gpus),
                request,
            });
        }
        if self.lists_partitions && on_one_node && able.len() > 1 && able.iter().all(|target| target.shared.is_none()) {
            choices = self.in_any_partition(&able, &choices).map_or(choices, |one| vec![one]);
        }
        let all: f64 = choices.iter().map(|choice| choice.weight).sum();
        choices.into_iter().map(|choice| DeviceChoice { weight: choice.weight * share / all, ..choice }).collect()
    }

    /// An untyped request may get any GPU of a partition, so only those in which all would serve are listed.
    fn in_any_partition(&self, able: &[Target], choices: &[DeviceChoice]) -> Option<DeviceChoice> {
        let site = self.site;
        let all_serve = |partition: PartitionId| {
            site.gpu_types_in(&site.partitions[partition])
                .iter()
                .all(|&kind| able.iter().any(|target| target.gpu_type == kind))
        };
        let listed = || able.iter().zip(choices).filter(|(target, _)| all_serve(target.partition));
        let mut any = listed().min_by_key(|(target, _)| target.memory_each)?.1.clone();
        any.request.resources.gres.iter_mut().for_each(|gres| gres.kind = None);
        any.request.partitions = listed().map(|(target, _)| site.partitions[target.partition].name.clone()).collect();
        any.request.partitions.dedup();
        any.whole_gpus_of = None;
        for (_, partition) in listed() {
            any.max_time = any.max_time.min(partition.max_time);
            any.slowdown = [any.slowdown[0].min(partition.slowdown[0]), any.slowdown[1].max(partition.slowdown[1])];
        }
        Some(any)
    }
}
