//! The earliest start of a job, as Slurm estimates it: running jobs are released in growing batches, so it runs late.

use std::ops::{Range, RangeInclusive};

use super::batches::{Batches, Consulted};
use super::occupancy::{Lease, Occupancy, RunId, Turn, Words};
use super::turns::Turns;
use crate::alloc::{Demand, NodeState, Placer};
use crate::model::{Change, Clock, IdVec, NodeId, NodeSet, Seconds, SimTime, Site};

pub struct Question<'a> {
    pub demand: &'a Demand,
    pub nodes: &'a NodeSet,
    pub now: SimTime,
    /// From the slot being tried to the next that would be.
    pub slot: Range<SimTime>,
    /// Jobs that it may preempt, by rising id. They count as gone.
    pub victims: &'a [RunId],
    /// From [`super::readiness`], unless the plain way is wanted.
    pub turns: Option<&'a Turns>,
}

pub struct Forecast {
    pub start: SimTime,
    /// It would be the same, on the same nodes, had the slot ended at any of these times.
    pub holds_for_ends: RangeInclusive<SimTime>,
}

pub struct Forecaster<'a> {
    site: &'a Site,
    epoch: SimTime,
    placer: Placer<'a>,
    trial: IdVec<NodeId, NodeState>,
    turns: Vec<Turn>,
    with_room: NodeSet,
    /// The batches that forecasts have gone straight to, while `notes_batches`.
    pub consulted: Vec<Consulted>,
    pub notes_batches: bool,
}

impl<'a> Forecaster<'a> {
    pub fn new(site: &'a Site, clock: Clock) -> Self {
        let trial = site.cluster.nodes.map(NodeState::empty);
        Self {
            site,
            epoch: clock.epoch,
            placer: Placer::new(&site.cluster),
            trial,
            turns: Vec::new(),
            with_room: site.cluster.no_nodes(),
            consulted: Vec::new(),
            notes_batches: false,
        }
    }

    /// The nodes of the last forecast that succeeded.
    pub fn chosen(&self) -> impl Iterator<Item = NodeId> + Clone {
        self.placer.chosen()
    }

    /// `None` if the job cannot start within the slot.
    #[inline]
    pub fn earliest_start(&mut self, occupancy: &Occupancy, question: &Question) -> Option<Forecast> {
        let Some(turns) = question.turns else { return self.release_until_it_fits(occupancy, question, Turn::NOW) };
        // **Too early.** No test can succeed before enough nodes have room.
        if !self.has_enough_room(question, occupancy.turn_at(question.slot.end)) {
            return None;
        }
        let sole = self.with_room.sole_member();
        if let Some(forecast) = sole.and_then(|node| self.on_sole_node(occupancy, question, node, turns[node])) {
            return Some(forecast);
        }
        let first_chance = sole.map_or_else(|| self.first_chance(question, turns), |node| turns[node]);
        self.release_until_it_fits(occupancy, question, first_chance)
    }

    /// **Sole node.** If just one node has room within the slot, and the job that gives it room is the last to end there
    /// within the slot, no batch can lead to another node or time. `None` if the batches must be looked at.
    #[inline]
    fn on_sole_node(
        &mut self,
        occupancy: &Occupancy,
        question: &Question,
        node: NodeId,
        turn: Turn,
    ) -> Option<Forecast> {
        let (policy, slot) = (&self.site.policy, &question.slot);
        let is_plain = policy.version.has(Change::ForecastWithinSlot)
            && policy.version.has(Change::StartFromChosenNodes)
            && !policy.backfill.prefer_busy_nodes;
        let (due, by_end) = (occupancy.due_at(turn), occupancy.turn_at(slot.end));
        let is_last =
            || occupancy.leases_on(node).rfind(|lease| lease.turn <= by_end).is_some_and(|last| last.turn == turn);
        let has_room_at_once = turn == Turn::NOW || (slot.start > question.now && due <= slot.start);
        let is_known = is_plain && (has_room_at_once || (due > question.now && is_last()));
        (is_known && self.placer.choose_without_states(question.demand, &self.with_room)).then(|| {
            let start = due.max(slot.start);
            Forecast { start, holds_for_ends: start..=if has_room_at_once { SimTime::NEVER } else { slot.end } }
        })
    }

    /// Leaves in `with_room` the nodes that may have room once the jobs up to `released` are gone.
    #[inline(always)]
    fn has_enough_room(&mut self, question: &Question, released: Turn) -> bool {
        self.with_room.clone_from(question.nodes);
        if let Some(turns) = question.turns {
            turns.keep_by(released, &mut self.with_room);
        }
        self.with_room.has_at_least(question.demand.nodes.min)
    }

    fn release_until_it_fits(
        &mut self,
        occupancy: &Occupancy,
        question: &Question,
        first_chance: Turn,
    ) -> Option<Forecast> {
        let (policy, Question { slot, victims, .. }) = (&self.site.policy, question);
        let within_slot = policy.version.has(Change::ForecastWithinSlot);
        let by_start = if within_slot && slot.start > question.now { occupancy.turn_at(slot.start) } else { Turn::NOW };
        if (first_chance <= by_start && self.fits(occupancy, question, by_start, &[]))
            || (!victims.is_empty() && self.fits(occupancy, question, by_start, victims))
        {
            return Some(Forecast { start: slot.start, holds_for_ends: slot.start..=SimTime::NEVER });
        }
        let up_to = if within_slot { occupancy.turn_at(slot.end) } else { Turn::NEVER };
        let words = Words::of(question.nodes);
        let batches = Batches { occupancy, words, victims, after: by_start, up_to, epoch: self.epoch };
        let mut wanted = first_chance;
        let batch = match (question.turns, policy.backfill.linear_window) {
            (Some(_), None) => loop {
                let batch = batches.first_to_reach(wanted)?;
                if self.notes_batches {
                    self.consulted.push(Consulted::new(&batches, question.nodes, wanted, batch));
                }
                if self.fits(occupancy, question, batch.last, victims) {
                    break batch;
                }
                wanted = batch.last.next();
            },
            (_, step) => batches
                .each(step)
                .find(|batch| batch.last >= wanted && self.fits(occupancy, question, batch.last, victims))?,
        };
        let last = if policy.version.has(Change::StartFromChosenNodes) {
            let is_awaited = |lease: &&Lease| lease.turn <= batch.last && victims.binary_search(&lease.run).is_err();
            let mut last = None;
            for node in self.chosen() {
                last = last.max(occupancy.leases_on(node).rfind(is_awaited).map(|lease| lease.turn));
            }
            last.unwrap_or(batch.last)
        } else {
            batch.last
        };
        let start = self.expected_end(occupancy, last, question.now).max(slot.start);
        let latest_end = if batch.is_cut_short { slot.end } else { SimTime::NEVER };
        let holds_for_ends = start.max(occupancy.due_at(batch.last))..=latest_end;
        (start <= slot.end).then_some(Forecast { start, holds_for_ends })
    }

    /// No later than the turn at which enough of `with_room` have room.
    #[inline]
    fn first_chance(&mut self, question: &Question, turns: &Turns) -> Turn {
        if question.demand.nodes.min == 1 {
            return turns.earliest(&self.with_room);
        }
        self.turns.clear();
        self.turns.extend(self.with_room.iter().map(|node| turns[node]));
        *self.turns.select_nth_unstable(question.demand.nodes.min as usize - 1).1
    }

    /// A job past its limit is expected to be killed soon.
    fn expected_end(&self, occupancy: &Occupancy, turn: Turn, now: SimTime) -> SimTime {
        let due = occupancy.due_at(turn);
        if due > now {
            return due;
        }
        let run = &occupancy.runs[occupancy.by_turn[occupancy.by_turn.partition_point(|lease| lease.turn < turn)].run];
        let overrun = match self.site.partitions[run.partition].over_time_limit {
            Seconds::UNLIMITED => due - run.start,
            allowed => allowed + self.site.policy.kill_wait,
        };
        (due + overrun).max(now + Seconds::ONE)
    }

    /// Whether the job fits once all jobs up to `released`, and the `victims`, are gone.
    #[inline(always)]
    fn fits(&mut self, occupancy: &Occupancy, question: &Question, released: Turn, victims: &[RunId]) -> bool {
        if !self.has_enough_room(question, released) {
            return false;
        }
        let nodes = &self.with_room;
        // **No trial.** If only one node has room, or all that do would offer the same, their states decide nothing.
        let prefers_busy = self.site.policy.backfill.prefer_busy_nodes && released > Turn::NOW;
        if question.turns.is_some() && !prefers_busy && self.placer.choose_without_states(question.demand, nodes) {
            return true;
        }
        self.fits_by_trial(occupancy, question, released, victims, prefers_busy)
    }

    fn fits_by_trial(
        &mut self,
        occupancy: &Occupancy,
        question: &Question,
        released: Turn,
        victims: &[RunId],
        prefers_busy: bool,
    ) -> bool {
        let nodes = &self.with_room;
        for node in nodes.iter() {
            let state = &mut self.trial[node];
            state.clone_from(&occupancy.states[node]);
            let leases = occupancy.leases_on(node).take_while(|lease| lease.turn <= released || !victims.is_empty());
            let gone = leases.filter(|lease| lease.turn <= released || victims.binary_search(&lease.run).is_ok());
            gone.for_each(|lease| state.release(occupancy.grant(lease)));
        }
        let busy = prefers_busy.then(|| {
            NodeSet::of(occupancy.states.len(), nodes.iter().filter(|&node| occupancy.states[node].is_busy()))
        });
        let trial = &self.trial;
        self.placer.choose(question.demand, nodes, |node| &trial[node], busy.as_ref())
    }
}
