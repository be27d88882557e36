//! Whom a job may preempt, and the smallest set of victims that Slurm finds (preempt.html).

use std::cmp::Reverse;

use super::Slurm;
use super::main_pass::Attempt;
use super::occupancy::{Run, RunId};
use super::queue::Entry;
use super::shapes::Placed;
use crate::alloc::Allocation;
use crate::model::{NodeBits, NodeSet, Outcome, PreemptBy, PreemptMode, Seconds};

impl Slurm<'_> {
    fn mode_and_grace(&self, victim: &Run) -> (PreemptMode, Seconds) {
        let (site, qos) = (self.site, &self.site.accounts.qos[victim.record.qos]);
        match site.policy.preemption.by {
            Some(PreemptBy::Qos) => (qos.preempt_mode.unwrap_or(site.policy.preemption.mode), qos.grace_time),
            _ => (site.partitions[victim.partition].preempt_mode, site.partitions[victim.partition].grace_time),
        }
    }

    fn may_preempt(&self, entry: &Entry, victim: &Run) -> bool {
        let (site, all_qos) = (self.site, &self.site.accounts.qos);
        let (everywhere, of_qos) = (site.policy.preemption.flags, all_qos[entry.qos].preempt_flags);
        let outranks = match site.policy.preemption.by {
            None => false,
            Some(PreemptBy::PartitionTier) => {
                let partition = &site.partitions[entry.partition];
                let needs_priority = everywhere.by_priority || partition.preempt_flags.by_priority;
                partition.priority_tier > site.partitions[victim.partition].priority_tier
                    && (!needs_priority || entry.priority() >= victim.priority)
            }
            Some(PreemptBy::Qos) if entry.qos == victim.record.qos => {
                (everywhere.within || of_qos.within) && entry.priority() > victim.priority
            }
            Some(PreemptBy::Qos) => {
                let needs_priority = everywhere.by_priority || of_qos.by_priority;
                all_qos[entry.qos].preempts.contains(&victim.record.qos)
                    && (!needs_priority || entry.priority() > victim.priority)
            }
        };
        let exempt_time = || {
            let mut levels = super::limits::qos_order(site, victim.record.qos, site.partitions[victim.partition].qos);
            levels.find_map(|qos| all_qos[qos].preempt_exempt_time).unwrap_or(site.policy.preemption.exempt_time)
        };
        outranks
            && victim.priority <= site.policy.preemption.exempt_above_priority
            && self.is_preemptable(victim)
            && self.now >= victim.start + exempt_time()
    }

    pub(super) fn is_preemptable(&self, run: &Run) -> bool {
        self.site.policy.preemption.by.is_some() && self.mode_and_grace(run).0 != PreemptMode::Off
    }

    /// The jobs on these nodes that the entry may preempt, by rising id.
    #[inline(always)]
    pub(super) fn preemptable(&self, entry: &Entry, nodes: &impl NodeBits) -> Vec<RunId> {
        match self.site.policy.preemption.by {
            Some(_) => self.find_preemptable(entry, &nodes.as_set(self.occupancy.states.len())),
            None => Vec::new(),
        }
    }

    fn find_preemptable(&self, entry: &Entry, nodes: &NodeSet) -> Vec<RunId> {
        let runs = nodes.iter().flat_map(|node| self.occupancy.runs_on(node));
        let mut victims: Vec<_> = runs.filter(|&run| self.may_preempt(entry, &self.occupancy.runs[run])).collect();
        victims.sort_unstable();
        victims.dedup();
        victims
    }

    /// The preemptor owns nothing afterwards: it starts in a later pass, if no job gets there first.
    pub(super) fn preempt_for(&mut self, entry: &Entry, nodes: &NodeSet) -> Attempt {
        let Some((victims, allocation)) = self.choose_victims(entry, nodes) else { return Attempt::Busy };
        let placed = Placed::new(self.site, entry.partition, allocation);
        if self.limits.forbidding(&entry.terms, &self.shapes[entry.terms.shape], &placed).is_some() {
            return Attempt::Held;
        }
        let (now, record) = (self.now, &mut self.records[entry.record]);
        if now < record.last_preempted + self.site.policy.preemption.pause {
            return Attempt::Busy;
        }
        record.last_preempted = now;
        for id in victims {
            let victim = &self.occupancy.runs[id];
            let (mode, grace) = self.mode_and_grace(victim);
            let at = if grace == Seconds::ZERO || (victim.fate.is_some() && victim.due <= now) {
                now
            } else {
                self.occupancy.bring_forward(id, now + grace);
                self.timers.limit_check_from(self.occupancy.runs[id].due.max(now + Seconds::ONE))
            };
            self.stop(id, at, Outcome::Preempted, mode == PreemptMode::Requeue);
        }
        self.timers.note_event(now);
        Attempt::Busy
    }

    fn choose_victims(&mut self, entry: &Entry, nodes: &NodeSet) -> Option<(Vec<RunId>, Allocation)> {
        let (site, settings) = (self.site, self.site.policy.preemption);
        let mut candidates = self.preemptable(entry, nodes);
        if candidates.is_empty() {
            return None;
        }
        let runs = &self.occupancy.runs;
        candidates.sort_by_key(|&id| {
            let run = &runs[id];
            let standing = match settings.by {
                _ if settings.youngest_first => -run.start.0,
                Some(PreemptBy::Qos) => site.accounts.qos[run.record.qos].priority.min(0xffff).into(),
                _ => site.partitions[run.partition].priority_tier.into(),
            };
            (standing, if settings.youngest_first { 0 } else { run.allocation.len() }, run.record.job)
        });
        let demand = &self.shapes[entry.terms.shape].demand;
        for reorderings in 0.. {
            let mut states = self.occupancy.states.clone();
            let (last, allocation) = candidates.iter().enumerate().find_map(|(position, &id)| {
                runs[id].allocation.iter().for_each(|grant| states[grant.node].release(grant));
                Some((position, self.placer.place(demand, nodes, |node| &states[node])?))
            })?;
            let overlap = |&id: &RunId| {
                runs[id].allocation.iter().filter(|held| allocation.iter().any(|grant| grant.node == held.node)).count()
            };
            if reorderings > settings.reorder_count || candidates.len() <= reorderings as usize + 1 {
                let victims = candidates[..=last].iter().copied().filter(|id| overlap(id) > 0).collect();
                return Some((victims, allocation));
            }
            candidates[..=last].rotate_right(1);
            if !settings.strict_order {
                candidates[1..=last].sort_by_key(|id| Reverse(overlap(id)));
            }
        }
        None
    }
}
