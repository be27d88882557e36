//! Precedence: for each limit, the first level that sets it wins, even if a later one is stricter.

use smallvec::SmallVec;

use super::check::Check;
use super::{Limits, ScopeId, Tallies, TallyId};
use crate::model::{
    AssociationId, Counted, Exemption, Limit, LimitHolder, LimitKind, LimitOwner, QosId, SimTime, Site, Tres, UserId,
};
use crate::sched::slurm::tally::Tally;

#[derive(Default)]
pub(super) struct Scope {
    pub to_submit: Vec<Check>,
    /// In checking order.
    pub to_start: Vec<Check>,
    pub to_accrue: Vec<Check>,
    /// Every tally that its jobs count in, those of hidden limits too.
    pub tallies: SmallVec<[TallyId; 4]>,
    pub to_start_tallies: Tallies,
    pub deny_on_limit: bool,
    /// UsageFactor, under `UsageFactorSafe`.
    pub time_factor: f64,
}

pub type ScopeKey = (UserId, Option<AssociationId>, QosId, Option<QosId>, Exemption);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum TallyKey {
    Association(AssociationId),
    Qos(QosId),
    QosUser(QosId, UserId),
    QosAccount(QosId, AssociationId),
}

/// The partition's QOS, then the job's, unless that has `OverPartQOS`.
pub fn qos_order(site: &Site, job: QosId, partition: Option<QosId>) -> impl Iterator<Item = QosId> {
    let partition = partition.filter(|&qos| qos != job);
    let order =
        if site.accounts.qos[job].flags.over_partition_qos { [Some(job), partition] } else { [partition, Some(job)] };
    order.into_iter().flatten()
}

impl Limits<'_> {
    pub fn scope(&mut self, key @ (.., exemption): ScopeKey) -> ScopeId {
        let key = Some(key).filter(|_| exemption != Exemption::AllLimits);
        self.scope_ids.get(&key).copied().unwrap_or_else(|| {
            let mut scope =
                key.filter(|_| self.site.policy.enforce.limits).map(|key| self.new_scope(key)).unwrap_or_default();
            scope.to_start.retain(|check| exemption == Exemption::None || check.kind.counted() != Counted::Job);
            *self.scope_ids.entry(key).or_insert(self.scopes.push(scope))
        })
    }

    /// Takes in what was spent of each budget before the run, once its time has come.
    #[inline]
    pub fn inherit(&mut self, now: SimTime) {
        let Some(past) = self.past_usage.take_if(|past| past.at <= now) else { return };
        for spending in &past.budgets {
            let (key, decays) = match spending.owner {
                LimitHolder::Association(id) => (TallyKey::Association(id), true),
                LimitHolder::Qos(id) => (TallyKey::Qos(id), !self.site.accounts.qos[id].flags.no_decay),
            };
            let id = self.tally_named(key, decays);
            let tally = &mut self.tallies[id];
            tally.seconds_used.iter_mut().zip(&spending.tres_seconds).for_each(|(used, spent)| *used += spent);
            tally.wall_seconds_used += spending.wall_seconds;
        }
        self.last_verdict.set(None);
    }

    fn tally_named(&mut self, key: TallyKey, decays: bool) -> TallyId {
        *self.tally_ids.entry(key).or_insert_with(|| self.tallies.push(Tally::new(self.site.tres.0.len(), decays)))
    }

    fn new_scope(&mut self, (user, association, job_qos, partition_qos, _): ScopeKey) -> Scope {
        let accounts = &self.site.accounts;
        let own_qos = &accounts.qos[job_qos];
        let time_factor = if own_qos.flags.usage_factor_safe { own_qos.usage_factor } else { 1.0 };
        let mut scope = Scope { time_factor, ..Scope::default() };
        let mut taken: Vec<Limit> = Vec::new();
        let is_hidden = |taken: &[Limit], limit: &Limit| {
            taken.iter().any(|first| (first.kind, first.tres) == (limit.kind, limit.tres))
        };
        let mut limit_factor = None;
        for id in qos_order(self.site, job_qos, partition_qos) {
            let qos = &accounts.qos[id];
            scope.deny_on_limit |= qos.flags.deny_on_limit;
            limit_factor = limit_factor.or(qos.limit_factor);
            for limit in qos.limits.iter().filter(|limit| id == job_qos || limit.kind < LimitKind::GrpJobsAccrue) {
                let key = match limit.kind.counted() {
                    Counted::Group => Some(TallyKey::Qos(id)),
                    Counted::User => Some(TallyKey::QosUser(id, user)),
                    Counted::Account => association
                        .and_then(|own| accounts.associations[own].parent)
                        .map(|account| TallyKey::QosAccount(id, account)),
                    Counted::Job => None,
                };
                let tally = key.map(|key| self.tally(&mut scope, key, limit, !qos.flags.no_decay));
                if !is_hidden(&taken, limit) {
                    taken.push(*limit);
                    scope.add(Check::new(self.site, LimitOwner::Qos, limit, tally));
                }
            }
        }
        // A QOS's count per account hides the association's own count, as its count per user does.
        for limit in &mut taken {
            limit.kind = match limit.kind {
                LimitKind::MaxJobsPerAccount => LimitKind::MaxJobs,
                LimitKind::MaxSubmitJobsPerAccount => LimitKind::MaxSubmitJobs,
                other => other,
            };
        }
        let Some(own) = association else { return scope.in_order() };
        for id in accounts.lineage(own) {
            for limit in &accounts.associations[id].limits {
                // A Grp limit counts its whole subtree at every level. A Max limit is inherited, and counts one user.
                let counted = limit.kind.counted();
                let key = (counted != Counted::Job)
                    .then(|| TallyKey::Association(if counted == Counted::Group { id } else { own }));
                let tally = key.map(|key| self.tally(&mut scope, key, limit, true));
                if !is_hidden(&taken, limit) {
                    taken.extend((counted != Counted::Group).then_some(*limit));
                    let factor =
                        limit_factor.filter(|_| matches!(limit.kind, LimitKind::GrpTres | LimitKind::MaxTresPerJob));
                    let value = factor.map_or(limit.value, |factor| (limit.value as f64 * factor) as u64);
                    scope.add(Check::new(self.site, LimitOwner::Association, &Limit { value, ..*limit }, tally));
                }
            }
        }
        scope.in_order()
    }

    fn tally(&mut self, scope: &mut Scope, key: TallyKey, limit: &Limit, decays: bool) -> TallyId {
        let (tres, id) = (&self.site.tres.0, self.tally_named(key, decays));
        if limit.tres.is_some_and(|limited| tres[limited] == Tres::Node) {
            self.tallies[id].jobs_on_node.get_or_insert_default();
        }
        if !scope.tallies.contains(&id) {
            scope.tallies.push(id);
        }
        id
    }
}

impl Scope {
    fn add(&mut self, check: Check) {
        match check.kind {
            kind if kind.counts_submissions() => self.to_submit.push(check),
            kind if kind >= LimitKind::GrpJobsAccrue => self.to_accrue.push(check),
            _ => self.to_start.push(check),
        }
    }

    fn in_order(mut self) -> Self {
        self.to_start.sort_by_key(Check::stage);
        self.to_start.iter().filter_map(|check| check.tally).for_each(|tally| self.to_start_tallies.add(tally));
        self
    }
}
