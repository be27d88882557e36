//! Why jobs wait in a single queue. An observer, which changes no start.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::kind::KindId;
use crate::base::{Id, JobId, Seconds, SimTime};
use crate::model::{Cause, Delay};

#[derive(Default)]
pub(super) struct Causes {
    since: SimTime,
    /// The kinds that have had room since then, and the job that has been first in line.
    fitting: Vec<KindId>,
    head: Option<JobId>,
    /// For how long each kind has had room while jobs of it waited.
    fitted: Vec<Seconds>,
    /// For each waiting job, its kind's figure at its submission, and its time as the first in line.
    waiting: FxHashMap<JobId, (Seconds, Seconds)>,
}

impl Causes {
    pub fn catch_up(&mut self, now: SimTime) {
        let span = now - std::mem::replace(&mut self.since, now);
        self.fitting.iter().for_each(|kind| self.fitted[kind.index()] += span);
        if let Some((_, as_head)) = self.head.and_then(|head| self.waiting.get_mut(&head)) {
            *as_head += span;
        }
    }

    pub fn note_queue(&mut self, head: Option<JobId>, fitting: Vec<KindId>) {
        (self.head, self.fitting) = (head, fitting);
    }

    pub fn submitted(&mut self, job: JobId, kind: KindId) {
        self.fitted.resize(self.fitted.len().max(kind.index() + 1), Seconds::ZERO);
        self.waiting.insert(job, (self.fitted[kind.index()], Seconds::ZERO));
    }

    /// `causes` are those for a job that is first in line, and for one that has room.
    pub fn delays(&mut self, job: JobId, kind: KindId, wait: Seconds, causes: [Cause; 2]) -> SmallVec<[Delay; 4]> {
        let (fitted_before, as_head) = self.waiting.remove(&job).unwrap_or_default();
        let with_room = self.fitted[kind.index()] - fitted_before;
        let parts = [(causes[0], as_head), (causes[1], with_room), (Cause::Priority, wait - as_head - with_room)];
        let parts = parts.into_iter().filter(|&(_, length)| length > Seconds::ZERO);
        parts.map(|(cause, length)| Delay { cause, length, is_wait: true }).collect()
    }
}
