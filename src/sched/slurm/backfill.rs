//! The backfill scheduler: conservative, over whole nodes, and from scratch in every pass (sched_config.html).

use rustc_hash::FxHashMap;

use super::Slurm;
use super::forecast::{Forecast, Question};
use super::hopefuls::Hopefuls;
use super::limits::Stage;
use super::main_pass::Attempt;
use super::queue::Entry;
use super::record::RecordId;
use super::shapes::ShapeId;
use crate::alloc::Tenancy;
use crate::model::{AssociationId, NodeSet, PartitionId, Seconds, SimTime, UserId};

/// What a `bf_max_job_*` cap, or the like, counts.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Capped {
    User(UserId),
    Association(AssociationId),
    Partition(PartitionId),
    UserInPartition(UserId, PartitionId),
    PlansInPartition(PartitionId),
    PlansOf(RecordId),
}

#[derive(Default)]
struct Pass {
    /// `None` if every entry is to be tried.
    hopefuls: Option<Hopefuls>,
    skips_islands: bool,
    /// While islands are skipped, the most plans that a full pass could have made, or could still make, beyond those made.
    plans_unmade: u64,
    last_search: Option<(Search, Tried)>,
    tested: u32,
    started: u32,
    counts: FxHashMap<Capped, u32>,
}

/// All that the search for a slot depends on, other than the plan.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Likeness {
    shape: ShapeId,
    limit: Seconds,
    is_futile: bool,
    may_reserve: bool,
}

/// **Like the last.** If the job before was alike and got no plan, this one fares the same. If it got one, that plan
/// lies after every slot that had too few nodes or no room in time, so all but the last of those fail again.
#[derive(Clone, Copy)]
struct Search {
    likeness: Likeness,
    may_start: bool,
    /// Towards `bf_max_job_test`.
    counted: bool,
    /// The last such slot. [`SimTime::NEVER`] if the job got as far as starting, which teaches nothing about the next.
    resume_from: SimTime,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Tried {
    Started,
    Planned,
    Passed,
    EndOfPass,
    /// A job would start, but a full pass might not have reached it.
    InDoubt,
}

impl Slurm<'_> {
    pub(super) fn backfill(&mut self) {
        if self.reference {
            self.run_pass(Pass::default());
        } else if !self.queue.is_empty() {
            self.run_shortened_pass();
        }
        self.settle_records();
    }

    /// **Other islands.** Plans on nodes that no hopeful could use matter only by counting towards the pass's limits,
    /// and reaching a limit only prevents starts. So they are skipped. If a job is then about to start while the
    /// skipped ones could have filled the table of slots, the pass begins again in full.
    fn run_shortened_pass(&mut self) {
        let settings = self.site.policy.backfill;
        let hopefuls = self.hopefuls();
        let Some(last_rank) = hopefuls.last_rank() else { return };
        let caps = [settings.max_per_user, settings.max_per_association];
        let islands_are_apart = caps == [None; 2] && !settings.one_plan_per_job && !settings.plan_running_jobs;
        let mut pass = Pass { hopefuls: Some(hopefuls), ..Pass::default() };
        if islands_are_apart && last_rank < settings.max_tests as usize {
            let mut most_tests = 0;
            for rank in 0..=last_rank {
                let Some(entry) = self.queue.get(rank) else { break };
                let tasks = u64::from(self.records[entry.record].tasks);
                most_tests += tasks;
                pass.plans_unmade += if self.can_only_be_passed(&entry) { 0 } else { tasks };
            }
            if most_tests <= settings.max_tests.into() {
                if self.run_pass(Pass { skips_islands: true, ..pass }) != Tried::InDoubt {
                    return;
                }
                pass = Pass { hopefuls: Some(self.hopefuls()), ..Pass::default() };
            }
        }
        self.run_pass(pass);
    }

    /// A limit that holds a job goes on holding it for the rest of the pass.
    fn can_only_be_passed(&self, entry: &Entry) -> bool {
        !self.site.policy.main.limits_block && self.limit_in_the_way(&entry.terms).is_some()
    }

    fn run_pass(&mut self, mut pass: Pass) -> Tried {
        let settings = self.site.policy.backfill;
        self.plan.begin(self.now);
        if settings.plan_running_jobs {
            self.plan_exclusive_runs();
        }
        for rank in 0.. {
            let Some(entry) = self.queue.get(rank) else { break };
            if let Some(hopefuls) = &pass.hopefuls {
                if !hopefuls.any_from(rank) {
                    break;
                }
                if pass.skips_islands && !hopefuls.any_on(self.islands[entry.partition], rank) {
                    continue;
                }
            }
            let mut plans = 0;
            while self.offers_task(entry.record)
                && plans < self.records[entry.record].tasks.min(settings.max_array_plans.max(1))
            {
                if pass.tested >= settings.max_tests || settings.max_starts.is_some_and(|most| pass.started >= most) {
                    return Tried::EndOfPass;
                }
                match self.try_entry(&entry, &mut pass) {
                    Tried::Started => {
                        pass.started += 1;
                        pass.hopefuls.iter_mut().for_each(|hopefuls| self.strike_after_start(hopefuls));
                    }
                    Tried::Planned => {
                        plans += 1;
                        pass.plans_unmade = pass.plans_unmade.saturating_sub(1);
                    }
                    Tried::Passed => break,
                    end @ (Tried::EndOfPass | Tried::InDoubt) => return end,
                }
            }
        }
        Tried::EndOfPass
    }

    fn plan_exclusive_runs(&mut self) {
        for (_, run) in self.occupancy.runs.entries() {
            let mut choices = run.record.choices.iter().filter(|choice| choice.partition == run.partition);
            if choices.any(|choice| self.shapes[choice.terms.shape].demand.tenancy == Tenancy::WholeNode)
                && !self.is_preemptable(run)
            {
                let slots = self.plan.slots_for(self.now, run.due - self.now);
                self.plan.promise(run.allocation.iter().map(|grant| grant.node), &slots);
            }
        }
    }

    fn is_within_caps(&self, entry: &Entry, pass: &mut Pass) -> bool {
        let (settings, user) = (&self.site.policy.backfill, self.records[entry.record].user);
        let caps = [
            settings.max_per_user_and_partition.map(|most| (Capped::UserInPartition(user, entry.partition), most)),
            settings.max_per_partition.map(|most| (Capped::Partition(entry.partition), most)),
            settings.max_per_association.zip(entry.association).map(|(most, id)| (Capped::Association(id), most)),
            settings.max_per_user.map(|most| (Capped::User(user), most)),
        ];
        let within = caps.iter().flatten().all(|(key, most)| pass.counts.get(key).is_none_or(|count| count < most));
        if within {
            caps.iter().flatten().for_each(|&(key, _)| *pass.counts.entry(key).or_default() += 1);
        }
        within
    }

    fn try_entry(&mut self, entry: &Entry, pass: &mut Pass) -> Tried {
        let held = self.limit_in_the_way(&entry.terms);
        let is_stopped = matches!(held, Some((Stage::BeforeChoice, _)))
            || self.is_under_usage_threshold(entry.qos, entry.association);
        if is_stopped || !self.is_within_caps(entry, pass) {
            return Tried::Passed;
        }
        let is_futile =
            self.shapes[entry.terms.shape].locked_out || (held.is_some() && !self.site.policy.main.limits_block);
        if is_futile && pass.skips_islands {
            return Tried::Passed;
        }
        let likeness = Likeness {
            shape: entry.terms.shape,
            limit: entry.backfill_limit,
            is_futile,
            may_reserve: self.may_reserve(entry, pass),
        };
        let mut search = Search { likeness, may_start: held.is_none(), counted: false, resume_from: self.now };
        let tried = match pass.last_search.take().filter(|(last, _)| last.likeness == likeness) {
            Some((last, Tried::Passed)) => {
                search = last;
                Tried::Passed
            }
            Some((last, _)) if last.resume_from > self.now => {
                search.resume_from = last.resume_from;
                match self.search(entry, &mut search, pass) {
                    // A slot that was passed over may have had enough nodes to count.
                    Tried::Passed if !search.counted => {
                        search.resume_from = self.now;
                        self.search(entry, &mut search, pass)
                    }
                    tried => tried,
                }
            }
            _ => self.search(entry, &mut search, pass),
        };
        pass.tested += u32::from(search.counted);
        let is_plain = !self.reference && self.site.policy.preemption.by.is_none() && self.site.reservations.is_empty();
        let got_to_start = search.resume_from == SimTime::NEVER;
        pass.last_search = (is_plain && !got_to_start).then_some((search, tried));
        tried
    }

    /// Tries slot after slot until the job starts, is planned, or has nowhere left to go.
    fn search(&mut self, entry: &Entry, search: &mut Search, pass: &mut Pass) -> Tried {
        let (now, policy, Likeness { limit, is_futile, may_reserve, .. }) =
            (self.now, &self.site.policy, search.likeness);
        let demand = &self.shapes[entry.terms.shape].demand;
        let (usable, nodes_needed, required) =
            (demand.allowed.shared_with(&self.occupancy.up), demand.nodes.min, demand.required.clone());
        let victims = self.preemptable(entry, &usable);
        let (mut from, mut all_were_hopeless) = (search.resume_from, true);
        loop {
            let mut nodes = usable.clone();
            let reserved = self.apply_reservations(&entry.terms, from, limit, &mut nodes);
            if reserved.starts > now + policy.backfill.window {
                return Tried::Passed;
            }
            from = reserved.starts;
            let mut next = self.plan.keep_free(from, limit, &mut nodes);
            if reserved.first_end + Seconds::ONE < self.plan.end() {
                next = next.min(reserved.first_end + Seconds::ONE);
            }
            let mut forecast = Forecast::TooEarly;
            // Only an entry that finds enough unplanned nodes counts towards bf_max_job_test.
            if nodes.len() >= nodes_needed && required.as_ref().is_none_or(|required| required.is_within(&nodes)) {
                search.counted = true;
                if is_futile {
                    return Tried::Passed;
                }
                forecast = self.forecast(entry, &nodes, from..next, &victims);
            }
            all_were_hopeless &= forecast == Forecast::TooEarly;
            search.resume_from = if all_were_hopeless { from } else { search.resume_from };
            let Forecast::Starts(mut start) = forecast else {
                if next == SimTime::NEVER || !may_reserve {
                    return Tried::Passed;
                }
                from = next;
                continue;
            };
            if start == now && self.forecaster.chosen().any(|node| self.occupancy.completing.contains(node)) {
                start = now + Seconds::ONE;
            }
            if start == now {
                search.resume_from = SimTime::NEVER;
                if let Some(tried) = search.may_start.then(|| self.start_now(entry, &nodes, pass)).flatten() {
                    return tried;
                }
            }
            if !may_reserve || start > now + policy.backfill.window {
                return Tried::Passed;
            }
            if self.plan.slot_count() >= policy.backfill.max_slots {
                return Tried::EndOfPass;
            }
            let slots = self.plan.slots_for(start, limit);
            if start > from && self.forecaster.chosen().any(|node| self.plan.is_promised(node, &slots)) {
                from = start;
                continue;
            }
            self.plan.promise(self.forecaster.chosen(), &slots);
            pass.hopefuls.iter_mut().for_each(|hopefuls| hopefuls.strike(&self.plan, now, slots.start));
            self.count_plan(entry, pass);
            return Tried::Planned;
        }
    }

    /// `None` if the job did not start, and is to keep the nodes that were chosen for it.
    fn start_now(&mut self, entry: &Entry, nodes: &NodeSet, pass: &Pass) -> Option<Tried> {
        let policy = &self.site.policy;
        let most_slots = u64::from(self.plan.slot_count()) + 2 * pass.plans_unmade;
        if pass.skips_islands && pass.started == 0 && most_slots >= policy.backfill.max_slots.into() {
            return Some(Tried::InDoubt);
        }
        match self.start_in_gap(entry, nodes) {
            Attempt::Started => Some(Tried::Started),
            Attempt::Held if !policy.main.limits_block => Some(Tried::Passed),
            Attempt::Held | Attempt::Busy => None,
        }
    }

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

    fn forecast(
        &mut self,
        entry: &Entry,
        nodes: &NodeSet,
        slot: std::ops::Range<SimTime>,
        victims: &[super::occupancy::RunId],
    ) -> Forecast {
        let (cluster, occupancy, demand) =
            (&self.site.cluster, &self.occupancy, &self.shapes[entry.terms.shape].demand);
        let turns = (!self.reference && victims.is_empty()).then(|| {
            self.readiness.fits(cluster, occupancy, entry.terms.shape, demand).turns(cluster, occupancy, demand)
        });
        self.forecaster.earliest_start(occupancy, &Question { demand, nodes, now: self.now, slot, victims, turns })
    }

    /// A `--time-min` job is lengthened towards `--time`, up to the first planned use of its nodes.
    fn start_in_gap(&mut self, entry: &Entry, nodes: &NodeSet) -> Attempt {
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
            self.plan.promise(run.allocation.iter().map(|grant| grant.node), &slots);
        }
        attempt
    }
}
