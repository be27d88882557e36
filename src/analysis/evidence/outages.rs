//! Nodes that were evidently down: they ran nothing while jobs that they could have run were waiting.

use std::collections::BTreeMap;
use std::ops::Range;

use super::{Pool, Ran, levels, overlap, stretches};
use crate::analysis::gpu_hours::closures;
use crate::model::{IdVec, Node, NodeId, NodeListId, PartitionId, Seconds, SimTime, Site};

/// A node can stand idle for less than this for many innocent reasons.
const LEAST_WITNESSED: Seconds = Seconds(2 * 3600);

#[derive(Clone, Debug)]
pub struct Absence {
    pub nodes: Vec<NodeId>,
    pub during: Range<SimTime>,
    /// False if the recording has no node names, and these stand for as many others.
    pub are_named: bool,
}

fn waiting_times<'a>(witnesses: impl Iterator<Item = &'a Ran>) -> Vec<Range<SimTime>> {
    stretches(&levels(witnesses.map(|job| (job.eligible..job.start, 1))), |level| level > 0)
}

pub(super) fn find(
    site: &Site,
    jobs: &[Ran],
    witnesses: &[Ran],
    pools: &IdVec<PartitionId, Pool>,
    nodes: &IdVec<NodeListId, Vec<NodeId>>,
    window: &Range<SimTime>,
) -> Vec<Absence> {
    let mut absences = match nodes.iter().any(|list| !list.is_empty()) {
        true => by_name(site, jobs, witnesses, nodes, window),
        false => by_count(site, jobs, witnesses, pools, window),
    };
    absences.sort_by_key(|absence| absence.during.start);
    absences
}

fn is_known(site: &Site, node: NodeId, during: &Range<SimTime>) -> bool {
    let closed =
        stretches(&levels(closures(site, node, during).into_iter().flatten().map(|span| (span, 1))), |level| level > 0);
    overlap(&closed, during) * 2 > during.end - during.start
}

/// Nodes that are alike can run the same jobs.
fn kind(node: &Node) -> impl Ord {
    (
        node.cpus(),
        node.memory,
        node.layout.by_type.iter().map(|&(kind, devices)| (kind, devices.len())).collect::<Vec<_>>(),
        node.features.clone(),
    )
}

fn by_name(
    site: &Site,
    jobs: &[Ran],
    witnesses: &[Ran],
    lists: &IdVec<NodeListId, Vec<NodeId>>,
    window: &Range<SimTime>,
) -> Vec<Absence> {
    let (all, nodes_of) = (&site.cluster.nodes, |job: &Ran| job.node_list.map_or(&[][..], |list| &lists[list]));
    let (mut on_node, mut by_place) = (all.map(|_| Vec::new()), BTreeMap::<_, Vec<_>>::new());
    jobs.iter().for_each(|job| nodes_of(job).iter().for_each(|&node| on_node[node].push(job)));
    for job in witnesses {
        nodes_of(job)
            .first()
            .inspect(|&&node| by_place.entry((job.partition, kind(&all[node]))).or_default().push(job));
    }
    let wanted: BTreeMap<_, _> =
        by_place.into_iter().map(|(place, jobs)| (place, waiting_times(jobs.into_iter()))).collect();
    let mut absences = Vec::new();
    for (id, own) in all.ids().zip(on_node.iter_mut()) {
        let partitions = site.partitions.entries().filter(|(_, partition)| partition.nodes.contains(id));
        let wanted: Vec<_> = partitions.filter_map(|(partition, _)| wanted.get(&(partition, kind(&all[id])))).collect();
        own.sort_by_key(|job| job.start);
        let mut idle_since = window.start;
        for next in own.iter().map(Some).chain([None]) {
            let during = idle_since..next.map_or(window.end, |job| job.start);
            idle_since = idle_since.max(next.map_or(window.end, |job| job.end));
            let was_planned = next.is_some_and(|job| job.nodes > 1 && job.eligible <= during.start + LEAST_WITNESSED);
            let is_witnessed = |waiting: &&Vec<_>| {
                overlap(waiting, &during) >= LEAST_WITNESSED.max(Seconds((during.end - during.start).0 / 4))
            };
            if during.end - during.start >= LEAST_WITNESSED
                && !was_planned
                && wanted.iter().any(is_witnessed)
                && !is_known(site, id, &during)
            {
                absences.push(Absence { nodes: vec![id], during, are_named: true });
            }
        }
    }
    absences
}

/// Day by day, the nodes' worth by which the busiest moment fell short of the partition's size.
fn by_count(
    site: &Site,
    jobs: &[Ran],
    witnesses: &[Ran],
    pools: &IdVec<PartitionId, Pool>,
    window: &Range<SimTime>,
) -> Vec<Absence> {
    let (mut absences, mut covered) = (Vec::<Absence>::new(), site.cluster.no_nodes());
    let mut largest_first: Vec<_> = site.partitions.entries().collect();
    largest_first.sort_by_key(|(_, partition)| std::cmp::Reverse(partition.nodes.len()));
    for (id, partition) in largest_first {
        if partition.nodes.meets(&covered) || pools[id].capacity == 0 {
            continue;
        }
        covered.add_all(&partition.nodes);
        let (pool, count) = (&pools[id], partition.nodes.len());
        let wanted = waiting_times(witnesses.iter().filter(|job| job.partition == id));
        // Backfill empties much of a partition for such a job.
        let draining =
            waiting_times(jobs.iter().filter(|job| job.partition == id && job.nodes > 1 && job.nodes * 2 > count));
        let days =
            (0..).map(|day| window.start + Seconds::DAY * day).take_while(|&start| start + Seconds::DAY <= window.end);
        for day in days.map(|start| start..start + Seconds::DAY) {
            let [first, last] =
                [day.start, day.end].map(|time| pool.in_use.partition_point(|&(since, _)| since < time));
            let peak =
                pool.in_use[first..last].iter().map(|&(_, level)| level).fold(pool.in_use_at(day.start), u64::max);
            let unused = pool.capacity.saturating_sub(peak) * u64::from(count) / pool.capacity;
            if unused == 0 || overlap(&wanted, &day) * 2 < Seconds::DAY || overlap(&draining, &day) > Seconds::ZERO {
                continue;
            }
            let open: Vec<_> = partition.nodes.iter().filter(|&node| !is_known(site, node, &day)).collect();
            let nodes = open[(count as usize - unused as usize).min(open.len())..].to_vec();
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
