//! What Slurm does as time passes, other than its two passes.

use super::controller::Controller;
use super::lifecycle;
use crate::base::{Seconds, SimTime};
use crate::sched::slurm::state::Change;

pub fn begin_second(slurm: &mut Controller) {
    let now = slurm.now;
    slurm.timers.catch_up(now);
    slurm.fair_share.inherit(now);
    slurm.limits.inherit(now);
    if slurm.timers.take_tick(now) {
        tick(slurm);
    }
    slurm.running.end_exemptions(now);
    end_epilogs(slurm);
    power_down_idle_nodes(slurm);
    slurm.conditions.ring_alarms(now);
    lifecycle::settle_records(slurm);
    if slurm.timers.take_reservation_boundary(now, slurm.site) {
        slurm.reservations.advance_to(now);
    }
}

fn end_epilogs(slurm: &mut Controller) {
    if slurm.completions.pause_ends(slurm.now) {
        slurm.timers.note_event(slurm.now);
    }
    if slurm.running.reopen(slurm.now) {
        slurm.completions.take_finished(slurm.now).iter().for_each(|job| lifecycle::complete(slurm, job));
        slurm.timers.note_event(slurm.now);
        slurm.timers.demand_pass();
    }
}

fn power_down_idle_nodes(slurm: &mut Controller) {
    while let Some(node) = slurm.power.next_to_sleep(slurm.now) {
        slurm.running.close_until(node, slurm.now + slurm.site.policy.power_down_time.max(Seconds::ONE));
        slurm.timers.note_event(slurm.now);
    }
}

/// Every PriorityCalcPeriod, usage decays and is charged, and queued jobs are due new priorities.
fn tick(slurm: &mut Controller) {
    let tick = slurm.fair_share.tick(slurm.now);
    let (running, pending) = (slurm.running.jobs.entries(), slurm.pending.entries());
    slurm.fair_share.fix_classic_factors(&tick, running.map(|(_, run)| &**run), pending.map(|(_, record)| record));
    slurm.limits.tick(slurm.now, &tick, slurm.running.jobs.values_mut().map(|run| &mut **run));
    lifecycle::stop_jobs_over_budget(slurm);
    if slurm.queue_length > 0 {
        slurm.timers.note_tick(slurm.now);
        slurm.changes.push(Change::PrioritiesDue);
    }
}

/// With nothing running and nothing to come, whether no waiting job will ever start.
pub fn is_settled(slurm: &Controller) -> bool {
    let queued = slurm.pending.entries().filter(|(_, record)| record.entries > 0);
    let mut keys = queued.flat_map(|(_, record)| record.open_options()).map(|option| &option.key);
    let mut budget_will_return =
        || slurm.fair_share.forgets() && keys.any(|key| slurm.limits.waits_for_budget(key, &slurm.shapes[key.shape]));
    (slurm.pending.is_empty() || slurm.next_alarm() == SimTime::NEVER)
        && slurm.conditions.next_wake() == SimTime::NEVER
        && (slurm.queue_length == 0 || (slurm.timers.all_passes_have_looked(slurm.site) && !budget_will_return()))
}
