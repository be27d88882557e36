//! Backfill's search for one job's slot: start it now, plan it for later, or pass it over.

use std::ops::Range;

use super::encore::{Cue, Outcome};
use super::trail::{Failure, Progress};
use super::{Capped, Pass, Tried};
use crate::alloc::Tenancy;
use crate::model::{Id, NodeBits, NodeSet, Seconds, SimTime, Site};
use crate::sched::slurm::Slurm;
use crate::sched::slurm::forecast::{Forecast, Question};
use crate::sched::slurm::limits::{Stage, Verdict};
use crate::sched::slurm::main_pass::Attempt;
use crate::sched::slurm::plan::Slots;
use crate::sched::slurm::queue::Entry;

/// All that the search for a slot depends on, other than the plan.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Likeness {
    limit: Seconds,
    /// In one word, which is quicker to compare.
    shape_and_flags: u64,
}

impl Likeness {
    fn of(entry: &Entry, is_futile: bool, may_reserve: bool) -> Self {
        let flags = u64::from(is_futile) << 1 | u64::from(may_reserve);
        Self { limit: entry.backfill_limit, shape_and_flags: (entry.terms.shape.index() as u64) << 2 | flags }
    }

    fn is_futile(self) -> bool {
        self.shape_and_flags & 2 != 0
    }

    fn may_reserve(self) -> bool {
        self.shape_and_flags & 1 != 0
    }
}

struct Search {
    likeness: Likeness,
    may_start: bool,
    outcome: Outcome,
    tried_to_start: bool,
    /// Whether a start lay beyond the window, which a later one may not.
    met_window: bool,
}

/// Whether [`Slurm::may_reserve`] holds for every lone entry that the site can have.
pub fn all_may_reserve(site: &Site) -> bool {
    let settings = &site.policy.backfill;
    settings.max_plans_per_partition.is_none()
        && (settings.min_priority_to_reserve, settings.min_age_to_reserve) == (0, Seconds::ZERO)
        && site.accounts.qos.iter().all(|qos| qos.min_priority_to_reserve == 0 && !qos.flags.no_reserve)
}

impl Slurm<'_> {
    pub(super) fn try_entry(&mut self, entry: &Entry, held: Verdict, pass: &mut Pass) -> Tried {
        let is_stopped = matches!(held, Some((Stage::BeforeChoice, _)))
            || self.is_under_usage_threshold(entry.qos, entry.association);
        if is_stopped || !self.is_within_caps(entry, pass) {
            return Tried::Passed;
        }
        let is_futile =
            self.shapes[entry.terms.shape].locked_out || (held.is_some() && !self.site.policy.main.limits_block);
        if is_futile && pass.skips_counts {
            return Tried::Passed;
        }
        let likeness = Likeness::of(entry, is_futile, self.may_reserve(entry, pass));
        // **Like the last.** If the job before was alike and was passed over, nothing has changed for this one.
        if let Some((_, Outcome { counted, wished, .. })) =
            pass.last_passed.as_ref().filter(|(last, _)| *last == likeness)
        {
            if *wished {
                self.plan.note_wish(pass.rank);
            }
            pass.count_test(entry, *counted);
            return Tried::Passed;
        }
        let may_start = held.is_none() && !pass.is_catching_up;
        let mut search =
            Search { likeness, may_start, outcome: Outcome::default(), tried_to_start: false, met_window: false };
        let tried = self.repeat_or_search(entry, &mut search, pass);
        if self.timers.standstill_until > self.now && !is_futile {
            self.review_standstill(entry, tried == Tried::Planned && !search.tried_to_start, pass);
        }
        let Outcome { counted, wished, ref planned } = search.outcome;
        if wished {
            self.plan.note_wish(pass.rank);
        }
        if let Some(slots) = planned {
            self.plan_nodes(entry, slots, pass);
        }
        pass.count_test(entry, counted && tried != Tried::InDoubt);
        let holds_for_next = self.are_searches_alike() && tried == Tried::Passed && !search.tried_to_start;
        pass.last_passed = holds_for_next.then_some((likeness, search.outcome));
        tried
    }

    /// Leaves the nodes of a plan in the pass's buffer.
    fn repeat_or_search(&mut self, entry: &Entry, search: &mut Search, pass: &mut Pass) -> Tried {
        let island = self.islands[entry.partition];
        if self.plan.has_slots(self.site.policy.backfill.max_slots) {
            self.encores.leave_script(island);
        }
        self.forecaster.notes_batches = self.encores.is_following(island);
        if !self.forecaster.notes_batches {
            return self.search(entry, search, pass);
        }
        let cue = Cue { likeness: search.likeness, last_slot: self.plan.slot_of(self.now + entry.backfill_limit) };
        if let Some(outcome) = self.encores.repeat(island, cue, &mut pass.nodes) {
            search.outcome = outcome;
            return if search.outcome.planned.is_some() { Tried::Planned } else { Tried::Passed };
        }
        self.forecaster.consulted.clear();
        let tried = self.search(entry, search, pass);
        if search.tried_to_start || search.met_window {
            self.encores.leave_script(island);
        }
        let act = (cue, search.outcome.clone());
        self.encores.record(island, act, pass.nodes.iter().copied(), &mut self.forecaster.consulted);
        tried
    }

    /// Whether a search depends only on its [`Likeness`] and the plan.
    pub(super) fn are_searches_alike(&self) -> bool {
        !self.reference && self.site.policy.preemption.by.is_none() && self.site.reservations.is_empty()
    }

    fn search(&mut self, entry: &Entry, search: &mut Search, pass: &mut Pass) -> Tried {
        let shape = &self.shapes[entry.terms.shape];
        match shape.allowed_word.filter(|_| !self.reference) {
            Some(allowed) => self.search_among(allowed, entry, search, pass),
            None => self.search_among(shape.demand.allowed.clone(), entry, search, pass),
        }
    }

    /// Tries slot after slot until the job starts, has a slot to be planned in, or has nowhere left to go.
    #[inline(never)]
    fn search_among<N: NodeBits>(
        &mut self,
        mut usable: N,
        entry: &Entry,
        search: &mut Search,
        pass: &mut Pass,
    ) -> Tried {
        let (now, settings, shape, limit) =
            (self.now, &self.site.policy.backfill, entry.terms.shape, entry.backfill_limit);
        let (is_futile, may_reserve) = (search.likeness.is_futile(), search.likeness.may_reserve());
        let (cluster, demand) = (&self.site.cluster, &self.shapes[shape].demand);
        let is_full = self.plan.has_slots(settings.max_slots);
        let has_trail = may_reserve && demand.required.is_none() && !is_full && self.are_searches_alike();
        let mut from = now;
        if has_trail {
            let Progress { to, wished } = self.trails.resume(search.likeness, self.islands[entry.partition], now);
            // A clash that still holds has enough unplanned nodes. Other steps may have lost theirs.
            (from, search.outcome.counted, search.outcome.wished) = (to, wished, wished);
        }
        usable.narrow(|place, word| word & self.occupancy.up.word(place));
        let victims = self.preemptable(entry, &usable);
        let knows_turns = !self.reference && victims.is_empty() && !is_futile;
        if knows_turns {
            self.readiness.fits(cluster, &self.occupancy, &self.shapes, shape).update_turns(
                cluster,
                &self.occupancy,
                demand,
            );
        }
        let (mut nodes, mut with_room, latest_start) = (usable.clone(), usable.clone(), now + settings.window);
        while from < SimTime::NEVER {
            let Some(slot) = self.open_slot(entry, from, &usable, &mut nodes) else { break };
            let demand = &self.shapes[shape].demand;
            // Only an entry that finds enough unplanned nodes counts towards bf_max_job_test.
            let is_offered = |required: &NodeSet| required.is_within(&nodes.as_set(cluster.nodes.len()));
            let counts = nodes.has_at_least(demand.nodes.min) && demand.required.as_ref().is_none_or(is_offered);
            search.outcome.counted |= counts;
            if counts && is_futile {
                break;
            } else if counts
                && has_trail
                && let Some(to) = self.trails.repeat_clash(&slot, &nodes, limit)
            {
                (from, search.outcome.wished) = (to, true);
                continue;
            }
            let turns = self.readiness.turns(shape).filter(|_| knows_turns);
            let question = Question { demand, nodes: &nodes, now, slot: slot.clone(), victims: &victims, turns };
            let answer = match counts {
                true => {
                    self.forecaster.earliest_start(&self.occupancy, &question, &mut with_room).map_err(Failure::NoStart)
                }
                false => Err(Failure::TooFewNodes),
            };
            let forecast = match answer {
                Ok(forecast) => forecast,
                Err(failure) => {
                    if has_trail {
                        self.trails.record(&slot, &nodes, limit, failure);
                    }
                    from = if may_reserve { slot.end } else { SimTime::NEVER };
                    continue;
                }
            };
            let mut start = forecast.start;
            if start == now && self.forecaster.chosen().any(|node| self.occupancy.completing.contains(node)) {
                start = now + Seconds::ONE;
            }
            if start == now {
                search.tried_to_start = true;
                if search.may_start
                    && let Some(tried) = self.start_now(entry, &nodes.as_set(cluster.nodes.len()), pass)
                {
                    return tried;
                }
            }
            search.met_window = start > latest_start;
            if !may_reserve || search.met_window {
                break;
            }
            // The slots of later entries are in the table already when an earlier one catches up.
            if is_full && !pass.is_catching_up {
                return Tried::EndOfPass;
            }
            search.outcome.wished = true;
            let slots = self.plan.slots_for(start, limit);
            if start == slot.start || !self.forecaster.chosen().any(|node| self.plan.is_promised(node, &slots)) {
                pass.nodes.clear();
                self.forecaster.chosen().for_each(|node| pass.nodes.push(node));
                search.outcome.planned = Some(slots);
                return Tried::Planned;
            } else if has_trail {
                self.trails.record(&slot, &nodes, limit, Failure::Clash(Forecast { start, ..forecast }));
            }
            from = start;
        }
        if has_trail && !search.outcome.counted {
            search.outcome.counted = self.trails.trim_to_first_that_counts(|from| {
                nodes.clone_from(&usable);
                self.plan.keep_free(from, limit, &mut nodes);
                nodes.has_at_least(self.shapes[shape].demand.nodes.min)
            });
        }
        Tried::Passed
    }

    /// The slot at or after `from`, which lasts until the next that is worth trying. Leaves in `nodes` those of `usable`
    /// that it offers. `None` if it lies beyond the window.
    #[inline(always)]
    fn open_slot<N: NodeBits>(
        &self,
        entry: &Entry,
        from: SimTime,
        usable: &N,
        nodes: &mut N,
    ) -> Option<Range<SimTime>> {
        nodes.clone_from(usable);
        let reserved = self.apply_reservations(&entry.terms, from, entry.backfill_limit, nodes);
        if reserved.starts > self.now + self.site.policy.backfill.window {
            return None;
        }
        let next = self.plan.keep_free(reserved.starts, entry.backfill_limit, nodes);
        let after_reservation = reserved.first_end + Seconds::ONE;
        Some(reserved.starts..if after_reservation < self.plan.end() { next.min(after_reservation) } else { next })
    }

    fn plan_nodes(&mut self, entry: &Entry, slots: &Slots, pass: &mut Pass) {
        let (island, planned_from) = (self.islands[entry.partition], self.plan.time_of(slots.start));
        self.plan.promise(pass.nodes.iter().copied(), slots, pass.rank);
        self.trails.note_plan(island, planned_from);
        if let Some(hopefuls) = &mut pass.hopefuls {
            hopefuls.strike(island, pass.nodes.iter().copied(), planned_from - self.now);
        }
        self.count_plan(entry, pass);
    }

    /// `None` if the job did not start, and is to keep the nodes that were chosen for it.
    fn start_now(&mut self, entry: &Entry, nodes: &NodeSet, pass: &mut Pass) -> Option<Tried> {
        let policy = &self.site.policy;
        if !self.is_surely_reached(pass) {
            return Some(Tried::InDoubt);
        }
        match self.start_in_gap(entry, nodes, pass.rank) {
            Attempt::Started => Some(Tried::Started),
            Attempt::Held if !policy.main.limits_block => Some(Tried::Passed),
            Attempt::Held | Attempt::Busy => None,
        }
    }

    /// Keep [`all_may_reserve`] in step with it.
    fn may_reserve(&self, entry: &Entry, pass: &Pass) -> bool {
        let settings = &self.site.policy.backfill;
        let plans = |key| pass.counts.get(&key).copied().unwrap_or(0);
        self.has_standing_to_reserve(entry)
            && !self.site.accounts.qos[entry.qos].flags.no_reserve
            && settings
                .max_plans_per_partition
                .is_none_or(|most| plans(Capped::PlansInPartition(entry.partition)) < most)
            && !(settings.one_plan_per_job && plans(Capped::PlansOf(entry.record)) >= self.records[entry.record].tasks)
    }

    fn count_plan(&self, entry: &Entry, pass: &mut Pass) {
        let settings = &self.site.policy.backfill;
        if settings.max_plans_per_partition.is_some() || settings.one_plan_per_job {
            for key in [Capped::PlansInPartition(entry.partition), Capped::PlansOf(entry.record)] {
                *pass.counts.entry(key).or_default() += 1;
            }
        }
    }

    /// A `--time-min` job is lengthened towards `--time`, up to the first planned use of its nodes.
    fn start_in_gap(&mut self, entry: &Entry, nodes: &NodeSet, rank: usize) -> Attempt {
        let mut limit = entry.terms.limit;
        let mut nodes = nodes.clone();
        if self.records[entry.record].time_min.is_some() {
            nodes = NodeSet::of(self.occupancy.states.len(), self.forecaster.chosen());
            let planned = nodes.iter().map(|node| self.plan.first_promise(node));
            let reserved = self
                .site
                .reservations
                .entries()
                .filter(|(id, known)| Some(*id) != entry.terms.reservation && known.nodes.meets(&nodes));
            let reserved = reserved.filter_map(|(_, known)| Some(known.occurrence(self.now, self.now)?.start));
            let gap = planned.chain(reserved).min().unwrap_or(SimTime::NEVER) - self.now;
            limit = limit.min(Seconds(gap.0 / 60 * 60).max(entry.backfill_limit));
        }
        let job = self.records[entry.record].job;
        let attempt = self.try_to_start(entry, &nodes, limit);
        if let Some(run) =
            self.occupancy.run_of(job).filter(|_| self.shapes[entry.terms.shape].demand.tenancy == Tenancy::WholeNode)
        {
            let slots = self.plan.slots_for(self.now, run.due - self.now);
            self.plan.promise(run.allocation.iter().map(|grant| grant.node), &slots, rank);
            self.trails.note_plan(self.islands[entry.partition], self.plan.time_of(slots.start));
        }
        attempt
    }
}
