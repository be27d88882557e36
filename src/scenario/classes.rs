//! A scenario's `[class.NAME]` tables, laid over the built-in classes, and the jobs of a trace that they claim.

use super::published;
use crate::base::{CardId, ClassId, IdVec, Origin, ParseError, Parsed, Result, quoted};
use crate::formats::cards::catalogue::card_named;
use crate::model::{Bound, Cluster, JobClass, MiB, ShareKind, Site, SpeedEnd, Trace, Unsuitable};
use crate::settings::Notes;
use crate::settings::toml_settings;
use crate::settings::tree::{Fields, Setting};
use crate::settings::values::{self, boolean, names, real, word};

const DEFAULT_REFERENCE: &str = "h200_nvl";
const MOST_CLASSES: usize = 1000;

pub fn classes(top: &mut Fields, cluster: &Cluster) -> Result<IdVec<ClassId, JobClass>> {
    let mut all = toml_settings::parse(include_str!("classes.toml"), &Origin::named("the built-in classes"))?;
    top.section("class")?;
    if let Some(of_scenario) = top.table.get("class") {
        if of_scenario.entries().len() > MOST_CLASSES {
            return Err(of_scenario.problem(format!("there are more than {MOST_CLASSES} classes"), "merge some"));
        }
        // The published speeds are no longer those of a built-in class that is given another limit.
        for built_in in all.entries_mut().iter_mut().flat_map(Setting::entries_mut) {
            let changed = of_scenario.get(&built_in.key).and_then(|class| class.get("limited_by")?.as_text().ok());
            if changed.is_some() && changed != built_in.get("limited_by").and_then(|limit| limit.as_text().ok()) {
                built_in.take("published");
            }
        }
        all.put(Setting { key: "class".into(), ..of_scenario.clone() });
    }
    let stated = top.parse("run_times_on", |model| card_named(&cluster.cards, model))?;
    let reference = stated.map_or_else(|| card_named(&cluster.cards, DEFAULT_REFERENCE), Ok);
    let reference = reference.map_err(|fault| fault.at(&top.table.origin))?;
    let card_speeds = top.parse("card_speeds", |text| word(text, &SpeedEnd::NAMED))?.unwrap_or_default();
    all.section("class").iter().map(|setting| class(setting, reference, card_speeds, cluster)).collect()
}

fn class(setting: &Setting, reference: CardId, card_speeds: SpeedEnd, cluster: &Cluster) -> Result<JobClass> {
    let mut fields = Fields::of(setting)?;
    fields.ignore(&["when"]);
    let share = |text: &str| real(text, 0.001..=1.0);
    let limited_by = fields.require("limited_by", "\"tensor\"", |text| word(text, &Bound::NAMED))?;
    let class = JobClass {
        name: setting.key.clone(),
        limited_by,
        published: fields.parse("published", |work| published::speeds(work, limited_by, &cluster.cards))?.flatten(),
        card_speeds,
        reference: fields.parse("run_times_on", |model| card_named(&cluster.cards, model))?.unwrap_or(reference),
        gpu_memory: fields.parse("gpu_memory", gpu_memory)?.unwrap_or_default(),
        busy: fields.parse("busy", share)?.unwrap_or(1.0),
        fills: fields.parse("fills", share)?.unwrap_or(1.0),
        uses_nccl: fields.parse("nccl", boolean)?.unwrap_or(true),
        exchange_gb_s: fields.parse("exchange_gb_s", |text| real(text, 0.0..=1000.0))?.unwrap_or(0.0),
        checkpoint_every: fields.parse("checkpoint_every", values::positive_span)?,
        not_on: fields.parse("not_on", |text| unsuitable(text, cluster))?.unwrap_or_default(),
        command: fields.text("command")?,
    };
    fields.finish().map(|()| class)
}

/// A bare number is MiB to Slurm, and would be meant as GB here.
fn gpu_memory(text: &str) -> Parsed<MiB> {
    match values::binary_suffix(text.trim()) {
        (digits, None) if digits != "0" => Err(ParseError::not_a("an amount with a unit", text, "write it as \"24G\"")),
        _ => values::memory(text),
    }
}

fn unsuitable(text: &str, cluster: &Cluster) -> Parsed<Vec<Unsuitable>> {
    let mut all = Vec::new();
    for name in values::list(text).map(str::to_lowercase) {
        let before = all.len();
        let types = cluster.gpu_types.entries().filter(|(_, kind)| kind.name.eq_ignore_ascii_case(&name));
        all.extend(types.map(|(id, _)| Unsuitable::GpuType(id)));
        all.extend(card_named(&cluster.cards, &name).map(Unsuitable::Card));
        all.extend(ShareKind::named(&name).map(Unsuitable::Shared));
        all.extend((name == "mig").then_some(Unsuitable::Slices));
        // A profile that this cluster lacks is no mistake: the class may serve other scenarios too.
        if all.len() == before && cluster.cards.iter().all(|card| card.profile(&name).is_none()) {
            let models = cluster.cards.iter().map(|card| card.model.as_str());
            return Err(ParseError::unknown(
                "GPU model or type",
                &name,
                ["mig", "shard", "mps"].into_iter().chain(models),
            ));
        }
    }
    Ok(all)
}

pub fn class_named(site: &Site, name: &str) -> Parsed<ClassId> {
    site.class_named(name)
        .ok_or_else(|| ParseError::unknown("class", name, site.classes.iter().map(|class| &*class.name)))
}

/// Gives each job that names no class the first whose `when` it meets.
pub fn claim_jobs(section: &[Setting], site: &Site, trace: &mut Trace, notes: &mut Notes) -> Result<()> {
    for (class, when) in section.iter().filter_map(|class| Some((class, class.get("when")?))) {
        let mut fields = Fields::of(when)?;
        let [users, accounts, partitions, qos, prefixes] =
            ["user", "account", "partition", "qos", "name_starts"].map(|key| fields.parse(key, names));
        let (users, accounts, partitions, qos, prefixes) = (users?, accounts?, partitions?, qos?, prefixes?);
        fields.finish()?;
        let admits = |list: &Option<Vec<String>>, name: Option<&String>| {
            list.as_ref()
                .is_none_or(|list| name.is_some_and(|name| list.iter().any(|listed| listed.eq_ignore_ascii_case(name))))
        };
        let default_partition = site.default_partition.map(|id| &site.partitions[id].name);
        let by_request = trace.requests.map(|request| {
            admits(&partitions, request.partitions.first().or(default_partition)) && admits(&qos, request.qos.as_ref())
        });
        let id = trace.classes.push(class.key.clone());
        for job in trace.jobs.ids() {
            let (ask, name) = (&trace.jobs[job].ask, trace.name_of(job));
            if by_request[ask.request]
                && admits(&users, Some(&trace.users[ask.user]))
                && admits(&accounts, ask.account.map(|account| &trace.accounts[account]))
                && prefixes.as_ref().is_none_or(|prefixes| prefixes.iter().any(|prefix| name.starts_with(prefix)))
            {
                trace.jobs[job].work.class.get_or_insert(id);
            }
        }
        if trace.jobs.iter().all(|job| job.work.class != Some(id)) {
            let cause = format!("class {} is given to no job", quoted(&class.key));
            notes.warn(
                when.problem(cause, "check the names against the trace; a job keeps the first class that it gets"),
            );
        }
    }
    Ok(())
}
