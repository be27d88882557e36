//! The scheduler of `--reference`. It runs every pass that Slurm would, over the whole queue, and keeps no answer.

use super::driver::Passes;
use super::observe::view::QueueView;
use super::rules::{Controller, Planner, backfill, main_pass, order};
use super::state::{Change, Depth, Entry, ShapeId};
use crate::base::{Clock, NodeSet};
use crate::model::Site;

pub struct Plain<'a> {
    queue: Vec<Entry>,
    is_in_order: bool,
    planner: Planner<'a>,
}

impl<'a> Plain<'a> {
    pub fn new(site: &'a Site, clock: Clock) -> Self {
        Self { queue: Vec::new(), is_in_order: true, planner: Planner::new(site, clock) }
    }

    pub fn in_order(&mut self, site: &Site) -> &[Entry] {
        if !std::mem::replace(&mut self.is_in_order, true) {
            self.queue.sort_by_key(|entry| entry.sort_key);
            if order::preemptors_go_first(site) {
                self.queue = order::with_preemptors_first(site, self.queue.iter())
                    .iter()
                    .map(|&place| self.queue[place])
                    .collect();
            }
        }
        &self.queue
    }
}

impl Passes for Plain<'_> {
    fn note(&mut self, slurm: &mut Controller, change: &Change) {
        match *change {
            Change::Queued(_, ref entries) => self.queue.extend(entries),
            Change::Dequeued(job, _) => self.queue.retain(|entry| entry.record != job),
            Change::AccrualBegan(job, _) => self
                .queue
                .iter_mut()
                .filter(|entry| entry.record == job)
                .for_each(|entry| entry.accrues_from = slurm.now),
            Change::PrioritiesDue => slurm.priorities.renew(self.queue.iter_mut(), &mut slurm.fair_share),
            _ => return,
        }
        self.is_in_order = false;
    }

    fn main_pass(&mut self, slurm: &mut Controller, depth: Depth) {
        main_pass::run(slurm, self.in_order(slurm.site), depth);
    }

    fn backfill(&mut self, slurm: &mut Controller) {
        self.in_order(slurm.site);
        backfill::run(slurm, &self.queue, &mut self.planner);
    }
}

impl QueueView for Plain<'_> {
    fn entry_at(&mut self, slurm: &Controller, rank: usize) -> Option<&Entry> {
        self.in_order(slurm.site).get(rank)
    }

    fn fits(&mut self, slurm: &Controller, shape: ShapeId, nodes: &NodeSet) -> bool {
        self.planner.placer.choose(&slurm.shapes[shape].demand, nodes, |node| &slurm.running.states[node], None)
    }

    fn keeps_causes(&mut self) -> bool {
        false
    }
}
