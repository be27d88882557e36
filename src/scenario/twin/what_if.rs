//! Fits a recording to the site that is simulated, which may differ from the one that it ran on.

use rustc_hash::FxHashMap;

use super::node_lists;
use super::rebuild::Rebuilder;
use super::requests::{partition_of, rebuild_all};
use crate::base::{NodeSet, Origin, PartitionId, RequestId, SimTime, quoted};
use crate::formats::traces::file::{SubmissionLimits, TraceFile, Twin};
use crate::model::{Exemption, Outage, OutageKind, Outcome, Request, Site, Trace};
use crate::sched;
use crate::settings::Notes;

pub fn apply(file: &mut TraceFile, site: &mut Site, origin: &Origin, notes: &mut Notes) {
    // Only sacct's rows have requests to rebuild.
    let Some(recording) = file.trace.recording.as_ref().filter(|_| !file.row_requests.is_empty()) else { return };
    match file.twin.take() {
        Some(twin) => {
            reopen_nodes(&twin, site, file.trace.known_until().is_some());
            site.policy.counts_submissions = twin.submission_limits != Some(SubmissionLimits::of(site));
            fall_back_on_what_was_asked(file, &twin, site);
        }
        None if site.cluster.nodes.is_empty() => {}
        None => {
            let lists = node_lists(recording, &site.cluster);
            let own_nodes = NodeSet::of(site.cluster.nodes.len(), lists.iter().flatten().flatten().copied());
            rebuild_all(&mut file.trace, &file.row_requests, (site, false), &lists, own_nodes);
        }
    }
    bill_as_first_run(file, site);
    drop_unknown_names(&mut file.trace, site, origin, notes);
    forbid_requeues(&mut file.trace);
    warn_of_untracked_gpus(&file.trace, site, origin, notes);
}

/// A node that is drained today was in service for as long as jobs ran on it. At a past moment, only the events up
/// to then can say that it was drained.
fn reopen_nodes(twin: &Twin, site: &mut Site, is_past: bool) {
    for (name, last_end) in &twin.closed_later {
        if let Some(node) = site.cluster.node_named(name).filter(|&node| !site.cluster.nodes[node].in_service) {
            site.cluster.nodes[node].in_service = true;
            let nodes = NodeSet::of(site.cluster.nodes.len(), [node]);
            site.outages.extend((!is_past).then_some(Outage {
                nodes,
                during: *last_end..SimTime::NEVER,
                kind: OutageKind::Drain,
            }));
        }
    }
}

/// Where a what-if leaves no node that can give a job what it held, the job runs wherever its own request allows.
fn fall_back_on_what_was_asked(file: &mut TraceFile, twin: &Twin, site: &Site) {
    let Some(recording) = &file.trace.recording else { return };
    let mut rebuilder = Rebuilder::new(site, site.cluster.no_nodes(), recording.has_gpus());
    let mut is_placed = FxHashMap::default();
    for &(id, allocation) in &twin.sources {
        let (request, row) = (&mut file.trace.requests[id], &file.row_requests[allocation]);
        let named = request.partitions.iter().filter_map(|name| site.partition_named(name));
        let partitions: Vec<_> = named.chain(partition_of(site, row, request)).collect();
        let mut can_place = |&partition: &PartitionId| {
            let key = (partition, request.resources.clone());
            *is_placed.entry(key).or_insert_with(|| rebuilder.can_place_in_service(partition, &request.resources))
        };
        if !partitions.iter().any(&mut can_place) {
            let held = &recording.allocations[allocation];
            let as_asked = partitions.iter().find_map(|&partition| rebuilder.on_other_hardware(row, held, partition));
            request.resources = as_asked.unwrap_or_else(|| row.forms(held).likeliest());
        }
    }
}

/// Before 26.05 a requeued job is billed for its first allocation, here under this site's weights.
fn bill_as_first_run(file: &mut TraceFile, site: &Site) {
    let Some(recording) = &file.trace.recording else { return };
    for &(job, first) in &file.billed_as_first {
        let row = &file.row_requests[first];
        let partition = partition_of(site, row, &file.trace.requests[row.likeliest]);
        let billing = sched::count_recorded(site, partition, &recording.allocations[first]).1;
        file.trace.jobs[job].ask.inheritance_mut().first_billing = Some(billing);
    }
}

fn drop_unknown_names(trace: &mut Trace, site: &Site, origin: &Origin, notes: &mut Notes) {
    let mut unknown_reservation = None;
    let mut needs_exemption = trace.requests.map(|_| false);
    for (request, needs_exemption) in trace.requests.iter_mut().zip(needs_exemption.iter_mut()) {
        let exists = |name: &String| site.cluster.node_named(name).is_some();
        request.resources.exclude.retain(exists);
        request.resources.nodelist.retain(exists);
        if request.partitions.iter().any(|name| site.partition_named(name).is_some()) {
            request.partitions.retain(|name| site.partition_named(name).is_some());
        }
        let is_unknown = |name: &mut String| site.reservations.iter().all(|known| known.name != *name);
        if let Some(name) = request.reservation.take_if(is_unknown) {
            let mut partitions = request.partitions.iter().filter_map(|name| site.partition_named(name));
            let qos = request.qos.as_ref().and_then(|name| site.accounts.qos_named(name));
            *needs_exemption = partitions.any(|id| site.partitions[id].requires_reservation)
                || qos.is_some_and(|id| site.accounts.qos[id].flags.requires_reservation);
            unknown_reservation = Some(name);
        }
    }
    let Some(name) = unknown_reservation else { return };
    for job in trace.jobs.iter_mut().filter(|job| needs_exemption[job.ask.request]) {
        job.ask.inheritance_mut().exemption = job.ask.exemption().max(Exemption::JobLimits);
    }
    let cause = format!(
        "some jobs ran in reservations that no file describes, such as {}, and here they run outside",
        quoted(&name)
    );
    notes.warn(origin.problem(cause, "export the reservations with gresim snapshot, or add [reservation.NAME]"));
}

/// If a job that was cut short ran again, the trace has that as a job of its own.
fn forbid_requeues(trace: &mut Trace) {
    let mut without_requeue = FxHashMap::default();
    for job in trace.jobs.iter_mut().filter(|job| matches!(job.work.exit, Outcome::Preempted | Outcome::NodeFail)) {
        let (request, requests) = (&mut job.ask.request, &mut trace.requests);
        let copy = |&id: &RequestId| requests.push(Request { requeue: Some(false), ..requests[id].clone() });
        *request = *without_requeue.entry(*request).or_insert_with_key(copy);
    }
}

fn warn_of_untracked_gpus(trace: &Trace, site: &Site, origin: &Origin, notes: &mut Notes) {
    let takes_gpus = |request: &Request| !request.resources.gres.is_empty() || request.resources.exclusive.is_some();
    let gives_whole_nodes =
        site.policy.selection.whole_nodes || site.partitions.iter().any(|partition| partition.exclusive.is_some());
    if site.cluster.devices().next().is_some() && !gives_whole_nodes && !trace.requests.iter().any(takes_gpus) {
        let cause = "no job in it has a GPU, though the site has some, so all are replayed without";
        let fix = "Slurm records GPUs only if AccountingStorageTRES has gres/gpu; until then, export SubmitLine";
        notes.warn(origin.problem(cause, fix));
    }
}
