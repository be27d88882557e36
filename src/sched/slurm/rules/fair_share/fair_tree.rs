//! Fair Tree (fair_tree.html): users are ranked by a walk of the tree, which takes the best-served siblings last.

use std::cmp::Reverse;

use super::tree::{PerAssociation, ShareTree};
use crate::base::AssociationId;
use crate::model::Accounts;

#[derive(Clone, Copy)]
struct Sibling {
    id: AssociationId,
    is_user: bool,
    /// Its part of the siblings' shares over its part of their usage: sshare's LevelFS.
    level_factor: f64,
}

pub struct Ranking {
    /// Each account's children in their last order, which is nearly the next.
    order: PerAssociation<Vec<Sibling>>,
    usage: PerAssociation<f64>,
    pub factors: PerAssociation<f64>,
    users: u32,
    rank: u32,
    next_rank: u32,
}

impl Ranking {
    pub fn new(tree: &ShareTree) -> Self {
        let all = &tree.accounts.associations;
        let users = all.iter().filter(|association| association.user.is_some()).count() as u32;
        let sibling = |&id: &AssociationId| Sibling { id, is_user: all[id].user.is_some(), level_factor: 0.0 };
        let order = tree.children.map(|children| children.iter().map(sibling).collect());
        Self { order, usage: all.map(|_| 0.0), factors: all.map(|_| 0.0), users, rank: 0, next_rank: 0 }
    }

    pub fn rank(&mut self, tree: &ShareTree, user_usage: &PerAssociation<f64>) {
        self.usage.copy_from_slice(user_usage);
        tree.sum_up(&mut self.usage);
        (self.rank, self.next_rank) = (self.users, self.users);
        self.walk(tree, Accounts::root(), false);
    }

    /// The manual says that the children of tied accounts are merged. Slurm walks them in turn, and passes the tie on
    /// to the first child.
    fn walk(&mut self, tree: &ShareTree, account: AssociationId, is_tied: bool) {
        let mut siblings = std::mem::take(&mut self.order[account]);
        for Sibling { id, level_factor, .. } in &mut siblings {
            let (shares, usage) = (tree.fraction[*id], self.usage[*id]);
            *level_factor = match () {
                _ if usage > 0.0 && shares > 0.0 => shares / (usage / self.usage[account]),
                _ if tree.accounts.associations[*id].shares == Some(0) => 0.0,
                _ => f64::INFINITY,
            };
        }
        // The higher level factor goes first, then a user before an account. No factor is negative, so its bits rise with it.
        siblings.sort_by_key(|sibling| (Reverse(sibling.level_factor.to_bits()), !sibling.is_user, sibling.id));
        let mut last_factor = None;
        for sibling in &siblings {
            let is_tied =
                last_factor.replace(sibling.level_factor).map_or(is_tied, |last| last == sibling.level_factor);
            if sibling.is_user {
                self.rank = if is_tied { self.rank } else { self.next_rank };
                self.factors[sibling.id] = f64::from(self.rank) / f64::from(self.users);
                self.next_rank -= 1;
            } else {
                self.walk(tree, sibling.id, is_tied);
            }
        }
        self.order[account] = siblings;
    }
}
