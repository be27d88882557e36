//! Queued jobs with the same scheduling keys are held up by the same thing, so one status and one log serve them all.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::claims::Claim;
use super::log::{Log, WaitState};
use crate::base::{Slab, define_id};
use crate::model::{Cause, Reason};
use crate::sched::slurm::state::SchedulingKey;

define_id!(GroupId);

pub type SchedulingKeys = SmallVec<[SchedulingKey; 1]>;

pub struct Group {
    pub keys: SchedulingKeys,
    /// The limit in the way of each key, if any, as of this count of the limits' changes.
    pub limits: SmallVec<[Option<Reason>; 1]>,
    pub limits_as_of: Option<u64>,
    pub log: Log,
    /// The place of the group's status.
    place: usize,
}

/// What every review reads of a group, kept apart so that a review runs through little memory.
pub struct GroupStatus {
    pub group: GroupId,
    pub members: u32,
    /// As of the last review, and for a job that the idle cards stretch to.
    pub reason: Reason,
    pub cause: Cause,
    pub claim: Option<Claim>,
    /// What the group's log is counting now.
    pub state: Option<WaitState>,
}

#[derive(Default)]
pub struct Groups {
    pub details: Slab<GroupId, Group>,
    /// In no particular order.
    pub statuses: Vec<GroupStatus>,
    ids: FxHashMap<SchedulingKeys, GroupId>,
}

impl Groups {
    pub fn status(&mut self, group: GroupId) -> &mut GroupStatus {
        &mut self.statuses[self.details[group].place]
    }

    pub fn join(&mut self, keys: SchedulingKeys) -> GroupId {
        let new_group = |keys: &SchedulingKeys| {
            let group = self.details.insert(Group {
                keys: keys.clone(),
                limits: keys.iter().map(|_| None).collect(),
                limits_as_of: None,
                log: Log::default(),
                place: self.statuses.len(),
            });
            let (reason, cause) = (Reason::Priority, Cause::Priority);
            self.statuses.push(GroupStatus { group, members: 0, reason, cause, claim: None, state: None });
            group
        };
        let group = *self.ids.entry(keys).or_insert_with_key(new_group);
        self.status(group).members += 1;
        group
    }

    pub fn leave(&mut self, group: GroupId) {
        let status = self.status(group);
        status.members -= 1;
        if status.members == 0 {
            let Group { keys, place, .. } = self.details.remove(group);
            self.ids.remove(&keys);
            self.statuses.swap_remove(place);
            if let Some(moved) = self.statuses.get(place) {
                self.details[moved.group].place = place;
            }
        }
    }
}
