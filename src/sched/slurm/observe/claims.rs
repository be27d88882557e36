//! One idle card must not be blamed for the waits of a hundred jobs. So idle cards are dealt out in the order of the
//! queue, and the jobs that they would not stretch to wait on priority.

use smallvec::SmallVec;

use crate::base::{GpuTypeId, PartitionId};

/// What each job of a group would take of the idle cards of its partition and type.
#[derive(Clone, Copy)]
pub struct Claim {
    pub pool: (PartitionId, Option<GpuTypeId>),
    pub needed: u32,
    pub free: u32,
}

struct Pool {
    key: (PartitionId, Option<GpuTypeId>),
    wanted: u64,
    /// Of the claims on it, the most cards that any could spare.
    most_spare: u32,
    dealt: u32,
}

#[derive(Default)]
pub struct Claims(SmallVec<[Pool; 8]>);

impl Claims {
    pub fn add(&mut self, claim: Claim, jobs: u32) {
        let place = self.0.iter().position(|pool| pool.key == claim.pool).unwrap_or_else(|| {
            self.0.push(Pool { key: claim.pool, wanted: 0, most_spare: 0, dealt: 0 });
            self.0.len() - 1
        });
        let pool = &mut self.0[place];
        pool.wanted += u64::from(claim.needed) * u64::from(jobs);
        pool.most_spare = pool.most_spare.max(claim.free.saturating_sub(claim.needed));
    }

    pub fn is_contested(&self, claim: Claim) -> bool {
        self.0.iter().any(|pool| pool.key == claim.pool && pool.wanted > claim.free.into())
    }

    /// Tells whether the cards stretch to this job, the next in the queue.
    pub fn deal(&mut self, claim: Claim) -> bool {
        let pool = self
            .0
            .iter_mut()
            .find(|pool| pool.key == claim.pool && pool.dealt.saturating_add(claim.needed) <= claim.free);
        pool.map(|pool| pool.dealt += claim.needed).is_some()
    }

    pub fn any_left(&self) -> bool {
        self.0.iter().any(|pool| pool.dealt <= pool.most_spare && pool.wanted > pool.dealt.into())
    }
}
