//! The earliest start of a job, as Slurm estimates it: running jobs are released in growing batches, so it runs late.

use std::ops::Range;

use super::occupancy::{Occupancy, RunId, Turn};
use crate::alloc::{Demand, NodeState, Placer};
use crate::model::{Change, Clock, IdVec, NodeId, NodeSet, Seconds, SimTime, Site};

/// The first batch takes jobs that end within this of each other.
const FIRST_WINDOW: Seconds = Seconds(30);

const FEW_NODES: u32 = 6;

pub struct Question<'a> {
    pub demand: &'a Demand,
    pub nodes: &'a NodeSet,
    pub now: SimTime,
    /// From the slot being tried to the next that would be.
    pub slot: Range<SimTime>,
    /// Jobs that it may preempt, by rising id. They count as gone.
    pub victims: &'a [RunId],
    /// From [`super::readiness`], unless the plain way is wanted.
    pub turns: Option<&'a IdVec<NodeId, Turn>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Forecast {
    Starts(SimTime),
    /// Too few nodes have room by the end of the slot.
    TooEarly,
    NotInSlot,
}

pub struct Forecaster<'a> {
    site: &'a Site,
    epoch: SimTime,
    placer: Placer<'a>,
    trial: IdVec<NodeId, NodeState>,
    turns: Vec<Turn>,
}

impl<'a> Forecaster<'a> {
    pub fn new(site: &'a Site, clock: Clock) -> Self {
        let trial = site.cluster.nodes.map(NodeState::empty);
        Self { site, epoch: clock.epoch, placer: Placer::new(&site.cluster), trial, turns: Vec::new() }
    }

    /// The nodes of the last forecast that succeeded.
    pub fn chosen(&self) -> impl Iterator<Item = NodeId> + Clone {
        self.placer.chosen()
    }

    pub fn earliest_start(&mut self, occupancy: &Occupancy, question: &Question) -> Forecast {
        // **Too early.** No test can succeed before enough nodes have room.
        let first_chance = question.turns.map_or(Turn::NOW, |turns| self.first_chance(question, turns));
        if first_chance > occupancy.turn_at(question.slot.end) {
            return Forecast::TooEarly;
        }
        self.release_until_it_fits(occupancy, question, first_chance).map_or(Forecast::NotInSlot, Forecast::Starts)
    }

    fn release_until_it_fits(
        &mut self,
        occupancy: &Occupancy,
        question: &Question,
        first_chance: Turn,
    ) -> Option<SimTime> {
        let (version, slot) = (self.site.policy.version, &question.slot);
        let within_slot = version.has(Change::ForecastWithinSlot);
        let by_start = if within_slot && slot.start > question.now { occupancy.turn_at(slot.start) } else { Turn::NOW };
        if first_chance <= by_start
            && (self.fits(occupancy, question, by_start, &[])
                || (!question.victims.is_empty() && self.fits(occupancy, question, by_start, question.victims)))
        {
            return Some(slot.start);
        }
        let first = if by_start == Turn::NOW { 0 } else { occupancy.count_due_by(slot.start) };
        let beyond = if within_slot { occupancy.count_due_by(slot.end) } else { occupancy.by_turn.len() };
        let mut batches = Batches { occupancy, question, next: first, beyond, horizon: None, epoch: self.epoch };
        let released = std::iter::from_fn(|| batches.release(self.site.policy.backfill.linear_window))
            .filter(|&turn| turn >= first_chance)
            .find(|&turn| self.fits(occupancy, question, turn, question.victims))?;
        let last = if version.has(Change::StartFromChosenNodes) {
            let leases = self.chosen().flat_map(|node| occupancy.leases_on(node));
            let awaited =
                leases.filter(|lease| lease.turn <= released && question.victims.binary_search(&lease.run).is_err());
            awaited.map(|lease| lease.turn).max().unwrap_or(released)
        } else {
            released
        };
        Some(self.expected_end(occupancy, last, question.now).max(slot.start)).filter(|&start| start <= slot.end)
    }

    fn first_chance(&mut self, question: &Question, turns: &IdVec<NodeId, Turn>) -> Turn {
        let turns = question.nodes.iter().map(|node| turns[node]);
        if question.demand.nodes.min == 1 {
            return turns.min().unwrap_or(Turn::NEVER);
        }
        self.turns.clear();
        self.turns.extend(turns);
        let place = question.demand.nodes.min as usize - 1;
        if place < self.turns.len() { *self.turns.select_nth_unstable(place).1 } else { Turn::NEVER }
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
    fn fits(&mut self, occupancy: &Occupancy, question: &Question, released: Turn, victims: &[RunId]) -> bool {
        let mut nodes = question.nodes.clone();
        if let Some(turns) = question.turns {
            nodes.retain_among(question.nodes, |node| turns[node] <= released);
        }
        // **No trial.** If only one node has room, or all that do would offer the same, their states decide nothing.
        let prefers_busy = self.site.policy.backfill.prefer_busy_nodes && released > Turn::NOW;
        if question.turns.is_some() && !prefers_busy && self.placer.choose_without_states(question.demand, &nodes) {
            return true;
        }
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
        self.placer.choose(question.demand, &nodes, |node| &trial[node], busy.as_ref())
    }
}

/// Walks the running jobs of the whole cluster by due time. Jobs on other nodes are not released, but lengthen a batch.
struct Batches<'a> {
    occupancy: &'a Occupancy,
    question: &'a Question<'a>,
    next: usize,
    beyond: usize,
    /// The instant that windows count from, and the present window.
    horizon: Option<(SimTime, Seconds)>,
    epoch: SimTime,
}

impl Batches<'_> {
    #[inline(always)]
    fn is_released(&self, position: usize) -> bool {
        let lease = &self.occupancy.by_turn[position];
        self.occupancy.touches(lease, self.question.nodes) && self.question.victims.binary_search(&lease.run).is_err()
    }

    /// The first released job at or after `from`. For a few nodes, their own lists are the shorter search.
    fn next_released(&self, from: usize) -> Option<usize> {
        let Self { occupancy, question, .. } = self;
        if question.turns.is_none() || question.nodes.len() > FEW_NODES || from >= self.beyond {
            return (from..self.beyond).find(|&position| self.is_released(position));
        }
        let (rest, earliest) = (&occupancy.by_turn[from..self.beyond], occupancy.by_turn[from].turn);
        let next = question
            .nodes
            .iter()
            .filter_map(|node| occupancy.leases_on(node).map(|lease| lease.turn).find(|&turn| turn >= earliest))
            .min()?;
        Some(from + rest.partition_point(|lease| lease.turn < next)).filter(|&position| position < self.beyond)
    }

    /// Releases one more batch, and tells the turn of its last job.
    fn release(&mut self, linear_step: Option<Seconds>) -> Option<Turn> {
        let leases = &self.occupancy.by_turn;
        let due = |position: usize| self.occupancy.due_at(leases[position].turn);
        let first = self.next_released(self.next)?;
        let start = || ((due(first) + Seconds::ONE).ceil(self.epoch, FIRST_WINDOW), FIRST_WINDOW);
        let (origin, mut window) = self.horizon.unwrap_or_else(start);
        // The batch ends with the first released job whose successor in the list is due after the window.
        let in_window = self.occupancy.turn_at(origin + window);
        let last_in_window = first + leases[first + 1..self.beyond].partition_point(|lease| lease.turn <= in_window);
        let last_before = || (first..last_in_window).rev().find(|&position| self.is_released(position));
        let last = self.next_released(last_in_window).or_else(last_before)?;
        self.next = last + 1;
        let looked_at = if self.next < self.beyond { due(self.next) - origin } else { Seconds::ZERO };
        window = match linear_step {
            Some(step) => window + step * (((looked_at - window).0 + step.0 - 1) / step.0).max(1),
            None => std::iter::successors(Some(window * 2), |&window| Some(window * 2))
                .find(|&window| window >= looked_at)?,
        };
        self.horizon = Some((origin, window));
        Some(leases[last].turn)
    }
}
