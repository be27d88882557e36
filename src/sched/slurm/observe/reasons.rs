//! After each change, gives every group of queued jobs its reason and its cause.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::causes::{Causes, Shortage};
use super::claims::Claims;
use super::groups::{GroupId, GroupStatus};
use super::log::WaitState;
use super::logs::Logs;
use super::view::QueueView;
use crate::base::{JobId, PartitionId, Seconds, SimTime};
use crate::model::{Cause, Cluster, Delay, Reason};
use crate::sched::interface::Decision;
use crate::sched::slurm::rules::Controller;
use crate::sched::slurm::rules::pending_reason::{holdup, lack_of_resources};
use crate::sched::slurm::state::{Change, PendingId};

type Partitions = SmallVec<[PartitionId; 8]>;

/// A job near the head of the queue whose cause may differ from its group's.
struct Foremost {
    job: PendingId,
    group: GroupId,
    /// What the job lacks, if it is the first in a partition that nothing holds up.
    as_head: Option<Cause>,
}

pub struct Reasons<'a> {
    pub logs: Logs,
    causes: Causes<'a>,
    seen_revision: u64,
}

impl<'a> Reasons<'a> {
    pub fn new(cluster: &'a Cluster) -> Self {
        Self { logs: Logs::default(), causes: Causes::new(cluster), seen_revision: 0 }
    }

    /// Reports the delays of jobs that wait no longer, and completes their starts among `decisions` with a reason.
    pub fn note(&mut self, now: SimTime, change: &Change, decisions: &mut Vec<Decision>) {
        match *change {
            Change::Queued(job, ref entries) => self.logs.enqueue(now, job, entries),
            Change::SetAside { job, reason, is_eligible } => self.logs.set_aside(now, job, reason, is_eligible),
            Change::Backdated(job, since) => self.logs.backdate(now, job, since),
            Change::Dropped(job) => self.logs.forget(now, job),
            Change::NodeChanged => self.causes.forget(),
            Change::WaitEnded { job, ref tasks, launch, boot } => {
                let (mut delays, longest) = self.logs.account_for(now, job);
                match delays.iter_mut().find(|delay| delay.cause == Cause::NodesNotReady && delay.is_wait) {
                    Some(delay) => delay.length += boot,
                    None if boot > Seconds::ZERO => {
                        delays.push(Delay { cause: Cause::NodesNotReady, length: boot, is_wait: true })
                    }
                    None => {}
                }
                if let Some(Decision::Start(launch)) = launch.map(|place| &mut decisions[place]) {
                    launch.waited_on = longest;
                }
                decisions.extend(JobId::each(tasks).map(|job| Decision::Delayed { job, delays: delays.clone() }));
            }
            Change::Dequeued(..) | Change::AccrualBegan(..) | Change::PrioritiesDue => {}
        }
    }

    pub fn review(&mut self, slurm: &Controller, view: &mut impl QueueView, after_backfill: bool) {
        let revision = slurm.timers.revision();
        if std::mem::replace(&mut self.seen_revision, revision) == revision && !after_backfill {
            return;
        }
        if !view.keeps_causes() {
            self.causes.forget();
            self.logs.groups.details.values_mut().for_each(|group| group.limits_as_of = None);
        }
        self.logs.clear_exceptions(slurm.now);
        let (mut headless, mut claims, mut unreached) = (Partitions::new(), Claims::default(), 0);
        for place in 0..self.logs.groups.statuses.len() {
            let status = self.review_group(slurm, view, place, &mut headless, after_backfill);
            status.claim.inspect(|&claim| claims.add(claim, status.members));
            unreached += usize::from(status.cause == Cause::NotReached);
        }
        if after_backfill {
            self.note_reached(slurm, view, unreached);
        }
        let (foremost, logs) = (self.foremost(slurm, view, headless, &mut claims), &mut self.logs);
        for status in &mut logs.groups.statuses {
            let is_contested = status.claim.is_some_and(|claim| claims.is_contested(claim));
            let cause = if is_contested { Cause::Priority } else { status.cause };
            let state = Some(WaitState { reason: status.reason, cause });
            if std::mem::replace(&mut status.state, state) != state {
                logs.groups.details[status.group].log.switch(slurm.now, state);
            }
        }
        for Foremost { job, group, as_head } in foremost {
            let GroupStatus { reason, cause, .. } = *logs.groups.status(group);
            let cause = as_head.filter(|_| cause == Cause::Priority).unwrap_or(cause);
            logs.add_exception(
                job,
                WaitState { reason: if as_head.is_some() { Reason::Resources } else { reason }, cause },
            );
        }
    }

    /// Adds to `headless` the partitions in which nothing holds the group up, and whose first job is yet to be found.
    fn review_group(
        &mut self,
        slurm: &Controller,
        view: &mut impl QueueView,
        place: usize,
        headless: &mut Partitions,
        after_backfill: bool,
    ) -> &GroupStatus {
        let status = &mut self.logs.groups.statuses[place];
        let group = &mut self.logs.groups.details[status.group];
        let (mut reason, mut nearest) = (None, None::<Shortage>);
        let as_of = group.limits_as_of.replace(slurm.limits.change_count);
        for (key, limit) in group.keys.iter().zip(group.limits.iter_mut()) {
            if as_of.is_none_or(|then| !slurm.limits.is_as_at(key.scope, then)) {
                *limit = slurm.limit_in_the_way(key).map(|(_, reason)| reason);
            }
            let (holdup, partition) =
                (limit.or_else(|| lack_of_resources(slurm, key)), slurm.shapes[key.shape].partition);
            reason = if holdup.is_none() { Some(Reason::Priority) } else { reason.or(holdup) };
            if holdup.is_none() && !headless.contains(&partition) {
                headless.push(partition);
            }
            let found = self.causes.cause(slurm, view, key, holdup);
            nearest = nearest
                .filter(|nearest| distance_from_start(&nearest.0) <= distance_from_start(&found.0))
                .or(Some(found));
        }
        let Some((reason, (cause, claim))) = reason.zip(nearest) else { return status };
        // A limit stays a job's reason until a pass reaches the job again, which behind a blocked job only backfill does.
        let is_unseen = !after_backfill && slurm.site.policy.backfill.interval.is_some();
        if !(is_unseen && reason == Reason::Priority && matches!(status.reason, Reason::Limit(..))) {
            status.reason = reason;
        }
        // A job that backfill has passed over remains so for as long as it fits.
        if (status.cause, cause) != (Cause::BackfillReservation, Cause::NotReached) {
            status.cause = cause;
        }
        status.claim = claim;
        status
    }

    /// Just after backfill, a job within its depth that still fits was passed over for the sake of a plan.
    fn note_reached(&mut self, slurm: &Controller, view: &mut impl QueueView, mut unreached_groups: usize) {
        let settings = &slurm.site.policy.backfill;
        let for_one_user = [settings.max_per_user, settings.max_per_association, settings.max_per_user_and_partition];
        let (most_of_user, mut of_user) = (for_one_user.into_iter().flatten().min(), FxHashMap::<_, u32>::default());
        let mut tested = 0;
        for rank in 0.. {
            let goes_on = tested < settings.max_tests && unreached_groups > 0;
            let Some(entry) = goes_on.then(|| view.entry_at(slurm, rank)).flatten() else { break };
            if most_of_user
                .is_some_and(|most| *of_user.entry(entry.user).and_modify(|seen| *seen += 1).or_insert(1) > most)
            {
                continue;
            }
            tested += 1;
            let status = self.logs.group_of(entry.record).map(|group| self.logs.groups.status(group));
            if let Some(status) = status.filter(|status| status.cause == Cause::NotReached) {
                status.cause = Cause::BackfillReservation;
                unreached_groups -= 1;
            }
        }
    }

    /// The first job in each partition that nothing holds up, and the jobs that contested GPUs would stretch to.
    fn foremost(
        &mut self,
        slurm: &Controller,
        view: &mut impl QueueView,
        mut headless: Partitions,
        claims: &mut Claims,
    ) -> Vec<Foremost> {
        let (mut foremost, depth) = (Vec::<Foremost>::new(), slurm.site.policy.backfill.max_tests as usize);
        for rank in 0.. {
            let goes_on = !headless.is_empty() || (rank < depth && claims.any_left());
            let Some(entry) = goes_on.then(|| view.entry_at(slurm, rank)).flatten() else { break };
            let Some(group) = self.logs.group_of(entry.record) else { continue };
            let (status, mut as_head) = (self.logs.groups.status(group), None);
            if headless.contains(&entry.partition) && holdup(slurm, &entry.key).is_none() {
                let demand = slurm.demand(&entry.key);
                // A job that names its nodes blocks only those, so the next job is a head as well.
                if demand.required.is_none() {
                    headless.retain(|partition| *partition != entry.partition);
                }
                status.reason = Reason::Priority;
                let wants_gpus = demand.gpus.is_some() || demand.shares.is_some();
                as_head = Some(if wants_gpus { Cause::NoFreeCard } else { Cause::NoFreeCores });
            }
            let listed = (!entry.is_single_entry).then(|| foremost.iter_mut().find(|other| other.job == entry.record));
            if let Some(earlier) = listed.flatten() {
                earlier.as_head = earlier.as_head.or(as_head);
            } else if status.claim.is_some_and(|claim| claims.deal(claim)) || as_head.is_some() {
                foremost.push(Foremost { job: entry.record, group, as_head });
            }
        }
        foremost
    }
}

/// A job with several partitions waits on the one in which it comes nearest to starting.
fn distance_from_start(cause: &Cause) -> u8 {
    match cause {
        Cause::NotReached | Cause::NodesNotReady => 0,
        Cause::Reservation | Cause::StrandedByCores | Cause::StrandedByMemory | Cause::Fragmentation => 1,
        Cause::Priority => 2,
        _ => 3,
    }
}
