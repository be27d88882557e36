//! The batches in which a forecast releases running jobs. They follow the whole cluster's jobs by due time: those on
//! other nodes are not released, but lengthen a batch.

use super::occupancy::{Lease, Occupancy, RunId, Turn, place_of};
use crate::model::{NodeBits, NodeSet, Seconds, SimTime};

/// The first batch takes jobs that end within this of each other.
const FIRST_WINDOW: Seconds = Seconds(30);

pub struct Batches<'a, N> {
    pub occupancy: &'a Occupancy,
    /// Those whose jobs are released.
    pub nodes: &'a N,
    /// By rising id. They are gone already.
    pub victims: &'a [RunId],
    /// Batches take the jobs after this turn, and up to the next.
    pub after: Turn,
    pub up_to: Turn,
    pub epoch: SimTime,
}

#[derive(Clone, Copy)]
pub struct Batch {
    /// The turn of its last job.
    pub last: Turn,
    /// Whether it might have been longer with a later `up_to`.
    pub is_cut_short: bool,
    /// No job with a later turn had a say in it.
    looked_to: Turn,
}

/// A call of [`Batches::first_to_reach`], with its answer.
pub struct Consulted {
    nodes: NodeSet,
    after: Turn,
    up_to: Turn,
    epoch: SimTime,
    wanted: Turn,
    batch: Batch,
}

impl Consulted {
    #[inline(always)]
    pub fn new(batches: &Batches<impl NodeBits>, wanted: Turn, batch: Batch) -> Self {
        let &Batches { occupancy, nodes, after, up_to, epoch, .. } = batches;
        Self { nodes: nodes.as_set(occupancy.states.len()).into_owned(), after, up_to, epoch, wanted, batch }
    }

    /// Whether the answer is the same now that jobs with these turns, all on other nodes, have come or gone.
    #[inline]
    pub fn outlasts(&mut self, changed: &[Turn], occupancy: &Occupancy) -> bool {
        let &mut Self { ref nodes, after, up_to, epoch, wanted, batch: old } = self;
        if !changed.iter().fold(false, |any, &turn| any | ((after < turn) & (turn <= old.looked_to))) {
            return true;
        }
        let new = Batches { occupancy, nodes, victims: &[], after, up_to, epoch }.first_to_reach(wanted);
        let new = new.filter(|new| (new.last, new.is_cut_short) == (old.last, old.is_cut_short));
        new.map(|new| self.batch = new).is_some()
    }
}

/// How many leases have their turn by `last`. It looks near the front first, where the answer mostly is.
#[inline]
fn count_up_to(leases: &[Lease], last: Turn) -> usize {
    match leases.first_chunk::<8>() {
        Some(near @ [.., far]) if far.turn > last => near.iter().filter(|lease| lease.turn <= last).count(),
        _ => leases.partition_point(|lease| lease.turn <= last),
    }
}

impl<N: NodeBits> Batches<'_, N> {
    fn due(&self, lease: &Lease) -> SimTime {
        self.occupancy.due_at(lease.turn)
    }

    /// The instant that windows count from.
    fn origin(&self, first: &Lease) -> SimTime {
        (self.due(first) + Seconds::ONE).ceil(self.epoch, FIRST_WINDOW)
    }

    #[inline(always)]
    fn first_released<'l>(&self, leases: &'l [Lease]) -> Option<&'l Lease> {
        let ends_search = |lease: &&Lease| lease.turn > self.up_to || self.occupancy.touches(lease, self.nodes);
        leases.iter().find(ends_search).filter(|lease| lease.turn <= self.up_to)
    }

    /// Each in turn. The window doubles from one to the next, or grows by `linear_step`.
    pub fn each(&self, linear_step: Option<Seconds>) -> impl Iterator<Item = Batch> {
        let all = &self.occupancy.by_turn[..count_up_to(&self.occupancy.by_turn, self.up_to)];
        let (mut rest, mut horizon) = (&all[count_up_to(all, self.after)..], None);
        let is_released = |lease: &Lease| {
            self.occupancy.touches(lease, self.nodes) && self.victims.binary_search(&lease.run).is_err()
        };
        std::iter::from_fn(move || {
            let first = rest.iter().position(is_released)?;
            let (origin, mut window) = horizon.unwrap_or_else(|| (self.origin(&rest[first]), FIRST_WINDOW));
            // The batch ends with the first released job whose successor in the list is due after the window.
            let last_in_window = first + count_up_to(&rest[first + 1..], self.occupancy.turn_at(origin + window));
            let later = rest[last_in_window..].iter().position(is_released).map(|place| last_in_window + place);
            let last = later.or_else(|| rest[..last_in_window].iter().rposition(is_released))?;
            let batch = Batch { last: rest[last].turn, is_cut_short: true, looked_to: self.up_to };
            rest = &rest[last + 1..];
            let looked_at = rest.first().map_or(Seconds::ZERO, |next| self.due(next) - origin);
            window = match linear_step {
                Some(step) => window + step * (((looked_at - window).0 + step.0 - 1) / step.0).max(1),
                None => std::iter::successors(Some(window * 2), |&window| Some(window * 2))
                    .find(|&window| window >= looked_at)?,
            };
            horizon = Some((origin, window));
            Some(batch)
        })
    }

    /// **Straight to the batch.** Where windows double, a batch's end follows from its window alone, and a window that
    /// is passed over would have given the batch before. So the first batch to reach `wanted` has the least window that
    /// goes past the last released job before `wanted`. There must be no victims.
    #[inline(always)]
    pub fn first_to_reach(&self, wanted: Turn) -> Option<Batch> {
        let (all, is_released) =
            (&self.occupancy.by_turn[..], |lease: &Lease| self.occupancy.touches(lease, self.nodes));
        let first_open =
            if self.after == Turn::NOW { 0 } else { all.partition_point(|lease| lease.turn <= self.after) };
        let first_wanted = place_of(all, wanted);
        let (earlier, rest) = all[first_open..].split_at(first_wanted.saturating_sub(first_open));
        let window_end = match earlier.iter().rposition(is_released) {
            None => self.origin(self.first_released(rest)?) + FIRST_WINDOW,
            Some(before) => {
                let origin = self.origin(earlier.iter().find(|lease| is_released(lease))?);
                let needed = (self.due(all.get(first_open + before + 1)?) - origin).0.max(1) as u64;
                origin + FIRST_WINDOW * needed.div_ceil(FIRST_WINDOW.0 as u64).next_power_of_two() as i64
            }
        };
        let window_end = self.occupancy.turn_at(window_end);
        let last_in_window = count_up_to(rest, window_end.min(self.up_to)).saturating_sub(1);
        let later = self.first_released(&rest[last_in_window..]);
        let last = later.or_else(|| rest[..last_in_window].iter().rfind(|lease| is_released(lease)))?.turn;
        let is_cut_short = later.is_none() || window_end > self.up_to;
        Some(Batch { last, is_cut_short, looked_to: last.max(window_end.min(self.up_to)) })
    }
}
