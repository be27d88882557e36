//! A list in one slice, in which a change moves the items on its shorter side.
//!
//! Most jobs are short, and so come and go near the front of the cluster's running jobs.

pub struct TwoEnded<T> {
    /// Those before `start` are spare.
    items: Vec<T>,
    start: usize,
}

impl<T> Default for TwoEnded<T> {
    fn default() -> Self {
        Self { items: Vec::new(), start: 0 }
    }
}

impl<T> std::ops::Deref for TwoEnded<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.items[self.start..]
    }
}

impl<T: Copy> TwoEnded<T> {
    pub fn insert(&mut self, place: usize, item: T) {
        if self.start == 0 || 2 * place >= self.len() {
            return self.items.insert(self.start + place, item);
        }
        self.items.copy_within(self.start..self.start + place, self.start - 1);
        self.start -= 1;
        self.items[self.start + place] = item;
    }

    pub fn remove(&mut self, place: usize) -> T {
        if 2 * place >= self.len() {
            return self.items.remove(self.start + place);
        }
        let item = self[place];
        self.items.copy_within(self.start..self.start + place, self.start + 1);
        self.start += 1;
        if self.start > self.len() / 2 {
            let kept = self.start / 2;
            self.items.drain(kept..self.start);
            self.start = kept;
        }
        item
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn it_holds_what_a_vector_would_and_little_more() {
        let mut dice = rand_chacha::ChaCha8Rng::seed_from_u64(1);
        let (mut list, mut plain) = (TwoEnded::default(), Vec::new());
        for item in 0..20_000 {
            if dice.random_range(0..100) >= plain.len() {
                let place = dice.random_range(0..=plain.len());
                list.insert(place, item);
                plain.insert(place, item);
            } else {
                let place = dice.random_range(0..plain.len().div_ceil(1 + item / 5000));
                assert_eq!(list.remove(place), plain.remove(place));
            }
            assert_eq!(*list, plain);
            assert!(list.items.len() <= 150);
        }
    }
}
