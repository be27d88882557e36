//! Fair Tree (fair_tree.html): users are ranked by a walk of the tree, best-served siblings last.

use super::{PerAssociation, ShareTree};
use crate::model::{Accounts, AssociationId};

pub(super) struct Ranking {
    /// Siblings in their last order, which is nearly the next.
    order: PerAssociation<Vec<AssociationId>>,
    is_user: PerAssociation<bool>,
    usage: PerAssociation<f64>,
    level_factor: PerAssociation<f64>,
    /// The factor of each rank.
    factor_of: Vec<f64>,
    users: u32,
    rank: u32,
    next_rank: u32,
}

impl Ranking {
    pub fn new(tree: &ShareTree) -> Self {
        let is_user = tree.accounts.associations.map(|association| association.user.is_some());
        let users = is_user.iter().filter(|&&is_user| is_user).count() as u32;
        Self {
            order: tree.children.clone(),
            usage: is_user.map(|_| 0.0),
            level_factor: is_user.map(|_| 0.0),
            factor_of: (0..=users).map(|rank| f64::from(rank) / f64::from(users)).collect(),
            users,
            rank: 0,
            next_rank: 0,
            is_user,
        }
    }

    pub fn rank(&mut self, tree: &ShareTree, user_usage: &PerAssociation<f64>, factors: &mut PerAssociation<f64>) {
        self.usage.copy_from_slice(user_usage);
        tree.sum_up(&mut self.usage);
        (self.rank, self.next_rank) = (self.users, self.users);
        self.walk(tree, Accounts::root(), false, factors);
    }

    /// The manual says that the children of tied accounts are merged. Slurm walks them in turn, and passes the tie on
    /// to the first child.
    fn walk(&mut self, tree: &ShareTree, account: AssociationId, mut tied: bool, factors: &mut PerAssociation<f64>) {
        let mut siblings = std::mem::take(&mut self.order[account]);
        for &id in &siblings {
            self.level_factor[id] = match tree.accounts.associations[id].shares {
                Some(0) => 0.0,
                Some(_) if self.usage[id] > 0.0 => tree.fraction[id] / (self.usage[id] / self.usage[account]),
                _ => f64::INFINITY,
            };
        }
        let level = &self.level_factor;
        let order = |&a: &AssociationId, &b: &AssociationId| {
            level[b].total_cmp(&level[a]).then_with(|| self.is_user[b].cmp(&self.is_user[a]).then(a.cmp(&b)))
        };
        if !siblings.is_sorted_by(|a, b| order(a, b).is_le()) {
            siblings.sort_by(order);
        }
        for (position, &id) in siblings.iter().enumerate() {
            if position > 0 {
                tied = self.level_factor[id] == self.level_factor[siblings[position - 1]];
            }
            if self.is_user[id] {
                self.rank = if tied { self.rank } else { self.next_rank };
                factors[id] = self.factor_of[self.rank as usize];
                self.next_rank -= 1;
            } else {
                self.walk(tree, id, tied, factors);
            }
        }
        self.order[account] = siblings;
    }
}
