//! Fair Tree (fair_tree.html): users are ranked by a walk of the tree, best-served siblings last.

use super::{PerAssociation, ShareTree};
use crate::model::{Accounts, AssociationId};
use crate::sched::slurm::resort::resort;

#[derive(Clone, Copy)]
struct Sibling {
    id: AssociationId,
    is_user: bool,
    /// Zero if its usage does not matter.
    fraction: f64,
    /// Its level factor then, and while it has no usage.
    if_unused: f64,
    level_factor: f64,
}

impl Sibling {
    /// A higher level factor goes first, then a user before an account.
    #[inline]
    fn goes_before(&self, other: &Self) -> bool {
        let by_kind = || (other.is_user, self.id) < (self.is_user, other.id);
        self.level_factor >= other.level_factor && (self.level_factor > other.level_factor || by_kind())
    }

    #[inline]
    fn put_in_order(siblings: &mut [Self], usage: &PerAssociation<f64>, account: AssociationId) {
        let total = usage[account];
        for sibling in &mut *siblings {
            let usage = usage[sibling.id];
            sibling.level_factor = if usage > 0.0 && sibling.fraction > 0.0 {
                sibling.fraction / (usage / total)
            } else {
                sibling.if_unused
            };
        }
        resort(siblings, Self::goes_before);
    }
}

pub(super) struct Ranking {
    /// Siblings in their last order, which is nearly the next.
    order: PerAssociation<Vec<Sibling>>,
    usage: PerAssociation<f64>,
    /// Whether it is an account with children, all of them users.
    has_only_users: PerAssociation<bool>,
    /// For such an account whose users are not ranked yet, where the walk stood.
    put_off: PerAssociation<Option<Standing>>,
    /// The account whose last user is the last so far, if it was put off.
    last_put_off: Option<AssociationId>,
    factors: PerAssociation<f64>,
    /// The factor of each rank.
    factor_of: Vec<f64>,
    users: u32,
    rank: u32,
    next_rank: u32,
}

#[derive(Clone, Copy)]
struct Standing {
    rank: u32,
    next_rank: u32,
    is_tied: bool,
}

impl Ranking {
    pub fn new(tree: &ShareTree) -> Self {
        let all = &tree.accounts.associations;
        let users = all.iter().filter(|association| association.user.is_some()).count() as u32;
        let sibling = |&id: &AssociationId| Sibling {
            id,
            is_user: all[id].user.is_some(),
            fraction: tree.fraction[id],
            if_unused: if all[id].shares == Some(0) { 0.0 } else { f64::INFINITY },
            level_factor: 0.0,
        };
        Self {
            order: tree.children.map(|children| children.iter().map(sibling).collect()),
            usage: all.map(|_| 0.0),
            has_only_users: tree.children.map(|own| !own.is_empty() && own.iter().all(|&id| all[id].user.is_some())),
            put_off: all.map(|_| None),
            last_put_off: None,
            factors: all.map(|_| 0.0),
            factor_of: (0..=users).map(|rank| f64::from(rank) / f64::from(users)).collect(),
            users,
            rank: 0,
            next_rank: 0,
        }
    }

    pub fn rank(&mut self, tree: &ShareTree, user_usage: &PerAssociation<f64>) {
        self.usage.copy_from_slice(user_usage);
        tree.sum_up(&mut self.usage);
        (self.rank, self.next_rank, self.last_put_off) = (self.users, self.users, None);
        self.walk(Accounts::root(), false);
    }

    #[inline(always)]
    pub fn factor(&mut self, tree: &ShareTree, user: AssociationId) -> f64 {
        if let Some(account) = tree.parent[user].filter(|&account| self.put_off[account].is_some()) {
            self.catch_up(account);
        }
        self.factors[user]
    }

    /// Ranks the users of an account, if they were put off.
    fn catch_up(&mut self, account: AssociationId) {
        let Some(Standing { mut rank, mut next_rank, is_tied }) = self.put_off[account].take() else { return };
        let users = &mut self.order[account];
        Sibling::put_in_order(users, &self.usage, account);
        let mut last_factor = if is_tied { users[0].level_factor } else { f64::NAN };
        for user in users {
            rank = if user.level_factor == last_factor { rank } else { next_rank };
            self.factors[user.id] = self.factor_of[rank as usize];
            (last_factor, next_rank) = (user.level_factor, next_rank - 1);
        }
        (self.rank, self.next_rank, self.last_put_off) = (rank, next_rank, None);
    }

    /// The manual says that the children of tied accounts are merged. Slurm walks them in turn, and passes the tie on
    /// to the first child.
    fn walk(&mut self, account: AssociationId, is_tied: bool) {
        let mut siblings = std::mem::take(&mut self.order[account]);
        Sibling::put_in_order(&mut siblings, &self.usage, account);
        let mut last_factor = None;
        for sibling in &siblings {
            let is_tied =
                last_factor.replace(sibling.level_factor).map_or(is_tied, |last| last == sibling.level_factor);
            if let Some(before) = self.last_put_off.filter(|_| is_tied) {
                self.catch_up(before);
            }
            if sibling.is_user {
                self.rank = if is_tied { self.rank } else { self.next_rank };
                self.factors[sibling.id] = self.factor_of[self.rank as usize];
                (self.next_rank, self.last_put_off) = (self.next_rank - 1, None);
            } else if self.has_only_users[sibling.id] {
                // The order of its users matters to others only through a tie with the last.
                self.put_off[sibling.id] = Some(Standing { rank: self.rank, next_rank: self.next_rank, is_tied });
                self.next_rank -= self.order[sibling.id].len() as u32;
                self.last_put_off = Some(sibling.id);
            } else {
                self.walk(sibling.id, is_tied);
            }
        }
        self.order[account] = siblings;
    }
}
