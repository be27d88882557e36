//! One job in one partition, as the queue holds it.

use super::record::{JobRecord, PartitionOption, PendingId, SchedulingKey};
use crate::base::{AssociationId, JobId, PartitionId, QosId, Seconds, SimTime, UserId};
use crate::model::Site;

/// The order of the queue. The lower key goes first, and no two keys are equal.
///
/// 1. A job in a reservation. 2. The higher PriorityTier. 3. The higher priority. Those three share the first number.
/// 4. The earlier submission. 5. The lower job id. 6. The order of the job's own list of partitions.
pub type SortKey = (u64, SimTime, JobId, u16);

#[derive(Clone, Copy, Debug)]
pub struct Entry {
    pub sort_key: SortKey,
    pub record: PendingId,
    pub partition: PartitionId,
    pub user: UserId,
    pub qos: QosId,
    pub key: SchedulingKey,
    /// The job is no array task and has no other entry, so no other start in a pass can start or throttle it.
    pub is_single_entry: bool,
    /// Of a heterogeneous job.
    pub is_component: bool,
    /// The limit that backfill plans with: `--time-min` if there is one.
    pub backfill_limit: Seconds,
    /// The inputs of priority, kept here so that a tick need not visit the records.
    pub association: Option<AssociationId>,
    pub accrues_from: SimTime,
    pub steady_priority: f64,
}

impl Entry {
    /// The entry has priority 0 until [`Self::set_priority`].
    pub fn new(site: &Site, id: PendingId, record: &JobRecord, option: usize) -> Self {
        let PartitionOption { key, partition, .. } = record.options[option];
        let tier = site.partitions[partition].priority_tier;
        let no_reserve = site.accounts.qos[record.qos].flags.no_reserve && site.policy.preemption.by.is_some();
        let shortest = if no_reserve { Some(Seconds::MINUTE) } else { record.time_min };
        let rank = u64::from(key.reservation.is_none()) << 48 | u64::from(!tier) << 32 | u64::from(u32::MAX);
        Self {
            sort_key: (rank, record.submit, record.job, option as u16),
            record: id,
            partition,
            user: record.user,
            qos: record.qos,
            key,
            is_single_entry: record.array.is_none() && record.options.len() == 1,
            is_component: record.component.is_some(),
            backfill_limit: shortest.map_or(key.planned_limit(), |shortest| shortest.min(key.planned_limit())),
            association: record.association,
            accrues_from: record.accrues_from.unwrap_or(SimTime::NEVER),
            steady_priority: 0.0,
        }
    }

    pub fn priority(&self) -> u32 {
        !(self.sort_key.0 as u32)
    }

    pub fn set_priority(&mut self, priority: u32) {
        self.sort_key.0 = self.sort_key.0 >> 32 << 32 | u64::from(!priority);
    }
}
