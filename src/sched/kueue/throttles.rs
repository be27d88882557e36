//! `--array=…%N`. Kueue has no such thing: it stands for the workflow tool that would create each task when there is room.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use crate::base::JobId;

struct Throttle {
    room: u32,
    waiting: VecDeque<JobId>,
}

#[derive(Default)]
pub(super) struct Throttles {
    /// By the array's first task.
    throttles: FxHashMap<JobId, Throttle>,
}

impl Throttles {
    /// Tells whether the task gets a place at once.
    pub fn enter_array(&mut self, array: JobId, most: u32, task: JobId) -> bool {
        let throttle = self.throttles.entry(array).or_insert(Throttle { room: most, waiting: VecDeque::new() });
        let has_room = throttle.room > 0;
        if has_room {
            throttle.room -= 1
        } else {
            throttle.waiting.push_back(task)
        }
        has_room
    }

    /// Gives the task that takes over the place.
    pub fn leave_array(&mut self, array: JobId, is_waiting: impl Fn(JobId) -> bool) -> Option<JobId> {
        let throttle = self.throttles.get_mut(&array)?;
        let next = std::iter::from_fn(|| throttle.waiting.pop_front()).find(|&task| is_waiting(task));
        throttle.room += u32::from(next.is_none());
        next
    }
}
