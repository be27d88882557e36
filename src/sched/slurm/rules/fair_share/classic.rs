//! The classic and depth-oblivious formulas (classic_fair_share.html, priority_multifactor3.html).

use super::tree::{PerAssociation, ShareTree};
use crate::base::AssociationId;
use crate::model::{Accounts, FairShareFormula, Priority};

pub(super) struct Classic {
    depth_oblivious: bool,
    dampening: f64,
    /// The product of the sibling fractions down from the root.
    shares: PerAssociation<f64>,
    /// Each account's effective usage from before the last tick's decay and charges, so it lags by a period.
    effective_usage: PerAssociation<f64>,
    /// A user's factor is fixed when first needed after a tick.
    factors: PerAssociation<Option<f64>>,
    /// sshare fixes it too. Those are kept apart here, so that looking changes no result.
    shown: PerAssociation<Option<f64>>,
}

impl Classic {
    pub fn new(tree: &ShareTree, settings: &Priority) -> Self {
        let all = &tree.accounts.associations;
        let mut shares = all.map(|_| 1.0);
        for (id, association) in all.entries() {
            if let Some(parent) = tree.parent[id] {
                shares[id] = shares[parent] * if association.shares.is_some() { tree.fraction[id] } else { 1.0 };
            }
        }
        Self {
            depth_oblivious: settings.formula == FairShareFormula::DepthOblivious,
            dampening: settings.dampening,
            shares,
            effective_usage: all.map(|_| 0.0),
            factors: all.map(|_| None),
            shown: all.map(|_| None),
        }
    }

    pub fn update_accounts(&mut self, tree: &ShareTree, usage: &PerAssociation<f64>) {
        for (id, _) in tree.accounts.associations.entries().filter(|(_, known)| known.user.is_none()) {
            self.effective_usage[id] = self.effective(tree, usage, id);
        }
        self.factors.fill(None);
        self.shown.fill(None);
    }

    pub fn show(&mut self, tree: &ShareTree, usage: &PerAssociation<f64>, user: AssociationId) -> f64 {
        let factor = self.factors[user].or(self.shown[user]).unwrap_or_else(|| self.factor(tree, usage, user));
        *self.shown[user].insert(factor)
    }

    pub fn remembered(&self, user: AssociationId) -> Option<f64> {
        self.factors[user]
    }

    pub fn remember(&mut self, user: AssociationId, factor: f64) -> f64 {
        *self.factors[user].insert(factor)
    }

    pub fn factor(&self, tree: &ShareTree, usage: &PerAssociation<f64>, user: AssociationId) -> f64 {
        let shares = self.shares[user];
        if shares > 0.0 { libm::exp2(-self.effective(tree, usage, user) / shares / self.dampening) } else { 0.0 }
    }

    fn effective(&self, tree: &ShareTree, usage: &PerAssociation<f64>, id: AssociationId) -> f64 {
        let total = usage[Accounts::root()];
        let part_of_all = |id: AssociationId| if total > 0.0 { usage[id] / total } else { 0.0 };
        let normalised = part_of_all(id);
        let Some(parent) = tree.parent[id] else { return normalised };
        let (shares, parent_shares, parent_usage) =
            (self.shares[id], self.shares[parent], self.effective_usage[parent]);
        if tree.accounts.associations[id].shares.is_none() {
            return parent_usage;
        }
        if parent == Accounts::root() {
            return normalised;
        }
        if !self.depth_oblivious {
            return normalised + (parent_usage - normalised) * tree.fraction[id];
        }
        if [normalised, shares, parent_usage, parent_shares].contains(&0.0) {
            return normalised;
        }
        let siblings =
            tree.children[parent].iter().filter(|&&sibling| tree.accounts.associations[sibling].shares.is_some());
        let parent_ratio = parent_usage / parent_shares;
        let local_ratio =
            (normalised / shares) / (siblings.map(|&sibling| part_of_all(sibling)).sum::<f64>() / parent_shares);
        let log_parent = libm::log(parent_ratio);
        let exponent =
            if log_parent * libm::log(local_ratio) >= 0.0 { 1.0 } else { 1.0 / (1.0 + 25.0 * log_parent * log_parent) };
        shares * parent_ratio * libm::pow(local_ratio, exponent)
    }
}
