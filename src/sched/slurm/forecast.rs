//! The earliest start of a job, as Slurm estimates it: running jobs are released in growing batches, so it runs late.

use std::ops::Range;

use super::occupancy::{Lease, Occupancy, RunId, Turn};
use super::turns::Turns;
use crate::alloc::{Demand, NodeState, Placer};
use crate::model::{Change, Clock, IdVec, NodeId, NodeSet, Seconds, SimTime, Site};

/// The first batch takes jobs that end within this of each other.
const FIRST_WINDOW: Seconds = Seconds(30);

const FEW_NODES: u32 = 7;
const FEW_JOBS: usize = 24;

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
    with_room: NodeSet,
    /// The last running job that the last forecast counted as gone.
    pub released: Turn,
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
            released: Turn::NOW,
        }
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

    /// Leaves in `with_room` the nodes that may have room once the jobs up to `released` are gone.
    fn has_enough_room(&mut self, question: &Question, released: Turn) -> bool {
        self.with_room.clone_from(question.nodes);
        question.turns.inspect(|turns| turns.keep_by(released, &mut self.with_room));
        self.with_room.has_at_least(question.demand.nodes.min)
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
        self.released = by_start;
        if (first_chance <= by_start && self.fits(occupancy, question, by_start, &[]))
            || (!question.victims.is_empty() && self.fits(occupancy, question, by_start, question.victims))
        {
            return Some(slot.start);
        }
        self.released = Turn::NEVER;
        let last_turn = if within_slot { occupancy.turn_at(slot.end) } else { Turn::NEVER };
        let rest = &occupancy.by_turn[count_up_to(&occupancy.by_turn, by_start)..];
        let rest = if slot.end < SimTime::NEVER { &rest[..count_up_to(rest, last_turn)] } else { rest };
        let mut batches =
            Batches { occupancy, question, words: question.nodes.words(), rest, horizon: None, epoch: self.epoch };
        let released = std::iter::from_fn(|| batches.release(self.site.policy.backfill.linear_window))
            .filter(|&turn| turn >= first_chance)
            .find(|&turn| self.fits(occupancy, question, turn, question.victims))?;
        self.released = released;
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

    fn first_chance(&mut self, question: &Question, turns: &Turns) -> Turn {
        if question.demand.nodes.min == 1 {
            return turns.earliest(question.nodes);
        }
        self.turns.clear();
        self.turns.extend(question.nodes.iter().map(|node| turns[node]));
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
        if !self.has_enough_room(question, released) {
            return false;
        }
        let nodes = &self.with_room;
        // **No trial.** If only one node has room, or all that do would offer the same, their states decide nothing.
        let prefers_busy = self.site.policy.backfill.prefer_busy_nodes && released > Turn::NOW;
        if question.turns.is_some() && !prefers_busy && self.placer.choose_without_states(question.demand, nodes) {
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
        self.placer.choose(question.demand, nodes, |node| &trial[node], busy.as_ref())
    }
}

/// Walks the running jobs of the whole cluster by due time. Jobs on other nodes are not released, but lengthen a batch.
struct Batches<'a> {
    occupancy: &'a Occupancy,
    question: &'a Question<'a>,
    words: &'a [u64],
    /// From the next job to the last that is due within the slot.
    rest: &'a [Lease],
    /// The instant that windows count from, and the present window.
    horizon: Option<(SimTime, Seconds)>,
    epoch: SimTime,
}

/// How many leases have their turn by `last`. It looks near the front first, where the answer mostly is.
fn count_up_to(leases: &[Lease], last: Turn) -> usize {
    const NEAR: usize = 8;
    match leases.get(NEAR) {
        Some(lease) if lease.turn <= last => NEAR + leases[NEAR..].partition_point(|lease| lease.turn <= last),
        _ => leases.iter().take(NEAR).filter(|lease| lease.turn <= last).count(),
    }
}

impl Batches<'_> {
    #[inline(always)]
    fn is_released(&self, lease: &Lease) -> bool {
        self.occupancy.touches(lease, self.words) && self.question.victims.binary_search(&lease.run).is_err()
    }

    #[inline(always)]
    fn first_released(&self, leases: &[Lease]) -> Option<usize> {
        for (place, lease) in leases.iter().enumerate() {
            if self.is_released(lease) {
                return Some(place);
            }
        }
        None
    }

    /// The first released job at or after `from`. Past a few jobs, the lists of a few nodes are the shorter search.
    #[inline(always)]
    fn next_released(&self, from: usize) -> Option<usize> {
        let (Self { occupancy, question, .. }, rest) = (self, &self.rest[from..]);
        let (near, far) = rest.split_at(rest.len().min(FEW_JOBS));
        if let Some(place) = self.first_released(near) {
            return Some(from + place);
        }
        let earliest = far.first()?.turn;
        let place = if question.turns.is_none() || question.nodes.has_at_least(FEW_NODES) {
            self.first_released(far)?
        } else {
            let next_on = |node| occupancy.leases_on(node).map(|lease| lease.turn).find(|&turn| turn >= earliest);
            let next = question.nodes.iter().filter_map(next_on).min()?;
            far.binary_search_by_key(&next, |lease| lease.turn).ok()?
        };
        Some(from + near.len() + place)
    }

    /// Releases one more batch, and tells the turn of its last job.
    fn release(&mut self, linear_step: Option<Seconds>) -> Option<Turn> {
        let leases = self.rest;
        let due = |lease: &Lease| self.occupancy.due_at(lease.turn);
        let first = self.next_released(0)?;
        let start = || ((due(&leases[first]) + Seconds::ONE).ceil(self.epoch, FIRST_WINDOW), FIRST_WINDOW);
        let (origin, mut window) = self.horizon.unwrap_or_else(start);
        // The batch ends with the first released job whose successor in the list is due after the window.
        let last_in_window = first + count_up_to(&leases[first + 1..], self.occupancy.turn_at(origin + window));
        let last_before = || leases[..last_in_window].iter().rposition(|lease| self.is_released(lease));
        let last =
            if last_in_window == first { first } else { self.next_released(last_in_window).or_else(last_before)? };
        self.rest = &leases[last + 1..];
        let looked_at = self.rest.first().map_or(Seconds::ZERO, |next| due(next) - origin);
        window = match linear_step {
            Some(step) => window + step * (((looked_at - window).0 + step.0 - 1) / step.0).max(1),
            None => std::iter::successors(Some(window * 2), |&window| Some(window * 2))
                .find(|&window| window >= looked_at)?,
        };
        self.horizon = Some((origin, window));
        Some(leases[last].turn)
    }
}
