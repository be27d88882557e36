//! Other ways to submit a job that would start it sooner. Each is forecast on the same futures as the job itself.

use std::collections::BTreeSet;

use super::forecaster::{Forecaster, OnLimits, Start};
use crate::base::{NodeSet, Seconds, SimTime};
use crate::model::{Accounts, Directory, Request};
use crate::sched::DryRun;
use crate::sched::interface::Submission;
use crate::workload::future::NewJob;

/// Of each kind of change, so many are tried.
const MOST_OF_A_KIND: usize = 4;
const FUTURES: usize = 20;
/// A change counts if it saves this share of the likely wait, and five minutes.
const LEAST_SAVING: f64 = 0.1;
const LEAST_TIME_SAVED: Seconds = Seconds(300);

pub struct Change {
    /// As its user would submit it.
    pub job: NewJob,
    pub start: Start,
    /// Whether it has to make do with other GPUs or less time.
    pub gets_less: bool,
}

/// The changes to try, by kind, each with whether the job gets less.
fn variants(forecaster: &Forecaster, job: &NewJob) -> [(Vec<NewJob>, bool); 5] {
    let (site, request) = (&forecaster.site, &job.request);
    let edit = |change: &dyn Fn(&mut Request)| {
        let mut variant = job.clone();
        change(&mut variant.request);
        variant
    };
    let named = request.partitions.iter().filter_map(|name| site.partition_named(name));
    let present: Vec<_> = named.chain(site.default_partition.filter(|_| request.partitions.is_empty())).collect();
    let others = || site.partitions.entries().filter(|(id, _)| !present.contains(id)).map(|(_, other)| other);
    let partitions = others().map(|other| edit(&|request| request.partitions = vec![other.name.clone()])).collect();

    let of_types = |are_slices: bool| {
        let is_asked = |name: &str| {
            request
                .resources
                .gres
                .iter()
                .any(|gres| gres.kind.as_ref().is_some_and(|kind| kind.eq_ignore_ascii_case(name)))
        };
        let kinds = site.cluster.gpu_types.entries().filter(|(_, kind)| {
            // A job can use only one slice.
            let gpus = request.resources.gpus();
            kind.is_slice == are_slices
                && !kind.name.is_empty()
                && !is_asked(&kind.name)
                && (gpus == 1 || (gpus > 1 && !are_slices))
        });
        let variants = kinds.filter_map(|(id, kind)| {
            let has_it = |nodes: &NodeSet| {
                nodes.iter().any(|node| site.cluster.nodes[node].layout.by_type.iter().any(|&(known, _)| known == id))
            };
            let stays = present.iter().any(|&id| has_it(&site.partitions[id].nodes));
            let moves_to = if stays { None } else { Some(others().find(|other| has_it(&other.nodes))?) };
            Some(edit(&|request| {
                moves_to.inspect(|other| request.partitions = vec![other.name.clone()]);
                request
                    .resources
                    .gres
                    .iter_mut()
                    .filter(|gres| gres.is_gpu())
                    .for_each(|gres| gres.kind = Some(kind.name.clone()));
            }))
        });
        variants.collect()
    };

    let limit = job
        .time_limit
        .or(present.first().map(|&id| site.partitions[id].default_time.unwrap_or(site.partitions[id].max_time)));
    let round_limits = [2880, 1440, 720, 480, 240, 120, 60, 30].map(|minutes| Seconds::MINUTE * minutes);
    let shorter = round_limits.into_iter().filter(|&shorter| limit.is_none_or(|limit| shorter < limit));
    let limits = shorter.map(|limit| NewJob { time_limit: Some(limit), ..job.clone() }).collect();

    let association = Directory::new(&site.accounts).find(&job.user, job.account.as_deref(), present.first().copied());
    let association = association.map(|id| &site.accounts.associations[id]);
    let usual = association.and_then(|association| association.default_qos).unwrap_or(Accounts::normal_qos());
    let present_qos = request.qos.as_ref().map_or(Some(usual), |name| site.accounts.qos_named(name));
    let of_partitions: BTreeSet<_> = site.partitions.iter().filter_map(|partition| partition.qos).collect();
    let allowed = association.iter().flat_map(|association| &association.allowed_qos);
    let other_qos = allowed.filter(|&&id| Some(id) != present_qos && !of_partitions.contains(&id));
    let qos = other_qos.map(|&id| edit(&|request| request.qos = Some(site.accounts.qos[id].name.clone()))).collect();
    [(partitions, false), (qos, false), (of_types(false), true), (of_types(true), true), (limits, true)]
}

/// The best change of each kind, the soonest first, and how many were tried. `as_submitted` puts a job through the
/// site's script, and gives `None` if that fails.
pub fn changes(
    forecaster: &Forecaster,
    job: &NewJob,
    start: Start,
    as_submitted: impl Fn(&NewJob) -> Option<NewJob>,
) -> (Vec<Change>, usize) {
    let (at, place) = (forecaster.history.at, forecaster.present.waiting.end);
    if start.p50.is_some_and(|likely| likely < at + LEAST_TIME_SAVED) {
        return (Vec::new(), 0);
    }
    let mut dry_run = DryRun::new(&forecaster.site, forecaster.history.trace.clock);
    let mut could_start = |job: &NewJob| {
        let trace = forecaster.present.trace(&mut OnLimits(forecaster.history), Some(job), &[]);
        dry_run.obstacle(&Submission::of(&trace, place, &trace.jobs[place].ask)).is_none()
    };
    let start_of = |job: &NewJob| forecaster.forecast(Some(job), &[place], Some(FUTURES)).jobs[0].start;
    let likely = |start: Start| start.p50.unwrap_or(SimTime::NEVER);
    let to_beat = as_submitted(job).map_or(SimTime::NEVER, |job| likely(start_of(&job))).min(likely(start));
    let saves = |start: Start, over: SimTime| {
        likely(start) + (over - at).scaled(LEAST_SAVING).max(LEAST_TIME_SAVED).min(Seconds::WEEK) <= over
    };
    let (mut found, mut tried) = (Vec::<Change>::new(), 0);
    for (variants, gets_less) in variants(forecaster, job) {
        let possible = variants
            .into_iter()
            .filter_map(|variant| Some((as_submitted(&variant).filter(&mut could_start)?, variant)));
        let mut best = None::<Change>;
        // A job that gets less must gain more than the changes that take nothing from it.
        let free_of_cost = found.iter().filter(|change| gets_less && !change.gets_less);
        let to_beat = free_of_cost.map(|change| likely(change.start)).fold(to_beat, SimTime::min);
        for (submitted, job) in possible.take(MOST_OF_A_KIND) {
            let start = start_of(&submitted);
            tried += 1;
            if saves(start, best.as_ref().map_or(to_beat, |best| likely(best.start))) {
                best = Some(Change { job, start, gets_less });
            }
        }
        found.extend(best);
    }
    found.sort_by_key(|change| likely(change.start));
    (found, tried)
}
