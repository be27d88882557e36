//! For a forecast: the jobs as they stood at one moment, and what a snapshot's queue adds to sacct.

use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};

use super::row::{Attempt, Reader};
use crate::base::{Id, JobId, Origin, Result, Seconds, SimTime};
use crate::formats::sbatch::{DependencyKind, DependencySpec};
use crate::formats::traces::file::Moment;
use crate::model::{After, CutOff, Dependency, Prerequisite, Queued};

/// Of the first `exported` attempts, drops those that the queue has later news of. Any other that was running has
/// ended since, at a time that is not known.
pub(super) fn prefer_queue(reader: &mut Reader, exported: usize) {
    let Reader { attempts, labels, .. } = reader;
    let in_queue: FxHashSet<_> = attempts[exported..].iter().map(|attempt| &labels[attempt.id.clone()]).collect();
    let is_outdated = |attempt: &mut Attempt| {
        let was_running = std::mem::take(&mut attempt.is_running);
        attempt.recorded.is_pending() || (was_running && in_queue.contains(&labels[attempt.id.clone()]))
    };
    attempts.extract_if(..exported, is_outdated).for_each(drop);
}

pub(super) fn settle_moment(reader: &Reader, heading: &Origin) -> Result<Option<CutOff>> {
    Ok(match reader.moment {
        None => None,
        Some(Moment::Latest) => Some(CutOff { at: reader.latest, is_past: false }),
        Some(Moment::OfQueue(at, _)) => Some(CutOff { at, is_past: false }),
        Some(Moment::Past(at)) if reader.latest > SimTime::LONG_AGO && at > reader.latest + Seconds::DAY => {
            let ends = reader.dates.write(reader.latest.0, "%Y-%m-%d %H:%M");
            let cause = format!("the moment of the forecast is over a day after this history ends, at {ends}");
            return Err(heading.problem(cause, "give an earlier --at, or leave it out to start from the history's end"));
        }
        Some(Moment::Past(at)) => Some(CutOff { at, is_past: true }),
    })
}

/// The attempts are in their final order. A job that a dependency names and that has left the queue is passed over.
pub(super) fn queue(attempts: &[Attempt], labels: &str) -> BTreeMap<JobId, Queued> {
    let is_unfinished = |(_, attempt): &(JobId, &Attempt)| attempt.is_running || attempt.queued.is_some();
    let unfinished =
        || attempts.iter().enumerate().map(|(place, attempt)| (JobId::at(place), attempt)).filter(is_unfinished);
    let (mut by_id, mut by_name) = (FxHashMap::<_, Vec<JobId>>::default(), FxHashMap::<_, Vec<JobId>>::default());
    for (job, attempt) in unfinished() {
        let id = &labels[attempt.id.clone()];
        by_id.entry(id).or_default().push(job);
        id.split_once(['_', '+']).inspect(|(whole, _)| by_id.entry(whole).or_default().push(job));
        by_name.entry((attempt.ask.user, &labels[attempt.name.clone()])).or_default().push(job);
    }
    let named = |id: &str| by_id.get(id.trim_end_matches("_*")).map_or(&[][..], Vec::as_slice);
    let dependency = |job: JobId, attempt: &Attempt, spec: &DependencySpec| {
        let mut prerequisites = Vec::new();
        for (kind, id) in &spec.items {
            let (after, jobs) = match (*kind, attempt.numbers.1) {
                (DependencyKind::On(after), _) => (after, named(id)),
                (DependencyKind::CorrespondingTask, Some(index)) => {
                    (After::Success, named(&format!("{}_{index}", id.trim_end_matches("_*"))))
                }
                (DependencyKind::CorrespondingTask, None) => (After::Success, named(id)),
                (DependencyKind::Singleton, _) => {
                    let namesakes = &by_name[&(attempt.ask.user, &labels[attempt.name.clone()])];
                    (After::Namesake, &namesakes[..namesakes.partition_point(|&other| other < job)])
                }
            };
            let neighbours = jobs.chunk_by(|a, b| a.plus(1) == *b);
            prerequisites
                .extend(neighbours.map(|jobs| Prerequisite { after, jobs: jobs[0]..jobs[0].plus(jobs.len() as u32) }));
        }
        Dependency { any: spec.any, prerequisites }
    };
    let queued = |(job, attempt): (JobId, &Attempt)| {
        let row = attempt.queued.as_ref()?;
        let dependency = row.dependency.as_ref().map(|spec| dependency(job, attempt, spec));
        Some((job, Queued { dependency, ..row.queued.clone() }))
    };
    unfinished().filter_map(queued).collect()
}
