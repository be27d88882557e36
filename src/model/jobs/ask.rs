//! All that a scheduler may know of a job.

use std::ops::Range;

use super::inheritance::{Exemption, Inheritance};
use crate::base::{AccountNameId, Id, JobId, RequestId, Seconds, SimTime, UserId};

/// All that a scheduler may know of a job.
#[derive(Clone, Debug)]
pub struct Ask {
    pub user: UserId,
    pub account: Option<AccountNameId>,
    pub request: RequestId,
    pub time_limit: Option<Seconds>,
    /// Boxed, because most jobs have none.
    pub conditions: Option<Box<Conditions>>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Conditions {
    pub array: Option<ArrayTask>,
    pub component: Option<Component>,
    pub begin: Option<SimTime>,
    pub deadline: Option<SimTime>,
    pub dependency: Option<Dependency>,
    pub inheritance: Option<Box<Inheritance>>,
    /// Its user cancels it if it has not started this long after its submission.
    pub patience: Option<Seconds>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ArrayTask {
    pub index: u32,
    /// How many tasks of the array come before this one.
    pub position: u32,
    pub task_count: u32,
    pub highest_index: u32,
    pub throttle: Option<u32>,
}

/// One part of a heterogeneous job. The parts are neighbours in the trace.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Component {
    pub position: u32,
    pub count: u32,
}

impl Component {
    /// All components of the job, given this one's id.
    pub fn siblings(self, id: JobId) -> Range<JobId> {
        let first = JobId::at(id.index() - self.position as usize);
        first..first.plus(self.count)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Dependency {
    /// `?` in place of `,`: one prerequisite is enough.
    pub any: bool,
    pub prerequisites: Vec<Prerequisite>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Prerequisite {
    pub after: After,
    /// One job, or all tasks of an array.
    pub jobs: Range<JobId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum After {
    Start(Seconds),
    End,
    Success,
    Failure,
    /// As `End`, but a job that Slurm refused is no obstacle.
    Namesake,
}

impl Ask {
    pub fn exemption(&self) -> Exemption {
        let inheritance = self.conditions.as_ref().and_then(|conditions| conditions.inheritance.as_ref());
        inheritance.map_or(Exemption::None, |inheritance| inheritance.exemption)
    }

    pub fn inheritance_mut(&mut self) -> &mut Inheritance {
        self.conditions.get_or_insert_default().inheritance.get_or_insert_default()
    }

    /// Whether Slurm had accepted it before the replay began.
    pub fn is_inherited(&self) -> bool {
        self.conditions
            .as_ref()
            .and_then(|conditions| conditions.inheritance.as_ref())
            .is_some_and(|inheritance| inheritance.queued_since.is_some())
    }

    pub fn array(&self) -> Option<ArrayTask> {
        self.conditions.as_ref()?.array
    }

    pub fn component(&self) -> Option<Component> {
        self.conditions.as_ref()?.component
    }

    pub fn dependency(&self) -> Option<&Dependency> {
        self.conditions.as_ref()?.dependency.as_ref()
    }

    pub fn patience(&self) -> Option<Seconds> {
        self.conditions.as_ref()?.patience
    }

    /// The same request `later`, among jobs with other ids. It no longer waits for a job that has none.
    pub fn moved(&self, later: Seconds, new_id: impl Fn(JobId) -> Option<JobId>) -> Self {
        let mut ask = self.clone();
        if let Some(conditions) = &mut ask.conditions {
            (conditions.begin, conditions.deadline) =
                (conditions.begin.map(|time| time + later), conditions.deadline.map(|time| time + later));
            conditions.inheritance = conditions.inheritance.take().map(|old| {
                let withdrawn_at = old.withdrawn_at.map(|time| time + later);
                Box::new(Inheritance { withdrawn_at, exemption: old.exemption, ..Inheritance::default() })
            });
            if let Some(dependency) = &mut conditions.dependency {
                dependency.prerequisites.retain_mut(|Prerequisite { jobs, .. }| {
                    let count = (jobs.end.index() - jobs.start.index()) as u32;
                    new_id(jobs.start).map(|first| *jobs = first..first.plus(count)).is_some()
                });
            }
        }
        ask
    }
}
