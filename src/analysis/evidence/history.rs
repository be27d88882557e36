//! Who held what and who was waiting, in the recording or in the twin's replay of it.

use std::collections::BTreeMap;
use std::ops::Range;

use super::levels::Levels;
use super::stated_limits;
use super::stay::{Amounts, RecordedAttempt};
use crate::base::{IdVec, JobId, NodeId, NodeListId, PartitionId, SimTime};
use crate::model::{Cause, Cluster, GresRequest, Holding, Recording, Resources, Run, Site};

/// What some nodes have, and how much of it was in use.
pub struct Pool {
    pub capacity: Amounts,
    pub in_use: [Levels; 3],
}

impl Pool {
    fn new(capacity: Amounts, held: &[(Range<SimTime>, Amounts)]) -> Self {
        let levels =
            |resource: usize| Levels::of(held.iter().map(|(during, amounts)| (during.clone(), amounts[resource])));
        Self { capacity, in_use: [0, 1, 2].map(levels) }
    }

    pub fn has_room(&self, wanted: Amounts, time: SimTime) -> bool {
        (0..3)
            .all(|resource| self.in_use[resource].at(time).saturating_add(wanted[resource]) <= self.capacity[resource])
    }
}

pub struct History<'a> {
    pub site: &'a Site,
    pub window: Range<SimTime>,
    /// By user, and then by start.
    pub jobs: Vec<RecordedAttempt>,
    /// Each with the jobs of the partitions that share its nodes.
    pub partitions: IdVec<PartitionId, Pool>,
    /// Empty if the recording has no node names.
    pub nodes: IdVec<NodeId, Pool>,
    /// Nodes with the same number are alike, and can run the same jobs.
    pub kinds: IdVec<NodeId, usize>,
}

fn capacity(site: &Site, node: NodeId) -> Amounts {
    let node = &site.cluster.nodes[node];
    [node.usual_devices().count() as u64, node.cpus().into(), node.memory.0]
}

fn kinds(cluster: &Cluster) -> IdVec<NodeId, usize> {
    let mut kinds = BTreeMap::new();
    cluster.nodes.map(|node| {
        let gpus: Vec<_> = node.layout.by_type.iter().map(|&(gpu_type, devices)| (gpu_type, devices.len())).collect();
        let next = kinds.len();
        *kinds.entry((node.cpus(), node.memory, gpus, node.features.clone())).or_insert(next)
    })
}

impl<'a> History<'a> {
    /// The recording, and then the twin's replay with no more known of it than the recording shows.
    pub fn recorded_and_simulated(
        run: Run<'a>,
        recording: &Recording,
        lists: &IdVec<NodeListId, Vec<NodeId>>,
        window: &Range<SimTime>,
    ) -> [Self; 2] {
        let (has_names, has_gpus) = (lists.iter().any(|list| !list.is_empty()), recording.has_gpus());
        let (mut recorded, mut simulated) = (Vec::new(), Vec::new());
        for (job, row) in recording.jobs.entries() {
            let Some(stay) = recorded_stay(run, recording, job, has_gpus) else { continue };
            let attempt = run.ledger.last_attempt(job);
            let holdings = attempt.filter(|_| has_names).map_or(&[][..], |attempt| run.ledger.holdings_of(attempt));
            let left_queue = if row.start.is_some() { window.end } else { stay.end };
            let (start, end) = attempt.map_or((left_queue, left_queue), |attempt| (attempt.start, attempt.end));
            simulated.push(RecordedAttempt {
                start,
                end,
                nodes: holdings.iter().map(|held| held.node).collect(),
                ..stay.clone()
            });
            recorded.push(RecordedAttempt { nodes: row.nodes.map_or(&[][..], |list| &lists[list]).into(), ..stay });
        }
        [recorded, simulated].map(|mut jobs| {
            jobs.retain(|job| job.eligible < window.end && job.end > window.start);
            jobs.sort_by_key(|job| (job.user, job.start));
            stated_limits::mark_explained(run, recording, &mut jobs);
            Self::new(run.site, jobs, has_names, window)
        })
    }

    fn new(site: &'a Site, jobs: Vec<RecordedAttempt>, has_names: bool, window: &Range<SimTime>) -> Self {
        let partitions = site.partitions.map(|partition| {
            let is_near = site.partitions.map(|other| other.nodes.meets(&partition.nodes));
            let near = jobs.iter().filter(|job| is_near[job.charged_to.partition]);
            let total = |resource: usize| partition.nodes.iter().map(|node| capacity(site, node)[resource]).sum();
            Pool::new([0, 1, 2].map(total), &near.map(|job| (job.running(), job.amounts)).collect::<Vec<_>>())
        });
        let mut on_node = site.cluster.nodes.map(|_| Vec::new());
        for job in &jobs {
            job.nodes.iter().for_each(|&node| on_node[node].push((job.running(), job.on_each_node())));
        }
        let nodes = on_node.entries().filter(|_| has_names).map(|(node, held)| Pool::new(capacity(site, node), held));
        Self { site, window: window.clone(), partitions, nodes: nodes.collect(), kinds: kinds(&site.cluster), jobs }
    }

    pub fn by_user(&self) -> impl Iterator<Item = &[RecordedAttempt]> {
        self.jobs.chunk_by(|a, b| a.user == b.user)
    }
}

/// Without its nodes. `None` for a job that the twin refused, whose partition and account are then not settled.
fn recorded_stay(
    Run { site, trace, ledger }: Run,
    recording: &Recording,
    job: JobId,
    has_gpus: bool,
) -> Option<RecordedAttempt> {
    let (ask, row, charged_to) = (&trace.jobs[job].ask, &recording.jobs[job], ledger.jobs[job].charged_to?);
    let (request, held) = (&trace.requests[ask.request], &recording.allocations[row.held]);
    let in_twin = ledger.last_attempt(job).map_or(&[][..], |attempt| ledger.holdings_of(attempt));
    let twin_total = |amount: fn(&Holding) -> u64| in_twin.iter().map(amount).sum::<u64>();
    let shares_gpus = request.resources.gres.iter().any(GresRequest::is_shared);
    // Where the row does not say what a job held, the twin's allocation stands in.
    let amounts = [
        if has_gpus && !shares_gpus { held.gpus() } else { twin_total(|held| held.devices.len().into()) },
        held.cpus.map_or_else(|| twin_total(|held| held.cpus.into()), u64::from),
        held.memory.filter(|_| site.policy.selection.tracks_memory).unwrap_or_default().0,
    ];
    let waited = |wanted: fn(Cause) -> bool| {
        let delays = ledger.delays_of(job).iter().filter(|delay| delay.is_wait && wanted(delay.cause));
        delays.map(|delay| delay.length.0).sum::<i64>()
    };
    let Resources { nodelist, exclude, .. } = &request.resources;
    let left_queue = row.end.min(recording.ends);
    Some(RecordedAttempt {
        job,
        user: ask.user,
        charged_to,
        held: row.held,
        eligible: row.eligible,
        start: row.start.unwrap_or(left_queue),
        end: if row.start.is_some() { row.end } else { left_queue },
        node_count: held.nodes,
        nodes: Default::default(),
        amounts,
        is_explained: 2 * waited(|cause| matches!(cause, Cause::Limit(_) | Cause::Reservation)) > waited(|_| true)
            || request.reservation.is_some()
            || !nodelist.is_empty()
            || !exclude.is_empty(),
    })
}
