//! The `resourceGroups` of a queue or cohort, with the checks of Kueue's webhook.

use super::words::amount;
use crate::base::{Result, quoted};
use crate::model::{Amount, Cluster, Flavor, FlavorId, Kueue, LARGEST_AMOUNT, Pair, Quota, ResourceGroup, ResourceId};
use crate::settings::tree::{Fields, Setting};

const MOST_GROUPS: usize = 16;
const MOST_IN_A_GROUP: usize = 64;
const MOST_PAIRS: usize = 4096;

/// Who the groups belong to.
#[derive(Clone, Copy)]
pub(super) struct Owner {
    pub is_queue: bool,
    pub has_parent: bool,
}

fn name_of(fields: &mut Fields) -> Result<String> {
    fields.require("name", "\"default-flavor\"", |name| Ok(name.into()))
}

/// Flavors that no object defines are added as they are met.
pub(super) fn groups(
    fields: &mut Fields,
    owner: Owner,
    objects: &mut Kueue,
) -> Result<(Vec<ResourceGroup>, Vec<Quota>)> {
    let (mut groups, mut quotas) = (Vec::<ResourceGroup>::new(), Vec::new());
    for setting in fields.list("resourceGroups")? {
        let mut fields = Fields::of(setting)?;
        let (covered, flavors) =
            (fields.get("coveredResources").map_or(&[][..], Setting::items), fields.list("flavors")?);
        fields.finish()?;
        let sizes = 1..=MOST_IN_A_GROUP;
        if groups.len() == MOST_GROUPS || !sizes.contains(&covered.len()) || !sizes.contains(&flavors.len()) {
            let cause = format!(
                "Kueue takes up to {MOST_GROUPS} groups, each with 1 to {MOST_IN_A_GROUP} coveredResources and as \
                 many flavors"
            );
            return Err(setting.problem(cause, "add what is missing, or split the queue"));
        }
        let twice = |item: &Setting, name: &str| {
            item.origin
                .problem(format!("{} is listed twice", quoted(name)), "a resource or flavor belongs to one group, once")
        };
        let mut group = ResourceGroup { resources: Vec::new(), flavors: Vec::new() };
        for item in covered {
            let name = item.as_text()?;
            let id = objects
                .resources
                .id_where(|known| *known == name)
                .unwrap_or_else(|| objects.resources.push(name.clone()));
            if groups.iter().chain([&group]).any(|other| other.resources.contains(&id)) {
                return Err(twice(item, &name));
            }
            group.resources.push(id);
        }
        for item in flavors {
            let (flavor, of_flavor) = flavor_quotas(item, &group.resources, owner, objects)?;
            if groups.iter().chain([&group]).flat_map(|earlier| &earlier.flavors).any(|(other, _)| *other == flavor) {
                return Err(twice(item, &objects.flavors[flavor].name));
            }
            group.flavors.push((flavor, of_flavor.iter().map(|quota| quota.pair).collect()));
            quotas.extend(of_flavor);
        }
        groups.push(group);
    }
    Ok((groups, quotas))
}

fn flavor_quotas(
    setting: &Setting,
    covered: &[ResourceId],
    owner: Owner,
    objects: &mut Kueue,
) -> Result<(FlavorId, Vec<Quota>)> {
    let mut fields = Fields::of(setting)?;
    let (name, listed) = (name_of(&mut fields)?, fields.list("resources")?);
    fields.finish()?;
    let names = listed.iter().map(|item| name_of(&mut Fields::of(item)?)).collect::<Result<Vec<_>>>()?;
    let wanted: Vec<_> = covered.iter().map(|&id| objects.resources[id].clone()).collect();
    if names != wanted {
        let cause = match wanted.iter().find(|name| !names.contains(name)) {
            Some(missing) => {
                format!("{} is covered, and flavor {} has no quota for it", quoted(missing), quoted(&name))
            }
            None => format!("the resources of flavor {} differ from coveredResources in names or order", quoted(&name)),
        };
        return Err(setting.origin.problem(cause, format!("list exactly these, in this order: {}", wanted.join(", "))));
    }
    let flavor = objects.flavors.id_where(|known| known.name == name);
    let flavor = flavor.unwrap_or_else(|| objects.flavors.push(Flavor::undefined(name, objects.nodes.len())));
    let mut quotas = Vec::new();
    for ((setting, &resource), name) in listed.iter().zip(covered).zip(&names) {
        let (mut fields, wanted) = (Fields::of(setting)?, Pair { flavor, resource });
        fields.ignore(&["name"]);
        let limit =
            |text: &str| if text == "null" || text.is_empty() { Ok(None) } else { amount(name, text).map(Some) };
        let quota = Quota {
            pair: objects.pairs.id_where(|pair| *pair == wanted).unwrap_or_else(|| objects.pairs.push(wanted)),
            nominal: fields.require("nominalQuota", "4", |text| amount(name, text))?,
            borrowing_limit: fields.parse("borrowingLimit", limit)?.flatten(),
            lending_limit: fields.parse("lendingLimit", limit)?.flatten(),
        };
        fields.finish()?;
        let blamed = |key| setting.get(key).unwrap_or(setting);
        if !owner.has_parent && quota.borrowing_limit.or(quota.lending_limit).is_some() {
            let key = if quota.borrowing_limit.is_some() { "borrowingLimit" } else { "lendingLimit" };
            let (lacks, add) = if owner.is_queue { ("cohort", "cohortName") } else { ("parent", "parentName") };
            return Err(blamed(key).problem(
                format!("Kueue refuses a limit where there is no {lacks}"),
                format!("add {add}, or remove the limit"),
            ));
        } else if owner.is_queue && quota.lending_limit > Some(quota.nominal) {
            return Err(blamed("lendingLimit").problem("it is above nominalQuota", "a queue can lend only what it has"));
        } else if objects.pairs.len() > MOST_PAIRS {
            return Err(setting
                .origin
                .problem(format!("there are over {MOST_PAIRS} pairs of flavor and resource"), "simulate a part"));
        }
        quotas.push(quota);
    }
    Ok((flavor, quotas))
}

/// Keeps each pair's quotas in proportion, and makes them add up to what the flavor's nodes have.
pub(super) fn scale_to_nodes(objects: &mut Kueue, cluster: &Cluster) {
    for pair in objects.pairs.ids() {
        let Some(installed) = objects.installed(cluster, pair) else { continue };
        let of_pair =
            objects.holders.iter_mut().flat_map(|holder| &mut holder.quotas).filter(|quota| quota.pair == pair);
        let quotas: Vec<_> = of_pair.collect();
        let total: Amount = quotas.iter().map(|quota| quota.nominal).sum();
        let scaled = |amount: Amount| {
            (amount as f64 * installed as f64 / total as f64).round().min(LARGEST_AMOUNT as f64) as Amount
        };
        let mut before = 0;
        for quota in quotas.into_iter().filter(|_| total > 0) {
            // Rounding the running total loses no unit.
            let after = before + quota.nominal;
            (quota.nominal, before) = (scaled(after) - scaled(before), after);
            quota.borrowing_limit = quota.borrowing_limit.map(scaled);
            quota.lending_limit = quota.lending_limit.map(scaled);
        }
    }
}
