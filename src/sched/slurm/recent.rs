//! The latest of a series of changes, for those who keep answers that the changes can spoil.

pub struct Recent<T> {
    ring: Vec<T>,
    count: usize,
}

impl<T: Copy> Recent<T> {
    /// It remembers at least `depth` changes.
    pub fn new(blank: T, depth: usize) -> Self {
        Self { ring: vec![blank; depth.next_power_of_two()], count: 0 }
    }

    /// How many there have ever been.
    pub fn count(&self) -> usize {
        self.count
    }

    pub fn note(&mut self, change: T) {
        let place = self.count & (self.ring.len() - 1);
        self.ring[place] = change;
        self.count += 1;
    }

    /// Those since [`Self::count`] had this value, if they are still remembered.
    pub fn since(&self, count: usize) -> Option<impl Iterator<Item = T>> {
        (self.count - count <= self.ring.len())
            .then(|| (count..self.count).map(|change| self.ring[change & (self.ring.len() - 1)]))
    }
}
