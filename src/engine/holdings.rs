//! What attempts held. Most held just what an earlier one did, and share its row.

use std::ops::Range;

use rustc_hash::FxHashMap;

use crate::model::Holding;

/// Past this many kinds, those so far are forgotten.
const MOST_REMEMBERED: usize = 1 << 15;

#[derive(Default)]
pub(super) struct Holdings {
    pub rows: Vec<Holding>,
    row_of: FxHashMap<Holding, u32>,
}

impl Holdings {
    #[inline(always)]
    pub fn store(&mut self, holdings: &[Holding]) -> Range<u32> {
        let next = self.rows.len() as u32;
        if let [only] = holdings {
            if let Some(&row) = self.row_of.get(only) {
                return row..row + 1;
            } else if self.row_of.len() == MOST_REMEMBERED {
                self.row_of.clear();
            }
            self.row_of.insert(*only, next);
        }
        self.rows.extend_from_slice(holdings);
        next..self.rows.len() as u32
    }
}
