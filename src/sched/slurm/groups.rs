//! Queued jobs with the same terms are held up by the same thing, so one finding and one log serve them all.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::claims::Claim;
use super::limits::Tallies;
use super::logs::{Log, Stall};
use super::record::Terms;
use super::shapes::ShapeId;
use crate::model::{Cause, PartitionId, Reason, Slab, define_id};

define_id!(GroupId);

pub type AllTerms = SmallVec<[Terms; 1]>;

pub struct Group {
    pub terms: AllTerms,
    /// The limit in the way of each of its terms, if any, as of this count of the limits' changes.
    pub limits: SmallVec<[Option<Reason>; 1]>,
    pub limits_as_of: Option<u64>,
    pub log: Log,
    /// Of its finding.
    place: usize,
}

/// What every review reads of a group, kept apart so that a review runs through little memory.
pub struct Finding {
    pub group: GroupId,
    pub members: u32,
    /// As of the last review, and for a job that the idle cards stretch to.
    pub reason: Reason,
    pub cause: Cause,
    pub claim: Option<Claim>,
    /// The one that runs in the group's log.
    pub stall: Option<Stall>,
    pub basis: Option<Basis>,
}

/// **Standing findings.** Until one of these tallies changes, or a node goes up or down, a group that a limit holds stays
/// held, and one that nothing holds lacks just what its shape lacks.
#[derive(Clone, Copy)]
pub struct Basis {
    pub tallies: Tallies,
    pub unheld: Option<(ShapeId, PartitionId)>,
}

#[derive(Default)]
pub struct Groups {
    pub details: Slab<GroupId, Group>,
    /// In no particular order.
    pub findings: Vec<Finding>,
    ids: FxHashMap<AllTerms, GroupId>,
}

impl Groups {
    pub fn finding(&mut self, group: GroupId) -> &mut Finding {
        &mut self.findings[self.details[group].place]
    }

    pub fn join(&mut self, terms: AllTerms) -> GroupId {
        let new_group = |terms: &AllTerms| {
            let group = self.details.insert(Group {
                terms: terms.clone(),
                limits: terms.iter().map(|_| None).collect(),
                limits_as_of: None,
                log: Log::default(),
                place: self.findings.len(),
            });
            let (reason, cause) = (Reason::Priority, Cause::Priority);
            self.findings.push(Finding { group, members: 0, reason, cause, claim: None, stall: None, basis: None });
            group
        };
        let group = *self.ids.entry(terms).or_insert_with_key(new_group);
        self.finding(group).members += 1;
        group
    }

    pub fn leave(&mut self, group: GroupId) {
        let finding = self.finding(group);
        finding.members -= 1;
        if finding.members == 0 {
            let Group { terms, place, .. } = self.details.remove(group);
            self.ids.remove(&terms);
            self.findings.swap_remove(place);
            if let Some(moved) = self.findings.get(place) {
                self.details[moved.group].place = place;
            }
        }
    }
}
