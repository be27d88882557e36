//! Runs a site's `job_submit.lua` on submissions (job_submit_plugins.html).

use crate::base::Result;
mod descriptor;
mod sandbox;

use std::path::Path;

use rustc_hash::FxHashMap;

use self::descriptor::{Descriptor, Submitter};
use self::sandbox::Sandbox;
use super::sbatch::JobOptions;
use crate::base::{Id, JobId, Origin, printable};
use crate::io::text;
use crate::model::{Ask, Directory, Site, SubmitScript, Trace};
use crate::settings::Notes;

pub fn read(path: &Path, notes: &mut Notes) -> Result<SubmitScript> {
    let script = SubmitScript { source: text::read(path, &mut notes.files)?, origin: Origin::file(path) };
    Sandbox::load(&script)?;
    Ok(script)
}

/// Changes or refuses each job as the script does. With `earlier`, only where the two scripts differ.
pub fn apply(script: &SubmitScript, earlier: Option<&SubmitScript>, site: &Site, trace: &mut Trace) -> Result<()> {
    let (sandbox, earlier) = (Sandbox::load(script)?, earlier.map(Sandbox::load).transpose()?);
    [&sandbox].into_iter().chain(&earlier).try_for_each(|sandbox| sandbox.describe(site))?;
    let (directory, mut requests) = (Directory::new(&site.accounts), FxHashMap::default());
    for id in trace.jobs.ids() {
        let ask = &trace.jobs[id].ask;
        // An array is one submission.
        if ask.array().is_some_and(|task| task.position > 0) {
            let Ask { request, account, time_limit, .. } = trace.jobs[JobId::at(id.index() - 1)].ask;
            let ask = &mut trace.jobs[id].ask;
            (ask.request, ask.account, ask.time_limit) = (request, account, time_limit);
            continue;
        } else if ask.is_inherited() {
            continue;
        }
        let mut options = JobOptions::default();
        (options.request, options.time_limit) = (trace.requests[ask.request].clone(), ask.time_limit);
        options.account = ask.account.map(|account| trace.accounts[account].clone());
        let association = directory.find(&trace.users[ask.user], None, None).map(|id| &site.accounts.associations[id]);
        let submitted = Descriptor::of(&options, &Submitter { site, trace, job: id, association });
        let unix_time = (trace.jobs[id].submit - trace.clock.epoch).0;
        let before =
            earlier.as_ref().map_or(Ok(Some(submitted.clone())), |earlier| earlier.submit(&submitted, unix_time))?;
        match (before, sandbox.submit(&submitted, unix_time)?) {
            (None, None) => continue,
            (Some(_), None) => options.request.is_refused = true,
            (before, Some(after)) => {
                after.change(before.as_ref().unwrap_or(&submitted), &mut options).map_err(|fault| {
                    fault.within(&format!("for job {}", printable(&trace.id_of(id)))).at(&script.origin)
                })?
            }
        }
        let account = options
            .account
            .map(|name| trace.accounts.id_where(|known| *known == name).unwrap_or_else(|| trace.accounts.push(name)));
        let ask = &mut trace.jobs[id].ask;
        (ask.account, ask.time_limit) = (account, options.time_limit);
        if options.request != trace.requests[ask.request] {
            ask.request =
                *requests.entry(options.request).or_insert_with_key(|request| trace.requests.push(request.clone()));
        }
    }
    Ok(())
}
