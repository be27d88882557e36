//! A value for each of a few jobs, such as those that run, found with no hashing.

use super::ids::{Id, JobId, define_id};
use super::slab::Slab;

/// The index grows by this many jobs at a time.
const GROWTH: usize = 4096;

define_id!(Place);

pub struct JobMap<T> {
    places: Vec<Option<Place>>,
    values: Slab<Place, T>,
}

impl<T> Default for JobMap<T> {
    fn default() -> Self {
        Self { places: Vec::new(), values: Slab::default() }
    }
}

impl<T> JobMap<T> {
    /// The job must have none.
    #[inline(always)]
    pub fn insert(&mut self, job: JobId, value: T) {
        if job.index() >= self.places.len() {
            self.make_place(job);
        }
        debug_assert!(self.places[job.index()].is_none(), "a job is entered twice");
        self.places[job.index()] = Some(self.values.insert(value));
    }

    #[cold]
    fn make_place(&mut self, job: JobId) {
        self.places.resize(job.index() + GROWTH, None);
    }

    #[inline(always)]
    pub fn remove(&mut self, job: JobId) -> Option<T> {
        Some(self.values.remove(self.places.get_mut(job.index())?.take()?))
    }

    #[inline]
    pub fn get(&self, job: JobId) -> Option<&T> {
        Some(&self.values[(*self.places.get(job.index())?)?])
    }

    #[inline]
    pub fn get_mut(&mut self, job: JobId) -> Option<&mut T> {
        Some(&mut self.values[(*self.places.get(job.index())?)?])
    }

    pub fn is_empty(&self) -> bool {
        self.values.is_empty()
    }

    /// In no particular order.
    pub fn values(&self) -> impl Iterator<Item = &T> {
        self.values.entries().map(|(_, value)| value)
    }
}
