//! Applies a site's submit rules to a request.

use std::borrow::Cow;

use crate::base::Seconds;
use crate::model::{Exemption, GpuFilter, GresScope, JobFilter, Reason, Request, ShareKind, SubmitRule};
use crate::sched::interface::Submission;

pub struct Edited<'a> {
    pub request: Cow<'a, Request>,
    pub account: Option<&'a str>,
}

pub fn apply<'a>(rules: &'a [SubmitRule], submission: &Submission<'a>) -> Result<Edited<'a>, Reason> {
    if submission.request.is_refused {
        return Err(Reason::SubmitRule);
    }
    let mut edited = Edited { request: Cow::Borrowed(submission.request), account: submission.account };
    for rule in rules {
        if !matches(&rule.when, submission, &edited) {
            continue;
        }
        if rule.reject && submission.ask.exemption() == Exemption::None {
            return Err(Reason::SubmitRule);
        }
        if let Some(gpu_type) = &rule.gpu_type {
            let gpus = edited.request.to_mut().resources.gres.iter_mut().filter(|gres| gres.is_gpu());
            gpus.filter(|gres| gres.kind.is_none()).for_each(|gres| gres.kind = Some(gpu_type.clone()));
        }
        if !rule.partitions.is_empty() {
            edited.request.to_mut().partitions.clone_from(&rule.partitions);
        }
        if rule.qos.is_some() {
            edited.request.to_mut().qos.clone_from(&rule.qos);
        }
        edited.account = rule.account.as_deref().or(edited.account);
    }
    Ok(edited)
}

fn matches(filter: &JobFilter, submission: &Submission, edited: &Edited) -> bool {
    let listed = |list: &[String], named: &mut dyn Iterator<Item = &str>| {
        let mut named = named.peekable();
        let is_listed = |name: &str| list.iter().any(|entry| entry.eq_ignore_ascii_case(name));
        list.is_empty() || if named.peek().is_none() { is_listed("none") } else { named.any(is_listed) }
    };
    let (request, resources) = (&edited.request, &edited.request.resources);
    let gpus = || resources.gres.iter().filter(|gres| gres.is_gpu() && gres.count > 0);
    let shares = resources.gres.iter().any(|gres| ShareKind::named(&gres.name).is_some());
    let nodes = u64::from(resources.nodes.map_or(1, |nodes| nodes.min));
    let times = |per| match per {
        GresScope::Job => 1,
        GresScope::Node => nodes,
        GresScope::Socket => nodes * u64::from(resources.sockets_per_node.unwrap_or(1)),
        GresScope::Task => resources.tasks.map_or(nodes * u64::from(resources.tasks_per_node.unwrap_or(1)), u64::from),
    };
    let gpu_count = gpus().fold(0u64, |sum, gres| sum.saturating_add(gres.count.saturating_mul(times(gres.per))));
    let time = submission.ask.time_limit.unwrap_or(Seconds::UNLIMITED);
    listed(&filter.users, &mut [submission.user].into_iter())
        && listed(&filter.accounts, &mut edited.account.into_iter())
        && listed(&filter.partitions, &mut request.partitions.iter().map(String::as_str))
        && listed(&filter.qos, &mut request.qos.as_deref().into_iter())
        && listed(&filter.gpu_types, &mut gpus().filter_map(|gres| gres.kind.as_deref()))
        && filter.gpus.is_none_or(|kind| match kind {
            GpuFilter::None => gpu_count == 0 && !shares,
            GpuFilter::Any => gpu_count > 0,
            GpuFilter::Untyped => gpus().any(|gres| gres.kind.is_none()),
            GpuFilter::Typed => gpus().any(|gres| gres.kind.is_some()),
            GpuFilter::Shared => shares,
        })
        && (filter.min_gpus.unwrap_or(0)..=filter.max_gpus.unwrap_or(u64::MAX)).contains(&gpu_count)
        && (filter.min_time.unwrap_or_default()..=filter.max_time.unwrap_or(Seconds::UNLIMITED)).contains(&time)
}
