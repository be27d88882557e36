//! Lays a recording beside the site that it ran on, so that the replay holds what the record says was held.
//!
//! That site is the Slurm folder as its files have it. Whatever a scenario or `--set` changes is a what-if, and applies
//! to the jobs afterwards. So a time limit that an admin raised is let pass, and a MaxTime that a what-if lowers is not.

mod rebuild;
mod requests;
mod what_if;

use std::path::Path;

use rustc_hash::FxHashMap;

use self::rebuild::Fit;
use self::requests::{NodeLists, rebuild_all};
pub use self::what_if::apply;
use super::site::accounts::members_of;
use super::{implied, site, time_zone};
use crate::base::{AllocationId, IdVec, JobId, Origin, SimTime, quoted};
use crate::formats::traces::file::{SubmissionLimits, TraceFile, Twin};
use crate::formats::{hostlist, slurm, traces};
use crate::io::{InputFile, is_same_file};
use crate::model::{Ask, Cluster, Exemption, RecordedTres, Recording, Site, Trace};
use crate::sched::interface::Submission;
use crate::sched::{self, DryRun};
use crate::settings::Notes;
use crate::settings::tree::{Fields, Setting};

fn node_lists(recording: &Recording, cluster: &Cluster) -> NodeLists {
    recording.node_lists.map(|list| hostlist::expand(list).ok()?.iter().map(|name| cluster.node_named(name)).collect())
}

/// The site of the folder that `history` names, with nothing laid over it. `None` if its files do not make one.
fn site_of_folder(tree: &Setting, trace: &Trace, notes: &mut Notes) -> Option<Site> {
    let (folder, mut unheard) = (tree.get("history")?.as_text().ok()?, Notes::default());
    let mut files = slurm::read_folder(Path::new(&folder), &mut unheard).ok()?;
    ["slurm_version", "cards"]
        .into_iter()
        .filter_map(|key| tree.get(key))
        .for_each(|setting| files.put(setting.clone()));
    implied::infer_qos(&mut files, Some(trace), &mut unheard);
    let (calendar, members) = ((trace.clock, time_zone::dates(tree).ok()?), members_of(trace));
    let site = site::resolve(&mut Fields::of(&files).ok()?, calendar, &members, true, &mut unheard).ok()?;
    let is_new = |file: &&InputFile| !notes.files.iter().any(|known| is_same_file(&known.path, &file.path));
    let new_files: Vec<_> = unheard.files.iter().filter(is_new).cloned().collect();
    notes.files.extend(new_files);
    Some(site)
}

/// Does nothing unless the trace is sacct's recording and a Slurm folder has the nodes that it ran on.
pub fn check_against_own_site(tree: &Setting, file: &mut TraceFile, notes: &mut Notes) {
    let Some(recording) = file.trace.recording.as_ref().filter(|_| !file.row_requests.is_empty()) else { return };
    let Some(site) = site_of_folder(tree, &file.trace, notes) else { return };
    let lists = node_lists(recording, &site.cluster);
    if !lists.is_empty() && lists.iter().all(Option::is_none) {
        return;
    }
    let origin = &tree.get("trace").unwrap_or(tree).as_text().map_or(tree.origin.clone(), |path| Origin::named(&path));
    let closed_later = closed_later(recording, &site.cluster, &lists);
    let all_nodes = site.cluster.nodes_where(|_| true);
    let rebuilt = rebuild_all(&mut file.trace, &file.row_requests, (&site, true), &lists, all_nodes);
    let on_lost_nodes = file.trace.recording.iter().flat_map(|recording| recording.jobs.entries());
    let on_lost_nodes = on_lost_nodes.filter(|(_, job)| job.nodes.is_some_and(|list| lists[list].is_none()));
    let with_fit = |wanted| rebuilt.misfits.iter().filter(|&&(_, fit)| fit == wanted).map(|&(job, _)| job).collect();
    let changed = "if the nodes have changed since, replay only the time after that, with --from";
    let findings: [(Vec<_>, _, _); 5] = [
        (
            on_lost_nodes.map(|(job, _)| job).collect(),
            "ran on nodes that the site's files lack, and can run only on others",
            changed,
        ),
        (with_fit(Fit::None), "held GPUs that their nodes, as the files describe them, cannot give", changed),
        (
            with_fit(Fit::SameGpus),
            "held other cores or memory than their nodes, as the files describe them, can give",
            changed,
        ),
        (
            billed_otherwise(file, &site),
            "are billed differently from what Slurm recorded, since the replay uses today's TRESBillingWeights",
            "if the weights have changed since, set the old ones with --set",
        ),
        (
            exempt_forbidden_jobs(&mut file.trace, &site),
            "ran although the site's limits or access rules forbid that today, so the replay lets them run too",
            "if an admin made exceptions, there is nothing to do. To try a new limit on all jobs, give it with --set \
             or in a scenario",
        ),
    ];
    for (jobs, what, fix) in findings.into_iter().filter(|(jobs, ..)| !jobs.is_empty()) {
        let cause = format!(
            "some jobs {what}: {} of {}, such as {}",
            jobs.len(),
            file.trace.jobs.len(),
            quoted(&file.trace.id_of(jobs[0]))
        );
        notes.warn(origin.problem(cause, fix));
    }
    file.twin =
        Some(Twin { sources: rebuilt.sources, closed_later, submission_limits: Some(SubmissionLimits::of(&site)) });
}

fn closed_later(recording: &Recording, cluster: &Cluster, lists: &NodeLists) -> Vec<(String, SimTime)> {
    let mut last_ends = lists.map(|_| None);
    for (list, end) in recording.all().filter_map(|job| Some((job.start.and(job.nodes)?, job.end.min(recording.ends))))
    {
        last_ends[list] = last_ends[list].max(Some(end));
    }
    let mut by_node = cluster.nodes.map(|_| None);
    for (nodes, &end) in lists.iter().zip(last_ends.iter()) {
        nodes.iter().flatten().for_each(|&node| by_node[node] = by_node[node].max(end));
    }
    let closed = cluster.nodes.iter().zip(by_node.iter()).filter(|(node, _)| !node.in_service);
    closed.filter_map(|(node, end)| Some((node.name.clone(), (*end)?))).collect()
}

fn billed_otherwise(file: &TraceFile, site: &Site) -> Vec<JobId> {
    let Some(recording) = &file.trace.recording else { return Vec::new() };
    let differs = |(held, row): (&RecordedTres, &traces::RowRequest)| {
        let partition = requests::partition_of(site, row, &file.trace.requests[row.likeliest]);
        let by_weights = sched::count_recorded(site, partition, held).1;
        held.billing.is_some_and(|recorded| (recorded as f64 - by_weights).abs() >= 1.0)
    };
    let differs: IdVec<AllocationId, _> =
        recording.allocations.iter().zip(file.row_requests.iter()).map(differs).collect();
    let is_requeued = |job: JobId| file.billed_as_first.binary_search_by_key(&job, |&(job, _)| job).is_ok();
    let jobs = recording
        .jobs
        .entries()
        .filter(|&(job, recorded)| recorded.start.is_some() && differs[recorded.held] && !is_requeued(job));
    jobs.map(|(job, _)| job).collect()
}

/// Gives each job that ran the least exemption with which the site would start it, and lists those that need one.
fn exempt_forbidden_jobs(trace: &mut Trace, site: &Site) -> Vec<JobId> {
    let (mut dry_run, mut known, mut exempt) = (DryRun::new(site, trace.clock), FxHashMap::default(), Vec::new());
    let ran =
        trace.recording.iter().flat_map(|recording| recording.jobs.entries()).filter(|(_, job)| job.start.is_some());
    for (job, _) in ran {
        let ask = &trace.jobs[job].ask;
        let needed = known.entry((ask.user, ask.account, ask.request, ask.time_limit)).or_insert_with(|| {
            [Exemption::None, Exemption::JobLimits, Exemption::AllLimits].into_iter().find(|&exemption| {
                let mut alone = Ask { conditions: None, ..ask.clone() };
                alone.inheritance_mut().exemption = exemption;
                dry_run.obstacle(&Submission::of(trace, job, &alone)).is_none()
            })
        });
        exempt.extend(needed.filter(|&needed| needed > ask.exemption()).map(|needed| (job, needed)));
    }
    exempt.iter().for_each(|&(job, exemption)| trace.jobs[job].ask.inheritance_mut().exemption = exemption);
    exempt.into_iter().map(|(job, _)| job).collect()
}
