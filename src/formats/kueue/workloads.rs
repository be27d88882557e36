//! Workload objects, which Kueue makes for every kind of job. With their status they are a history.

use super::manifests::condition;
use super::pod_template::{self, MOST_PODS};
use super::words::{at, text_at};
use crate::base::{Result, Seconds, SimTime};
use crate::io::Dates;
use crate::model::{Outcome, Pods, TopologyRequest};
use crate::settings::Notes;
use crate::settings::tree::Setting;
use crate::settings::values::{boolean, count, whole};

/// The Job controller gathers its pods' events for this long, so a condition comes that much after what it tells of.
const STATUS_DELAY: Seconds = Seconds::ONE;

/// A Workload's last admission, as its conditions show it.
#[derive(Clone, Copy)]
pub(super) struct LastRun {
    pub start: SimTime,
    /// `None` if it is still running.
    pub end: Option<SimTime>,
    pub outcome: Outcome,
}

pub(super) fn instant(setting: Option<&Setting>) -> Result<Option<SimTime>> {
    setting.map(|setting| setting.parse(|text| Dates::default().instant(text).map(SimTime))).transpose()
}

/// `None` unless it is admitted, or was when it finished.
pub(super) fn last_run(workload: &Setting) -> Result<Option<LastRun>> {
    let since = |name| instant(condition(workload, name).and_then(|condition| condition.get("lastTransitionTime")));
    let Some(admitted) = since("Admitted")? else { return Ok(None) };
    let start = since("PodsReady")?.map_or(admitted, |ready| admitted.max(ready - STATUS_DELAY));
    let reason = condition(workload, "Finished").map(|finished| text_at(finished, &["reason"])).transpose()?.flatten();
    Ok(Some(LastRun {
        start,
        end: since("Finished")?.map(|finished| start.max(finished - STATUS_DELAY)),
        outcome: if reason.as_deref() == Some("Failed") { Outcome::Failed } else { Outcome::Completed },
    }))
}

fn topology_request(pod_set: &Setting) -> Result<Option<TopologyRequest>> {
    let field = |name| text_at(pod_set, &["topologyRequest", name]);
    let is_unconstrained =
        at(pod_set, &["topologyRequest", "unconstrained"]).map(|flag| flag.parse(boolean)).transpose()?;
    Ok(field("required")?
        .map(TopologyRequest::Required)
        .or(field("preferred")?.map(TopologyRequest::Preferred))
        .or((is_unconstrained == Some(true)).then_some(TopologyRequest::Unconstrained)))
}

pub(super) fn pods(workload: &Setting, notes: &mut Notes) -> Result<Pods> {
    let number = |table: &Setting, path: &[&str]| {
        at(table, path).map(|setting| setting.parse(|text| count(text, 0..=MOST_PODS))).transpose()
    };
    let signed = |key| {
        let range = i32::MIN.into()..=i32::MAX.into();
        at(workload, &["spec", key]).map(|setting| setting.parse(|text| whole(text, range))).transpose()
    };
    let mut pods = Pods {
        priority: signed("priority")?.map(|priority| priority as i32),
        max_exec_time: signed("maximumExecutionTimeSeconds")?.map(|seconds| Seconds(seconds.max(1))),
        ..Pods::default()
    };
    for pod_set in at(workload, &["spec", "podSets"]).into_iter().flat_map(Setting::items) {
        let mut set = pod_template::read(pod_set, notes)?;
        (set.count, set.min_count) = (number(pod_set, &["count"])?.unwrap_or(1), number(pod_set, &["minCount"])?);
        set.topology = topology_request(pod_set)?.or(set.topology);
        pods.priority_class = pods.priority_class.or(text_at(pod_set, &["template", "spec", "priorityClassName"])?);
        pods.sets.extend((set.count > 0).then_some(set));
    }
    Ok(pods)
}

/// The name of its WorkloadPriorityClass.
pub(super) fn priority_class(workload: &Setting) -> Result<Option<String>> {
    let source = text_at(workload, &["spec", "priorityClassRef", "kind"])?
        .or(text_at(workload, &["spec", "priorityClassSource"])?);
    let name = text_at(workload, &["spec", "priorityClassRef", "name"])?
        .or(text_at(workload, &["spec", "priorityClassName"])?);
    Ok(name.filter(|_| source.is_some_and(|source| source.to_lowercase().ends_with("workloadpriorityclass"))))
}
