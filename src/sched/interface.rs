//! What a scheduler is told, and what it answers.

use std::ops::Range;

use smallvec::SmallVec;

use super::slurm::Shortcuts;
use crate::base::{DeviceSet, JobId, NodeId, Seconds, SimTime};
use crate::model::{
    Admission, Ask, ChargedTo, Delay, Dependency, Holding, JobCommand, OutageKind, Outcome, Quirk, Reason, Request,
    Snapshot, Trace, WatchSample,
};

/// How to schedule. No setting changes a start.
#[derive(Clone, Copy, Debug, Default)]
pub struct Mode {
    /// Run every pass in the plainest way, with no shortcut.
    pub reference: bool,
    /// The shortcuts not to take, so that each one can be measured.
    pub without: Shortcuts,
    /// Give every second of every wait a cause.
    pub reasons: bool,
    /// With `reasons`, report on this job whenever its cause changes.
    pub watch: Option<JobId>,
}

/// One job, or all tasks of an array, whose ids follow `job`.
#[derive(Clone, Copy)]
pub struct Submission<'a> {
    pub job: JobId,
    pub ask: &'a Ask,
    pub request: &'a Request,
    pub user: &'a str,
    pub account: Option<&'a str>,
    /// Each task's own dependency, for an array that has any.
    pub task_dependencies: &'a [Option<&'a Dependency>],
}

impl<'a> Submission<'a> {
    #[inline]
    pub fn of(trace: &'a Trace, job: JobId, ask: &'a Ask) -> Self {
        let (request, user) = (&trace.requests[ask.request], trace.users[ask.user].as_str());
        let account = ask.account.map(|account| trace.accounts[account].as_str());
        Self { job, ask, request, user, account, task_dependencies: &[] }
    }

    pub fn task_count(&self) -> u32 {
        self.ask.array().map_or(1, |task| task.task_count)
    }

    pub fn tasks(&self) -> impl Iterator<Item = JobId> + use<> {
        JobId::each(&(self.job..self.job.plus(self.task_count())))
    }
}

pub enum Event<'a> {
    SecondBegins,
    Submitted(Submission<'a>),
    /// `killed` is false if the job exited by itself.
    Ended {
        job: JobId,
        outcome: Outcome,
        killed: bool,
    },
    Command(Range<JobId>, JobCommand),
    /// `None` when the node returns to service.
    NodeChanged {
        node: NodeId,
        outage: Option<OutageKind>,
    },
    /// From now on only these of an empty node's devices exist.
    LayoutChanged {
        node: NodeId,
        devices: DeviceSet,
    },
    /// Comes again within the second if decisions ended jobs.
    SecondEnds,
    RunEnds,
}

#[derive(Debug)]
pub enum Decision {
    Accept {
        job: JobId,
        charged_to: ChargedTo,
    },
    Reject {
        job: JobId,
        reason: Reason,
    },
    Start(Launch),
    /// Ends a running job at `at`, unless it ends before. If it exits after `overdue_after`, it has timed out.
    Stop {
        job: JobId,
        at: SimTime,
        overdue_after: SimTime,
        outcome: Outcome,
    },
    /// Moves a running job's time limit, as in [`Launch`].
    NewLimit {
        job: JobId,
        limit_at: SimTime,
        kill_at: SimTime,
    },
    /// The job keeps what it holds, and its work stands still until it is resumed.
    Suspend {
        job: JobId,
    },
    Resume {
        job: JobId,
    },
    /// Puts a job that has just ended back in the queue.
    Requeue {
        job: JobId,
    },
    Cancel {
        job: JobId,
        reason: Reason,
    },
    /// Ends a job that is not running: its deadline has passed, or it has failed too often.
    Abandon {
        job: JobId,
        outcome: Outcome,
        reason: Reason,
    },
    StillPending {
        job: JobId,
        eligible: Option<SimTime>,
        reason: Reason,
    },
    Quirk(Quirk),
    /// Comes with a job's start or cancellation, and at the end of the run.
    Delayed {
        job: JobId,
        delays: SmallVec<[Delay; 4]>,
    },
    Watched(WatchSample),
    /// A job has given up the quota with which it was admitted.
    Released(Admission),
    /// At the end of the run, how often each shortcut was taken.
    ShortcutsTaken(Vec<(&'static str, u64)>),
}

#[derive(Clone, Debug)]
pub struct Launch {
    pub job: JobId,
    pub charged_to: ChargedTo,
    pub holdings: SmallVec<[Holding; 1]>,
    pub billing: f64,
    pub eligible: SimTime,
    pub waited_on: Option<Reason>,
    /// It has its nodes from now, and counts as started once they have booted.
    pub boot: Seconds,
    /// From its start until its work begins.
    pub prolog: Seconds,
    /// A job that exits after this has timed out.
    pub limit_at: SimTime,
    pub kill_at: SimTime,
}

pub trait Scheduler {
    /// `decisions` comes empty.
    fn handle(&mut self, now: SimTime, event: Event, decisions: &mut Vec<Decision>);

    /// The next second that it must be told of, whatever else happens.
    fn next_wake(&self) -> SimTime;

    /// With nothing running and nothing to come, whether no waiting job will ever start.
    fn is_settled(&self) -> bool;

    /// Whether a second's submissions are handled before its ends.
    fn submissions_first(&self) -> bool {
        false
    }

    /// Shares and priorities, for a scheduler that has them.
    fn snapshot(&mut self, _now: SimTime) -> Option<Snapshot> {
        None
    }
}
