//! The fast scheduler's two passes, and when it can do without them.

use super::backfill::{Context, FastBackfill};
use super::fit_cache::FitCache;
use super::gates::{Gates, Shortcut, Shortcuts};
use super::main_pass::FastMainPass;
use super::queue::{Queue, Queued};
use crate::base::{Clock, NodeSet, Seconds};
use crate::model::Site;
use crate::sched::slurm::driver::Passes;
use crate::sched::slurm::observe::view::QueueView;
use crate::sched::slurm::rules::Controller;
use crate::sched::slurm::state::{Change, Depth, Entry, ShapeId};

/// A longer queue is seldom stuck, and is worth looking through only after a lull.
const LONGEST_STUCK_QUEUE: usize = 96;
const LULL: Seconds = Seconds(120);

pub struct Fast<'a> {
    gates: Gates,
    queue: Queue,
    fits: FitCache,
    main_pass: FastMainPass,
    backfill: FastBackfill<'a>,
    priorities_are_old: bool,
    /// The timers' revision at which a main pass last went through the whole queue.
    quiet_at: Option<u64>,
    /// The timers' count of events at which no job could start.
    stuck_at: Option<u64>,
    has_just_passed: bool,
}

impl<'a> Fast<'a> {
    pub fn new(site: &'a Site, clock: Clock, without: Shortcuts) -> Self {
        let gates = Gates::new(site, without);
        Self {
            queue: Queue::new(site, &gates),
            fits: FitCache::new(site),
            main_pass: FastMainPass::default(),
            backfill: FastBackfill::new(site, clock, &gates),
            gates,
            priorities_are_old: false,
            quiet_at: None,
            stuck_at: None,
            has_just_passed: false,
        }
    }

    /// **Quiet queue.** A main pass starts nothing if nothing has changed since one that saw the whole queue.
    fn is_quiet(&self, slurm: &Controller) -> bool {
        self.quiet_at == Some(slurm.timers.revision())
    }

    /// **Stuck queue.** If each queued job is held by a limit, or finds too few nodes with room outside the
    /// reservations, no order of the queue lets any start. Time alone only brings reservations closer. So no pass can
    /// start a job until the next event, a reservation's boundary, or the decay of a budget.
    fn is_stuck(&self, slurm: &Controller) -> bool {
        self.stuck_at == Some(slurm.timers.events)
    }

    fn might_start(slurm: &Controller, fits: &mut FitCache, Queued { entry, fit, .. }: &Queued) -> bool {
        let (with_room, needed, now) = (fits.with_room_now(slurm, *fit), slurm.demand(&entry.key).nodes.min, slurm.now);
        with_room.shares_at_least(&slurm.running.up, needed) && slurm.limit_in_the_way(&entry.key).is_none() && {
            let mut nodes = with_room.shared_with(&slurm.running.up);
            slurm.reservations.keep_open_now(now, &entry.key, entry.backfill_limit, &mut nodes)
                && nodes.has_at_least(needed)
        }
    }
}

impl Passes for Fast<'_> {
    fn note(&mut self, slurm: &mut Controller, change: &Change) {
        match *change {
            Change::Queued(_, ref entries) => {
                self.update_priorities(slurm);
                for &entry in entries {
                    let is_always_tested = entry.is_single_entry
                        && slurm.site.accounts.qos[entry.qos].usage_threshold.is_none()
                        && slurm.limits.always_gets_to_choose(&entry.key, &slurm.shapes[entry.key.shape]);
                    self.queue.insert(Queued { entry, fit: self.fits.id_for(&entry), is_always_tested });
                }
            }
            Change::Dequeued(job, entries) => (0..entries).for_each(|_| _ = self.queue.remove(job)),
            Change::AccrualBegan(job, entries) => {
                for mut queued in (0..entries).filter_map(|_| self.queue.remove(job)).collect::<Vec<_>>() {
                    queued.entry.accrues_from = slurm.now;
                    self.queue.insert(queued);
                }
            }
            // **Priorities on demand.** Under Fair Tree a tick's priorities follow from that tick alone, so they are
            // worked out only if something looks at the queue before the next.
            Change::PrioritiesDue => {
                self.stuck_at.take_if(|_| slurm.limits.counts_minutes);
                self.priorities_are_old = true;
                if !self.gates.take(Shortcut::PrioritiesOnDemand) {
                    self.update_priorities(slurm);
                }
            }
            _ => {}
        }
    }

    fn update_priorities(&mut self, slurm: &mut Controller) {
        if std::mem::take(&mut self.priorities_are_old) {
            self.queue.reprioritise(slurm, &self.gates);
        }
    }

    fn main_pass(&mut self, slurm: &mut Controller, depth: Depth) {
        if slurm.queue_length == 0
            || self.gates.take_if(Shortcut::StuckQueue, || self.is_stuck(slurm))
            || self.gates.take_if(Shortcut::QuietQueue, || self.is_quiet(slurm))
        {
            return;
        }
        self.update_priorities(slurm);
        let revision = slurm.timers.revision();
        let saw_all = self.main_pass.run(slurm, &mut self.queue, &mut self.fits, &self.gates, depth);
        self.quiet_at = (saw_all && self.gates.allows(Shortcut::QuietQueue)).then_some(revision);
        self.has_just_passed = true;
    }

    fn after_main_pass(&mut self, slurm: &Controller) {
        let is_worthwhile = slurm.queue_length <= LONGEST_STUCK_QUEUE || slurm.timers.last_event + LULL <= slurm.now;
        if std::mem::take(&mut self.has_just_passed) && is_worthwhile && self.gates.allows(Shortcut::StuckQueue) {
            let is_stuck = !self.queue.iter().any(|queued| Self::might_start(slurm, &mut self.fits, queued));
            self.stuck_at = is_stuck.then_some(slurm.timers.events);
        }
    }

    fn backfill(&mut self, slurm: &mut Controller) {
        if slurm.queue_length > 0 && !self.gates.take_if(Shortcut::StuckQueue, || self.is_stuck(slurm)) {
            self.update_priorities(slurm);
            self.backfill.run(&mut Context { slurm, queue: &mut self.queue, fits: &mut self.fits, gates: &self.gates });
        }
    }

    fn is_idle(&self, slurm: &Controller) -> bool {
        slurm.queue_length == 0 || self.is_stuck(slurm) || self.is_quiet(slurm)
    }

    fn shortcuts_taken(&self) -> Vec<(&'static str, u64)> {
        self.gates.counts()
    }
}

impl QueueView for Fast<'_> {
    fn entry_at(&mut self, slurm: &Controller, rank: usize) -> Option<&Entry> {
        Some(&self.queue.get(slurm.site, rank)?.entry)
    }

    fn fits(&mut self, slurm: &Controller, shape: ShapeId, nodes: &NodeSet) -> bool {
        let (demand, fit, placer) = (
            &slurm.shapes[shape].demand,
            self.fits.id_without_preemption(shape),
            &mut self.backfill.search.planner.placer,
        );
        let with_room = self.fits.with_room_now(slurm, fit);
        with_room.shares_at_least(nodes, demand.nodes.min) && {
            let nodes = with_room.shared_with(nodes);
            self.gates.choose_without_trial(placer, demand, &nodes)
                || placer.choose(demand, &nodes, |node| &slurm.running.states[node], None)
        }
    }

    /// **Kept causes.** What a shape lacks changes only with its nodes, and what holds a job only with its limits' counts.
    fn keeps_causes(&mut self) -> bool {
        self.gates.take(Shortcut::KeptCauses)
    }
}
