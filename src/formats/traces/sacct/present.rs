//! For a forecast: the jobs as they stood at one moment, and what a snapshot's queue adds to sacct.

use std::collections::BTreeMap;

use csv::StringRecord;
use rustc_hash::{FxHashMap, FxHashSet};

use super::columns::{Cells, Columns};
use super::row::{Attempt, Reader};
use crate::base::{Id, JobId, Origin, Parsed, Result, Seconds, SimTime};
use crate::formats::sbatch::{ArraySpec, DependencyKind, DependencySpec, lists};
use crate::formats::traces::file::Moment;
use crate::model::{After, CutOff, Dependency, Outcome, Prerequisite, Queued, Reason, Work};
use crate::settings::values;

/// A waiting job's own cells in `queue.txt`.
#[derive(Clone)]
pub struct QueueRow {
    dependency: Option<DependencySpec>,
    /// Without the dependency, whose jobs have no ids yet.
    queued: Queued,
}

impl QueueRow {
    pub(super) fn of(columns: &Columns, cells: Cells, tasks: Option<&ArraySpec>) -> Parsed<Box<Self>> {
        let obstacles = [Reason::JobHeldUser, Reason::JobHeldAdmin, Reason::DependencyNeverSatisfied];
        let reason = cells.text(columns.reason);
        let queued = Queued {
            obstacle: obstacles.into_iter().find(|obstacle| obstacle.to_string().eq_ignore_ascii_case(reason)),
            dependency: None,
            priority: cells
                .parse(columns.priority, "Priority", values::slurm_integer)?
                .filter(|&priority| priority > 0),
            throttle: tasks.and_then(|tasks| tasks.throttle),
        };
        Ok(Box::new(Self { dependency: cells.parse(columns.dependency, "Dependency", lists::dependency)?, queued }))
    }
}

/// The row without what a job is given only when it starts, if the row also says what it asked for.
pub(super) fn before_its_start(columns: &Columns, cells: Cells) -> StringRecord {
    let given = [columns.held, columns.held_gres, columns.cpus, columns.nodes];
    let is_given = |column| cells.known(columns.asked).is_some() && given.contains(&Some(column));
    cells.0.iter().enumerate().map(|(column, text)| if is_given(column) { "" } else { text }).collect()
}

/// Takes back all that happened to the job after `until`.
#[inline]
pub(super) fn cut_off(attempt: &mut Attempt, until: SimTime) {
    let recorded = &mut attempt.recorded;
    if until == SimTime::NEVER || (recorded.end <= until && !attempt.is_running) {
        return;
    }
    recorded.start = recorded.start.filter(|&start| start <= until);
    (attempt.is_over, attempt.is_running, attempt.was_resized) = (false, recorded.start.is_some(), false);
    match recorded.start {
        Some(start) => (recorded.end, attempt.work) = (until, Work::fixed(until - start, Outcome::Completed)),
        None => {
            recorded.eligible = if recorded.eligible > until { SimTime::NEVER } else { recorded.eligible };
            (recorded.end, recorded.nodes) = (SimTime::NEVER, None);
            attempt.work = Work::fixed(Seconds::ZERO, Outcome::Cancelled);
        }
    }
}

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
