//! Memory, and the kinds of share in a GPU.

/// Memory in MiB, as Slurm counts it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct MiB(pub u64);

impl MiB {
    pub fn times(self, count: u32) -> Self {
        Self(self.0.saturating_mul(count.into()))
    }

    /// How many times `each` fits into this.
    pub fn holds(self, each: Self) -> u32 {
        self.0.checked_div(each.0).and_then(|count| count.try_into().ok()).unwrap_or(u32::MAX)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ShareKind {
    Shard,
    Mps,
}

impl ShareKind {
    pub fn named(gres: &str) -> Option<Self> {
        [Self::Shard, Self::Mps].into_iter().find(|kind| kind.name() == gres)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Shard => "shard",
            Self::Mps => "mps",
        }
    }
}
