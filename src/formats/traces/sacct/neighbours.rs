//! What a row's neighbours show about it: that it is another cluster's, a repeat, a runaway, or a later part of a job.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use super::row::Attempt;
use crate::base::{AllocationId, IdVec, ParseError, Parsed, Seconds, SimTime, quoted};
use crate::model::{Outcome, RecordedTres};

/// The number of the one cluster whose rows are read. `None` if the export has no more than one.
pub fn own_cluster(clusters: &FxHashMap<String, u32>, wanted: Option<&str>) -> Parsed<Option<u32>> {
    if clusters.len() < 2 {
        return Ok(None);
    }
    wanted.and_then(|name| clusters.get(&name.to_lowercase())).map(|&number| Some(number)).ok_or_else(|| {
        let mut names: Vec<_> = clusters.keys().collect();
        names.sort();
        let listed = names.iter().take(10).map(|name| quoted(name)).collect::<Vec<_>>().join(", ");
        let none_is = wanted.map_or(String::new(), |name| format!(", and none of them is {}", quoted(name)));
        ParseError::new(
            format!("it has the jobs of {} clusters ({listed}){none_is}", names.len()),
            "choose one with --set ClusterName=NAME",
        )
    })
}

/// Overlapping exports show one attempt several times, each further on. The furthest is kept.
/// Tells whether ids tell attempts apart, without which none is dropped.
pub fn drop_repeats(attempts: &mut Vec<Attempt>, labels: &str) -> bool {
    let id = |attempt: &Attempt| &labels[attempt.id.clone()];
    let progress = |Attempt { recorded, work, .. }: &Attempt| {
        (
            recorded.start.unwrap_or(SimTime::NEVER),
            Reverse(work.run_time),
            work.exit == Outcome::Completed,
            recorded.end,
        )
    };
    let order = |a: &Attempt, b: &Attempt| {
        (a.submit, a.numbers).cmp(&(b.submit, b.numbers)).then_with(|| (id(a), progress(a)).cmp(&(id(b), progress(b))))
    };
    attempts.sort_by(order);
    let is_same = |later: &Attempt, kept: &Attempt| {
        later.submit == kept.submit
            && later.recorded.start.is_none_or(|start| Some(start) == kept.recorded.start)
            && id(later) == id(kept)
            // Two ids that sacct has cut short may differ in what is lost.
            && !id(kept).ends_with('+')
    };
    let ends_twice =
        |[a, b]: &[Attempt; 2]| is_same(b, a) && a.is_over && b.is_over && a.recorded.end != b.recorded.end;
    // A spoilt row or two is no reason to count overlapping exports twice.
    let are_distinct = attempts.array_windows().filter(|pair| ends_twice(pair)).count() * 20 <= attempts.len();
    attempts.dedup_by(|later, kept| are_distinct && is_same(later, kept));
    are_distinct
}

/// How long past its time limit it ran.
fn overrun(attempt: &Attempt) -> Seconds {
    attempt.ask.time_limit.map_or(Seconds::ZERO, |limit| attempt.work.run_time - limit.round_up_to_minutes())
}

/// A test for runaway jobs, whose end never reached the database. They show as running far past their limits, or as
/// closed long afterwards. Where many finished jobs overran, the site's limits are soft (OverTimeLimit) and prove nothing.
pub fn runaway_test(attempts: &[Attempt]) -> impl Fn(&Attempt) -> bool + use<> {
    let was_closed_late = |attempt: &Attempt| {
        attempt.ask.time_limit.is_some_and(|limit| overrun(attempt) > (limit * 10).max(Seconds::WEEK))
    };
    let finished = attempts.iter().filter(|attempt| attempt.is_over && !was_closed_late(attempt));
    let (late, longest) = finished
        .map(overrun)
        .filter(|&overrun| overrun > Seconds::HOUR)
        .fold((0, Seconds::ZERO), |(late, longest), overrun| (late + 1, longest.max(overrun)));
    let allowed = Seconds::HOUR + if late * 50 > attempts.len() { longest * 2 } else { Seconds::ZERO };
    move |attempt| overrun(attempt) > allowed && (attempt.is_running || was_closed_late(attempt))
}

/// Ties each later row of a resized or requeued job to the row before it. The attempts are in order of submission.
pub fn link_parts(attempts: &mut [Attempt], labels: &str, allocations: &IdVec<AllocationId, RecordedTres>) {
    let mut unfinished = FxHashMap::<&str, usize>::default();
    for place in 0..attempts.len() {
        let (before, [attempt, ..]) = attempts.split_at_mut(place) else { continue };
        let id = &labels[attempt.id.clone()];
        let earlier = if unfinished.is_empty() { None } else { unfinished.remove(id) };
        match (earlier.map(|earlier| &before[earlier]), attempt.recorded.start) {
            // Slurm 22.05 gives the later part the job's first Start and its whole Elapsed.
            (Some(earlier), Some(start)) if earlier.was_resized && earlier.recorded.end <= attempt.recorded.end => {
                let resized_at = earlier.recorded.end.max(start);
                attempt.work.run_time = (attempt.work.run_time - (resized_at - start)).max(Seconds::ZERO);
                (attempt.recorded.eligible, attempt.recorded.start) = (resized_at, Some(resized_at));
                attempt.continues = Some(earlier.row);
            }
            (Some(earlier), Some(_)) if !earlier.was_resized => {
                let first = earlier.billed_for.unwrap_or(earlier.recorded.held);
                let (then, now) = (&allocations[first], &allocations[attempt.recorded.held]);
                attempt.billed_for =
                    Some(first).filter(|_| then.billing.is_some() && then.billing == now.billing && then != now);
            }
            _ => {}
        }
        if attempt.was_resized || matches!(attempt.work.exit, Outcome::Preempted | Outcome::NodeFail) {
            unfinished.insert(id, place);
        }
    }
}

/// A job is not ended before its recorded time, whatever limit its row shows or lacks.
pub fn allow_overrun(attempt: &mut Attempt) {
    let past_limit = if attempt.ask.time_limit.is_some() { overrun(attempt) } else { attempt.work.run_time };
    attempt.work.overrun = past_limit.0.clamp(0, u32::MAX.into()) as u32;
}
