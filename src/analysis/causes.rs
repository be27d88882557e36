//! The waits of a run, summed by cause.

use std::ops::Range;

use rustc_hash::FxHashMap;
use serde::Serialize;

use super::waits::last_attempts;
use crate::base::SimTime;
use crate::model::{Cause, Run};

#[derive(Clone, Debug, Serialize)]
pub struct CauseFigures {
    #[serde(skip)]
    pub of: Cause,
    pub cause: &'static str,
    /// Slurm's name for it.
    pub limit: Option<String>,
    pub jobs: u64,
    pub seconds: i64,
    pub share: f64,
}

#[derive(Clone, Debug, Serialize)]
pub struct WaitCauses {
    /// Of all waiting. Nothing was free for the job.
    pub capacity: f64,
    /// A limit, a reservation or the scheduler held it back.
    pub policy: f64,
    /// Cards were free, but lacked cores, memory or each other.
    pub stranding: f64,
    /// The longest first, as they were seen in the run itself.
    pub causes: Vec<CauseFigures>,
    /// If the site has rules: the same jobs were run without them, and the three shares above follow from that.
    pub without_rules: Option<WithoutRules>,
}

#[derive(Clone, Debug, Serialize)]
pub struct WithoutRules {
    /// `reservations`, `limits` or both.
    pub rules: Vec<&'static str>,
    /// The share of all waiting that is gone without them.
    pub share_removed: f64,
    /// Where there are both, the one whose removal alone helps most, and the share that it removes.
    pub mostly: Option<(&'static str, f64)>,
}

impl WaitCauses {
    /// What goes with the rules is due to policy. The rest is divided as it was in the run without them.
    pub fn settle(&mut self, without_rules: WithoutRules, unruled: &Self) {
        let left = 1.0 - without_rules.share_removed;
        (self.capacity, self.stranding) = (unruled.capacity * left, unruled.stranding * left);
        self.policy = (1.0 - self.capacity - self.stranding).max(0.0);
        self.without_rules = Some(without_rules);
    }

    pub fn of(run: Run, window: &Range<SimTime>) -> Option<Self> {
        run.ledger.delay_ranges.first()?;
        let mut totals = FxHashMap::<Cause, (u64, i64)>::default();
        for delay in last_attempts(run, window)
            .flat_map(|attempt| run.ledger.delays_of(attempt.job))
            .filter(|delay| delay.is_wait)
        {
            let (jobs, seconds) = totals.entry(delay.cause).or_default();
            (*jobs, *seconds) = (*jobs + 1, *seconds + delay.length.0);
        }
        let all = totals.values().map(|(_, seconds)| seconds).sum::<i64>().max(1) as f64;
        let figures = |(of, (jobs, seconds)): (Cause, _)| {
            let limit = of.limit().map(|limit| limit.to_string());
            CauseFigures { of, cause: of.name(), limit, jobs, seconds, share: seconds as f64 / all }
        };
        let mut causes: Vec<_> = totals.into_iter().map(figures).collect();
        causes.sort_by(|a, b| (b.seconds, a.cause, &a.limit).cmp(&(a.seconds, b.cause, &b.limit)));
        let mut sums = Self { capacity: 0.0, policy: 0.0, stranding: 0.0, causes: Vec::new(), without_rules: None };
        for row in &causes {
            *match row.of {
                Cause::Priority | Cause::NoFreeCard | Cause::NoFreeCores | Cause::NodesDown | Cause::NoQuotaOrRoom => {
                    &mut sums.capacity
                }
                Cause::StrandedByCores | Cause::StrandedByMemory | Cause::Fragmentation | Cause::BackOff => {
                    &mut sums.stranding
                }
                _ => &mut sums.policy,
            } += row.share;
        }
        Some(Self { causes, ..sums })
    }
}
