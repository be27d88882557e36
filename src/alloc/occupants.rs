//! Whose jobs are on a node, for `--exclusive=user`, and which of them hold the same cores (cons_tres_share.html).
//!
//! Slurm keeps the jobs of a partition in rows. The jobs of one row have separate cores, and each row has all the cores
//! to itself. Cores are only counted here, so a partition is taken to occupy as many as its fullest row.

use super::demand::{CoreSharing, Demand, Tenancy};
use crate::base::{PartitionId, UserId};

/// Where a job that shares cores holds them.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Seat {
    pub partition: PartitionId,
    pub row: u32,
    /// False if no other job of the partition may have its cores.
    pub is_willing: bool,
}

/// A job's user, and whether the job keeps other users off the node.
pub type Tenant = (UserId, bool);

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Occupants {
    pub tenants: Vec<Tenant>,
    /// Each with the job's CPUs.
    pub seats: Vec<(Seat, u32)>,
    /// By how many CPUs the partitions together occupy more than the node has, so that some jobs are suspended.
    pub overcommitted: u32,
}

impl Occupants {
    fn cpus_in_row(&self, partition: PartitionId, row: u32) -> u32 {
        self.seats.iter().filter(|(seat, _)| (seat.partition, seat.row) == (partition, row)).map(|(_, cpus)| cpus).sum()
    }

    pub fn occupied_by(&self, partition: PartitionId) -> u32 {
        let seats = self.seats.iter().filter(|(seat, _)| seat.partition == partition);
        seats.map(|(seat, _)| self.cpus_in_row(partition, seat.row)).max().unwrap_or(0)
    }

    /// The rows that a job could take: those in use, and a new one if the partition may have more.
    fn rows_for(&self, sharing: &CoreSharing) -> impl Iterator<Item = (u32, u32)> {
        let rows = self.seats.iter().map(|(seat, _)| seat.row + 2).max().unwrap_or(1).min(sharing.jobs_per_core);
        (0..rows).map(|row| (row, self.cpus_in_row(sharing.partition, row)))
    }

    /// The CPUs that the job could have beyond the idle ones, less those that are given out twice already.
    pub fn cpus_to_overlap(&self, sharing: &CoreSharing) -> u32 {
        let emptiest = self.rows_for(sharing).map(|(_, cpus)| cpus).min().unwrap_or(0);
        let in_partition = if sharing.jobs_per_core > 1 { self.occupied_by(sharing.partition) - emptiest } else { 0 };
        let of_victims: u32 = sharing.suspends.iter().map(|&partition| self.occupied_by(partition)).sum();
        (in_partition + of_victims).saturating_sub(self.overcommitted)
    }

    /// The fullest row in which the job finds its CPUs among the idle ones, or else the emptiest.
    pub fn row_for(&self, sharing: &CoreSharing, cpus: u32, idle_cpus: u32) -> u32 {
        let room = idle_cpus + self.occupied_by(sharing.partition);
        let merit = |&(_, used): &(u32, u32)| if used + cpus <= room { -i64::from(used) } else { i64::from(used) + 1 };
        self.rows_for(sharing).min_by_key(merit).map_or(0, |(row, _)| row)
    }

    /// Whether a job may join these, of which the node has `jobs` in all.
    pub fn admit(&self, demand: &Demand, jobs: u32) -> bool {
        let sharing = demand.core_sharing.as_ref();
        let is_victim = |seat: &Seat| sharing.is_some_and(|sharing| sharing.suspends.contains(&seat.partition));
        let count = |test: &dyn Fn(&Seat) -> bool| self.seats.iter().filter(|(seat, _)| test(seat)).count() as u32;
        let is_of_partition = |seat: &Seat| sharing.is_some_and(|sharing| sharing.partition == seat.partition);
        let is_reserved = self.tenants.iter().any(|&(_, is_exclusive)| is_exclusive);
        let is_users_own =
            || self.tenants.iter().filter(|&&(user, _)| Some(user) == demand.user).count() as u32 == jobs;
        let cores_allow = match demand.tenancy {
            Tenancy::WholeNode => count(&is_victim) == jobs,
            _ if demand.is_willing_to_share() => count(&|seat| seat.is_willing || is_victim(seat)) == jobs,
            _ => count(&|seat| seat.is_willing && !is_victim(seat) && !is_of_partition(seat)) == 0,
        };
        cores_allow && (!(is_reserved || demand.tenancy == Tenancy::OnlyUser) || is_users_own())
    }
}
