//! A table whose ids are used again, so that memory follows the jobs in the system and not the whole trace.

use std::ops::{Index, IndexMut};

use super::ids::{Id, IdVec};

pub struct Slab<I, T> {
    slots: IdVec<I, Option<T>>,
    vacant: Vec<I>,
}

impl<I, T> Default for Slab<I, T> {
    fn default() -> Self {
        Self { slots: IdVec::default(), vacant: Vec::new() }
    }
}

impl<I: Id, T> Slab<I, T> {
    #[inline(always)]
    pub fn insert(&mut self, item: T) -> I {
        let id = self.vacant.pop().unwrap_or_else(|| self.slots.push(None));
        self.slots[id] = Some(item);
        id
    }

    #[inline(always)]
    pub fn remove(&mut self, id: I) -> T {
        self.vacant.push(id);
        self.slots[id].take().expect("an id is removed once")
    }

    pub fn get(&self, id: I) -> Option<&T> {
        self.slots[id].as_ref()
    }

    pub fn is_empty(&self) -> bool {
        self.vacant.len() == self.slots.len()
    }

    pub fn entries(&self) -> impl Iterator<Item = (I, &T)> {
        self.slots.entries().filter_map(|(id, slot)| Some((id, slot.as_ref()?)))
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.slots.iter_mut().flatten()
    }
}

impl<I: Id, T> Index<I> for Slab<I, T> {
    type Output = T;

    fn index(&self, id: I) -> &T {
        self.get(id).expect("an id is not used after its removal")
    }
}

impl<I: Id, T> IndexMut<I> for Slab<I, T> {
    fn index_mut(&mut self, id: I) -> &mut T {
        self.slots[id].as_mut().expect("an id is not used after its removal")
    }
}
