//! Finds the association that a job is charged to.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::accounts::Accounts;
use crate::base::{AssociationId, PartitionId};

/// Each user's associations.
pub struct Directory<'a> {
    accounts: &'a Accounts,
    by_user: FxHashMap<&'a str, SmallVec<[AssociationId; 2]>>,
}

impl<'a> Directory<'a> {
    pub fn new(accounts: &'a Accounts) -> Self {
        let mut by_user = FxHashMap::<_, SmallVec<_>>::default();
        for (id, association) in accounts.associations.entries() {
            association.user.iter().for_each(|user| by_user.entry(user.as_str()).or_default().push(id));
        }
        Self { accounts, by_user }
    }

    /// The association for the job's partition is preferred to the general one.
    pub fn find(&self, user: &str, account: Option<&str>, partition: Option<PartitionId>) -> Option<AssociationId> {
        let all = &self.accounts.associations;
        let in_account = self.by_user.get(user)?.iter().copied().filter(|&id| match account {
            Some(account) => all[id].account.eq_ignore_ascii_case(account),
            None => all[id].is_default,
        });
        in_account
            .filter(|&id| all[id].partition.is_none_or(|of_association| Some(of_association) == partition))
            .max_by_key(|&id| all[id].partition)
    }
}
