//! Jobs of one kind in order of arrival, indexed to find the first with a short enough limit.

use crate::base::{JobId, Seconds, SimTime};

#[derive(Clone, Copy)]
pub struct Waiting {
    pub job: JobId,
    pub submit: SimTime,
    pub limit: Seconds,
}

const GONE: Seconds = Seconds(i64::MAX);

#[derive(Default)]
pub struct Line {
    /// Removed jobs keep their place until the tree is next rebuilt.
    places: Vec<Waiting>,
    /// A binary tree of least limits, whose second half are the leaves, one for each place.
    shortest: Vec<Seconds>,
    front: usize,
}

impl Line {
    fn leaves(&self) -> usize {
        self.shortest.len() / 2
    }

    fn is_waiting(&self, place: usize) -> bool {
        self.shortest[self.leaves() + place] != GONE
    }

    fn set(&mut self, place: usize, limit: Seconds) {
        let mut branch = self.leaves() + place;
        self.shortest[branch] = limit;
        while branch > 1 {
            branch /= 2;
            let shortest = self.shortest[2 * branch].min(self.shortest[2 * branch + 1]);
            if std::mem::replace(&mut self.shortest[branch], shortest) == shortest {
                return;
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.front == self.places.len()
    }

    pub fn front(&self) -> Option<&Waiting> {
        self.places.get(self.front)
    }

    pub fn front_place(&self) -> usize {
        self.front
    }

    /// If it is still waiting.
    pub fn place_of(&self, job: JobId) -> Option<usize> {
        self.places.binary_search_by_key(&job, |waiting| waiting.job).ok().filter(|&place| self.is_waiting(place))
    }

    pub fn iter(&self) -> impl Iterator<Item = Waiting> {
        (self.front..self.places.len()).filter(|&place| self.is_waiting(place)).map(|place| self.places[place])
    }

    pub fn push(&mut self, waiting: Waiting) {
        if self.is_empty() {
            self.places.clear();
            self.front = 0;
        }
        if self.places.len() == self.leaves() {
            let kept: Vec<_> = self.iter().collect();
            *self = Self { shortest: vec![GONE; 4 * (kept.len() + 2).next_power_of_two()], ..Self::default() };
            kept.into_iter().for_each(|waiting| self.push(waiting));
        }
        self.places.push(waiting);
        self.set(self.places.len() - 1, waiting.limit);
    }

    pub fn remove(&mut self, place: usize) -> Waiting {
        self.set(place, GONE);
        while !self.is_empty() && !self.is_waiting(self.front) {
            self.front += 1;
        }
        self.places[place]
    }

    /// The first job behind `after` whose limit is at most `longest`, and its place.
    pub fn first_within(&self, after: JobId, longest: Seconds) -> Option<(usize, Waiting)> {
        if *self.shortest.get(1)? > longest {
            return None;
        }
        let from = match self.front() {
            Some(first) if first.job > after => self.front,
            _ => self.front + self.places[self.front..].partition_point(|waiting| waiting.job <= after),
        };
        let mut branch = self.leaves() + self.places.get(from).map(|_| from)?;
        while self.shortest[branch] > longest {
            // Up past every right child, then over to the next subtree.
            branch = (branch >> branch.trailing_ones()) + 1;
            if branch == 1 {
                return None;
            }
        }
        while branch < self.leaves() {
            branch = 2 * branch + usize::from(self.shortest[2 * branch] > longest);
        }
        Some((branch - self.leaves(), self.places[branch - self.leaves()]))
    }
}
