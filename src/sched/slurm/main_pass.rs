//! The main scheduler: strict priority order, with no look ahead (sched_config.html).

use smallvec::SmallVec;

use super::Slurm;
use super::limits::Stage;
use super::queue::Entry;
use super::record::Terms;
use super::shapes::{Placed, ShapeId};
use super::timers::Depth;
use crate::alloc::Allocation;
use crate::model::{AssociationId, Id, IdVec, NodeSet, PartitionId, QosId, ReservationId, Seconds};

pub(super) enum Attempt {
    Started,
    /// A limit forbids it.
    Held,
    Busy,
}

/// What jobs that could not start have closed to those behind them.
struct Blocks {
    open_nodes: NodeSet,
    partitions: SmallVec<[bool; 16]>,
    reservations: Vec<ReservationId>,
    /// Of the last job, if it could neither start nor block. A job like it fares the same.
    passed: Option<Terms>,
}

/// Quicker than filling them one by one.
fn zeros<T: Copy + Default>(count: usize) -> SmallVec<[T; 16]> {
    if count <= 16 { SmallVec::from_buf_and_len([T::default(); 16], count) } else { vec![T::default(); count].into() }
}

impl Slurm<'_> {
    #[inline]
    pub(super) fn main_pass(&mut self, depth: Depth) {
        if !self.main_pass_is_futile() {
            self.update_priorities();
        }
        let futile = self.main_pass_is_futile();
        if depth == Depth::Full || !futile {
            self.timers.note_full_pass(futile && !self.queue.is_empty());
        }
        if !futile {
            self.walk_queue(depth);
            self.settle_records();
            self.note_if_stuck();
        }
    }

    #[inline(never)]
    fn walk_queue(&mut self, depth: Depth) {
        let (site, main) = (self.site, self.site.policy.main);
        let mut blocks = Blocks {
            open_nodes: self.occupancy.up.clone(),
            partitions: zeros(site.partitions.len()),
            reservations: Vec::new(),
            passed: None,
        };
        let mut seen_in_partition: IdVec<PartitionId, u32> =
            main.partition_depth.map_or_else(IdVec::default, |_| site.partitions.map(|_| 0));
        let mut unblocked_seen: SmallVec<[u32; 16]> = zeros(site.partitions.len());
        let (mut seen, mut started) = (0, 0);
        let mut next_rank = 0;
        loop {
            if !self.reference && !self.queue.has_reserved_jobs() {
                // **All blocked.** Jobs of a blocked partition only count towards the depth, and at last none else is left.
                if self.queue.in_partitions().all(|(partition, jobs)| {
                    blocks.partitions[partition.index()] || unblocked_seen[partition.index()] == jobs
                }) {
                    return;
                }
                if main.partition_depth.is_none() {
                    let counts_once = |entry: &Entry| entry.is_lone || started == 0;
                    if let Some(passed) = blocks.passed {
                        let alike =
                            self.queue.count_from(next_rank, |entry| counts_once(entry) && entry.terms == passed);
                        unblocked_seen[self.shapes[passed.shape].partition.index()] += alike as u32;
                        (next_rank, seen) = (next_rank + alike, seen + alike as u32);
                    }
                    let skipped = self.queue.count_from(next_rank, |entry| {
                        counts_once(entry) && blocks.partitions[entry.partition.index()]
                    });
                    (next_rank, seen) = (next_rank + skipped, seen + skipped as u32);
                }
            }
            let Some(entry) = self.queue.get(next_rank) else { return };
            next_rank += 1;
            unblocked_seen[entry.partition.index()] += 1;
            // Only a start of its own job or array in this pass can have left an entry without a task.
            let mut is_fresh = started == 0 || entry.is_lone;
            while std::mem::take(&mut is_fresh) || self.offers_task(entry.record) {
                if let Some(most) = main.partition_depth {
                    seen_in_partition[entry.partition] += 1;
                    if seen_in_partition[entry.partition] > most {
                        break;
                    }
                }
                if depth == Depth::Limited && seen > main.queue_depth {
                    return self.timers.note_pass_cut_short();
                } else if main.max_starts.is_some_and(|most| started >= most) {
                    return;
                }
                seen += 1;
                let blocked = match entry.terms.reservation {
                    Some(reservation) => blocks.reservations.contains(&reservation),
                    None => blocks.partitions[entry.partition.index()],
                };
                if blocked || blocks.passed == Some(entry.terms) || !self.start_or_block(&entry, &mut blocks) {
                    break;
                }
                started += 1;
            }
        }
    }

    fn start_or_block(&mut self, entry: &Entry, blocks: &mut Blocks) -> bool {
        let (site, terms) = (self.site, &entry.terms);
        let held = self.limit_in_the_way(terms);
        blocks.passed = None;
        let (partition, needed) = (&site.partitions[entry.partition], self.shapes[terms.shape].demand.nodes.min);
        let too_few_left = !partition.nodes.shares_at_least(&blocks.open_nodes, needed);
        let must_block = match held {
            _ if self.is_under_usage_threshold(entry.qos, entry.association) => false,
            Some((Stage::BeforeChoice, _)) => site.policy.main.limits_block,
            _ if too_few_left => true,
            Some(_) => site.policy.main.limits_block,
            None => {
                let mut nodes = self.shapes[terms.shape].demand.allowed.shared_with(&blocks.open_nodes);
                self.timers.quiet_until = self.timers.quiet_until.min(self.last_start_before_reservation(terms));
                if self.apply_reservations(terms, self.now, terms.planned_limit(), &mut nodes).starts > self.now {
                    blocks.passed = (!self.reference).then_some(*terms);
                    return false;
                }
                let must_block = match self.try_to_start(entry, &nodes, terms.limit) {
                    Attempt::Started => return true,
                    Attempt::Held => site.policy.main.limits_block,
                    Attempt::Busy => self.shapes.could_fit(terms.shape, &nodes),
                };
                if !must_block && !self.reference && site.policy.preemption.by.is_none() {
                    blocks.passed = Some(*terms);
                }
                must_block
            }
        };
        if must_block && self.has_standing_to_reserve(entry) {
            self.block(entry, blocks);
        } else if !must_block && held.is_some() && !self.reference {
            blocks.passed = Some(*terms);
        }
        false
    }

    fn block(&self, entry: &Entry, blocks: &mut Blocks) {
        let demand = &self.shapes[entry.terms.shape].demand;
        match (entry.terms.reservation, &demand.required) {
            (Some(reservation), _) => blocks.reservations.push(reservation),
            (None, Some(required)) if required.len() >= demand.nodes.min => blocks.open_nodes.remove_all(required),
            (None, _) => {
                blocks.partitions[entry.partition.index()] = true;
                blocks.open_nodes.remove_all(&self.site.partitions[entry.partition].nodes);
            }
        }
    }

    /// A job that is too young or too low neither blocks its partition nor reserves nodes.
    #[inline(always)]
    pub(super) fn has_standing_to_reserve(&self, entry: &Entry) -> bool {
        let backfill = &self.site.policy.backfill;
        let least_priority = match self.site.accounts.qos[entry.qos].min_priority_to_reserve {
            0 => backfill.min_priority_to_reserve,
            own => own,
        };
        let age = || self.records[entry.record].eligible.map_or(Seconds::ZERO, |eligible| self.now - eligible);
        entry.priority() >= least_priority
            && (backfill.min_age_to_reserve == Seconds::ZERO || age() >= backfill.min_age_to_reserve)
    }

    /// Starts the job on some of `nodes`, or else preempts for it.
    pub(super) fn try_to_start(&mut self, entry: &Entry, nodes: &NodeSet, limit: Seconds) -> Attempt {
        let shape = entry.terms.shape;
        if self.shapes[shape].locked_out || self.surely_lacks_room(shape, nodes) {
            return Attempt::Busy;
        }
        let mut nodes = nodes.clone();
        nodes.remove_all(&self.occupancy.completing);
        // Under a limit on nodes, those that the group already uses cost it nothing, and are tried first.
        let in_use = self.limits.nodes_in_use(entry.terms.scope, &nodes);
        let placed =
            in_use.and_then(|in_use| self.place_now(entry, in_use)).or_else(|| self.place_now(entry, nodes.clone()));
        let Some(allocation) = placed else { return self.preempt_for(entry, &nodes) };
        let placed = Placed::new(self.site, entry.partition, allocation);
        if self.limits.forbidding(&entry.terms, &self.shapes[shape], &placed).is_some() {
            return Attempt::Held;
        }
        self.start(entry, placed, limit);
        Attempt::Started
    }

    #[inline]
    fn surely_lacks_room(&mut self, shape: ShapeId, nodes: &NodeSet) -> bool {
        let demand = &self.shapes[shape].demand;
        !self.reference
            && self.site.policy.preemption.by.is_none()
            && !self
                .readiness
                .fits(&self.site.cluster, &self.occupancy, &self.shapes, shape)
                .now
                .shares_at_least(nodes, demand.nodes.min)
    }

    fn place_now(&mut self, entry: &Entry, mut nodes: NodeSet) -> Option<Allocation> {
        let demand = &self.shapes[entry.terms.shape].demand;
        let states = &self.occupancy.states;
        if self.reference {
            return self.placer.place(demand, &nodes, |node| &states[node]);
        }
        nodes.keep_only(&self.readiness.fits(&self.site.cluster, &self.occupancy, &self.shapes, entry.terms.shape).now);
        self.placer.place_among_roomy(demand, &nodes, |node| &states[node])
    }

    #[inline(always)]
    pub(super) fn is_under_usage_threshold(&mut self, qos: QosId, association: Option<AssociationId>) -> bool {
        if !self.has_priority_thresholds {
            return false;
        }
        let qos = &self.site.accounts.qos[qos];
        let threshold =
            qos.usage_threshold.filter(|_| qos.flags.enforce_usage_threshold && self.site.policy.enforce.qos);
        threshold
            .zip(association)
            .is_some_and(|(threshold, association)| self.fair_share.factor(association) < threshold)
    }
}
