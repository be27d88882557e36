//! What a site's rules of submission make of the work, and what a recording has been through already.

use std::collections::BTreeSet;
use std::path::Path;

use super::site::groups;
use crate::base::Result;
use crate::formats::{job_submit, slurm};
use crate::model::{Exclusive, JobFeatures, Population, Request, Site, Trace, Workload, copy_name};
use crate::settings::Notes;
use crate::settings::tree::{Fields, Setting};

/// `copies` is how many times over a recording's users may be drawn.
pub(super) fn allow_groups(
    tree: &Setting,
    site: &mut Site,
    trace: Option<&Trace>,
    copies: u32,
    notes: &mut Notes,
) -> Result<()> {
    let default = site.default_partition.map(|id| site.partitions[id].name.clone());
    let ran_in = trace.filter(|trace| trace.recording.is_some()).map(|trace| {
        move |partition: &str| {
            let asks_for_it = trace.requests.map(|request| {
                request
                    .partitions
                    .iter()
                    .chain(default.iter().filter(|_| request.partitions.is_empty()))
                    .any(|name| name == partition)
            });
            let users: BTreeSet<_> =
                trace.jobs.iter().filter(|job| asks_for_it[job.ask.request]).map(|job| job.ask.user).collect();
            users
                .into_iter()
                .flat_map(|user| (0..copies).map(move |copy| copy_name(&trace.users[user], copy)))
                .collect()
        }
    });
    groups::add(&mut Fields::of(tree)?, site, ran_in.as_ref().map(|ran_in| ran_in as _), notes)
}

/// Puts a trace through the site's script. A recorded job has been through its own site's script already, so it gets
/// only the changes that the present script makes differently.
pub(super) fn prepare(tree: &Setting, site: &mut Site, trace: &mut Trace, notes: &mut Notes) -> Result<()> {
    let is_recorded = trace.recording.is_some();
    let Some(script) = site.submit_script.take() else { return Ok(()) };
    let folder = tree.get("history").filter(|_| is_recorded).map(Setting::as_text).transpose()?;
    let path = folder.map(|folder| Path::new(&folder).join(slurm::SUBMIT_SCRIPT)).filter(|path| path.is_file());
    let earlier = path.map(|path| job_submit::read(&path, notes)).transpose()?;
    if earlier.as_ref().is_some_and(|earlier| earlier.source == script.source) {
        return Ok(());
    }
    job_submit::apply(&script, earlier.as_ref(), site, trace)
}

pub(super) fn features(site: &Site, workload: &Workload) -> JobFeatures {
    let is_by_user = |request: &Request| request.resources.exclusive == Some(Exclusive::User);
    match workload {
        Workload::Replay(trace) | Workload::Generate { source: Population::Recorded(trace, _), .. } => JobFeatures {
            exclusive_by_user: trace.requests.iter().any(is_by_user),
            heterogeneous: trace.jobs.iter().any(|job| job.ask.component().is_some()),
        },
        Workload::Generate { source: Population::Groups(groups), .. } => {
            let mut choices = groups.iter().flat_map(|group| &group.sizes).flat_map(|size| &size.choices);
            let script_may = site.submit_script.as_ref().is_some_and(|script| script.source.contains("shared"));
            JobFeatures {
                exclusive_by_user: script_may || choices.any(|choice| is_by_user(&choice.request)),
                heterogeneous: false,
            }
        }
    }
}
