//! Mistakes in Kueue's objects: L20, L23, and K1 to K4.

use std::collections::BTreeMap;

use super::finding::{Finding, Place, at};
use crate::analysis::quotas::in_units;
use crate::base::AccountNameId;
use crate::model::{
    Amount, Card, GPU, Holder, HolderId, Kueue, MEMORY, Node, PairId, Population, QueueRules, Quota, Reason, Request,
    Route, Scenario, Victims, Workload,
};
use crate::sched::{Prospect, prospect};

struct Linter<'a> {
    scenario: &'a Scenario,
    objects: &'a Kueue,
    findings: Vec<Finding>,
}

pub fn find(scenario: &Scenario, objects: &Kueue) -> Vec<Finding> {
    let mut linter = Linter { scenario, objects, findings: Vec::new() };
    objects.queues().for_each(|(id, holder, rules)| linter.queue(id, holder, rules));
    linter.weights();
    if !objects.nodes.is_empty() {
        linter.quotas_against_nodes();
        linter.cards();
    }
    linter.work();
    linter.findings
}

/// Each distinct request with its account, and for a trace how many jobs do.
fn asks(scenario: &Scenario) -> Vec<((&Request, Option<&str>), u64)> {
    match &scenario.workload {
        Workload::Replay(trace) | Workload::Generate { source: Population::Recorded(trace, _), .. } => {
            let mut counts = BTreeMap::<_, u64>::new();
            trace.jobs.iter().for_each(|job| *counts.entry((job.ask.request, job.ask.account)).or_default() += 1);
            let account = |id: Option<AccountNameId>| id.map(|id| trace.accounts[id].as_str());
            counts.into_iter().map(|((request, id), jobs)| ((&trace.requests[request], account(id)), jobs)).collect()
        }
        Workload::Generate { .. } => {
            let groups = scenario.groups().iter().filter(|group| group.count > 0);
            let choices = groups
                .flat_map(|group| group.sizes.iter().flat_map(|size| &size.choices).map(move |choice| (group, choice)));
            choices.map(|(group, choice)| ((&choice.request, Some(group.account.as_str())), 0)).collect()
        }
    }
}

fn remedy(obstacle: Reason) -> (&'static str, &'static str) {
    match obstacle {
        Reason::NoLocalQueue => {
            ("no LocalQueue goes by that name", "add one, or map the account with kueue.queue_of.ACCOUNT")
        }
        Reason::QueueInactive => ("the queue is held or inactive", "release the queue, or define what it names"),
        Reason::NamespaceMismatch => ("the ClusterQueue does not let the namespace in", "widen its namespaceSelector"),
        Reason::ResourceNotCovered => {
            ("the queue does not cover a resource", "add it to coveredResources, or exclude it")
        }
        Reason::NoMatchingFlavor => {
            ("no flavor of the queue has such nodes", "add a flavor, or a toleration for its taint")
        }
        Reason::ExceedsQuota => ("it is more than the queue could ever hold", "raise nominalQuota or borrowingLimit"),
        Reason::InvalidPriorityClass => ("the priority class does not exist", "add its manifest"),
        _ => ("no node could take the pods", "check the size of the pods, the flavors' labels and the nodes' taints"),
    }
}

impl Linter<'_> {
    fn add(&mut self, code: &'static str, place: Place, message: String, fix: &str) {
        self.findings.push(Finding { code, place, message, fix: fix.into(), gpu_hours: None });
    }

    fn queue(&mut self, id: HolderId, holder: &Holder, rules: &QueueRules) {
        let (objects, name) = (self.objects, &holder.name);
        let place = |key: &[&str]| at(&[&["kueue", "ClusterQueue", name], key].concat());
        let routes = || objects.local_queues.iter().filter(|local_queue| local_queue.route.queue() == Some(id));
        if let Some(flavor) =
            holder.quotas.iter().map(|quota| objects.flavor_of(quota.pair)).find(|flavor| !flavor.exists)
        {
            let what = if flavor.levels.is_some() { "the Topology of flavor" } else { "ResourceFlavor" };
            let message =
                format!("{name} is inactive and admits nothing, because {what} {} is not defined", flavor.name);
            self.add("K1", place(&[]), message, "add that object's manifest");
        }
        // A queue that only lends needs no selector.
        if !rules.has_namespace_selector && (routes().next().is_some() || objects.local_queues.is_empty()) {
            let message = format!("{name} has no namespaceSelector, so it admits nothing");
            self.add("K1", place(&[]), message, "add namespaceSelector: {} to let every namespace in");
        } else if let Some(local) =
            routes().find(|local_queue| matches!(local_queue.route, Route::Stuck(Reason::NamespaceMismatch, _)))
        {
            let message = format!(
                "{name} does not let namespace {} in, so LocalQueue {} is of no use",
                local.namespace, local.name
            );
            self.add("K1", place(&["namespaceSelector"]), message, "widen the selector, or move the LocalQueue");
        }
        let reclaim = place(&["preemption", "reclaimWithinCohort"]);
        let lends =
            |quota: &Quota| quota.nominal > 0 && quota.lending_limit != Some(0) && self.has_borrower(id, quota.pair);
        if holder.parent.is_none() && rules.reclaim != Victims::Never {
            self.add(
                "K2",
                reclaim,
                format!("{name} is in no cohort, so reclaimWithinCohort does nothing"),
                "add cohortName, or remove this",
            );
        } else if rules.reclaim == Victims::Never && rules.has_namespace_selector && holder.quotas.iter().any(lends) {
            let message = format!(
                "{name} lends its quota and never reclaims it, so its own jobs wait until the borrowers finish"
            );
            self.add(
                "L20",
                reclaim,
                message,
                "set preemption.reclaimWithinCohort to Any, or keep some back with lendingLimit",
            );
        }
    }

    fn has_borrower(&self, lender: HolderId, pair: PairId) -> bool {
        let (objects, root) = (self.objects, self.objects.root_of(lender));
        let may_borrow =
            |holder: &Holder| holder.quotas.iter().any(|quota| quota.pair == pair && quota.borrowing_limit != Some(0));
        objects.queues().any(|(id, holder, _)| id != lender && may_borrow(holder) && objects.root_of(id) == root)
    }

    fn weights(&mut self) {
        let weighted = self.objects.holders.iter().find(|holder| holder.weight != 1.0);
        if let Some(holder) = weighted.filter(|_| self.objects.fair_sharing.is_empty()) {
            let kind = if holder.queue.is_some() { "ClusterQueue" } else { "Cohort" };
            let message = format!("fair sharing is off, so weights such as {}'s do nothing", holder.name);
            let fix = "add the controller's Configuration with fairSharing, or --set kueue.fairSharing.enable=true";
            self.add("K2", at(&["kueue", kind, &holder.name, "fairSharing"]), message, fix);
        }
    }

    fn quotas_against_nodes(&mut self) {
        let objects = self.objects;
        for (id, flavor) in objects.flavors.entries().filter(|(_, flavor)| flavor.exists) {
            let (place, name) = (at(&["kueue", "ResourceFlavor", &flavor.name]), &flavor.name);
            let excess = |pair: PairId| {
                let quotas =
                    objects.holders.iter().flat_map(|holder| &holder.quotas).filter(|quota| quota.pair == pair);
                let (total, installed) =
                    (quotas.map(|quota| quota.nominal).sum(), objects.installed(&self.scenario.site.cluster, pair)?);
                (total > installed).then_some((objects.resource_of(pair), [total, installed]))
            };
            let Some((resource, amounts)) =
                objects.pairs.entries().filter(|(_, pair)| pair.flavor == id).find_map(|(pair, _)| excess(pair))
            else {
                continue;
            };
            let [total, installed] =
                amounts.map(|amount: Amount| (in_units(resource, amount as f64) * 10.0).round() / 10.0);
            let unit = if resource == MEMORY { " GiB" } else { "" };
            if flavor.nodes.len() == 0 {
                let message = format!("no node has the labels of flavor {name}, so jobs admitted on it never start");
                self.add("K3", place, message, "correct nodeLabels, or give the nodes those labels");
            } else {
                let message = format!(
                    "the quotas of {resource} on {name} add up to {total}{unit}, and its nodes have \
                     {installed}{unit}, so admitted jobs can hang"
                );
                self.add("K3", place, message, "lower nominalQuota to what the nodes have");
            }
        }
    }

    fn cards(&mut self) {
        let cluster = &self.scenario.site.cluster;
        let is_unlisted = |card: &Card| {
            card.title.contains("RTX PRO 6000")
                && ["Workstation", "Max-Q"].iter().any(|edition| card.title.contains(edition))
        };
        for (id, card) in cluster.cards.entries().filter(|(_, card)| is_unlisted(card)) {
            let has_it =
                |node: &&Node| node.devices.iter().any(|device| cluster.gpu_types[device.gpu_type].card == Some(id));
            if let Some(node) = cluster.nodes.iter().find(has_it) {
                let message =
                    format!("the GPU Operator's list of supported GPUs lacked the {} in October 2026", card.title);
                self.add("L23", Place::Node(node.name.clone()), message, "check that list, or use the Server Edition");
            }
        }
    }

    fn work(&mut self) {
        let (objects, (asks, jobs)): (_, (Vec<_>, Vec<_>)) = (self.objects, asks(self.scenario).into_iter().unzip());
        let prospects = prospect(&self.scenario.site, objects, &asks);
        let mut stuck = BTreeMap::new();
        for ((&Prospect { obstacle, queue, .. }, (_, account)), jobs) in prospects.iter().zip(&asks).zip(jobs) {
            let needs_nodes = |reason: &Reason| matches!(reason, Reason::Unschedulable | Reason::BadConstraints);
            if let Some(reason) = obstacle.filter(|reason| !(objects.nodes.is_empty() && needs_nodes(reason))) {
                stuck.entry((account.unwrap_or("no account"), reason.to_string())).or_insert((reason, queue, 0)).2 +=
                    jobs;
            }
        }
        for ((account, name), (reason, queue, jobs)) in stuck {
            let (which, (why, fix)) = (if jobs > 0 { format!("{jobs} of the") } else { "some".into() }, remedy(reason));
            let place =
                queue.map_or(at(&["kueue"]), |queue| at(&["kueue", "ClusterQueue", &objects.holders[queue].name]));
            self.add("K4", place, format!("{which} jobs of {account} can never start: {why} ({name})"), fix);
        }
        for (id, flavor) in
            objects.flavors.entries().filter(|(_, flavor)| flavor.levels.is_none() && flavor.nodes.len() != 1)
        {
            let has_gpus =
                objects.pairs.entries().any(|(pair, of_pair)| of_pair.flavor == id && objects.resource_of(pair) == GPU);
            let largest = prospects
                .iter()
                .filter(|prospect| prospect.flavors.contains(&id))
                .map(|prospect| prospect.gpus_per_pod)
                .max();
            if let Some(gpus @ 2..) = largest.filter(|_| has_gpus) {
                let message = format!(
                    "pods of {gpus} GPUs are admitted on flavor {} by quota alone, and can hang while free GPUs are \
                     scattered",
                    flavor.name
                );
                self.add(
                    "L20",
                    at(&["kueue", "ResourceFlavor", &flavor.name]),
                    message,
                    "give the flavor a topologyName, down to kubernetes.io/hostname",
                );
            }
        }
    }
}
