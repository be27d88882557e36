//! **Dozing.** While the queue is empty or stuck, ticks and backfill passes decide nothing. They only age usage and
//! move the timers on. So nobody is woken for them, and they are played, each in its turn, when something next happens.

use super::Slurm;

impl Slurm<'_> {
    #[inline]
    pub(super) fn is_dozing(&self) -> bool {
        // With nothing running, it takes the passes to end the run. With reasons, each tick can change who is first.
        let is_held_up = || self.timers.is_stuck && !self.occupancy.runs.is_empty() && self.reasons.is_none();
        !self.reference && !self.limits.counts_minutes && (self.queue.is_empty() || is_held_up())
    }

    /// Plays those that were due before the present second.
    pub(super) fn wake_up(&mut self) {
        let present = self.now;
        while let Some(due) = Some(self.timers.next_tick_or_backfill()).filter(|&due| due < present) {
            self.now = due;
            self.fair_share.inherit(due);
            if self.timers.take_tick(due) {
                self.tick();
            }
            self.timers.take_backfill(due);
        }
        self.now = present;
    }
}
