//! What a recording shows of rules and events that no file states. It looks at who held what and who was waiting,
//! and adjusts nothing to bring a figure closer. The same search is made in the twin's own history, which has no such
//! rule or event, and only what stands well above that is evidence.

mod caps;
mod gaps;
mod history;
mod levels;
mod outages;
mod stated_limits;
mod stay;

use std::ops::Range;

use self::caps::User;
pub use self::caps::{Cap, Measure};
use self::history::History;
pub use self::outages::Absence;
use self::stay::RecordedAttempt;
use crate::base::{IdVec, JobId, NodeId, NodeListId, Seconds, SimTime};
use crate::model::{Outcome, Reason, Recording, Run, Trace};

pub struct Evidence {
    pub caps: Vec<Cap>,
    pub absences: Vec<Absence>,
    /// How long a node takes no job after one has ended there.
    pub epilog: Option<Seconds>,
    /// The ids of the few jobs that ran although the stated limits would never let them.
    pub exceptions: Vec<String>,
    /// The share of recorded waiting in jobs that started as soon as another of their user's ended, with room to spare.
    pub waited_for_own_job: f64,
}

/// Each user's cap with the number of starts that show it, and the waits that no cap or limit explains.
fn caps_and_witnesses<'a>(history: &'a History, trace: &Trace) -> (Vec<(Cap, usize)>, Vec<&'a RecordedAttempt>) {
    let (mut caps, mut witnesses) = (Vec::new(), Vec::new());
    for jobs in history.by_user() {
        let user = User::new(jobs, history);
        let cap = user.cap(trace);
        witnesses.extend(user.unhindered_waits(cap.is_some()));
        caps.extend(cap);
    }
    (caps, witnesses)
}

fn runs_one_at_a_time(history: &History, trace: &Trace, user: &str) -> bool {
    let jobs = history.by_user().find(|jobs| trace.users[jobs[0].user] == user).unwrap_or_default();
    levels::Levels::of(jobs.iter().map(|job| (job.running(), 1))).peak(&history.window) <= 1
}

fn share_waited_for_own_job(history: &History) -> f64 {
    let wait = |job: &RecordedAttempt| {
        if job.eligible >= history.window.start && job.end > job.start { (job.start - job.eligible).0 } else { 0 }
    };
    let followed: i64 = history.by_user().map(|jobs| User::new(jobs, history).followers().map(wait).sum::<i64>()).sum();
    followed as f64 / history.jobs.iter().map(wait).sum::<i64>().max(1) as f64
}

impl Evidence {
    pub fn of(
        run: Run,
        recording: &Recording,
        nodes: &IdVec<NodeListId, Vec<NodeId>>,
        window: &Range<SimTime>,
    ) -> Self {
        let Run { trace, ledger, .. } = run;
        let [recorded, simulated] = History::recorded_and_simulated(run, recording, nodes, window);
        let (caps, witnesses) = caps_and_witnesses(&recorded, trace);
        let (false_caps, twins_witnesses) = caps_and_witnesses(&simulated, trace);
        let innocent = false_caps.iter().map(|&(_, starts)| starts).max().unwrap_or(0);
        // Without Eligible, one job at a time is just what a chain of dependencies looks like.
        let is_evident = |(cap, starts): &(Cap, usize)| {
            *starts > 2 * innocent && (recording.has_eligible || !runs_one_at_a_time(&recorded, trace, &cap.user))
        };
        let mut caps: Vec<_> = caps.into_iter().filter(is_evident).map(|(cap, _)| cap).collect();
        caps.sort_by_key(|cap| std::cmp::Reverse(cap.seconds_at_cap));
        let absences = outages::find((&recorded, &witnesses), (&simulated, &twins_witnesses));
        let is_forbidden = |&job: &JobId| {
            let fate = ledger.jobs[job];
            let by_limit = matches!(
                fate.reason,
                Some(Reason::Limit(..) | Reason::PartitionTimeLimit | Reason::PartitionNodeLimit)
            );
            by_limit
                && matches!(fate.outcome, Outcome::Pending | Outcome::Rejected)
                && recording.jobs[job].start.is_some()
        };
        let mut exceptions: Vec<_> =
            trace.jobs.ids().filter(is_forbidden).map(|job| trace.id_of(job).into_owned()).collect();
        // More than a few are no exceptions, but a sign that the limit was another then.
        if exceptions.len() * 50 > recorded.jobs.len() {
            exceptions.clear();
        }
        Self {
            caps,
            absences,
            epilog: gaps::epilog(&recorded, &simulated),
            exceptions,
            waited_for_own_job: share_waited_for_own_job(&recorded),
        }
    }
}
