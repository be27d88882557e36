//! The earliest start of a job, as Slurm estimates it: running jobs are released in growing batches, so it runs late.

use std::ops::{Range, RangeInclusive};

use super::batches::{Batches, Consulted};
use super::occupancy::{Lease, Occupancy, RunId, Turn, place_of};
use super::turns::Turns;
use crate::alloc::{Demand, NodeState, Placer};
use crate::model::{Change, Clock, IdVec, NodeBits, NodeId, NodeSet, Seconds, SimTime, Site};

/// So many of the earliest turns can be picked out with no branch.
const FEW_NODES: usize = 4;

pub struct Question<'a, N> {
    pub demand: &'a Demand,
    pub nodes: &'a N,
    pub now: SimTime,
    /// From the slot being tried to the next that would be.
    pub slot: Range<SimTime>,
    /// Jobs that it may preempt, by rising id. They count as gone.
    pub victims: &'a [RunId],
    /// From [`super::readiness`], unless the plain way is wanted.
    pub turns: Option<&'a Turns>,
}

impl<N: NodeBits> Question<'_, N> {
    /// Leaves in `with_room` the nodes that may have room once the jobs up to `released` are gone.
    #[inline(always)]
    fn has_enough_room(&self, released: Turn, with_room: &mut N) -> bool {
        with_room.clone_from(self.nodes);
        if let Some(turns) = self.turns {
            turns.keep_by(released, with_room);
        }
        with_room.has_at_least(self.demand.nodes.min)
    }
}

pub struct Forecast {
    pub start: SimTime,
    /// It would be the same, on the same nodes, had the slot ended at any of these times.
    pub holds_for_ends: RangeInclusive<SimTime>,
}

/// Why a job cannot start within a slot.
pub enum NoStart {
    /// Too few nodes have room by its end.
    TooEarly,
    NoFit,
}

pub struct Forecaster<'a> {
    site: &'a Site,
    epoch: SimTime,
    placer: Placer<'a>,
    trial: IdVec<NodeId, NodeState>,
    turns: Vec<Turn>,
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
            consulted: Vec::new(),
            notes_batches: false,
        }
    }

    /// The nodes of the last forecast that succeeded.
    pub fn chosen(&self) -> impl Iterator<Item = NodeId> + Clone {
        self.placer.chosen()
    }

    /// `with_room` is a buffer.
    #[inline(always)]
    pub fn earliest_start<N: NodeBits>(
        &mut self,
        occupancy: &Occupancy,
        question: &Question<N>,
        with_room: &mut N,
    ) -> Result<Forecast, NoStart> {
        let mut first_chance = Turn::NOW;
        if let Some(turns) = question.turns {
            // **Too early.** No test can succeed before enough nodes have room.
            if !question.has_enough_room(occupancy.turn_at(question.slot.end), with_room) {
                return Err(NoStart::TooEarly);
            }
            let sole = with_room.sole_member();
            if let Some(node) = sole
                && let Some(forecast) = self.on_sole_node(occupancy, question, node, turns[node], with_room)
            {
                return Ok(forecast);
            }
            first_chance =
                if let Some(node) = sole { turns[node] } else { self.first_chance(question.demand, turns, with_room) };
        }
        self.release_until_it_fits(occupancy, question, first_chance, with_room).ok_or(NoStart::NoFit)
    }

    /// **Sole node.** If just one node has room within the slot, and the job that gives it room is the last to end there
    /// within the slot, no batch can lead to another node or time. `None` if the batches must be looked at.
    #[inline(always)]
    fn on_sole_node<N: NodeBits>(
        &mut self,
        occupancy: &Occupancy,
        question: &Question<N>,
        node: NodeId,
        turn: Turn,
        with_room: &N,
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
        (is_known && self.placer.choose_without_states(question.demand, with_room)).then(|| {
            let start = due.max(slot.start);
            Forecast { start, holds_for_ends: start..=if has_room_at_once { SimTime::NEVER } else { slot.end } }
        })
    }

    #[inline(always)]
    fn release_until_it_fits<N: NodeBits>(
        &mut self,
        occupancy: &Occupancy,
        question: &Question<N>,
        first_chance: Turn,
        with_room: &mut N,
    ) -> Option<Forecast> {
        let (policy, Question { slot, victims, .. }) = (&self.site.policy, question);
        let within_slot = policy.version.has(Change::ForecastWithinSlot);
        let by_start = if within_slot && slot.start > question.now { occupancy.turn_at(slot.start) } else { Turn::NOW };
        if (first_chance <= by_start && self.fits(occupancy, question, by_start, &[], with_room))
            || (!victims.is_empty() && self.fits(occupancy, question, by_start, victims, with_room))
        {
            return Some(Forecast { start: slot.start, holds_for_ends: slot.start..=SimTime::NEVER });
        }
        let up_to = if within_slot { occupancy.turn_at(slot.end) } else { Turn::NEVER };
        let batches = Batches { occupancy, nodes: question.nodes, victims, after: by_start, up_to, epoch: self.epoch };
        let mut wanted = first_chance;
        let batch = match (question.turns, policy.backfill.linear_window) {
            (Some(_), None) => loop {
                let batch = batches.first_to_reach(wanted)?;
                if self.notes_batches {
                    self.consulted.push(Consulted::new(&batches, wanted, batch));
                }
                if self.fits(occupancy, question, batch.last, victims, with_room) {
                    break batch;
                }
                wanted = batch.last.next();
            },
            (_, step) => {
                std::hint::cold_path();
                let mut each = batches.each(step).filter(|batch| batch.last >= wanted);
                each.find(|batch| self.fits(occupancy, question, batch.last, victims, with_room))?
            }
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
    #[inline(always)]
    fn first_chance(&mut self, demand: &Demand, turns: &Turns, with_room: &impl NodeBits) -> Turn {
        match demand.nodes.min as usize {
            1 => turns.earliest(with_room),
            needed @ ..=FEW_NODES => {
                let mut earliest = [Turn::NEVER; FEW_NODES];
                for mut turn in with_room.members().map(|node| turns[node]) {
                    earliest.iter_mut().for_each(|kept| (*kept, turn) = (turn.min(*kept), turn.max(*kept)));
                }
                earliest[needed - 1]
            }
            needed => {
                self.turns.clear();
                self.turns.extend(with_room.members().map(|node| turns[node]));
                *self.turns.select_nth_unstable(needed - 1).1
            }
        }
    }

    /// A job past its limit is expected to be killed soon.
    #[inline(always)]
    fn expected_end(&self, occupancy: &Occupancy, turn: Turn, now: SimTime) -> SimTime {
        let due = occupancy.due_at(turn);
        if due > now {
            return due;
        }
        std::hint::cold_path();
        let run = &occupancy.runs[occupancy.by_turn[place_of(&occupancy.by_turn, turn)].run];
        let overrun = match self.site.partitions[run.partition].over_time_limit {
            Seconds::UNLIMITED => due - run.start,
            allowed => allowed + self.site.policy.kill_wait,
        };
        (due + overrun).max(now + Seconds::ONE)
    }

    /// Whether the job fits once all jobs up to `released`, and the `victims`, are gone.
    #[inline(always)]
    fn fits<N: NodeBits>(
        &mut self,
        occupancy: &Occupancy,
        question: &Question<N>,
        released: Turn,
        victims: &[RunId],
        with_room: &mut N,
    ) -> bool {
        if !question.has_enough_room(released, with_room) {
            return false;
        }
        // **No trial.** If only one node has room, or all that do would offer the same, their states decide nothing.
        let prefers_busy = self.site.policy.backfill.prefer_busy_nodes && released > Turn::NOW;
        if question.turns.is_some() && !prefers_busy && self.placer.choose_without_states(question.demand, with_room) {
            return true;
        }
        let nodes = with_room.as_set(occupancy.states.len());
        self.fits_by_trial(occupancy, question.demand, &nodes, released, victims, prefers_busy)
    }

    fn fits_by_trial(
        &mut self,
        occupancy: &Occupancy,
        demand: &Demand,
        nodes: &NodeSet,
        released: Turn,
        victims: &[RunId],
        prefers_busy: bool,
    ) -> bool {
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
        self.placer.choose(demand, nodes, |node| &trial[node], busy.as_ref())
    }
}
