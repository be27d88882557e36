//! Why workloads wait. An observer, which changes no start.
//!
//! Workloads of one kind wait for the same cause, so time is added up for the kind, and each takes the difference.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::line::KindId;
use crate::base::{JobId, Seconds, SimTime};
use crate::model::{Cause, Delay};

type Delays = SmallVec<[Delay; 4]>;

/// Those that wait alike.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Crowd {
    InLine(KindId),
    /// By the serial of their placing.
    ForNodes(usize),
}

pub enum Waiting {
    Alone {
        cause: Cause,
        is_wait: bool,
        since: SimTime,
    },
    /// With the crowd's totals when it joined.
    With(Crowd, Delays),
}

#[derive(Default)]
pub(super) struct Causes {
    since: SimTime,
    pub present: FxHashMap<Crowd, Cause>,
    totals: FxHashMap<Crowd, Delays>,
    jobs: FxHashMap<JobId, (Waiting, Delays)>,
    /// Heads whose victims are leaving.
    pub pinned: Vec<JobId>,
    pub last_sighted: Option<Cause>,
}

fn add(delays: &mut Delays, more: Delay) {
    match delays.iter_mut().find(|delay| (delay.cause, delay.is_wait) == (more.cause, more.is_wait)) {
        Some(delay) => delay.length += more.length,
        None => delays.extend((more.length > Seconds::ZERO).then_some(more)),
    }
}

impl Causes {
    pub fn catch_up(&mut self, now: SimTime) {
        let length = now - std::mem::replace(&mut self.since, now);
        for (&crowd, &cause) in &self.present {
            add(self.totals.entry(crowd).or_default(), Delay { cause, length, is_wait: true });
        }
    }

    pub fn take_delays(&mut self, job: JobId) -> Delays {
        let Some((waiting, mut delays)) = self.jobs.remove(&job) else { return Delays::new() };
        match waiting {
            Waiting::Alone { cause, is_wait, since } => {
                add(&mut delays, Delay { cause, length: self.since - since, is_wait })
            }
            Waiting::With(crowd, before) => {
                for (place, total) in self.totals.get(&crowd).into_iter().flatten().enumerate() {
                    let earlier = before.get(place).map_or(Seconds::ZERO, |delay| delay.length);
                    add(&mut delays, Delay { length: total.length - earlier, ..*total });
                }
            }
        }
        delays
    }

    pub fn change(&mut self, job: JobId, waiting: Waiting) {
        let delays = self.take_delays(job);
        self.jobs.insert(job, (waiting, delays));
    }

    pub fn join(&mut self, job: JobId, crowd: Crowd) {
        self.change(job, Waiting::With(crowd, self.totals.get(&crowd).cloned().unwrap_or_default()));
    }

    pub fn cause_of(&self, job: JobId) -> Option<Cause> {
        match self.jobs.get(&job)?.0 {
            Waiting::Alone { cause, .. } => Some(cause),
            Waiting::With(crowd, _) => self.present.get(&crowd).copied(),
        }
    }
}
