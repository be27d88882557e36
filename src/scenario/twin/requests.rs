//! Gives every job of a recording its rebuilt request. Jobs that held the same on nodes that are alike share one.

use rustc_hash::FxHashMap;

use super::rebuild::{Fit, RanOn, Rebuilder};
use crate::base::{AllocationId, IdVec, JobId, NodeId, NodeListId, NodeSet, PartitionId, RequestId};
use crate::formats::traces::RowRequest;
use crate::model::{Job, Node, Recorded, Request, Site, Trace};

/// The nodes of each of a recording's lists. `None` for a list with a node that the site lacks.
pub type NodeLists = IdVec<NodeListId, Option<Vec<NodeId>>>;

#[derive(Default)]
pub struct Rebuilt {
    /// Each new request, with an allocation that it was made from.
    pub sources: Vec<(RequestId, AllocationId)>,
    /// The jobs that ran and whose requests do not come to what they held.
    pub misfits: Vec<(JobId, Fit)>,
}

/// A number for each list, which two lists share if their nodes are alike and in the same partitions.
fn kinds_of_lists(site: &Site, lists: &NodeLists) -> IdVec<NodeListId, Option<usize>> {
    let (mut kinds, mut lists_of_kinds) = (FxHashMap::default(), FxHashMap::default());
    let kind_of = |(id, node): (NodeId, &Node)| {
        let partitions: Vec<_> = site.partitions.iter().map(|partition| partition.nodes.contains(id)).collect();
        let devices: Vec<_> =
            node.devices.iter().map(|device| (device.gpu_type, device.sockets, device.shares)).collect();
        let kind =
            (node.socket_cores.clone(), node.cpus_per_core, node.memory, node.features.clone(), devices, partitions);
        let next = kinds.len();
        *kinds.entry(kind).or_insert(next)
    };
    let kinds: IdVec<NodeId, _> = site.cluster.nodes.entries().map(kind_of).collect();
    lists.map(|nodes| {
        let mut list: Vec<_> = nodes.as_ref()?.iter().map(|&node| kinds[node]).collect();
        list.sort_unstable();
        let next = lists_of_kinds.len();
        Some(*lists_of_kinds.entry(list).or_insert(next))
    })
}

pub fn partition_of(site: &Site, row: &RowRequest, request: &Request) -> Option<PartitionId> {
    let mut names = row.partition.iter().chain(&request.partitions).peekable();
    if names.peek().is_none() { site.default_partition } else { names.find_map(|name| site.partition_named(name)) }
}

/// `own_nodes` are those that the history had. With `is_own_site`, a job whose nodes have since left its partition, and
/// that nothing else there can hold, follows them.
pub fn rebuild_all(
    trace: &mut Trace,
    rows: &IdVec<AllocationId, RowRequest>,
    (site, is_own_site): (&Site, bool),
    lists: &NodeLists,
    own_nodes: NodeSet,
) -> Rebuilt {
    let (Trace { jobs, requests, recording: Some(recording), .. }, mut all) = (trace, Rebuilt::default()) else {
        return Rebuilt::default();
    };
    let (mut rebuilder, kinds) = (Rebuilder::new(site, own_nodes, recording.has_gpus()), kinds_of_lists(site, lists));
    let (mut known, mut interned) = (FxHashMap::default(), FxHashMap::default());
    let mut rebuild = |recorded: &Recorded| {
        let (row, held) = (&rows[recorded.held], &recording.allocations[recorded.held]);
        if row.is_complete {
            return (row.likeliest, Fit::Unchecked);
        }
        let mut request = requests[row.likeliest].clone();
        let listed = recorded.nodes.map(|list| lists[list].as_ref().filter(|nodes| nodes.len() == held.nodes as usize));
        let nodes = listed.flatten().map(|nodes| NodeSet::of(site.cluster.nodes.len(), nodes.iter().copied()));
        let named = partition_of(site, row, &request);
        let has_its_nodes =
            |id: &PartitionId| nodes.as_ref().is_some_and(|nodes| nodes.is_within(&site.partitions[*id].nodes));
        let others = site.default_partition.into_iter().chain(site.partitions.ids()).filter(|_| is_own_site);
        let with_its_nodes = named.into_iter().chain(others).find(has_its_nodes);
        let Some(partition) = with_its_nodes.or(named) else { return (row.likeliest, Fit::Unchecked) };
        let ran_on = match (nodes.as_ref().filter(|_| with_its_nodes.is_some()), listed) {
            (Some(nodes), _) => RanOn::Nodes(nodes),
            (None, None) if is_own_site || recorded.start.is_none() => RanOn::Unknown,
            _ => RanOn::OtherHardware,
        };
        let (fit, Some(resources)) = rebuilder.rebuild(row, held, partition, ran_on) else {
            return (row.likeliest, if matches!(ran_on, RanOn::OtherHardware) { Fit::Unchecked } else { Fit::None });
        };
        if named != Some(partition)
            && (row.partition.is_none() || named.is_none_or(|named| !rebuilder.can_place(named, &resources)))
        {
            request.partitions = vec![site.partitions[partition].name.clone()];
        }
        request.resources = resources;
        let id = *interned.entry(request).or_insert_with_key(|request| {
            all.sources.push((requests.push(request.clone()), recorded.held));
            all.sources[all.sources.len() - 1].0
        });
        (id, fit)
    };
    let mut misfits = Vec::new();
    for (job, recorded) in recording.jobs.entries() {
        let key = (recorded.held, recorded.nodes.map(|list| kinds[list]), recorded.start.is_some());
        let (request, fit) = *known.entry(key).or_insert_with(|| rebuild(recorded));
        jobs[job].ask.request = request;
        misfits.extend((fit < Fit::WhenIdle && recorded.start.is_some()).then_some((job, fit)));
    }
    split_arrays(jobs);
    Rebuilt { misfits, ..all }
}

/// The tasks of an array wait as one, so they are parted where their requests have come to differ.
fn split_arrays(jobs: &mut [Job]) {
    let same_part =
        |a: &Job, b: &Job| b.ask.array().is_some_and(|task| task.position > 0) && a.ask.request == b.ask.request;
    for tasks in jobs.chunk_by_mut(same_part) {
        let task_count = tasks.len() as u32;
        for (position, job) in (0..).zip(tasks) {
            if let Some(task) = job.ask.conditions.as_mut().and_then(|conditions| conditions.array.as_mut()) {
                (task.position, task.task_count) = (position, task_count);
            }
        }
    }
}
