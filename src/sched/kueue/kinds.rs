//! Workloads that Kueue cannot tell apart: one queue, one priority, and the same pods.

use std::ops::Index;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::flavors::{Choices, Picks};
use super::line::KindId;
use super::nodes;
use super::placing::{Placing, PodPlacing};
use super::pods::{self, SetShape, Shape};
use super::quota::Quotas;
use crate::base::{AccountNameId, IdVec, RequestId, Seconds};
use crate::model::{
    Accounts, Amount, CPU, ChargedTo, Claims, Flavor, FlavorId, GPU, HolderId, Kueue, LabelTest, MILLI, PODS, PairId,
    PriorityClass, QueueRules, Reason, Request, Requests, Route, Site, add_request, amount_of, label,
};
use crate::sched::interface::Submission;
use crate::sched::resolve::EmptyCluster;

#[derive(Clone)]
pub(super) struct Kind {
    pub route: Route,
    pub priority: i32,
    /// What kube-scheduler goes by.
    pub pod_priority: i32,
    pub preempts_pods: bool,
    pub max_exec_time: Option<Seconds>,
    pub backoff_limit: Option<u32>,
    pub charged_to: ChargedTo,
    pub choices: Choices,
    /// Why it can never be admitted. Under StrictFIFO it blocks its queue all the same.
    pub obstacle: Option<Reason>,
    shape: Shape,
    /// The pod set of each of `choices`.
    sets: Vec<usize>,
    /// Under partial admission, the kind with the fewest pods.
    smallest: Option<KindId>,
    placings: FxHashMap<Picks, Rc<Placing>>,
    every_placing: Option<Rc<[Rc<Placing>]>>,
}

impl Kind {
    pub fn is_manifest(&self) -> bool {
        self.shape.is_manifest
    }

    pub fn spare_pods(&self) -> u32 {
        self.shape.spare_pods()
    }
}

pub(super) struct Kinds<'a> {
    site: &'a Site,
    objects: &'a Kueue,
    empty: EmptyCluster<'a>,
    all: IdVec<KindId, Kind>,
    routes: FxHashMap<Option<AccountNameId>, Route>,
    known: FxHashMap<(RequestId, Route), Result<KindId, Reason>>,
    /// By the number of pods left out.
    smaller: FxHashMap<(KindId, u32), KindId>,
    serial: usize,
    pub lowest_pod_priority: i32,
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
                let requests = kind.shape.sets.iter().flat_map(|set| &set.pods).flat_map(|pod| &pod.requests);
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
        Self {
            site,
            objects,
            empty,
            all,
            routes: FxHashMap::default(),
            known: FxHashMap::default(),
            smaller: FxHashMap::default(),
            serial: 0,
            lowest_pod_priority: i32::MAX,
        }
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

    /// The workload's class, and its pods'. A QOS in a trace is a class if there is one of its name. A Job must name
    /// one that exists.
    fn priority_classes(&self, request: &Request) -> Result<[Option<&'a PriorityClass>; 2], Reason> {
        let (classes, pods) = (&self.objects.priority_classes, request.pods.as_ref());
        let named = |name: &String, is_for_pods: bool| {
            let is_right_kind = |class: &PriorityClass| pods.is_none() || class.is_for_pods == is_for_pods;
            match classes.iter().find(|class| class.name.eq_ignore_ascii_case(name) && is_right_kind(class)) {
                None if pods.is_some_and(|pods| pods.priority.is_none() && (!is_for_pods || request.qos.is_none())) => {
                    Err(Reason::InvalidPriorityClass)
                }
                found => Ok(found),
            }
        };
        let of_workload = request.qos.as_ref().map(|name| named(name, false)).transpose()?.flatten();
        let of_pods =
            pods.and_then(|pods| pods.priority_class.as_ref()).map(|name| named(name, true)).transpose()?.flatten();
        let of_pods =
            of_pods.or(of_workload.filter(|class| class.is_for_pods)).or(classes.iter().find(|class| class.is_default));
        Ok([of_workload.or(of_pods), of_pods])
    }

    fn add(&mut self, request: &Request, route: Route, quotas: &Quotas) -> Result<KindId, Reason> {
        let shape = pods::shape(self.site, self.objects, &mut self.empty, request)?;
        let ([class, pod_class], pods) = (self.priority_classes(request)?, request.pods.as_deref());
        let rules = route.queue().and_then(|queue| self.objects.holders[queue].queue.as_ref());
        let of_local_queue = route.local_queue().and_then(|id| self.objects.local_queues[id].association);
        let kind = Kind {
            route,
            priority: pods.and_then(|pods| pods.priority).or(class.map(|class| class.value)).unwrap_or(0),
            pod_priority: pod_class.map_or(0, |class| class.value),
            preempts_pods: pod_class.is_none_or(|class| class.preempts_pods),
            max_exec_time: pods.and_then(|pods| pods.max_exec_time),
            backoff_limit: pods.and_then(|pods| pods.backoff_limit),
            charged_to: ChargedTo {
                partition: shape.partition,
                association: of_local_queue.or(rules.and_then(|rules| rules.association)),
                qos: class.map_or(Accounts::normal_qos(), |class| class.qos),
            },
            choices: Choices::new(),
            obstacle: None,
            shape,
            sets: Vec::new(),
            smallest: None,
            placings: FxHashMap::default(),
            every_placing: None,
        };
        self.lowest_pod_priority = self.lowest_pod_priority.min(kind.pod_priority);
        let id = self.push_with_choices(kind, quotas);
        if let spare @ 1.. = self.all[id].spare_pods() {
            let smallest = self.with_fewer_pods(id, spare, quotas);
            (self.all[id].smallest, self.all[id].obstacle) = (Some(smallest), self.all[smallest].obstacle);
        }
        Ok(id)
    }

    fn push_with_choices(&mut self, mut kind: Kind, quotas: &Quotas) -> KindId {
        let rules = kind.route.queue().and_then(|queue| self.objects.holders[queue].queue.as_ref());
        let found = match (kind.route, rules) {
            (Route::Stuck(reason, _), _) => Err(reason),
            (Route::Queue(queue, _), Some(rules)) => {
                let of_sets = kind.shape.sets.iter().map(|set| self.choices(&kind.shape, set, rules));
                let could_fit =
                    |claims: &Claims| claims.iter().all(|&(pair, amount)| amount <= quotas.potential(queue, pair));
                of_sets.collect::<Result<Vec<_>, _>>().and_then(|of_sets| {
                    let has_chance =
                        of_sets.iter().flatten().all(|flavors| flavors.iter().any(|(_, claims)| could_fit(claims)));
                    if has_chance { Ok(of_sets) } else { Err(Reason::ExceedsQuota) }
                })
            }
            _ => Ok(Vec::new()),
        };
        kind.obstacle = found.as_ref().err().copied();
        // A group without a flavor never fits.
        let of_sets = found.unwrap_or_else(|_| vec![vec![Vec::new()]]).into_iter().enumerate();
        (kind.sets, kind.choices) =
            of_sets.flat_map(|(set, groups)| groups.into_iter().map(move |flavors| (set, flavors))).unzip();
        self.all.push(kind)
    }

    pub fn with_fewer_pods(&mut self, id: KindId, left_out: u32, quotas: &Quotas) -> KindId {
        if let Some(&known) = self.smaller.get(&(id, left_out)) {
            return known;
        }
        let (shape, placings) = (self.all[id].shape.with_fewer_pods(left_out), FxHashMap::default());
        let kind = Kind { shape, placings, every_placing: None, smallest: None, ..self.all[id].clone() };
        let smaller = self.push_with_choices(kind, quotas);
        *self.smaller.entry((id, left_out)).or_insert(smaller)
    }

    /// With the fewest pods that it accepts.
    pub fn least_choices(&self, id: KindId) -> &Choices {
        &self.all[self.all[id].smallest.unwrap_or(id)].choices
    }

    /// What all its pods count as against quota.
    fn total(&self, set: &SetShape) -> Requests {
        let mut total = Requests::new();
        for (pod, (name, each)) in
            set.pods.iter().flat_map(|pod| pod.requests.iter().map(move |request| (pod, request)))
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

    fn choices(&self, shape: &Shape, set: &SetShape, rules: &QueueRules) -> Result<Choices, Reason> {
        let (objects, mut total) = (self.objects, self.total(set));
        let mut all_flavors = rules.groups.iter().flat_map(|group| &group.flavors);
        let has_only_topologies = all_flavors.all(|(id, _)| objects.flavors[*id].levels.is_some());
        // Without a request, a manifest's pods get a topology only where no flavor is without one.
        let has_right_topology = |flavor: &Flavor| match (&flavor.levels, &set.topology) {
            (Some(levels), Some(request)) => request.level().is_none_or(|level| levels.contains(level)),
            (Some(_), None) => has_only_topologies || !shape.is_manifest,
            (None, request) => request.is_none(),
        };
        let is_covered = |name: &str| {
            rules.groups.iter().flat_map(|group| &group.resources).any(|&id| objects.resources[id] == name)
        };
        if total.iter().any(|(name, _)| !is_covered(name) && !shape.unasked.contains(&name.as_str())) {
            return Err(Reason::ResourceNotCovered);
        }
        add_request(&mut total, PODS, set.pods.iter().map(|pod| Amount::from(pod.count)).sum());
        let mut choices = Choices::new();
        for group in &rules.groups {
            let amounts: Vec<_> = group.resources.iter().map(|&id| amount_of(&total, &objects.resources[id])).collect();
            // GPUs come last in most lists, and are the likeliest to be short.
            let claims = |pairs: &[PairId]| {
                pairs.iter().zip(&amounts).rev().filter_map(|(&pair, &amount)| Some((pair, amount?))).collect()
            };
            let suiting = group.flavors.iter().filter(|(id, _)| {
                has_right_topology(&objects.flavors[*id]) && suits(&objects.flavors[*id], shape, set)
            });
            let flavors: Vec<_> = suiting.map(|(id, pairs)| (*id, claims(pairs))).collect();
            match (amounts.iter().any(Option::is_some), flavors.is_empty()) {
                (false, _) => {}
                (_, true) => return Err(Reason::NoMatchingFlavor),
                _ => choices.push(flavors),
            }
        }
        Ok(choices)
    }

    pub fn next_serial(&mut self) -> usize {
        self.serial += 1;
        self.serial
    }

    /// Its pods, once these flavors have added their labels and tolerations.
    pub fn placing(&mut self, id: KindId, picks: &Picks) -> Rc<Placing> {
        if let Some(known) = self.all[id].placings.get(picks) {
            return known.clone();
        }
        let (serial, Kind { choices, shape, sets, placings, .. }) = (self.next_serial(), &mut self.all[id]);
        let mut pods = Vec::new();
        for (place, set) in shape.sets.iter().enumerate() {
            let groups = (0..picks.len()).filter(|&group| sets[group] == place);
            let flavors: Vec<_> = groups.map(|group| choices[group][picks[group]].0).collect();
            pods.extend(set.pods.iter().map(|pod| PodPlacing::new(self.objects, set, pod, &flavors)));
        }
        placings.entry(picks.clone()).or_insert(Rc::new(Placing { serial, pods })).clone()
    }

    /// Of the fewest pods that it accepts: with each flavor of each group, beside the first of the other groups.
    pub fn every_placing(&mut self, id: KindId) -> Rc<[Rc<Placing>]> {
        let id = self.all[id].smallest.unwrap_or(id);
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

fn suits(flavor: &Flavor, shape: &Shape, set: &SetShape) -> bool {
    let tolerations = || set.tolerations.iter().chain(&flavor.tolerations);
    let agrees = |test: &LabelTest| label(&flavor.labels, &test.key).is_none() || test.passes(&flavor.labels);
    let has_its_nodes = || set.pods.iter().all(|pod| pod.ways.iter().any(|way| way.allowed.meets(&flavor.nodes)));
    flavor.taints.iter().all(|taint| taint.is_tolerated(tolerations()))
        && (set.node_terms.is_empty() || set.node_terms.iter().any(|term| term.iter().all(agrees)))
        && (!shape.is_choosy || has_its_nodes())
}
