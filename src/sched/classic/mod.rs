//! The textbook baselines: first come first served, and EASY backfilling (Lifka, 1995).
//!
//! One queue in order of submission, with a pass after each event. Priorities, limits, dependencies and reservations
//! play no part, and a job goes to the first partition on its list that could hold it.

mod causes;
mod kind;
mod line;
mod machine;
mod pass;

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use rustc_hash::FxHashMap;

use self::causes::Causes;
use self::kind::{Kind, KindId, Running};
use self::line::{Line, Waiting};
use self::machine::{Machine, Nodes, Pool};
use super::interface::{Decision, Event, Mode, Scheduler, Submission};
use super::resolve::{self, EmptyCluster};
use crate::alloc::Placer;
use crate::base::{Id, IdVec, JobId, JobMap, NodeId, PartitionId, RequestId, Seconds, SimTime, UserId};
use crate::model::{Accounts, Cause, ChargedTo, OutageKind, Outcome, Reason, SchedulerKind, Site};

struct Classic<'a, M> {
    site: &'a Site,
    backfills: bool,
    machine: M,
    empty: EmptyCluster<'a>,
    kinds: IdVec<KindId, Kind>,
    /// By request, for jobs that do not keep their nodes to one user, and for those that do.
    kind_of: Vec<Option<Result<KindId, Reason>>>,
    kind_of_owned: FxHashMap<(RequestId, UserId), Result<KindId, Reason>>,
    /// Those with a waiting job, smallest first.
    waiting_kinds: Vec<(u32, KindId)>,
    /// Every waiting job, in order. Backfilled jobs are dropped when they reach the front.
    arrivals: VecDeque<(JobId, KindId)>,
    /// Latest due first.
    running: Vec<Running>,
    due_of: JobMap<SimTime>,
    /// Since the last pass.
    has_new_room: bool,
    /// When users will cancel jobs that have not started.
    give_up_times: BinaryHeap<Reverse<(SimTime, JobId, KindId)>>,
    causes: Option<Causes>,
}

pub fn on_nodes(site: &Site, mode: Mode) -> impl Scheduler {
    Classic::new(site, Nodes::new(site), mode)
}

pub fn on_pool(site: &Site, mode: Mode) -> impl Scheduler {
    Classic::new(site, Pool::new(site), mode)
}

impl<'a, M: Machine> Classic<'a, M> {
    fn new(site: &'a Site, machine: M, mode: Mode) -> Self {
        Self {
            site,
            backfills: site.policy.scheduler == SchedulerKind::Easy,
            machine,
            empty: EmptyCluster::new(&site.cluster),
            kinds: IdVec::default(),
            kind_of: Vec::new(),
            kind_of_owned: FxHashMap::default(),
            waiting_kinds: Vec::new(),
            arrivals: VecDeque::new(),
            running: Vec::new(),
            due_of: JobMap::default(),
            has_new_room: false,
            give_up_times: BinaryHeap::new(),
            causes: mode.reasons.then(Causes::default),
        }
    }

    #[cold]
    fn new_kind(&mut self, submission: &Submission) -> Result<KindId, Reason> {
        let (site, request) = (self.site, submission.request);
        let mut refusal = Reason::InvalidPartition;
        let named = request.partitions.iter().filter_map(|name| site.partition_named(name));
        for partition in named.chain(site.default_partition.filter(|_| request.partitions.is_empty())) {
            let defaults = site.partitions[partition].defaults;
            let demand = resolve::demand(site, partition, &request.resources, submission.ask.user, defaults)?;
            let in_service = site.cluster.nodes_where(|node| node.in_service).shared_with(&demand.allowed);
            let states = &self.empty.states;
            if Placer::new(&site.cluster).choose(&demand, &in_service, |node| &states[node], None) {
                let least_cpus = demand.cpus_for(demand.tasks.unwrap_or(1), demand.least_gpus());
                return Ok(self.kinds.push(Kind {
                    partition,
                    demand,
                    least_cpus,
                    line: Line::default(),
                    usual_placement: None,
                }));
            }
            refusal = Reason::BadConstraints;
        }
        Err(refusal)
    }

    #[inline(always)]
    fn kind_for(&mut self, submission: &Submission) -> Result<KindId, Reason> {
        let request = submission.ask.request;
        // A request that has no owner for one user has none for any.
        if let Some(&Some(known)) = self.kind_of.get(request.index()) {
            return known;
        }
        let Some(owner) = resolve::owner(self.site, &submission.request.resources, submission.ask.user) else {
            let kind = self.new_kind(submission);
            self.kind_of.resize(self.kind_of.len().max(request.index() + 1), None);
            return *self.kind_of[request.index()].insert(kind);
        };
        self.kind_of_owned.get(&(request, owner)).copied().unwrap_or_else(|| {
            let kind = self.new_kind(submission);
            *self.kind_of_owned.entry((request, owner)).or_insert(kind)
        })
    }

    #[inline]
    fn submit(&mut self, now: SimTime, submission: &Submission, decisions: &mut Vec<Decision>) {
        let id = match self.kind_for(submission) {
            Ok(id) => id,
            Err(reason) => return decisions.extend(submission.tasks().map(|job| Decision::Reject { job, reason })),
        };
        for job in submission.tasks() {
            let kind = &mut self.kinds[id];
            let partition = &self.site.partitions[kind.partition];
            let limit = submission.ask.time_limit.or(partition.default_time).unwrap_or(partition.max_time);
            decisions.push(Decision::Accept { job, charged_to: charged_to(kind.partition) });
            self.give_up_times.extend(submission.ask.patience().map(|patience| Reverse((now + patience, job, id))));
            self.causes.iter_mut().for_each(|causes| causes.submitted(job, id));
            let (waiting, fits) = (Waiting { job, submit: now, limit }, self.machine.fits(kind));
            // **Only the newcomer.** In a pool where no job has ended since the last pass, no other could start.
            let is_alone = M::ONLY_COUNTS && !self.has_new_room;
            if fits && is_alone && self.lets_pass(now, id, limit) {
                self.start(now, id, waiting, decisions);
                continue;
            }
            self.join_line(id, waiting);
            if fits && !is_alone {
                self.pass(now, decisions);
            }
        }
    }

    fn join_line(&mut self, id: KindId, waiting: Waiting) {
        let kind = &mut self.kinds[id];
        if kind.line.is_empty() {
            let place = self.waiting_kinds.partition_point(|&other| other < (kind.least_cpus, id));
            self.waiting_kinds.insert(place, (kind.least_cpus, id));
        }
        kind.line.push(waiting);
        self.arrivals.push_back((waiting.job, id));
    }

    fn leave_line(&mut self, id: KindId, place: usize) -> Waiting {
        let waiting = self.kinds[id].line.remove(place);
        if self.kinds[id].line.is_empty() {
            self.waiting_kinds.retain(|&(_, other)| other != id);
        }
        waiting
    }

    #[inline(never)]
    fn let_users_give_up(&mut self, now: SimTime, decisions: &mut Vec<Decision>) {
        while let Some(&Reverse((_, job, kind))) = self.give_up_times.peek().filter(|Reverse((time, ..))| *time <= now)
        {
            self.give_up_times.pop();
            if let Some(place) = self.kinds[kind].line.place_of(job) {
                let waited = now - self.leave_line(kind, place).submit;
                decisions.push(Decision::Cancel { job, reason: Reason::GaveUp });
                self.report_delays(job, kind, waited, decisions);
                self.pass(now, decisions);
            }
        }
    }

    fn report_delays(&mut self, job: JobId, kind: KindId, wait: Seconds, decisions: &mut Vec<Decision>) {
        let Some(causes) = &mut self.causes else { return };
        let demand = &self.kinds[kind].demand;
        let at_head =
            if demand.gpus.is_some() || demand.shares.is_some() { Cause::NoFreeCard } else { Cause::NoFreeCores };
        let with_room = if self.backfills { Cause::BackfillReservation } else { Cause::NotReached };
        decisions.push(Decision::Delayed { job, delays: causes.delays(job, kind, wait, [at_head, with_room]) });
    }

    #[inline(never)]
    fn review_causes(&mut self) {
        let Some(mut causes) = self.causes.take() else { return };
        let (head, free_cpus) = (self.head(), self.machine.free_cpus());
        let small = self.waiting_kinds.iter().take_while(|(cpus, _)| u64::from(*cpus) <= free_cpus);
        let fitting = small.map(|&(_, id)| id).filter(|&id| Some(id) != head && self.machine.fits(&self.kinds[id]));
        causes.note_queue(self.arrivals.front().map(|&(job, _)| job), fitting.collect());
        self.causes = Some(causes);
    }

    fn node_changed(&mut self, now: SimTime, node: NodeId, outage: Option<OutageKind>, decisions: &mut Vec<Decision>) {
        self.machine.set_up(node, outage.is_none());
        let on_node = |running: &&Running| running.placement.grants.iter().any(|grant| grant.node == node);
        let lost = self.running.iter().filter(on_node).map(|running| running.job);
        let lost = lost.filter(|_| outage == Some(OutageKind::Down));
        decisions.extend(lost.map(|job| Decision::Stop {
            job,
            at: now,
            overdue_after: SimTime::NEVER,
            outcome: Outcome::NodeFail,
        }));
        if outage.is_none() {
            self.pass(now, decisions);
        }
    }

    fn report_pending(&mut self, now: SimTime, decisions: &mut Vec<Decision>) {
        let waiting = self.kinds.entries().flat_map(|(id, kind)| kind.line.iter().map(move |waiting| (id, waiting)));
        for (id, Waiting { job, submit, .. }) in waiting.collect::<Vec<_>>() {
            decisions.push(Decision::StillPending { job, eligible: Some(submit), reason: Reason::Resources });
            self.report_delays(job, id, now - submit, decisions);
        }
    }
}

fn charged_to(partition: PartitionId) -> ChargedTo {
    ChargedTo { partition, association: None, qos: Accounts::normal_qos() }
}

impl<M: Machine> Scheduler for Classic<'_, M> {
    #[inline(always)]
    fn handle(&mut self, now: SimTime, event: Event, decisions: &mut Vec<Decision>) {
        match event {
            // A job that runs to its limit is known to end, so its room is free before any event of that second.
            Event::SecondBegins => {
                self.causes.iter_mut().for_each(|causes| causes.catch_up(now));
                while let Some(job) = self.running.last().filter(|next| next.due <= now).map(|next| next.job) {
                    self.release(job);
                }
            }
            Event::Submitted(submission) => self.submit(now, &submission, decisions),
            Event::Ended { job, .. } => {
                self.release(job);
                self.pass(now, decisions);
            }
            Event::NodeChanged { node, outage } => self.node_changed(now, node, outage, decisions),
            Event::LayoutChanged { node, devices } => self.machine.use_layout(node, devices),
            Event::SecondEnds => {
                if !self.give_up_times.is_empty() {
                    self.let_users_give_up(now, decisions);
                }
                if self.causes.is_some() {
                    self.review_causes();
                }
            }
            Event::Command(..) => {}
            Event::RunEnds => self.report_pending(now, decisions),
        }
    }

    fn next_wake(&self) -> SimTime {
        self.give_up_times.peek().map_or(SimTime::NEVER, |Reverse((time, ..))| *time)
    }

    fn is_settled(&self) -> bool {
        self.give_up_times.is_empty()
    }

    fn submissions_first(&self) -> bool {
        true
    }
}
