//! **Plain run.** On the machine of an SWF log nothing stops or slows a job, so its end is known when it starts. With
//! nobody watching, such a run needs no World and no record of who is running: only the ends to come.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::holdings::Holdings;
use super::simulated::Due;
use super::upkeep::Upkeep;
use super::{Options, PROGRESS_EVERY};
use crate::model::{Attempt, Id, JobFate, JobId, Ledger, Outcome, SimTime, Site, Trace};
use crate::sched::Scheduler;
use crate::sched::{self, Decision, Event, Launch, Submission};

struct Plain<'a> {
    trace: &'a Trace,
    ledger: Ledger,
    holdings: Holdings,
    ends: BinaryHeap<Reverse<Due>>,
    decisions: Vec<Decision>,
    now: SimTime,
}

/// `None` if the run is not such a one.
pub fn run(site: &Site, trace: &Trace, options: Options) -> Option<Ledger> {
    let mut scheduler = sched::for_pool(site, options.mode)?;
    let is_watched = options.mode.reasons || !options.snapshots_at.is_empty() || options.stop_at.is_some();
    let is_eventful = Upkeep::new(site, trace, options.run).next_time().is_some() || !options.follow_ups.is_empty();
    if is_watched || is_eventful || !trace.steps.is_empty() || !trace.classes.is_empty() {
        return None;
    }
    let (holdings, ends, decisions) = Default::default();
    let mut run =
        Plain { trace, ledger: super::empty_ledger(trace), holdings, ends, decisions, now: trace.clock.start };
    let mut coming = trace.jobs.entries().peekable();
    while let Some(next) = run.next_time(coming.peek().map(|(_, job)| job.submit)) {
        run.now = next.max(run.now);
        scheduler.handle(run.now, Event::SecondBegins, &mut run.decisions);
        while let Some((job, own)) = coming.next_if(|(_, job)| job.submit <= run.now) {
            if own.ask.conditions.is_some() || own.work.idle_from.is_some() {
                return None;
            }
            trace.jobs.prefetch_after(job);
            run.ledger.jobs.prefetch_after(job);
            run.ledger.jobs.push(JobFate::PENDING);
            options.progress.filter(|_| job.index().is_multiple_of(PROGRESS_EVERY)).inspect(|tell| tell(job.index()));
            scheduler.handle(run.now, Event::Submitted(Submission::of(trace, job, &own.ask)), &mut run.decisions);
            run.carry_out_decisions()?;
        }
        while let Some(job) = run.next_end() {
            // The pool takes no notice of how a job ended.
            scheduler.handle(
                run.now,
                Event::Ended { job, outcome: Outcome::Completed, killed: false },
                &mut run.decisions,
            );
            run.carry_out_decisions()?;
        }
        run.ledger.span.end = run.now;
    }
    scheduler.handle(run.now, Event::RunEnds, &mut run.decisions);
    run.decisions.is_empty().then(|| Ledger { holdings: run.holdings.rows, ..run.ledger })
}

impl Plain<'_> {
    fn next_time(&self, next_submit: Option<SimTime>) -> Option<SimTime> {
        let next_end = self.ends.peek().map_or(SimTime::NEVER, |Reverse(due)| due.time());
        Some(next_submit.unwrap_or(SimTime::NEVER).min(next_end)).filter(|&next| next < SimTime::NEVER)
    }

    fn next_end(&mut self) -> Option<JobId> {
        self.ends.peek().filter(|Reverse(due)| due.time() <= self.now)?;
        self.ends.pop().map(|Reverse(due)| due.job())
    }

    /// `None` at one that takes the whole engine.
    #[inline(always)]
    fn carry_out_decisions(&mut self) -> Option<()> {
        let Self { trace, ledger, holdings, ends, decisions, now } = self;
        for decision in &*decisions {
            match *decision {
                Decision::Accept { job, filing } => ledger.jobs[job].filing = Some(filing),
                Decision::Start(ref launch @ Launch { job, kill_at, .. }) => {
                    let (work, attempt) = (&trace.jobs[job].work, super::begin_attempt(ledger, holdings, *now, launch));
                    let done_at = *now + work.run_time;
                    let Attempt { end, outcome, .. } = &mut ledger.attempts[attempt];
                    (*end, *outcome) =
                        if done_at > kill_at { (kill_at, Outcome::Timeout) } else { (done_at, work.exit) };
                    ledger.jobs[job].outcome = *outcome;
                    ends.push(Reverse(Due::new(*end, attempt.index() as u32, job)));
                }
                _ => return None,
            }
        }
        decisions.clear();
        Some(())
    }
}
