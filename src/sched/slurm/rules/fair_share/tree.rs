//! The tree of accounts and users, with their shares.

use crate::base::{AssociationId, IdVec};
use crate::model::Accounts;

pub type PerAssociation<T> = IdVec<AssociationId, T>;

/// The account tree as fair-share sees it, where an account with `Fairshare=parent` is passed over.
pub struct ShareTree<'a> {
    pub accounts: &'a Accounts,
    pub parent: PerAssociation<Option<AssociationId>>,
    pub children: PerAssociation<Vec<AssociationId>>,
    /// An association's shares over those of itself and its siblings.
    pub fraction: PerAssociation<f64>,
}

impl<'a> ShareTree<'a> {
    pub fn new(accounts: &'a Accounts) -> Self {
        let all = &accounts.associations;
        let parent: PerAssociation<_> = all.ids().map(|id| accounts.share_parent(id)).collect();
        let mut children = all.map(|_| Vec::new());
        let mut level_shares = all.map(|_| 0.0);
        for (id, association) in all.entries().filter(|(_, known)| known.shares.is_some() || known.user.is_some()) {
            if let Some(parent) = parent[id] {
                children[parent].push(id);
                level_shares[parent] += f64::from(association.shares.unwrap_or(0));
            }
        }
        let fraction = |id| match (all[id].shares, parent[id]) {
            (Some(shares), Some(parent)) if shares > 0 => f64::from(shares) / level_shares[parent],
            (_, None) => 1.0,
            _ => 0.0,
        };
        Self { accounts, fraction: all.ids().map(fraction).collect(), parent, children }
    }

    /// Adds to each account the usage of all below it.
    pub fn sum_up(&self, usage: &mut PerAssociation<f64>) {
        for (id, association) in self.accounts.associations.entries().rev() {
            if let Some(parent) = association.parent {
                usage[parent] += usage[id];
            }
        }
    }
}
