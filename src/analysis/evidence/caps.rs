//! Caps that a user evidently had: a level that they never passed, and at which their jobs waited beside free nodes.

use serde::Serialize;

use super::history::History;
use super::levels::{Levels, Stretches};
use super::outages;
use super::stay::{AT_ONCE, Amounts, RecordedAttempt};
use crate::base::{Seconds, SimTime};
use crate::model::Trace;

/// Fewer starts on the heels of the user's own jobs could be chance.
const LEAST_FOLLOWERS: usize = 3;
/// No more of a user's starts than this are tested for room, since each test looks at the whole cluster.
const MOST_TESTED: usize = 60;
/// How far back among a user's starts to look for the job whose end let another start.
const MOST_RUNNING: usize = 2000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Measure {
    Gpus,
    Jobs,
}

#[derive(Clone, Debug, Serialize)]
pub struct Cap {
    pub user: String,
    pub measure: Measure,
    pub most: u64,
    /// For how long the user was at it with more jobs waiting.
    pub seconds_at_cap: i64,
}

/// One user's jobs, in order of start.
pub(super) struct User<'a> {
    jobs: &'a [RecordedAttempt],
    history: &'a History<'a>,
    ends: Vec<SimTime>,
}

fn is_within(smaller: Amounts, larger: Amounts) -> bool {
    smaller.iter().zip(larger).all(|(&smaller, larger)| smaller <= larger)
}

/// Whether the job could have started just before it did. Free GPUs are not enough: they must be on one node with the
/// cores and memory, and more than backfill can have been keeping for the larger jobs that were waiting.
fn had_room(history: &History, job: &RecordedAttempt) -> bool {
    let (site, time, needed) = (history.site, job.just_before_start(), job.on_each_node());
    let partition = &site.partitions[job.charged_to.partition].nodes;
    let is_larger = |other: &&RecordedAttempt| {
        other.waiting().contains(&time)
            && other.job != job.job
            && !(other.node_count == 1 && is_within(other.amounts, needed))
            && site.partitions[other.charged_to.partition].nodes.meets(partition)
    };
    let larger = history.jobs.iter().filter(is_larger);
    let Some(&ran_on) = job.nodes.first() else {
        let wanted = larger
            .fold(job.amounts, |sum, other| [0, 1, 2].map(|place| sum[place].saturating_add(other.amounts[place])));
        return history.partitions[job.charged_to.partition].has_room(wanted, time);
    };
    // The record does not say which GPUs of a node a job held, so a node of several types must have all of them free.
    let on_node = |node| match site.cluster.nodes[node].layout.by_type.len() {
        2.. if needed[0] > 0 => [history.nodes[node].capacity[0], needed[1], needed[2]],
        _ => needed,
    };
    let roomy = partition.iter().filter(|&node| {
        history.kinds[node] == history.kinds[ran_on]
            && history.nodes[node].has_room(on_node(node), time)
            && !outages::is_known(site, node, &(time..time + Seconds::ONE))
    });
    roomy.count() as u64 >= larger.map(|other| u64::from(other.node_count)).sum::<u64>() + u64::from(job.node_count)
}

impl<'a> User<'a> {
    pub fn new(jobs: &'a [RecordedAttempt], history: &'a History<'a>) -> Self {
        let mut ends: Vec<_> = jobs.iter().filter(|job| job.end > job.start).map(|job| job.end).collect();
        ends.sort_unstable();
        Self { jobs, history, ends }
    }

    /// Jobs that waited, and then started as soon as another of the user's ended, though the partition was not full.
    pub fn followers(&self) -> impl Iterator<Item = &'a RecordedAttempt> {
        self.jobs.iter().filter(|job| {
            let last_end = self.ends[..self.ends.partition_point(|&end| end <= job.start)].last();
            job.waited_and_ran()
                && last_end.is_some_and(|&end| job.start - end <= AT_ONCE)
                && self.history.partitions[job.charged_to.partition].has_room(job.amounts, job.just_before_start())
        })
    }

    /// The most that the user ever held, and the stretches in which the smallest job that ever waited had no room under that.
    fn peak(&self, measure: Measure) -> (u64, Stretches) {
        let amount = |job: &RecordedAttempt| if measure == Measure::Jobs { 1 } else { job.amounts[0] };
        let held = Levels::of(self.jobs.iter().map(|job| (job.running(), amount(job))));
        let peak = held.peak(&(SimTime::LONG_AGO..SimTime::NEVER));
        let least = self.followers().map(amount).min().unwrap_or(1).max(1);
        (peak, held.stretches(|level| level > 0 && level + least > peak))
    }

    /// Whether it is a task of an array that took the place of another task of it. sacct does not show an array's throttle.
    fn may_be_throttled(&self, job: &RecordedAttempt, trace: &Trace) -> bool {
        let array = |job: &RecordedAttempt| trace.jobs[job.job].ask.array().map(|_| trace.jobs[job.job].submit);
        let earlier = &self.jobs[..self.jobs.partition_point(|other| other.start < job.start)];
        let mut just_ended = earlier
            .iter()
            .rev()
            .take(MOST_RUNNING)
            .filter(|other| (job.start - AT_ONCE..=job.start).contains(&other.end));
        array(job).is_some() && just_ended.all(|other| array(other) == array(job))
    }

    /// A cap that accounts for most of the time in which the user had jobs waiting, and that no stated limit explains.
    /// With it comes the number of starts that show it.
    pub fn cap(&self, trace: &Trace) -> Option<(Cap, usize)> {
        let waiting =
            Stretches::covering(self.jobs.iter().filter(|job| job.end > job.start).map(RecordedAttempt::waiting));
        let time_waiting = waiting.overlap(&(SimTime::LONG_AGO..SimTime::NEVER));
        let candidate = |measure| {
            let (most, at_peak) = self.peak(measure);
            let followers = self.followers().filter(|job| at_peak.contains(job.just_before_start()));
            let (explained, others): (Vec<_>, Vec<_>) = followers.partition(|job| job.is_explained);
            let seconds_at_cap = at_peak.0.iter().map(|span| waiting.overlap(span).0).sum::<i64>();
            if others.len() < LEAST_FOLLOWERS.max(explained.len()) || 2 * seconds_at_cap <= time_waiting.0 {
                return None;
            }
            let tested = others.iter().filter(|job| !self.may_be_throttled(job, trace));
            let tested: Vec<_> = tested.collect();
            let shown =
                tested.iter().step_by(tested.len() / MOST_TESTED + 1).filter(|job| had_room(self.history, job)).count();
            let user = trace.users[self.jobs[0].user].clone();
            (shown >= LEAST_FOLLOWERS).then_some((Cap { user, measure, most, seconds_at_cap }, shown))
        };
        [Measure::Jobs, Measure::Gpus].into_iter().filter_map(candidate).max_by_key(|(cap, _)| cap.seconds_at_cap)
    }

    /// The waits of one-node jobs that no limit or cap can explain.
    pub fn unhindered_waits(&self, is_capped: bool) -> impl Iterator<Item = &'a RecordedAttempt> + use<'a> {
        let at_peaks = is_capped.then(|| [Measure::Jobs, Measure::Gpus].map(|measure| self.peak(measure).1));
        let waits = self.jobs.iter().filter(|job| job.node_count == 1 && !job.is_explained && job.waited_and_ran());
        waits.filter(move |job| {
            at_peaks.iter().flatten().all(|at_peak| at_peak.overlap(&job.waiting()) == Seconds::ZERO)
        })
    }
}
