//! Time under each reason and cause.

use smallvec::SmallVec;

use crate::base::{Seconds, SimTime};
use crate::model::{Cause, Reason};

/// What Slurm would show for a job, and what really keeps it waiting.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct WaitState {
    pub reason: Reason,
    pub cause: Cause,
}

impl WaitState {
    pub fn of_obstacle(reason: Reason) -> Self {
        Self { reason, cause: Cause::of_obstacle(reason) }
    }
}

pub type Totals<K> = SmallVec<[(K, Seconds); 4]>;

pub fn add<K: PartialEq>(totals: &mut Totals<K>, key: K, span: Seconds) {
    match totals.iter_mut().find(|(known, _)| *known == key) {
        Some((_, total)) => *total += span,
        None if span != Seconds::ZERO => totals.push((key, span)),
        None => {}
    }
}

/// Time under each state so far, and the state that holds now.
#[derive(Clone, Default)]
pub struct Log {
    pub totals: Totals<WaitState>,
    current: Option<(WaitState, SimTime)>,
}

impl Log {
    pub fn current(&self) -> Option<WaitState> {
        self.current.map(|(state, _)| state)
    }

    pub fn switch(&mut self, now: SimTime, state: Option<WaitState>) {
        if let Some((earlier, since)) = std::mem::replace(&mut self.current, state.map(|state| (state, now))) {
            add(&mut self.totals, earlier, now - since);
        }
    }

    pub fn add_to(&self, totals: &mut Totals<WaitState>, now: SimTime, sign: i64) {
        let running = self.current.map(|(state, since)| (state, now - since));
        self.totals.iter().copied().chain(running).for_each(|(state, span)| add(totals, state, span * sign));
    }
}
