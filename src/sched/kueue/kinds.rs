//! Workloads that Kueue cannot tell apart: one queue, one priority, and the same pods.

use std::ops::Index;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::flavors::{Choices, Picks};
use super::line::KindId;
use super::nodes::{self, Placing};
use super::pods::{self, Shape};
use super::quota::Quotas;
use crate::base::{AccountNameId, IdVec, RequestId};
use crate::model::{
    Accounts, Amount, CPU, ChargedTo, Claims, Flavor, FlavorId, GPU, HolderId, Kueue, LabelTest, MILLI, PODS, PairId,
    PriorityClass, QueueRules, Reason, Request, Requests, Route, Site, Together, add_request, amount_of, label,
};
use crate::sched::interface::Submission;
use crate::sched::resolve::EmptyCluster;

pub(super) struct Kind {
    pub route: Route,
    pub priority: i32,
    pub charged_to: ChargedTo,
    pub choices: Choices,
    /// Why it can never be admitted. Under StrictFIFO it blocks its queue all the same.
    pub obstacle: Option<Reason>,
    shape: Shape,
    together: Option<Together>,
    placings: FxHashMap<Picks, Rc<Placing>>,
    every_placing: Option<Rc<[Rc<Placing>]>>,
}

pub(super) struct Kinds<'a> {
    site: &'a Site,
    objects: &'a Kueue,
    empty: EmptyCluster<'a>,
    all: IdVec<KindId, Kind>,
    routes: FxHashMap<Option<AccountNameId>, Route>,
    known: FxHashMap<(RequestId, Route), Result<KindId, Reason>>,
    placings: usize,
}

/// What lies ahead of a job on an empty cluster.
pub struct Prospect {
    pub obstacle: Option<Reason>,
    pub queue: Option<HolderId>,
    /// The most GPUs that one of its pods asks for.
    pub gpus_per_pod: Amount,
    pub flavors: Vec<FlavorId>,
}

/// For each request, with its account.
pub fn prospect(site: &Site, objects: &Kueue, asks: &[(&Request, Option<&str>)]) -> Vec<Prospect> {
    let (mut kinds, quotas) = (Kinds::new(site, objects), Quotas::new(objects));
    let mut nodes = nodes::Nodes::new(site, objects, false);
    let one = |&(request, account): &(&Request, Option<&str>)| {
        let route = objects.route(account);
        let mut prospect = Prospect { obstacle: None, queue: route.queue(), gpus_per_pod: 0, flavors: Vec::new() };
        match kinds.add(request, route, &quotas) {
            Err(reason) => prospect.obstacle = Some(reason),
            Ok(id) => {
                let has_room = kinds.every_placing(id).iter().any(|placing| nodes.have_room_for(placing));
                let kind = &kinds[id];
                let requests = kind.shape.pods.iter().flat_map(|pod| &pod.requests);
                prospect.gpus_per_pod =
                    requests.filter(|(name, _)| name == GPU).map(|request| request.1).max().unwrap_or(0);
                prospect.obstacle = kind.obstacle.or((!has_room).then_some(Reason::Unschedulable));
                prospect.flavors = kind.choices.iter().flatten().map(|&(flavor, _)| flavor).collect();
            }
        }
        prospect
    };
    asks.iter().map(one).collect()
}

impl Index<KindId> for Kinds<'_> {
    type Output = Kind;

    fn index(&self, id: KindId) -> &Kind {
        &self.all[id]
    }
}

impl<'a> Kinds<'a> {
    pub fn new(site: &'a Site, objects: &'a Kueue) -> Self {
        let (empty, all) = (EmptyCluster::new(&site.cluster), IdVec::default());
        Self { site, objects, empty, all, routes: FxHashMap::default(), known: FxHashMap::default(), placings: 0 }
    }

    pub fn of(&mut self, submission: &Submission, quotas: &Quotas) -> Result<KindId, Reason> {
        let route =
            *self.routes.entry(submission.ask.account).or_insert_with(|| self.objects.route(submission.account));
        let key = (submission.ask.request, route);
        self.known.get(&key).copied().unwrap_or_else(|| {
            let kind = self.add(submission.request, route, quotas);
            *self.known.entry(key).or_insert(kind)
        })
    }

    /// A QOS in a trace is a priority class if there is one of its name. A manifest must name one that exists.
    fn priority_class(&self, request: &Request) -> Result<Option<&'a PriorityClass>, Reason> {
        let classes = &self.objects.priority_classes;
        let of_pods = request.pods.as_ref().and_then(|pods| pods.priority_class.as_ref());
        let Some(name) = request.qos.as_ref().or(of_pods) else {
            return Ok(classes.iter().find(|class| class.is_default));
        };
        let is_right_kind =
            |class: &PriorityClass| request.pods.is_none() || class.is_for_pods == request.qos.is_none();
        match classes.iter().find(|class| class.name.eq_ignore_ascii_case(name) && is_right_kind(class)) {
            None if request.pods.is_some() => Err(Reason::InvalidPriorityClass),
            found => Ok(found.or(classes.iter().find(|class| class.is_default))),
        }
    }

    fn add(&mut self, request: &Request, route: Route, quotas: &Quotas) -> Result<KindId, Reason> {
        let (shape, class) =
            (pods::shape(self.site, self.objects, &mut self.empty, request)?, self.priority_class(request)?);
        let rules = route.queue().and_then(|queue| self.objects.holders[queue].queue.as_ref());
        let found = match (route, rules) {
            (Route::Stuck(reason, _), _) => Err(reason),
            (Route::Queue(queue), Some(rules)) => self.choices(&shape, request, rules).and_then(|choices| {
                let could_fit =
                    |claims: &Claims| claims.iter().all(|&(pair, amount)| amount <= quotas.potential(queue, pair));
                let has_chance = choices.iter().all(|flavors| flavors.iter().any(|(_, claims)| could_fit(claims)));
                if has_chance { Ok(choices) } else { Err(Reason::ExceedsQuota) }
            }),
            _ => Ok(Choices::new()),
        };
        Ok(self.all.push(Kind {
            route,
            priority: class.map_or(0, |class| class.value),
            charged_to: ChargedTo {
                partition: shape.partition,
                association: rules.and_then(|rules| rules.association),
                qos: class.map_or(Accounts::normal_qos(), |class| class.qos),
            },
            obstacle: found.as_ref().err().copied(),
            // A group without a flavor never fits.
            choices: found.unwrap_or_else(|_| vec![Vec::new()]),
            shape,
            together: request.pods.as_ref().and_then(|pods| pods.together.clone()),
            placings: FxHashMap::default(),
            every_placing: None,
        }))
    }

    /// What all its pods count as against quota.
    fn total(&self, shape: &Shape) -> Requests {
        let mut total = Requests::new();
        for (pod, (name, each)) in
            shape.pods.iter().flat_map(|pod| pod.requests.iter().map(move |request| (pod, request)))
        {
            let amount = each.saturating_mul(pod.count.into());
            let unit = |name: &str| if name == CPU { MILLI as f64 } else { 1.0 };
            let change = self.objects.transformations.iter().find(|transformation| transformation.input == *name);
            if self.objects.excluded_prefixes.iter().any(|prefix| name.starts_with(prefix)) {
                continue;
            } else if change.is_none_or(|change| change.keeps_input) {
                add_request(&mut total, name, amount);
            }
            for (output, each) in change.iter().flat_map(|change| &change.outputs) {
                add_request(&mut total, output, (amount as f64 / unit(name) * each * unit(output)).ceil() as Amount);
            }
        }
        total.retain(|&(_, amount)| amount > 0);
        total
    }

    fn choices(&self, shape: &Shape, request: &Request, rules: &QueueRules) -> Result<Choices, Reason> {
        let (objects, mut total) = (self.objects, self.total(shape));
        let is_covered = |name: &str| {
            rules.groups.iter().flat_map(|group| &group.resources).any(|&id| objects.resources[id] == name)
        };
        if total.iter().any(|(name, _)| !is_covered(name) && !shape.unasked.contains(&name.as_str())) {
            return Err(Reason::ResourceNotCovered);
        }
        add_request(&mut total, PODS, shape.pods.iter().map(|pod| Amount::from(pod.count)).sum());
        let mut choices = Choices::new();
        for group in &rules.groups {
            let amounts: Vec<_> = group.resources.iter().map(|&id| amount_of(&total, &objects.resources[id])).collect();
            // GPUs come last in most lists, and are the likeliest to be short.
            let claims = |pairs: &[PairId]| {
                pairs.iter().zip(&amounts).rev().filter_map(|(&pair, &amount)| Some((pair, amount?))).collect()
            };
            let suiting = group.flavors.iter().filter(|(id, _)| suits(&objects.flavors[*id], shape, request));
            let flavors: Vec<_> = suiting.map(|(id, pairs)| (*id, claims(pairs))).collect();
            match (amounts.iter().any(Option::is_some), flavors.is_empty()) {
                (false, _) => {}
                (_, true) => return Err(Reason::NoMatchingFlavor),
                _ => choices.push(flavors),
            }
        }
        Ok(choices)
    }

    /// Its pods, once these flavors have added their labels and tolerations.
    pub fn placing(&mut self, id: KindId, picks: &Picks) -> Rc<Placing> {
        let Kind { choices, shape, together, placings, .. } = &mut self.all[id];
        if let Some(known) = placings.get(picks) {
            return known.clone();
        }
        let flavors: Vec<_> =
            choices.iter().zip(picks).map(|(all, &pick)| &self.objects.flavors[all[pick].0]).collect();
        self.placings += 1;
        let placing = Placing::new(self.placings, self.objects, shape, &flavors, together.as_ref());
        placings.entry(picks.clone()).or_insert(Rc::new(placing)).clone()
    }

    /// With each flavor of each group, beside the first of the other groups.
    pub fn every_placing(&mut self, id: KindId) -> Rc<[Rc<Placing>]> {
        if let Some(known) = &self.all[id].every_placing {
            return known.clone();
        }
        let sizes: Vec<_> = self.all[id].choices.iter().map(Vec::len).collect();
        let firsts = Picks::from_elem(0, sizes.len());
        let others = sizes.iter().enumerate().flat_map(|(group, &size)| (1..size).map(move |pick| (group, pick)));
        let others =
            others.map(|(group, pick)| (0..sizes.len()).map(|place| if place == group { pick } else { 0 }).collect());
        let all = [firsts]
            .into_iter()
            .chain(others)
            .filter(|_| !sizes.contains(&0))
            .map(|picks| self.placing(id, &picks))
            .collect();
        self.all[id].every_placing.insert(all).clone()
    }
}

fn suits(flavor: &Flavor, shape: &Shape, request: &Request) -> bool {
    let tolerations = || shape.tolerations.iter().chain(&flavor.tolerations);
    let agrees = |test: &LabelTest| label(&flavor.labels, &test.key).is_none() || test.passes(&flavor.labels);
    let terms = request.pods.as_ref().map_or(&[][..], |pods| &pods.node_terms);
    let has_its_nodes = || shape.pods.iter().all(|pod| pod.ways.iter().any(|way| way.allowed.meets(&flavor.nodes)));
    flavor.taints.iter().all(|taint| taint.is_tolerated(tolerations()))
        && (terms.is_empty() || terms.iter().any(|term| term.iter().all(agrees)))
        && (flavor.knows_topology || request.pods.as_ref().is_none_or(|pods| pods.together.is_none()))
        && (!shape.is_choosy || has_its_nodes())
}
