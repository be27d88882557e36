//! MIG, shards or whole cards: the same people on the same hardware, divided in each way.

use serde::Serialize;

use super::runs::run;
use super::seats::seats;
use crate::analysis::{Estimate, Figures, GroupFigures};
use crate::base::Result;
use crate::engine::Options;
use crate::model::Division;
use crate::scenario::Base;

/// Differences below these decide nothing: a point of the jobs, five minutes of waiting, and 5% of run time.
const NOTICEABLE: [f64; 3] = [0.01, 300.0, 0.05];

#[derive(Serialize)]
pub struct LayoutTrial {
    /// The largest group that takes a part of a card, and its head count.
    pub group: String,
    pub people: u32,
    /// The best first.
    pub layouts: Vec<TriedLayout>,
}

/// The figures are those of the group that fares worst in each.
#[derive(Serialize)]
pub struct TriedLayout {
    pub name: String,
    pub division: Division,
    pub settings: Vec<String>,
    pub seats: u32,
    /// Of the jobs: they were given up, or could not run.
    pub share_unserved: Estimate,
    pub wait_p95: Estimate,
    pub slowdown_p95: Estimate,
}

impl TriedLayout {
    fn figures(&self) -> [f64; 3] {
        [self.share_unserved.mean, self.wait_p95.mean, self.slowdown_p95.mean]
    }
}

/// First the layouts that serve everyone, then those with short waits, then the fast ones, then the best isolated.
fn best_of(layouts: &[TriedLayout]) -> Option<usize> {
    let mut contenders: Vec<_> = (0..layouts.len()).collect();
    for (figure, noticeable) in NOTICEABLE.into_iter().enumerate() {
        let least = contenders.iter().map(|&place| layouts[place].figures()[figure]).fold(f64::INFINITY, f64::min);
        contenders.retain(|&place| layouts[place].figures()[figure] <= least + noticeable);
    }
    contenders.into_iter().min_by_key(|&place| layouts[place].division)
}

/// `None` if the scenario does not ask for it.
pub fn try_all(base: &Base) -> Result<Option<LayoutTrial>> {
    let mut trial = None;
    for layouts in base.layouts_to_try()? {
        let levers = || layouts.iter().map(|layout| &layout.lever);
        let settings: Vec<_> =
            levers().flat_map(|lever| lever.settings.clone()).chain(["make_do=true".into()]).collect();
        let scenario = base.input(&settings)?.scenario;
        let too_many = |_| base.origin("duration").problem("a run has too many jobs", "shorten the duration");
        let runs = run(&scenario, Options::default(), &|| ()).map_err(too_many)?;
        let worst = |figure: fn(&GroupFigures) -> Option<f64>| {
            let of_group = |place: usize| runs.estimate(|figures: &Figures| figure(&figures.groups[place]));
            (0..scenario.groups().len())
                .filter_map(of_group)
                .max_by(|a, b| a.mean.total_cmp(&b.mean))
                .unwrap_or(Estimate::exactly(0.0))
        };
        let Some(group) = scenario.groups().iter().max_by_key(|group| (group.takes_part_of_a_card, group.count)) else {
            continue;
        };
        let trial =
            trial.get_or_insert(LayoutTrial { group: group.name.clone(), people: group.count, layouts: Vec::new() });
        trial.layouts.push(TriedLayout {
            name: levers().map(|lever| lever.label.as_str()).collect::<Vec<_>>().join(", "),
            division: layouts.first().map_or(Division::Whole, |layout| layout.division),
            settings,
            seats: seats(&scenario.site, group).values().sum(),
            share_unserved: worst(|group| Some((group.gave_up + group.unable) as f64 / group.jobs.max(1) as f64))
                .of_share(),
            wait_p95: worst(|group| group.wait_seconds.p95),
            slowdown_p95: worst(|group| group.slowdown_p95),
        });
    }
    if let Some(LayoutTrial { layouts, .. }) = &mut trial {
        let best = best_of(layouts).unwrap_or(0);
        layouts[..=best].rotate_right(1);
    }
    Ok(trial)
}

/// What is noticeably worse in `other` than in `best`: the share unserved, the wait, the slowdown.
pub fn worse_in(other: &TriedLayout, best: &TriedLayout) -> [bool; 3] {
    std::array::from_fn(|figure| other.figures()[figure] > best.figures()[figure] + NOTICEABLE[figure])
}
