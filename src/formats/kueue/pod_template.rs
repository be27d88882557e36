//! A pod template: what each pod asks for, and where it may go.

use super::words::{self, amounts, at, label_tests, labels, text_at};
use crate::base::Result;
use crate::formats::slurm::keys::unsupported;
use crate::model::{HOSTNAME_LABEL, LabelTest, PodSet, Requests, TopologyRequest, add_request, amount_of};
use crate::settings::Notes;
use crate::settings::tree::Setting;

pub(super) const MOST_PODS: u32 = 100_000;

/// A limit stands in for a missing request.
fn container_requests(container: &Setting) -> Result<Requests> {
    let mut requests = amounts(at(container, &["resources", "requests"]))?;
    for (name, limit) in amounts(at(container, &["resources", "limits"]))? {
        requests.extend(amount_of(&requests, &name).is_none().then_some((name, limit)));
    }
    Ok(requests)
}

/// Containers and sidecars add up. Any other init container runs first, beside only the sidecars before it.
fn pod_requests(spec: &Setting) -> Result<Requests> {
    let with = |mut total: Requests, container: &Setting| -> Result<Requests> {
        container_requests(container)?.iter().for_each(|(name, amount)| add_request(&mut total, name, *amount));
        Ok(total)
    };
    let (mut sidecars, mut at_start) = (Requests::new(), Requests::new());
    for container in spec.section("initContainers") {
        match container.get("restartPolicy") {
            Some(_) => sidecars = with(sidecars, container)?,
            None => at_start.extend(with(sidecars.clone(), container)?),
        }
    }
    let mut total = spec.section("containers").iter().try_fold(sidecars, with)?;
    for (name, amount) in at_start {
        let more = amount - amount_of(&total, &name).unwrap_or(0);
        add_request(&mut total, &name, more.max(0));
    }
    // The pod's own request replaces its containers' sum. Its own limit counts only where they ask for nothing.
    let of_pod = amounts(at(spec, &["resources", "requests"]))?;
    total.retain(|(name, _)| amount_of(&of_pod, name).is_none());
    for (name, amount) in container_requests(spec)? {
        total.extend(amount_of(&total, &name).is_none().then_some((name, amount)));
    }
    amounts(spec.get("overhead"))?.iter().for_each(|(name, amount)| add_request(&mut total, name, *amount));
    total.retain(|&(_, amount)| amount > 0);
    total.sort();
    Ok(total)
}

fn topology_request(template: &Setting) -> Result<Option<TopologyRequest>> {
    let annotation =
        |how: &str| text_at(template, &["metadata", "annotations", &format!("kueue.x-k8s.io/podset-{how}-topology")]);
    let is_unconstrained = annotation("unconstrained")?.is_some_and(|text| text.eq_ignore_ascii_case("true"));
    Ok(annotation("required")?
        .map(TopologyRequest::Required)
        .or(annotation("preferred")?.map(TopologyRequest::Preferred))
        .or(is_unconstrained.then_some(TopologyRequest::Unconstrained)))
}

/// One pod. `owner` is a Job's spec or one of a Workload's pod sets.
pub(super) fn read(owner: &Setting, notes: &mut Notes) -> Result<PodSet> {
    let no_pod = || owner.origin.problem("there is no pod here", "add template.spec.containers");
    let template = owner.get("template").ok_or_else(no_pod)?;
    let spec = template.get("spec").filter(|spec| !spec.section("containers").is_empty()).ok_or_else(no_pod)?;
    let host = text_at(spec, &["nodeName"])?.map(|name| (HOSTNAME_LABEL.to_owned(), name));
    let selector: Vec<_> = labels(spec.get("nodeSelector"))?.iter().chain(&host).map(LabelTest::equals).collect();
    let affinity = at(spec, &["affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution"]);
    let terms = affinity.map_or(&[][..], |affinity| affinity.section("nodeSelectorTerms")).iter();
    let mut node_terms =
        terms.map(|term| Ok([label_tests(term)?, selector.clone()].concat())).collect::<Result<Vec<_>>>()?;
    node_terms.extend((node_terms.is_empty() && !selector.is_empty()).then_some(selector));
    let annotation = |name: &str| at(template, &["metadata", "annotations", &format!("kueue.x-k8s.io/podset-{name}")]);
    for (setting, effect) in [
        (annotation("slice-required-topology"), "pods are not kept in slices"),
        (annotation("group-name"), "each pod set gets its domain by itself"),
        (
            at(spec, &["affinity", "nodeAffinity", "preferredDuringSchedulingIgnoredDuringExecution"]),
            "pods are placed without it",
        ),
        (at(spec, &["affinity", "podAffinity"]), "pods are placed without it"),
        (at(spec, &["affinity", "podAntiAffinity"]), "pods are placed without it"),
        (spec.get("topologySpreadConstraints"), "pods are placed without it"),
        (spec.get("resourceClaims"), "such devices are not counted"),
    ] {
        setting.inspect(|setting| unsupported(setting, &setting.key, effect, notes));
    }
    Ok(PodSet {
        count: 1,
        min_count: None,
        requests: pod_requests(spec)?,
        node_terms,
        tolerations: words::tolerations(spec.get("tolerations"))?,
        topology: topology_request(template)?,
    })
}
