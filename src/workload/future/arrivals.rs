//! The jobs that may yet be submitted. On each day to come, each user submits what they did on some earlier day, at the
//! same hours. Recent days are the likeliest, and a weekday stands only for a weekday.

use rustc_hash::FxHashMap;

use super::history::History;
use crate::base::{JobId, Seconds, SimTime, UserId};
use crate::workload::Draws;
use crate::workload::draws::weighted;

const MOST_DAYS_BACK: usize = 28;
/// Busy and quiet days are partly the whole site's, so this share of users take the same earlier day.
const SHARE_ON_ONE_DAY: f64 = 0.5;

/// Each day's jobs by user, the last 24 hours first. A job counts from when it became eligible.
pub struct Arrivals(Vec<FxHashMap<UserId, Vec<(Seconds, JobId)>>>);

impl Arrivals {
    pub fn of(history: &History) -> Self {
        let days = ((history.length().0 / Seconds::DAY.0) as usize).clamp(1, MOST_DAYS_BACK);
        let mut by_day = vec![FxHashMap::<_, Vec<_>>::default(); days];
        for (job, progress) in history.jobs.entries().filter(|(_, job)| job.start.is_some() || job.is_waiting()) {
            let Some(age) = progress.eligible.filter(|&time| time <= history.at).map(|time| history.at - time) else {
                continue;
            };
            if let Some(day) = by_day.get_mut((age.0 / Seconds::DAY.0) as usize) {
                let into_day = Seconds::DAY - Seconds(age.0 % Seconds::DAY.0);
                day.entry(history.trace.jobs[job].ask.user).or_default().push((into_day, job));
            }
        }
        Self(by_day)
    }

    pub fn jobs_a_day(&self) -> f64 {
        self.0.iter().flat_map(|day| day.values()).map(Vec::len).sum::<usize>() as f64 / self.0.len() as f64
    }

    /// In order of time, each with the earlier job that it is like.
    pub fn draw(&self, history: &History, horizon: Seconds, draws: &mut Draws) -> Vec<(SimTime, JobId)> {
        let is_weekend = |days_ahead: i64| {
            let middle = history.at + Seconds::DAY * days_ahead + Seconds::HOUR * 12;
            middle - history.trace.clock.monday_of(middle) >= Seconds::DAY * 5
        };
        let mut arrivals = Vec::new();
        for ahead in (0..).take_while(|&ahead| Seconds::DAY * ahead < horizon) {
            let all: Vec<_> = (0..self.0.len()).collect();
            let alike: Vec<_> =
                all.iter().copied().filter(|&back| is_weekend(-1 - back as i64) == is_weekend(ahead)).collect();
            let days = if alike.is_empty() { all } else { alike };
            let pick = |draw| weighted(&days, |&back| 1.0 / (back as f64 + 2.0), draw).map_or(0, |(&back, _)| back);
            let common = pick(draws.unit());
            for user in history.trace.users.ids() {
                let back = if draws.chance(SHARE_ON_ONE_DAY) { common } else { pick(draws.unit()) };
                let jobs = self.0[back].get(&user).into_iter().flatten();
                arrivals.extend(jobs.map(|&(into_day, job)| (history.at + Seconds::DAY * ahead + into_day, job)));
            }
        }
        arrivals.retain(|&(time, _)| time <= history.at + horizon);
        arrivals.sort_unstable();
        arrivals
    }
}
