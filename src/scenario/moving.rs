//! A scenario's `[move]`: recorded jobs ask for another type of GPU, and their run times follow the speed model.

use rustc_hash::FxHashMap;

use super::classes;
use super::gpu_targets::{self, Target, max_time, pick, targets};
use super::needs::{Kind, class_of_kind};
use crate::base::{ClassNameId, IdVec, JobId, ParseError, Result, Seconds};
use crate::model::{Move, Request, Resources, Site, Trace};
use crate::settings::tree::{Fields, Setting};
use crate::settings::values::{self, share};
use crate::workload::{Draws, Purpose};

const DEFAULT_CLASS: &str = "moved";

/// Cores and memory follow the new partition's defaults. What tied the job to its old nodes is dropped.
fn moved_request(site: &Site, old: &Request, target: &Target, gpus: u32) -> Request {
    let base = Request { partitions: Vec::new(), reservation: None, resources: Resources::default(), ..old.clone() };
    gpu_targets::request(site, &base, target, gpus, None)
}

/// The class that each job would have if it moved: its own or the default one, with the GPU memory and use that were recorded.
fn with_recorded_use(site: &mut Site, trace: &mut Trace, default_name: ClassNameId) -> IdVec<JobId, ClassNameId> {
    let (classes, mut names) = (site.classes_of(trace), FxHashMap::default());
    let mut all = trace.jobs.map(|job| job.work.class.unwrap_or(default_name));
    for (job, recorded) in trace.recording.iter().flat_map(|recording| recording.jobs.entries()) {
        let gpus = trace.requests[trace.jobs[job].ask.request].resources.gpus().min(1 << 20) as u32;
        let is_measured = gpus > 0 && (recorded.gpu_memory.is_some() || recorded.gpus_at_work.is_some());
        if let Some(class) = classes[all[job]].filter(|_| is_measured) {
            let kind = Kind::of(site, (class, site.classes[class].reference), Some(recorded), gpus, None);
            all[job] = *names.entry(kind).or_insert_with(|| trace.classes.push(class_of_kind(site, kind, false)));
        }
    }
    all
}

pub(super) fn apply(top: &Setting, site: &mut Site, trace: &mut Trace, seed: u64) -> Result<Option<Move>> {
    let Some(setting) = top.get("move") else { return Ok(None) };
    let (mut fields, all) = (Fields::of(setting)?, targets(site, &Request::default()));
    let target = fields.require("to", "\"h200_nvl\"", |name| pick(site, &all, name).map(|found| found[0]))?;
    let named = fields.parse("class", |name| classes::class_named(site, name))?;
    let class =
        named.map_or_else(|| classes::class_named(site, DEFAULT_CLASS).map_err(|fault| setting.blame(fault)), Ok)?;
    let (part, only) = (fields.parse("share", share)?.unwrap_or(1.0), fields.parse("partitions", values::names)?);
    fields.finish()?;
    if top.get("run_times_on").is_none() {
        let fault = ParseError::new(
            "the GPU model on which the trace ran is not known",
            "add run_times_on = \"a100_40gb\" at the top",
        );
        return Err(setting.blame(fault));
    }
    let default_name = trace.classes.push(site.classes[class].name.clone());
    let (names, classes) = (with_recorded_use(site, trace, default_name), site.classes_of(trace));
    let site = &*site;
    let (mut requests, mut draws) = (FxHashMap::default(), Draws::new(seed, "", Purpose::Moving));
    let (mut is_chosen, mut jobs) = (false, 0);
    for (job, &name) in trace.jobs.iter_mut().zip(names.iter()) {
        if job.ask.array().is_none_or(|task| task.position == 0) {
            is_chosen = draws.chance(part);
        }
        let old = &trace.requests[job.ask.request];
        let (gpus, old_class) =
            (old.resources.gpus().min(u32::MAX.into()) as u32, classes[name].map(|id| &site.classes[id]));
        let default = site.default_partition.filter(|_| old.partitions.is_empty()).map(|id| &site.partitions[id].name);
        let is_listed =
            only.as_ref().is_none_or(|only| old.partitions.iter().chain(default).any(|name| only.contains(name)));
        let fits = (1..=if target.shared.is_some() { 1 } else { target.total }).contains(&gpus)
            && target.serves(site, old_class, gpus);
        if is_chosen && is_listed && fits {
            let &mut (request, longest, slowdown) = requests.entry((job.ask.request, name)).or_insert_with(|| {
                let request = moved_request(site, &trace.requests[job.ask.request], &target, gpus);
                let longest = max_time(site, Some(target.partition), &request);
                (trace.requests.push(request), longest, target.slowdown(site, old_class))
            });
            let scaled = |limit: Seconds| limit.scaled(slowdown).max(Seconds::ONE).round_up_to_minutes().min(longest);
            (job.ask.request, job.ask.time_limit, job.work.class) =
                (request, job.ask.time_limit.map(scaled), Some(name));
            jobs += 1;
        }
    }
    let class = &site.classes[class];
    Ok(Some(Move {
        jobs,
        from: site.cluster.cards[class.reference].title.clone(),
        to: site.cluster.gpu_types[target.gpu_type].name.clone(),
        class: class.name.clone(),
        slowdown: target.slowdown(site, Some(class)),
    }))
}
