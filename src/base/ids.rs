//! Typed indexes, and a vector that accepts only its own kind.

use std::marker::PhantomData;
use std::ops::{Deref, DerefMut, Index, IndexMut, Range};

use prefetch_index::prefetch_index;

/// Far enough ahead for a row to arrive from memory in time.
pub const PREFETCH_ROWS: usize = 16;

pub trait Id: Copy {
    fn at(index: usize) -> Self;
    fn index(self) -> usize;
}

macro_rules! define_id {
    ($($(#[$doc:meta])* $name:ident),+ $(,)?) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(std::num::NonZeroU32);

        impl $crate::base::Id for $name {
            // Counted from 1, so that an optional id is no larger. The readers' limits keep tables far below 2^32 rows.
            fn at(index: usize) -> Self {
                Self(std::num::NonZeroU32::MIN.saturating_add(index as u32))
            }

            fn index(self) -> usize {
                self.0.get() as usize - 1
            }
        }
    )+};
}
pub(crate) use define_id;

define_id!(
    /// A job's row in the trace, in order of submission. Slurm's own id is only a label, because it can repeat.
    JobId,
    RequestId,
    UserId,
    /// An account as a trace spells it. The site may not know it.
    AccountNameId,
    /// A node's place in the natural order of names, which breaks every placement tie.
    NodeId,
    GpuTypeId,
    CardId,
    ClassId,
    /// A class as a trace spells it. The site may not know it.
    ClassNameId,
    PartitionId,
    QosId,
    AssociationId,
    ReservationId,
    TresId,
    AttemptId,
    NodeListId,
    /// What some rows of sacct asked for and held. Rows that agree in all of that share one.
    AllocationId,
);

#[derive(Clone, Debug, PartialEq)]
pub struct IdVec<I, T> {
    items: Vec<T>,
    id: PhantomData<fn(I)>,
}

impl<I: Id, T> IdVec<I, T> {
    pub fn push(&mut self, item: T) -> I {
        self.items.push(item);
        I::at(self.items.len() - 1)
    }

    pub fn reserve(&mut self, more: usize) {
        self.items.reserve_exact(more);
    }

    pub fn ids(&self) -> impl DoubleEndedIterator<Item = I> + use<I, T> {
        (0..self.items.len()).map(I::at)
    }

    pub fn entries(&self) -> impl DoubleEndedIterator<Item = (I, &T)> {
        self.items.iter().enumerate().map(|(index, item)| (I::at(index), item))
    }

    /// For a walk through a long table with much work on each row, which would otherwise wait for memory at each.
    /// It is only a hint, so the row may lie past the end, where a growing table will put it.
    #[inline(always)]
    pub fn prefetch_after(&self, id: I) {
        prefetch_index(&self.items, id.index() + PREFETCH_ROWS);
    }

    pub fn id_where(&self, wanted: impl FnMut(&T) -> bool) -> Option<I> {
        self.items.iter().position(wanted).map(I::at)
    }

    pub fn map<U>(&self, convert: impl FnMut(&T) -> U) -> IdVec<I, U> {
        self.items.iter().map(convert).collect()
    }
}

impl<I, T> Default for IdVec<I, T> {
    fn default() -> Self {
        Vec::new().into()
    }
}

impl<I, T> From<Vec<T>> for IdVec<I, T> {
    fn from(items: Vec<T>) -> Self {
        Self { items, id: PhantomData }
    }
}

impl<I, T> FromIterator<T> for IdVec<I, T> {
    fn from_iter<Items: IntoIterator<Item = T>>(items: Items) -> Self {
        Vec::from_iter(items).into()
    }
}

impl<I, T> Deref for IdVec<I, T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.items
    }
}

impl<I, T> DerefMut for IdVec<I, T> {
    fn deref_mut(&mut self) -> &mut [T] {
        &mut self.items
    }
}

impl<I: Id, T> Index<I> for IdVec<I, T> {
    type Output = T;

    fn index(&self, id: I) -> &T {
        &self.items[id.index()]
    }
}

impl<I: Id, T> IndexMut<I> for IdVec<I, T> {
    fn index_mut(&mut self, id: I) -> &mut T {
        &mut self.items[id.index()]
    }
}

impl JobId {
    pub fn plus(self, jobs: u32) -> Self {
        Self::at(self.index() + jobs as usize)
    }

    pub fn each(jobs: &Range<Self>) -> impl DoubleEndedIterator<Item = Self> + use<> {
        (jobs.start.index()..jobs.end.index()).map(Self::at)
    }
}
