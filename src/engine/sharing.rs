//! How jobs on one device slow each other.
//!
//! A job alternates between the host and its kernels. Kernels of different tenants take turns, and those of one tenant
//! run together. Each job's share of time on the card depends on the others', so the shares are found by iteration, as
//! in Schweitzer's approximation for closed queueing networks (1979).

use std::collections::VecDeque;

use super::speed::Pace;
use crate::base::UserId;

const ROUNDS: usize = 24;
const MOST_REMEMBERED: usize = 32;

#[derive(Clone, Copy, PartialEq)]
pub struct Neighbour {
    pub pace: Pace,
    /// Under MPS one user's jobs are one tenant. Any other job is a tenant by itself.
    pub mps_user: Option<UserId>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Progress {
    /// Seconds for each second of stated run time.
    pub slowdown: f64,
    /// The share of the device's time that goes to this job.
    pub busy: f64,
}

impl Progress {
    pub fn alone(pace: &Pace) -> Self {
        Self { slowdown: pace.alone(), busy: pace.kernels / pace.alone() }
    }
}

/// MPS holds a job to its percentage of the cores, even with no neighbour.
pub fn capped(mut pace: Pace, share_of_cores: f64) -> Pace {
    if pace.needs_cores && share_of_cores < pace.width {
        pace.kernels *= pace.width / share_of_cores;
        pace.width = share_of_cores;
    }
    pace
}

/// Recent answers, since the members of a class come and go in the same company.
#[derive(Default)]
pub struct Solved(VecDeque<(Vec<Neighbour>, Vec<Progress>)>);

impl Solved {
    /// `jobs` must be in order of `mps_user`.
    pub fn progress(&mut self, jobs: Vec<Neighbour>) -> &[Progress] {
        let place = self.0.iter().position(|(known, _)| *known == jobs).unwrap_or_else(|| {
            let answer = progress(&jobs);
            self.0.truncate(MOST_REMEMBERED - 1);
            self.0.push_front((jobs, answer));
            0
        });
        &self.0[place].1
    }
}

fn progress(jobs: &[Neighbour]) -> Vec<Progress> {
    let mut progress: Vec<_> = jobs.iter().map(|job| Progress::alone(&job.pace)).collect();
    let mut on_card: Vec<_> = progress.iter().map(|alone| alone.busy).collect();
    let (mut tenants, mut before) = (Vec::with_capacity(jobs.len()), on_card.clone());
    for tenant in jobs.chunk_by(|a, b| a.mps_user.is_some() && a.mps_user == b.mps_user) {
        let first = tenants.last().map_or(0, |before: &std::ops::Range<usize>| before.end);
        tenants.push(first..first + tenant.len());
    }
    let presence = |on_card: &[f64]| 1.0 - on_card.iter().map(|share| 1.0 - share).product::<f64>();
    for _ in 0..if jobs.len() > 1 { ROUNDS } else { 0 } {
        let present: f64 = tenants.iter().map(|tenant| presence(&on_card[tenant.clone()])).sum();
        before.copy_from_slice(&on_card);
        for tenant in &tenants {
            let taking_turns = (1.0 + present - presence(&before[tenant.clone()])).max(1.0);
            let together: f64 = before[tenant.clone()].iter().sum();
            let filled: f64 = tenant.clone().map(|job| before[job] * jobs[job].pace.width).sum();
            for job in tenant.clone() {
                let pace = &jobs[job].pace;
                let crowding = (filled + (1.0 - before[job]) * pace.width).max(1.0);
                let kernels = pace.kernels * pace.stretch(taking_turns) * crowding;
                on_card[job] = kernels / (pace.host + kernels);
                let busy = on_card[job] / taking_turns / (1.0 + together - before[job]);
                progress[job] = Progress { slowdown: pace.host + kernels, busy };
            }
        }
        if on_card.iter().zip(&before).all(|(now, before)| (now - before).abs() < 1e-9) {
            break;
        }
    }
    progress
}
