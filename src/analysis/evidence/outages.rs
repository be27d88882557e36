//! Nodes that were evidently down: they ran nothing while jobs that they could have run were waiting.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use super::history::History;
use super::levels::Stretches;
use super::stay::{REAL_WAIT, RecordedAttempt};
use crate::analysis::gpu_hours::closures;
use crate::base::{NodeId, PartitionId, Seconds, SimTime};
use crate::model::Site;

/// A node can stand idle for less than this for many innocent reasons.
const LEAST_WITNESSED: Seconds = Seconds(2 * 3600);
/// Fewer jobs that did without an idle node could be chance.
const LEAST_JOBS: usize = 3;

#[derive(Clone, Debug)]
pub struct Absence {
    pub nodes: Vec<NodeId>,
    pub during: Range<SimTime>,
    /// False if the recording has no node names, and these stand for as many others.
    pub are_named: bool,
}

/// Whether the site's files already have the node down or reserved for most of this time.
pub(super) fn is_known(site: &Site, node: NodeId, during: &Range<SimTime>) -> bool {
    Stretches::covering(closures(site, node, during).into_iter().flatten()).overlap(during) * 2
        > during.end - during.start
}

/// A history, with the waits in it that only a lack of nodes can explain.
pub(super) type Witnessed<'a> = (&'a History<'a>, &'a [&'a RecordedAttempt]);

/// The twin has no outage that the files do not state, so what its own history shows is what a clean one can.
pub(super) fn find(recorded: Witnessed, simulated: Witnessed) -> Vec<Absence> {
    let mut absences = if recorded.0.nodes.is_empty() {
        by_count(recorded, simulated)
    } else {
        let innocent = idle_nodes(simulated).into_iter().map(|(_, witnessed)| witnessed).max().unwrap_or_default();
        let evident = idle_nodes(recorded).into_iter().filter(|&(_, witnessed)| witnessed > innocent * 2);
        evident.map(|(absence, _)| absence).collect()
    };
    absences.sort_by_key(|absence| absence.during.start);
    absences
}

/// The jobs that waited for one kind of node in some partitions.
struct Queue<'a> {
    witnesses: Vec<&'a RecordedAttempt>,
    wanted: Stretches,
    /// Jobs of several nodes, for which backfill keeps nodes empty.
    wide: Vec<&'a RecordedAttempt>,
    wide_waiting: Stretches,
    /// A node is kept for a wide job until other jobs end, so not for many times as long as any job runs.
    longest_hold: Seconds,
}

impl<'a> Queue<'a> {
    fn of((history, witnesses): Witnessed<'a>, partitions: &[PartitionId], kind: usize) -> Self {
        let is_here = |job: &&RecordedAttempt| partitions.contains(&job.charged_to.partition);
        let ran_on_its_kind = |job: &&RecordedAttempt| job.nodes.iter().any(|&node| history.kinds[node] == kind);
        let witnesses: Vec<_> = witnesses.iter().copied().filter(is_here).filter(ran_on_its_kind).collect();
        let wide: Vec<_> = history.jobs.iter().filter(|job| job.node_count > 1).filter(is_here).collect();
        let waiting = |jobs: &[&RecordedAttempt]| Stretches::covering(jobs.iter().map(|job| job.waiting()));
        let longest_run = history.jobs.iter().map(|job| job.end - job.start).max().unwrap_or_default();
        Self {
            wanted: waiting(&witnesses),
            wide_waiting: waiting(&wide),
            longest_hold: longest_run * 3,
            witnesses,
            wide,
        }
    }

    /// For how long jobs waited in `idle` while the node cannot have been kept for a wide job. It was not being kept
    /// once the wide jobs that were waiting at first have gone, and several more have waited and started without it.
    fn time_witnessed(&self, idle: &Range<SimTime>, history: &History, kind: usize) -> Seconds {
        let holders = self.wide.iter().filter(|job| job.eligible <= idle.start + REAL_WAIT);
        let released = holders.map(|job| job.start).fold(idle.start, SimTime::max);
        let did_without = self.wide.iter().filter(|job| {
            job.waited_and_ran()
                && !job.is_explained
                && released < job.start
                && job.start < idle.end
                && job.nodes.iter().all(|&node| history.kinds[node] == kind)
        });
        if did_without.count() >= LEAST_JOBS {
            return self.wanted.overlap(idle);
        }
        let unkept = |part: Range<SimTime>| part.end - part.start - self.wide_waiting.overlap(&part);
        self.wanted.within(idle).map(unkept).fold(Seconds::ZERO, |sum, part| sum + part)
    }

    /// One user's jobs may all wait for a node of their choice, or for each other, with no sign of it in sacct.
    fn has_several_witnesses(&self, idle: &Range<SimTime>, history: &History) -> bool {
        let waited =
            self.witnesses.iter().filter(|job| job.start.min(idle.end) - job.eligible.max(idle.start) >= REAL_WAIT);
        let users: BTreeSet<_> = waited.clone().map(|job| job.user).collect();
        let is_alone = history.jobs.first().map(|job| job.user) == history.jobs.last().map(|job| job.user);
        waited.count() >= LEAST_JOBS && (users.len() > 1 || is_alone)
    }
}

/// Each time that a node stood idle beside waiting jobs, with how long they waited for it.
fn idle_nodes(witnessed @ (history, _): Witnessed) -> Vec<(Absence, Seconds)> {
    let (site, window) = (history.site, &history.window);
    let (mut on_node, mut queues, mut found) = (site.cluster.nodes.map(|_| Vec::new()), BTreeMap::new(), Vec::new());
    history.jobs.iter().for_each(|job| job.nodes.iter().for_each(|&node| on_node[node].push(job)));
    for (node, jobs) in site.cluster.nodes.ids().zip(on_node.iter_mut()) {
        let partitions: Vec<_> = site.partitions.ids().filter(|&id| site.partitions[id].nodes.contains(node)).collect();
        let kind = history.kinds[node];
        let queue = queues
            .entry((partitions, kind))
            .or_insert_with_key(|(partitions, _)| Queue::of(witnessed, partitions, kind));
        jobs.sort_by_key(|job| job.start);
        let mut idle_since = window.start;
        for next in jobs.iter().map(Some).chain([None]) {
            let during = idle_since..next.map_or(window.end, |job| job.start.min(window.end));
            idle_since = idle_since.max(next.map_or(window.end, |job| job.end));
            let least = LEAST_WITNESSED.max(Seconds((during.end - during.start).0 / 4));
            if during.end - during.start < least || queue.wanted.overlap(&during) < least {
                continue;
            }
            // While a wide job that then took the node was waiting, the node may have been kept for it.
            let unplanned = during.start
                ..next.filter(|job| job.node_count > 1).map_or(during.end, |job| job.eligible.min(during.end));
            let time_witnessed =
                queue.time_witnessed(&unplanned, history, kind).max(queue.wanted.overlap(&during) - queue.longest_hold);
            if time_witnessed >= LEAST_WITNESSED
                && queue.has_several_witnesses(&during, history)
                && !is_known(site, node, &during)
            {
                found.push((Absence { nodes: vec![node], during, are_named: true }, time_witnessed));
            }
        }
    }
    found
}

/// For each whole day on which jobs waited most of the time, the nodes' worth that even its busiest moment left unused.
fn unused_by_day((history, witnesses): Witnessed, id: PartitionId) -> Vec<(Range<SimTime>, u32)> {
    let (pool, count, window) = (&history.partitions[id], history.site.partitions[id].nodes.len(), &history.window);
    let wanted =
        Stretches::covering(witnesses.iter().filter(|job| job.charged_to.partition == id).map(|job| job.waiting()));
    let wide: Vec<_> = history.jobs.iter().filter(|job| job.charged_to.partition == id && job.node_count > 1).collect();
    let days =
        (0..).map(|day| window.start + Seconds::DAY * day).take_while(|&start| start + Seconds::DAY <= window.end);
    let days = days.map(|start| start..start + Seconds::DAY).filter(|day| wanted.overlap(day) * 2 >= Seconds::DAY);
    days.map(|day| {
        let unused = |resource: usize| {
            let spare = pool.capacity[resource].saturating_sub(pool.in_use[resource].peak(&day));
            spare.saturating_mul(count.into()).checked_div(pool.capacity[resource])
        };
        // Backfill may have kept nodes all day for a job that waited through it, or for one of most of the partition.
        let may_have_kept = |job: &&&RecordedAttempt| {
            let waited = job.start.min(day.end) - job.eligible.max(day.start);
            waited * 2 > Seconds::DAY || (waited > Seconds::ZERO && job.node_count * 2 > count)
        };
        let kept = wide.iter().filter(may_have_kept).map(|job| job.node_count - 1).max().unwrap_or(0);
        let unused = ((0..3).filter_map(unused).min().unwrap_or(0) as u32).saturating_sub(kept);
        (day, unused)
    })
    .collect()
}

fn by_count(recorded: Witnessed, simulated: Witnessed) -> Vec<Absence> {
    let site = recorded.0.site;
    let (mut absences, mut covered) = (Vec::<Absence>::new(), site.cluster.no_nodes());
    let mut largest_first: Vec<_> = site.partitions.entries().collect();
    largest_first.sort_by_key(|(_, partition)| std::cmp::Reverse(partition.nodes.len()));
    for (id, partition) in largest_first {
        if partition.nodes.meets(&covered) {
            continue;
        }
        covered.add_all(&partition.nodes);
        // Totals do not show GPUs that were stranded or scattered, but the twin's own days show how many that leaves.
        let innocent = unused_by_day(simulated, id).into_iter().map(|(_, unused)| unused).max().unwrap_or(0);
        for (day, unused) in unused_by_day(recorded, id).into_iter().filter(|&(_, unused)| unused > 2 * innocent) {
            let open: Vec<_> = partition.nodes.iter().filter(|&node| !is_known(site, node, &day)).collect();
            let nodes = open[((partition.nodes.len() - (unused - innocent)) as usize).min(open.len())..].to_vec();
            match absences.last_mut().filter(|last| last.during.end == day.start && last.nodes == nodes) {
                Some(last) => last.during.end = day.end,
                None => {
                    absences.extend((!nodes.is_empty()).then_some(Absence { nodes, during: day, are_named: false }))
                }
            }
        }
    }
    absences
}
