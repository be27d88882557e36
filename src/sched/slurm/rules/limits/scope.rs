//! Precedence: for each limit, the first level that sets it wins, even if a later one is stricter.

use smallvec::SmallVec;

use super::check::Check;
use super::tally::{Tallies, TallyId, TallyKey};
use crate::base::{AssociationId, QosId, UserId};
use crate::model::{Counted, Exemption, Limit, LimitKind, LimitOwner, Site, Tres};

#[derive(Default)]
pub(super) struct Scope {
    pub to_submit: Vec<Check>,
    /// In checking order.
    pub to_start: Vec<Check>,
    pub to_accrue: Vec<Check>,
    /// Every tally that its jobs count in, those of hidden limits too.
    pub tallies: SmallVec<[TallyId; 4]>,
    pub deny_on_limit: bool,
    /// UsageFactor, under `UsageFactorSafe`.
    pub time_factor: f64,
}

pub type ScopeKey = (UserId, Option<AssociationId>, QosId, Option<QosId>, Exemption);

/// The partition's QOS, then the job's, unless that has `OverPartQOS`.
pub fn qos_order(site: &Site, job: QosId, partition: Option<QosId>) -> impl Iterator<Item = QosId> {
    let partition = partition.filter(|&qos| qos != job);
    let order =
        if site.accounts.qos[job].flags.over_partition_qos { [Some(job), partition] } else { [partition, Some(job)] };
    order.into_iter().flatten()
}

impl Scope {
    pub fn new(site: &Site, (user, association, job_qos, partition_qos, _): ScopeKey, tallies: &mut Tallies) -> Self {
        let accounts = &site.accounts;
        let of_job = &accounts.qos[job_qos];
        let time_factor = if of_job.flags.usage_factor_safe { of_job.usage_factor } else { 1.0 };
        let mut scope = Scope { time_factor, ..Scope::default() };
        let mut taken: Vec<Limit> = Vec::new();
        let is_hidden = |taken: &[Limit], limit: &Limit| {
            taken.iter().any(|first| (first.kind, first.tres) == (limit.kind, limit.tres))
        };
        let mut limit_factor = None;
        for id in qos_order(site, job_qos, partition_qos) {
            let qos = &accounts.qos[id];
            scope.deny_on_limit |= qos.flags.deny_on_limit;
            limit_factor = limit_factor.or(qos.limit_factor);
            for limit in qos.limits.iter().filter(|limit| id == job_qos || limit.kind < LimitKind::GrpJobsAccrue) {
                let key = match limit.kind.counted() {
                    Counted::Group => Some(TallyKey::Qos(id)),
                    Counted::User => Some(TallyKey::QosUser(id, user)),
                    Counted::Account => association
                        .and_then(|of_user| accounts.associations[of_user].parent)
                        .map(|account| TallyKey::QosAccount(id, account)),
                    Counted::Job => None,
                };
                let tally = key.map(|key| scope.count_in(site, tallies, key, limit, !qos.flags.no_decay));
                if !is_hidden(&taken, limit) {
                    taken.push(*limit);
                    scope.add(Check::new(site, LimitOwner::Qos, limit, tally));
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
        let Some(of_user) = association else { return scope.in_order() };
        for id in accounts.lineage(of_user) {
            for limit in &accounts.associations[id].limits {
                // A Grp limit counts its whole subtree at every level. A Max limit is inherited, and counts one user.
                let counted = limit.kind.counted();
                let key = (counted != Counted::Job)
                    .then(|| TallyKey::Association(if counted == Counted::Group { id } else { of_user }));
                let tally = key.map(|key| scope.count_in(site, tallies, key, limit, true));
                if !is_hidden(&taken, limit) {
                    taken.extend((counted != Counted::Group).then_some(*limit));
                    let factor =
                        limit_factor.filter(|_| matches!(limit.kind, LimitKind::GrpTres | LimitKind::MaxTresPerJob));
                    let value = factor.map_or(limit.value, |factor| (limit.value as f64 * factor) as u64);
                    scope.add(Check::new(site, LimitOwner::Association, &Limit { value, ..*limit }, tally));
                }
            }
        }
        scope.in_order()
    }

    fn count_in(&mut self, site: &Site, tallies: &mut Tallies, key: TallyKey, limit: &Limit, decays: bool) -> TallyId {
        let id = tallies.id_for(site, key, decays);
        if limit.tres.is_some_and(|limited| site.tres.0[limited] == Tres::Node) {
            tallies.all[id].jobs_on_node.get_or_insert_default();
        }
        if !self.tallies.contains(&id) {
            self.tallies.push(id);
        }
        id
    }

    fn add(&mut self, check: Check) {
        match check.kind {
            kind if kind.counts_submissions() => self.to_submit.push(check),
            kind if kind >= LimitKind::GrpJobsAccrue => self.to_accrue.push(check),
            _ => self.to_start.push(check),
        }
    }

    fn in_order(mut self) -> Self {
        self.to_start.sort_by_key(Check::stage);
        self
    }
}
