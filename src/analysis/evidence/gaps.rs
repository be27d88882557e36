//! The time for which a node takes no job after one has ended there, as an Epilog causes it.

use super::history::History;
use super::stay::RecordedAttempt;
use crate::base::{NodeId, Seconds};

/// With fewer, the shortest of them may be long by chance.
const LEAST_GAPS: usize = 50;
/// A scheduler alone leaves gaps this long.
const OF_SCHEDULER: Seconds = Seconds(3);

/// From each end on a node to the next start there, of a job that was waiting by then. They are sorted.
fn gaps(history: &History) -> Vec<Seconds> {
    let ran = || history.jobs.iter().filter(|job| job.end > job.start);
    let mut ends = history.site.cluster.nodes.map(|_| Vec::new());
    ran().for_each(|job| job.nodes.iter().for_each(|&node| ends[node].push(job.end)));
    ends.iter_mut().for_each(|ends| ends.sort_unstable());
    let gap = |job: &RecordedAttempt| {
        let last_on =
            |&node: &NodeId| ends[node][..ends[node].partition_point(|&end| end <= job.start)].last().copied();
        let last_end = job.nodes.iter().filter_map(last_on).max().filter(|&end| end > job.eligible)?;
        Some(job.start - last_end)
    };
    let mut gaps: Vec<_> = ran().filter(|job| history.window.contains(&job.start)).filter_map(gap).collect();
    gaps.sort_unstable();
    gaps
}

/// No start comes sooner than the Epilog allows, so it is the length that 19 gaps in 20 reach, if that is more than the
/// twin's scheduler leaves anyway. `None` if the site states one, or the recording shows none.
pub fn epilog(recorded: &History, simulated: &History) -> Option<Seconds> {
    let shortest = |history| {
        let gaps = gaps(history);
        (gaps.len() >= LEAST_GAPS).then(|| gaps[gaps.len() / 20])
    };
    let is_stated = recorded.site.cluster.nodes.iter().any(|node| node.delays.epilog > Seconds::ZERO);
    let (gap, without_epilog) = (shortest(recorded)?, shortest(simulated).unwrap_or(OF_SCHEDULER));
    (!is_stated && gap > without_epilog + OF_SCHEDULER).then_some(gap)
}
