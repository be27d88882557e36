//! What `scontrol hold`, `release` and `update TimeLimit` do to a job.

use std::ops::Range;

use super::controller::Controller;
use super::lifecycle;
use crate::base::{JobId, Seconds};
use crate::model::{JobCommand, Reason};
use crate::sched::slurm::state::PendingId;

pub fn apply(slurm: &mut Controller, jobs: Range<JobId>, command: JobCommand) {
    let pending = slurm.pending.entries().filter(|(_, record)| jobs.contains(&record.job));
    for id in pending.map(|(id, _)| id).collect::<Vec<_>>() {
        change_pending(slurm, id, command);
    }
    for id in JobId::each(&jobs).filter_map(|job| slurm.running.id_of(job)).collect::<Vec<_>>() {
        let run = &mut slurm.running.jobs[id];
        if let Some(limit) = new_limit(command, run.time_limit) {
            let longer = limit.min(Seconds::YEAR) - run.time_limit;
            slurm.limits.change_time_limit(run, limit.min(Seconds::YEAR));
            lifecycle::move_limit(slurm, id, longer);
        }
    }
    lifecycle::settle_records(slurm);
    slurm.timers.note_event(slurm.now);
    slurm.timers.request_pass();
}

fn new_limit(command: JobCommand, old: Seconds) -> Option<Seconds> {
    match command {
        JobCommand::SetTimeLimit(limit) => Some(limit),
        JobCommand::AddTime(more) => Some((old + more).clamp(Seconds::MINUTE, Seconds::UNLIMITED)),
        JobCommand::Hold | JobCommand::Release => None,
    }
}

fn change_pending(slurm: &mut Controller, id: PendingId, command: JobCommand) {
    lifecycle::dequeue(slurm, id);
    slurm.conditions.dirty.push(id);
    let record = &mut slurm.pending[id];
    match command {
        JobCommand::Hold => {
            slurm.limits.stop_accruing(id, record);
            record.held = Some(Reason::JobHeldAdmin);
            record.accrues_from.take_if(|_| !slurm.site.policy.priority.flags.accrue_always);
        }
        // Under priority/basic it goes to the back of the queue.
        JobCommand::Release if record.held.is_some() => {
            (record.held, record.basic_priority) = (None, slurm.priorities.next_basic(record.nice));
        }
        _ => {}
    }
    for option in &mut record.options {
        let Some(limit) = new_limit(command, option.key.limit) else { return };
        let is_too_long = limit > slurm.site.partitions[option.partition].max_time
            && !slurm.site.accounts.qos[record.qos].flags.partition_time_limit;
        let other_bar = option.barred.filter(|&reason| reason != Reason::PartitionTimeLimit);
        (option.key.limit, option.barred) = (limit, other_bar.or(is_too_long.then_some(Reason::PartitionTimeLimit)));
    }
}
