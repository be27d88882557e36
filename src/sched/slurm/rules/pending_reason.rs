//! The reason that squeue would show for a pending job.

use super::controller::Controller;
use super::start;
use crate::base::Seconds;
use crate::model::Reason;
use crate::sched::interface::Decision;
use crate::sched::slurm::state::{Change, SchedulingKey};

/// What keeps a queued job from starting, other than busy nodes and the jobs ahead of it.
pub fn holdup(slurm: &Controller, key: &SchedulingKey) -> Option<Reason> {
    slurm.limit_in_the_way(key).map(|(_, reason)| reason).or_else(|| lack_of_resources(slurm, key))
}

pub fn lack_of_resources(slurm: &Controller, key: &SchedulingKey) -> Option<Reason> {
    if !slurm.has_licenses_for(key) {
        return Some(Reason::Licenses);
    }
    let (demand, now) = (slurm.demand(key), slurm.now);
    if slurm.site.reservations.is_empty() && demand.allowed.is_within(&slurm.running.up) {
        return None;
    }
    let mut nodes = demand.allowed.shared_with(&slurm.running.up);
    if !slurm.reservations.keep_open_now(now, key, key.planned_limit(), &mut nodes) {
        return Some(Reason::Reservation);
    }
    (!demand.has_enough_nodes(&nodes)).then_some(Reason::ReqNodeNotAvail)
}

/// At the end of a run, reports each job that is still pending.
pub fn report_pending(slurm: &mut Controller) {
    for id in slurm.pending.entries().map(|(id, _)| id).collect::<Vec<_>>() {
        let record = &mut slurm.pending[id];
        let obstacle = slurm.conditions.obstacle(slurm.now, id, record);
        let (qos, association) = (record.qos, record.association);
        let too_low = start::is_under_usage_threshold(slurm, qos, association).then_some(Reason::QOSUsageThreshold);
        let record = &slurm.pending[id];
        let queued = record.open_options().next().map(|option| holdup(slurm, &option.key).unwrap_or(Reason::Resources));
        let reason = obstacle.or(too_low).or(queued).or(record.options[0].barred).unwrap_or(Reason::Priority);
        slurm.decisions.extend(record.jobs().map(|job| Decision::StillPending {
            job,
            eligible: record.eligible,
            reason,
        }));
        slurm.changes.push(Change::WaitEnded { job: id, tasks: record.tasks(), launch: None, boot: Seconds::ZERO });
    }
}
