//! The backfill scheduler: conservative, over whole nodes, and from scratch in every pass (sched_config.html).

mod encore;
mod put_off;
mod search;
mod standstill;
mod trail;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

pub use self::encore::Encores;
use self::encore::Outcome;
use self::put_off::PutOff;
use self::search::Likeness;
pub use self::search::all_may_reserve;
pub use self::trail::Trails;
use super::Slurm;
use super::hopefuls::Hopefuls;
use super::limits::Verdict;
use super::queue::Entry;
use super::reach::Reach;
use super::record::RecordId;
use crate::alloc::Tenancy;
use crate::model::{AssociationId, NodeId, PartitionId, Site, UserId};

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
    reach: Reach,
    put_off: PutOff,
    /// Of the entry being tried.
    rank: usize,
    is_catching_up: bool,
    /// The last job, if it was passed over.
    last_passed: Option<(Likeness, Outcome)>,
    tested: u32,
    /// Whether `tested` may fall short.
    skips_counts: bool,
    started: u32,
    counts: FxHashMap<Capped, u32>,
    /// A buffer for the nodes of a plan.
    nodes: Vec<NodeId>,
    /// Kept only while a standstill is supposed.
    planned_islands: SmallVec<[PartitionId; 4]>,
}

/// What one pass leaves for the next to use again.
#[derive(Default)]
pub struct Buffers {
    nodes: Vec<NodeId>,
    put_off: PutOff,
    reach: Reach,
}

impl Buffers {
    pub fn new(site: &Site) -> Self {
        Self { nodes: Vec::new(), put_off: PutOff::new(site), reach: Reach::new(site) }
    }
}

impl Pass {
    #[inline(always)]
    fn count_test(&mut self, entry: &Entry, counts: bool) {
        if counts {
            self.tested += 1;
            self.reach.note_test(self.rank, entry.is_lone);
        }
    }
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
            self.begin_plan();
            self.run_pass(&mut Pass::default());
        } else if !self.queue.is_empty() && !self.timers.is_stuck {
            self.update_priorities();
            if self.now > self.timers.standstill_until {
                self.backfill_hopefuls();
            }
        }
        self.settle_records();
    }

    #[inline(never)]
    fn backfill_hopefuls(&mut self) {
        self.suppose_standstill();
        let Some(mut hopefuls) = self.hopefuls() else { return };
        self.begin_plan();
        if self.any_hopeful(&mut hopefuls, 0..usize::MAX) {
            self.begin_encores();
            let Buffers { nodes, mut put_off, mut reach } = std::mem::take(&mut self.buffers);
            let most_tests = self.most_tests_if_short();
            let skips_counts = most_tests.is_some();
            put_off.is_for_good = most_tests.is_some_and(|tests| self.table_has_room_for(tests as u32));
            self.begin_reach(&mut reach);
            let mut pass = Pass { hopefuls: Some(hopefuls), reach, skips_counts, nodes, put_off, ..Pass::default() };
            self.run_pass(&mut pass);
            pass.put_off.clear();
            self.buffers = Buffers { nodes: pass.nodes, put_off: pass.put_off, reach: pass.reach };
        }
    }

    /// **Tests to spare.** A job that can neither start nor be planned matters only by counting towards
    /// `bf_max_job_test`, which a short queue cannot reach. Tells how many tests such a queue can come to.
    fn most_tests_if_short(&self) -> Option<usize> {
        let most = self.site.policy.backfill.max_tests as usize;
        let tests = |entry| self.most_tests_of(entry) as usize;
        let needs_adding = self.queue.len() < most && !self.queue.are_all_lone();
        Some(if needs_adding { self.queue.iter().map(tests).sum() } else { self.queue.len() }).filter(|&sum| sum < most)
    }

    fn most_tests_of(&self, entry: &Entry) -> u32 {
        if entry.is_lone { 1 } else { self.records[entry.record].tasks }
    }

    /// Each test can lead to a plan, which cuts the table twice.
    fn table_has_room_for(&self, tests: u32) -> bool {
        !self.plan.has_slots(self.site.policy.backfill.max_slots.saturating_sub(2 * tests))
    }

    fn begin_plan(&mut self) {
        self.plan.begin(self.now);
        self.trails.forget();
        if self.site.policy.backfill.plan_running_jobs {
            self.plan_exclusive_runs();
        }
    }

    fn begin_encores(&mut self) {
        let (settings, occupancy) = (&self.site.policy.backfill, &self.occupancy);
        // When an overdue or ending job will be gone depends on the present second.
        let is_timeless = !occupancy.has_overdue_job(self.now) && !occupancy.completing.has_at_least(1);
        let is_plain = self.are_searches_alike() && settings.linear_window.is_none() && !settings.plan_running_jobs;
        let is_long = self.queue.len() > settings.max_tests as usize;
        self.encores.begin((is_long && is_timeless && is_plain).then(|| self.plan.span()), occupancy);
    }

    /// A job that starts, or is hidden or shown, can change any forecast.
    fn note_running_jobs(&mut self) {
        self.trails.forget_forecasts();
        self.encores.note_running_jobs(&self.occupancy);
    }

    fn run_pass(&mut self, pass: &mut Pass) {
        let settings = self.site.policy.backfill;
        // Caps count across islands.
        let skips_islands = !settings.has_caps() && !settings.one_plan_per_job && !settings.plan_running_jobs;
        let mut is_putting_off = false;
        let mut rank = 0;
        while let Some(partition) = self.queue.get(rank).map(|entry| entry.partition) {
            let ahead = rank..pass.reach.end();
            if let Some(hopefuls) = &mut pass.hopefuls
                && !self.any_hopeful_on(hopefuls, self.islands[partition], &ahead)
            {
                // Only trying an entry can strike the hopeful that was found for the last one put off.
                if ahead.is_empty() || !(is_putting_off || self.any_hopeful(hopefuls, ahead)) {
                    return;
                } else if skips_islands {
                    let count = 1 + self.queue.count_from(rank + 1, |next| next.partition == partition);
                    pass.put_off.add(rank..rank + count);
                    (rank, is_putting_off) = (rank + count, true);
                    continue;
                }
            }
            (pass.rank, is_putting_off) = (rank, false);
            if self.queue.get(rank).is_none_or(|entry| self.try_tasks(&entry, None, pass).is_some()) {
                return;
            }
            rank += 1;
        }
    }

    /// Tries the entry's job, or the tasks of its array in turn. `None` if the pass goes on. An entry that was put
    /// off brings the verdict of the limits from its own turn.
    fn try_tasks(&mut self, entry: &Entry, held: Option<Verdict>, pass: &mut Pass) -> Option<Tried> {
        let settings = &self.site.policy.backfill;
        let mut plans = 0;
        pass.reach.look_ahead(self.islands[entry.partition], &self.plan, pass.rank);
        while entry.is_lone
            || (self.offers_task(entry.record)
                && plans < self.records[entry.record].tasks.min(settings.max_array_plans.max(1)))
        {
            if pass.tested >= settings.max_tests || settings.max_starts.is_some_and(|most| pass.started >= most) {
                self.rule_out_standstill();
                return Some(Tried::EndOfPass);
            }
            let job = if entry.is_lone { entry.first_job() } else { self.records[entry.record].job };
            match self.try_entry(entry, held.unwrap_or_else(|| self.limit_in_the_way(&entry.terms)), pass) {
                Tried::Started => {
                    pass.started += 1;
                    pass.put_off.starts.push((pass.rank, job));
                    self.note_running_jobs();
                    pass.hopefuls.iter_mut().for_each(Hopefuls::note_start);
                }
                Tried::Planned if !entry.is_lone && !self.is_worth_going_on(pass) => return Some(Tried::EndOfPass),
                Tried::Planned => plans += 1,
                Tried::Passed => break,
                Tried::EndOfPass => return Some(Tried::EndOfPass),
                Tried::InDoubt if self.catch_up(pass) => continue,
                Tried::InDoubt => return Some(Tried::EndOfPass),
            }
            if entry.is_lone {
                break;
            }
        }
        None
    }

    /// Between the tasks of an array.
    fn is_worth_going_on(&mut self, pass: &mut Pass) -> bool {
        let ahead = pass.rank..pass.reach.end();
        pass.is_catching_up || pass.hopefuls.as_mut().is_none_or(|hopefuls| self.any_hopeful(hopefuls, ahead))
    }

    fn plan_exclusive_runs(&mut self) {
        for (_, run) in self.occupancy.runs.entries() {
            let mut choices = run.record.choices.iter().filter(|choice| choice.partition == run.partition);
            if choices.any(|choice| self.shapes[choice.terms.shape].demand.tenancy == Tenancy::WholeNode)
                && !self.is_preemptable(run)
            {
                let slots = self.plan.slots_for(self.now, run.due - self.now);
                self.plan.promise(run.allocation.iter().map(|grant| grant.node), &slots, 0);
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
