//! The account tree and the QOS table.

use super::limits::{Limit, LimitKind};
use super::settings::{PreemptFlags, PreemptMode};
use crate::base::{AssociationId, Id, IdVec, PartitionId, QosId, Seconds};

/// An account, or one user within an account.
#[derive(Clone, Debug)]
pub struct Association {
    pub account: String,
    pub user: Option<String>,
    pub partition: Option<PartitionId>,
    /// `None` for the root.
    pub parent: Option<AssociationId>,
    /// `None` for `Fairshare=parent`.
    pub shares: Option<u32>,
    /// This and the two QOS settings already hold what is inherited.
    pub priority: u32,
    pub default_qos: Option<QosId>,
    pub allowed_qos: Vec<QosId>,
    /// Whether this is the user's default account.
    pub is_default: bool,
    /// Only those set here, in checking order.
    pub limits: Vec<Limit>,
}

#[derive(Clone, Debug)]
pub struct Qos {
    pub name: String,
    pub priority: u32,
    pub usage_factor: f64,
    pub usage_threshold: Option<f64>,
    pub limit_factor: Option<f64>,
    pub min_priority_to_reserve: u32,
    pub preempts: Vec<QosId>,
    /// `None` to follow the cluster.
    pub preempt_mode: Option<PreemptMode>,
    pub preempt_flags: PreemptFlags,
    pub preempt_exempt_time: Option<Seconds>,
    pub grace_time: Seconds,
    pub flags: QosFlags,
    /// In checking order.
    pub limits: Vec<Limit>,
}

impl Qos {
    pub fn max_wall(&self) -> Option<Seconds> {
        self.limits
            .iter()
            .find(|limit| limit.kind == LimitKind::MaxWall)
            .map(|limit| Seconds::MINUTE * limit.value as i64)
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct QosFlags {
    pub deny_on_limit: bool,
    pub enforce_usage_threshold: bool,
    pub no_decay: bool,
    pub no_reserve: bool,
    pub over_partition_qos: bool,
    pub partition_max_nodes: bool,
    pub partition_min_nodes: bool,
    pub partition_time_limit: bool,
    /// Its limits on TRES were written as percentages. [`Qos::limits`] has the amounts that they come to.
    pub relative: bool,
    pub requires_reservation: bool,
    pub usage_factor_safe: bool,
}

#[derive(Clone, Debug)]
pub struct Accounts {
    /// The root first, and every parent before its children.
    pub associations: IdVec<AssociationId, Association>,
    /// `normal` first.
    pub qos: IdVec<QosId, Qos>,
}

impl Accounts {
    pub fn root() -> AssociationId {
        AssociationId::at(0)
    }

    pub fn normal_qos() -> QosId {
        QosId::at(0)
    }

    /// QOS names ignore case.
    pub fn qos_named(&self, name: &str) -> Option<QosId> {
        self.qos.id_where(|qos| qos.name.eq_ignore_ascii_case(name))
    }

    /// The association itself, then its ancestors up to the root.
    pub fn lineage(&self, association: AssociationId) -> impl Iterator<Item = AssociationId> {
        std::iter::successors(Some(association), |&id| self.associations[id].parent)
    }

    /// The nearest ancestor that has shares of its own, among whose children this one competes.
    pub fn share_parent(&self, association: AssociationId) -> Option<AssociationId> {
        self.lineage(association).skip(1).find(|&id| self.associations[id].shares.is_some() || id == Self::root())
    }
}
