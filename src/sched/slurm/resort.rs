//! Puts back in order a list that was in order a tick ago.

use std::cmp::Ordering;

/// Moving items one place at a time is quickest, up to this many moves for each.
const MOST_MOVES: usize = 3;

/// Tells whether any item was out of place.
#[inline]
pub fn resort<T: Copy>(items: &mut [T], goes_before: impl Fn(&T, &T) -> bool) -> bool {
    let mut moves = 0;
    for place in 1..items.len() {
        if goes_before(&items[place], &items[place - 1]) {
            let item = items[place];
            let passed = items[..place].iter().rev().take_while(|other| goes_before(&item, other)).count();
            moves += passed;
            if moves > MOST_MOVES * items.len() {
                items.sort_by(|a, b| if goes_before(a, b) { Ordering::Less } else { goes_before(b, a).cmp(&false) });
                break;
            }
            items.copy_within(place - passed..place, place - passed + 1);
            items[place - passed] = item;
        }
    }
    moves > 0
}
