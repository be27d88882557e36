//! What to admit, place, evict or reject now.
//!
//! A scheduler is a state machine without a clock: it is told the time and what happened, answers with decisions,
//! and says when it next wants waking. It sees what a job asks for, never how long the job will run.

mod classic;
mod dependencies;
mod directory;
mod kueue;
mod quote;
mod resolve;
mod slurm;
mod usage;

use smallvec::SmallVec;

pub use self::directory::Directory;
pub use self::kueue::{Prospect, potentials, prospect};
pub use self::quote::{Quote, Quoter};
pub use self::slurm::{DryRun, Shortcut, Shortcuts};
pub use self::usage::{count_recorded, total_tres};
use crate::model::{
    Admission, Ask, Clock, Delay, Dependency, DeviceSet, Filing, Holding, JobId, NodeId, OutageKind, Outcome, Quirk,
    Reason, Request, SchedulerKind, Sighting, SimTime, Site, Snapshot, Trace,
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

    fn task_count(&self) -> u32 {
        self.ask.array().map_or(1, |task| task.task_count)
    }

    fn tasks(&self) -> impl Iterator<Item = JobId> + use<> {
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
        filing: Filing,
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
    /// Puts a job that has just ended back in the queue.
    Requeue {
        job: JobId,
    },
    Cancel {
        job: JobId,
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
    Sighted(Sighting),
    /// A job has given up the quota with which it was admitted.
    Released(Admission),
    /// At the end of the run, how often each shortcut was taken.
    ShortcutsTaken(Vec<(&'static str, u64)>),
}

#[derive(Debug)]
pub struct Launch {
    pub job: JobId,
    pub filing: Filing,
    pub holdings: SmallVec<[Holding; 1]>,
    pub billing: f64,
    pub eligible: SimTime,
    pub waited_on: Option<Reason>,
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

/// For the machine of an SWF log. It is not boxed, since calls through a pointer would be much of an event's cost.
pub fn for_pool(site: &Site, mode: Mode) -> Option<impl Scheduler> {
    let is_classic = site.kueue.is_none() && site.policy.scheduler != SchedulerKind::Slurm;
    (is_classic && site.is_processor_pool && !mode.reference).then(|| classic::on_pool(site, mode))
}

pub fn for_site(site: &Site, clock: Clock, mode: Mode) -> Box<dyn Scheduler + '_> {
    match (&site.kueue, site.policy.scheduler) {
        (Some(objects), _) => Box::new(kueue::Controller::new(site, objects, mode)),
        (_, SchedulerKind::Slurm) => slurm::scheduler(site, clock, mode),
        _ => match for_pool(site, mode) {
            Some(pool) => Box::new(pool),
            None => Box::new(classic::on_nodes(site, mode)),
        },
    }
}
