//! What a group of jobs holds and has used, for the limits on that group.

use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};

use crate::base::{AssociationId, IdVec, NodeId, QosId, Seconds, UserId, define_id};
use crate::model::Site;
use crate::sched::slurm::state::RunningJob;

define_id!(TallyId);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum TallyKey {
    Association(AssociationId),
    Qos(QosId),
    QosUser(QosId, UserId),
    QosAccount(QosId, AssociationId),
}

#[derive(Default)]
pub struct Tallies {
    pub all: IdVec<TallyId, Tally>,
    ids: FxHashMap<TallyKey, TallyId>,
}

impl Tallies {
    /// Makes the tally if there is none yet.
    pub fn id_for(&mut self, site: &Site, key: TallyKey, decays: bool) -> TallyId {
        *self.ids.entry(key).or_insert_with(|| self.all.push(Tally::new(site.tres.0.len(), decays)))
    }
}

#[derive(Default)]
pub struct Tally {
    /// Pending and running.
    pub submitted: u64,
    pub running: u64,
    pub accruing: u64,
    /// By TRES, as are the next two.
    pub held: SmallVec<[u64; 8]>,
    /// What running jobs would still use if all ran to their limits.
    pub seconds_ahead: Vec<f64>,
    pub seconds_used: Vec<f64>,
    pub wall_seconds_used: f64,
    /// A node counts once however many jobs share it. Kept only under a limit on nodes.
    pub jobs_on_node: Option<FxHashMap<NodeId, u32>>,
    pub decays: bool,
    /// The limits' count of changes, when it last changed in a way that could hold a job or free one.
    pub changed_at: u64,
}

impl Tally {
    pub fn new(tres_count: usize, decays: bool) -> Self {
        Self {
            held: smallvec![0; tres_count],
            seconds_ahead: vec![0.0; tres_count],
            seconds_used: vec![0.0; tres_count],
            decays,
            ..Self::default()
        }
    }

    pub fn add(&mut self, run: &RunningJob) {
        self.running += 1;
        self.held.iter_mut().zip(&run.counts.0).for_each(|(held, count)| *held = held.wrapping_add(*count));
        if let Some(jobs_on_node) = &mut self.jobs_on_node {
            run.allocation.iter().for_each(|grant| *jobs_on_node.entry(grant.node).or_default() += 1);
        }
    }

    pub fn remove(&mut self, run: &RunningJob) {
        self.running -= 1;
        self.held.iter_mut().zip(&run.counts.0).for_each(|(held, count)| *held = held.wrapping_sub(*count));
        if let Some(jobs_on_node) = &mut self.jobs_on_node {
            run.allocation.iter().for_each(|grant| *jobs_on_node.entry(grant.node).or_default() -= 1);
            jobs_on_node.retain(|_, jobs| *jobs > 0);
        }
        if self.running == 0 {
            self.seconds_ahead.fill(0.0);
        }
    }

    /// A negative span takes time away.
    pub fn add_ahead(&mut self, run: &RunningJob, span: Seconds, factor: f64) {
        let amounts = self.seconds_ahead.iter_mut().zip(&run.counts.0);
        amounts.for_each(|(ahead, &count)| *ahead = (*ahead + count as f64 * span.0 as f64 * factor).max(0.0));
    }

    pub fn add_used(&mut self, run: &RunningJob, seconds: f64) {
        self.seconds_used.iter_mut().zip(&run.counts.0).for_each(|(used, &count)| *used += count as f64 * seconds);
        self.wall_seconds_used += seconds;
    }

    pub fn scale_used(&mut self, factor: f64) {
        self.seconds_used.iter_mut().for_each(|used| *used *= factor);
        self.wall_seconds_used *= factor;
    }
}
