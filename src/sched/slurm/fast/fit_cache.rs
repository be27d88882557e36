//! Whether a node has room for a shape, and after which job's end it will. Both depend only on that node's jobs and on
//! which of them the shape may preempt, so an answer is kept until the node changes.

use std::cmp::Ordering;

use rustc_hash::FxHashMap;

use super::earliest_fit::EarliestFitByNode;
use super::timeline::{Timelines, Victims};
use crate::alloc::has_room;
use crate::base::{Id, IdVec, NodeSet, PartitionId, QosId, define_id};
use crate::model::{Accounts, PreemptMode, Site};
use crate::sched::slurm::rules::{Controller, order, preempt};
use crate::sched::slurm::state::{EndKey, Entry, ShapeId};

/// Past this many pairs of a shape and a node, all answers are forgotten. A shape with no times counts for a sixteenth.
const MOST_PAIRS: usize = 4_000_000;

define_id!(
    /// A shape, together with the victims that its jobs may preempt.
    FitId
);

struct Answers {
    with_room_now: NodeSet,
    /// Valid outside `stale`. It is empty until backfill needs it.
    earliest: EarliestFitByNode,
    stale: NodeSet,
    seen_changes: usize,
}

struct Fit {
    shape: ShapeId,
    class: usize,
    answers: Option<Box<Answers>>,
}

pub struct FitCache {
    fits: IdVec<FitId, Fit>,
    ids: FxHashMap<(ShapeId, usize), FitId>,
    /// One for each class of jobs that may preempt the same victims. The first class preempts nothing.
    pub timelines: Vec<Timelines>,
    /// The class of each QOS under `preempt/qos`, or else of each partition.
    classes: Vec<usize>,
    is_by_qos: bool,
    pairs: usize,
}

impl FitCache {
    /// Where priorities have a say in preemption, a class has every victim that some priority would allow.
    pub fn new(site: &Site) -> Self {
        let is_by_qos = order::preemptors_go_first(site);
        let filings: Vec<_> = match is_by_qos {
            true => site.accounts.qos.ids().map(|qos| (PartitionId::at(0), qos)).collect(),
            false => site.partitions.ids().map(|partition| (partition, Accounts::normal_qos())).collect(),
        };
        let mut timelines = vec![Timelines::new(&site.cluster, Victims::default())];
        let class_of = |&preemptor: &(PartitionId, QosId)| {
            let is_victim = |&(partition, qos): &_| {
                preempt::outranks(site, preemptor, (partition, qos), Ordering::Greater)
                    && preempt::mode_and_grace(site, partition, qos).0 != PreemptMode::Off
            };
            let victims =
                Victims(filings.iter().map(is_victim).take_while(|_| filings.iter().any(is_victim)).collect());
            timelines.iter().position(|known| known.victims == victims).unwrap_or_else(|| {
                timelines.push(Timelines::new(&site.cluster, victims));
                timelines.len() - 1
            })
        };
        let classes = filings.iter().map(class_of).collect();
        Self { fits: IdVec::default(), ids: FxHashMap::default(), timelines, classes, is_by_qos, pairs: 0 }
    }

    pub fn id_for(&mut self, entry: &Entry) -> FitId {
        self.id(entry.key.shape, self.classes[if self.is_by_qos { entry.qos.index() } else { entry.partition.index() }])
    }

    pub fn id_without_preemption(&mut self, shape: ShapeId) -> FitId {
        self.id(shape, 0)
    }

    fn id(&mut self, shape: ShapeId, class: usize) -> FitId {
        *self.ids.entry((shape, class)).or_insert_with(|| self.fits.push(Fit { shape, class, answers: None }))
    }

    /// The shape's nodes that have room for it now, or would with its victims gone.
    #[inline]
    pub fn with_room_now(&mut self, slurm: &Controller, id: FitId) -> &NodeSet {
        &self.refresh(slurm, id).0.with_room_now
    }

    /// For each of the shape's nodes, when it will have room. Also returns the class of the shape's timelines.
    #[inline]
    pub fn earliest(&mut self, slurm: &Controller, id: FitId) -> (&EarliestFitByNode, &mut [Timelines], usize) {
        let (demand, class) = (&slurm.shapes[self.fits[id].shape].demand, self.fits[id].class);
        let is_new = self.fits[id].answers.as_ref().is_none_or(|answers| answers.earliest.is_empty());
        self.pairs += if is_new { slurm.site.cluster.nodes.len() } else { 0 };
        let (Answers { with_room_now, earliest, stale, .. }, timelines) = self.refresh(slurm, id);
        if stale.has_at_least(1) {
            earliest.make_room_for(slurm.site.cluster.nodes.len());
            for node in stale.iter() {
                let has_room = with_room_now.contains(node);
                earliest
                    .set(node, if has_room { EndKey::NOW } else { timelines[class].earliest_fit(slurm, node, demand) });
            }
            stale.clear();
        }
        (earliest, timelines, class)
    }

    #[inline]
    fn refresh(&mut self, slurm: &Controller, id: FitId) -> (&mut Answers, &mut [Timelines]) {
        let (cluster, log) = (&slurm.site.cluster, &slurm.running.changed_nodes);
        let is_new = self.fits[id].answers.is_none();
        if is_new {
            self.pairs += cluster.nodes.len() / 16;
            if self.pairs > MOST_PAIRS {
                self.fits.iter_mut().for_each(|fit| fit.answers = None);
                self.pairs = 0;
            }
        }
        let Fit { shape, class, answers } = &mut self.fits[id];
        let answers = answers.get_or_insert_with(|| {
            let (with_room_now, stale) = (cluster.no_nodes(), cluster.no_nodes());
            Box::new(Answers { with_room_now, earliest: EarliestFitByNode::default(), stale, seen_changes: 0 })
        });
        if is_new || answers.seen_changes != log.count() {
            let (demand, timelines) = (&slurm.shapes[*shape].demand, &mut self.timelines[*class]);
            let changed = log.since(std::mem::replace(&mut answers.seen_changes, log.count())).filter(|_| !is_new);
            timelines.catch_up(slurm);
            let test_again = |node| {
                let state = if *class == 0 { &slurm.running.states[node] } else { timelines.now(slurm, node) };
                answers.with_room_now.set(node, has_room(demand, &cluster.nodes[node], state));
                answers.stale.insert(node);
            };
            match changed {
                Some(changed) => changed.filter(|&node| demand.allowed.contains(node)).for_each(test_again),
                None => demand.allowed.iter().for_each(test_again),
            }
        }
        (answers, &mut self.timelines)
    }
}
