//! Licences (licenses.html). A job that lacks one is skipped, and blocks nobody. Under `bf_licenses`, backfill plans
//! them as it plans nodes.

use std::ops::Range;

use crate::base::SimTime;
use crate::model::Site;

/// Counts of licences, by their places among the site's.
type Wanted = [(usize, u32)];

#[derive(Clone)]
pub struct Licenses {
    free: Vec<u32>,
}

impl Licenses {
    pub fn new(site: &Site) -> Self {
        Self { free: site.licenses.iter().map(|license| license.count).collect() }
    }

    pub fn are_free(&self, wanted: &Wanted) -> bool {
        wanted.iter().all(|&(license, count)| count <= self.free[license])
    }

    pub fn take(&mut self, wanted: &Wanted) {
        wanted.iter().for_each(|&(license, count)| self.free[license] -= count);
    }

    pub fn give_back(&mut self, held: &Wanted) {
        held.iter().for_each(|&(license, count)| self.free[license] += count);
    }
}

/// The licences of running and planned jobs, over time.
#[derive(Default)]
pub struct LicensePlan(Vec<(usize, u32, Range<SimTime>)>);

impl LicensePlan {
    pub fn clear(&mut self) {
        self.0.clear();
    }

    pub fn reserve(&mut self, wanted: &Wanted, during: Range<SimTime>) {
        self.0.extend(wanted.iter().map(|&(license, count)| (license, count, during.clone())));
    }

    /// If the job would lack a licence at some point, the next time at which one of that kind comes free.
    pub fn lacking_until(&self, site: &Site, wanted: &Wanted, during: Range<SimTime>) -> Option<SimTime> {
        wanted.iter().find_map(|&(wanted, count)| {
            let holders = self
                .0
                .iter()
                .filter(|(license, _, held)| *license == wanted && held.start < during.end && during.start < held.end);
            let in_use_at = |time: SimTime| -> u64 {
                holders.clone().filter(|(.., held)| held.contains(&time)).map(|&(_, count, _)| u64::from(count)).sum()
            };
            let peak = holders.clone().map(|(.., held)| in_use_at(held.start.max(during.start))).max()?;
            let is_lacking = peak + u64::from(count) > site.licenses[wanted].count.into();
            holders.map(|(.., held)| held.end).min().filter(|_| is_lacking)
        })
    }
}
