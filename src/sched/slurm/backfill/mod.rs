//! The backfill scheduler: conservative, over whole nodes, and from scratch in every pass (sched_config.html).

mod search;
mod trail;

use rustc_hash::FxHashMap;

use self::search::Likeness;
pub use self::trail::Trails;
use super::Slurm;
use super::hopefuls::Hopefuls;
use super::queue::Entry;
use super::record::RecordId;
use crate::alloc::Tenancy;
use crate::model::{AssociationId, PartitionId, UserId};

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
    /// The ranks of the entries skipped so far.
    put_off: Vec<usize>,
    plans: u64,
    /// The last job, if it was passed over, and whether it counted as tested.
    last_passed: Option<(Likeness, bool)>,
    tested: u32,
    started: u32,
    counts: FxHashMap<Capped, u32>,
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
        } else if !self.queue.is_empty() && !self.timers.is_stuck {
            self.update_priorities();
            self.run_shortened_pass();
        }
        self.settle_records();
    }

    /// **Other islands.** Plans on nodes that no hopeful could use matter only by counting towards the pass's limits,
    /// and reaching a limit only prevents starts. So they are put off until a job is about to start, and made then
    /// only if they could have ended the pass.
    fn run_shortened_pass(&mut self) {
        let (settings, hopefuls) = (self.site.policy.backfill, self.hopefuls());
        if hopefuls.last_rank().is_none() {
            return;
        }
        let skips_islands = !settings.has_caps() && !settings.one_plan_per_job && !settings.plan_running_jobs;
        if self.run_pass(Pass { hopefuls: Some(hopefuls), skips_islands, ..Pass::default() }) == Tried::InDoubt {
            let hopefuls = Some(self.hopefuls());
            self.run_pass(Pass { hopefuls, ..Pass::default() });
        }
    }

    /// Makes the plans that were put off. `None` if the pass goes on. It is in doubt if the table of slots is now full,
    /// since whether that ended the pass depends on the order in which it filled.
    fn catch_up(&mut self, pass: &mut Pass) -> Option<Tried> {
        pass.skips_islands = false;
        let ended = std::mem::take(&mut pass.put_off).into_iter().find_map(|rank| {
            let entry = self.queue.get(rank)?;
            self.try_tasks(&entry, pass)
        });
        if self.plan.slot_count() >= self.site.policy.backfill.max_slots { Some(Tried::InDoubt) } else { ended }
    }

    /// Before the first start of a pass that skips islands: whether a full pass would get to every hopeful left.
    fn limits_are_out_of_reach(&mut self, pass: &Pass) -> bool {
        let settings = self.site.policy.backfill;
        let last_rank = pass.hopefuls.as_ref().and_then(Hopefuls::last_rank).unwrap_or(0);
        let (mut most_tests, mut most_plans) = (0, 0);
        for rank in 0..=last_rank.min(settings.max_tests as usize) {
            let Some(entry) = self.queue.get(rank) else { break };
            let tasks = if entry.is_lone { 1 } else { u64::from(self.records[entry.record].tasks) };
            most_tests += tasks;
            most_plans += if self.can_only_be_passed(&entry) { 0 } else { tasks };
        }
        let most_slots = u64::from(self.plan.slot_count()) + 2 * most_plans.saturating_sub(pass.plans);
        most_tests <= settings.max_tests.into() && most_slots < settings.max_slots.into()
    }

    /// A limit that holds a job goes on holding it for the rest of the pass.
    fn can_only_be_passed(&self, entry: &Entry) -> bool {
        !self.site.policy.main.limits_block && self.limit_in_the_way(&entry.terms).is_some()
    }

    fn run_pass(&mut self, mut pass: Pass) -> Tried {
        let settings = self.site.policy.backfill;
        self.plan.begin(self.now);
        self.trails.forget();
        if settings.plan_running_jobs {
            self.plan_exclusive_runs();
        }
        for rank in 0.. {
            let Some(entry) = self.queue.get(rank) else { break };
            if let Some(hopefuls) = &mut pass.hopefuls {
                if pass.started == 0 && rank == settings.max_tests as usize / 2 {
                    self.strike_out_of_reach(hopefuls);
                }
                if !hopefuls.any_from(rank) {
                    break;
                }
                if pass.skips_islands && !hopefuls.any_on(self.islands[entry.partition], rank) {
                    pass.put_off.push(rank);
                    continue;
                }
            }
            if let Some(end) = self.try_tasks(&entry, &mut pass) {
                return end;
            }
        }
        Tried::EndOfPass
    }

    /// Tries the entry's job, or the tasks of its array in turn. `None` if the pass goes on.
    fn try_tasks(&mut self, entry: &Entry, pass: &mut Pass) -> Option<Tried> {
        let settings = &self.site.policy.backfill;
        let mut plans = 0;
        while entry.is_lone
            || (self.offers_task(entry.record)
                && plans < self.records[entry.record].tasks.min(settings.max_array_plans.max(1)))
        {
            if pass.tested >= settings.max_tests || settings.max_starts.is_some_and(|most| pass.started >= most) {
                return Some(Tried::EndOfPass);
            }
            match self.try_entry(entry, pass) {
                Tried::Started => {
                    pass.started += 1;
                    self.trails.forget();
                    pass.hopefuls.iter_mut().for_each(|hopefuls| self.strike_after_start(hopefuls));
                }
                Tried::Planned => {
                    plans += 1;
                    pass.plans += 1;
                }
                Tried::Passed => break,
                Tried::EndOfPass => return Some(Tried::EndOfPass),
                Tried::InDoubt => match self.catch_up(pass) {
                    None => continue,
                    end => return end,
                },
            }
            if entry.is_lone {
                break;
            }
        }
        None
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
        let settings = &self.site.policy.backfill;
        if !settings.has_caps() {
            return true;
        }
        let user = self.records[entry.record].user;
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
}
