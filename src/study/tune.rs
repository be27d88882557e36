//! What to set: one list of levers after another on part of the history, and then a check on the part held back.

use super::bench::{Bench, FRESH, Scores, Variant, counted};
use super::tune_levers as levers;
use crate::analysis::{Estimate, Score};
use crate::formats::{Input, Loaded};
use crate::model::{Lever, Population, Seconds, Workload};

/// With less of the cost contested than this, fair-share has nothing to decide.
const LEAST_CONTESTED: f64 = 0.02;
/// A shorter history is not split, and only seeds are held back.
const SHORTEST_SPLIT: Seconds = Seconds(14 * 86_400);
const FINALISTS: usize = 3;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Aim {
    ShareError,
    MeanWait,
    P95Wait,
    LightWait,
    LargeWait,
}

impl Aim {
    pub fn of(self, score: &Score) -> Option<f64> {
        Some(match self {
            Self::ShareError => score.share_error().unwrap_or(0.0),
            Self::MeanWait => score.wait_mean,
            Self::P95Wait => score.wait_p95,
            Self::LightWait => score.light_wait_p95,
            Self::LargeWait => score.large_wait_p95(),
        })
    }

    /// Less is not worth a change to a running cluster: half a point of share error, or 3% of a wait.
    fn is_gain(self, scores: &Scores, over: &Scores) -> bool {
        let least = if self == Self::ShareError {
            0.005
        } else {
            (0.03 * over.mean(|own| self.of(own).unwrap_or(0.0))).max(5.0)
        };
        scores
            .change_from(over, 0.05, |own| self.of(own))
            .is_some_and(|change| change.mean < -least && (change.is_clear() || change.margin.is_none()))
    }
}

/// Light users' p95 wait may rise by a tenth or by five minutes, and no more work may be left undone.
pub fn is_acceptable(scores: &Scores, present: &Scores) -> bool {
    let (light, undone) = (|own: &Score| Some(own.light_wait_p95), |own: &Score| own.undone() / own.jobs.max(1.0));
    let allowed = (present.mean(|own| own.light_wait_p95) * 0.1).max(300.0);
    scores.change_from(present, 0.05, light).is_none_or(|change| change.mean <= allowed)
        && scores.mean(undone) <= present.mean(undone) + 0.005
}

pub struct Tuning {
    pub input: Input,
    /// With the chosen settings.
    pub proposed_input: Input,
    pub aim: Aim,
    pub is_contested: bool,
    pub is_split: bool,
    /// Empty if nothing beats the present settings.
    pub chosen: Vec<Lever>,
    /// What looked best, and did not hold on the part held back.
    pub unconfirmed: Vec<Lever>,
    /// On the part held back.
    pub present: Scores,
    pub proposed: Scores,
    /// Everything that was tried, the present settings first, on the same few seeds.
    pub tried: Vec<(String, Scores)>,
    /// With the other chosen settings. `None` where the history is too short.
    pub half_lives: Vec<(Seconds, Option<Scores>)>,
    /// From the usage that the present settings leave: with them, and with the proposed.
    pub transition: Option<[Scores; 2]>,
    /// GPU types that no job used, and the change in the aim if 20%, 50% and 80% of the jobs that fit move there.
    pub new_cards: Vec<(String, Vec<Option<Estimate>>)>,
}

struct Tuner<'a, 'b> {
    bench: &'a mut Bench<'b>,
    aim: Aim,
    runs: u32,
    training: Variant,
    chosen: Vec<Lever>,
    tried: Vec<(String, Scores)>,
}

impl Tuner<'_, '_> {
    fn measure(&mut self, options: &[Vec<Lever>], runs: u32) -> Loaded<Vec<Scores>> {
        let variants: Vec<_> = options.iter().map(|levers| self.training.with_levers(levers)).collect();
        self.bench.measure(&variants, 0..runs)
    }

    /// Adds the best of `list` if it is a clear gain. With `favours_first`, another must clearly beat the first too.
    fn try_each(&mut self, list: &[Lever], favours_first: bool) -> Loaded<()> {
        let added = |lever: &Lever| [&self.chosen[..], std::slice::from_ref(lever)].concat();
        let options: Vec<_> = [Vec::new(), self.chosen.clone()].into_iter().chain(list.iter().map(added)).collect();
        let (aim, quick) = (self.aim, self.measure(&options, self.runs.div_ceil(3).max(2).min(self.runs))?);
        let mean = |scores: &Scores| scores.mean(|own| aim.of(own).unwrap_or(0.0));
        for (levers, scores) in options.iter().zip(&quick) {
            let label = levers.iter().map(|lever| lever.label.as_str()).collect::<Vec<_>>().join("; ");
            if self.tried.iter().all(|(known, _)| *known != label) {
                self.tried.push((label, scores.clone()));
            }
        }
        let mut close: Vec<_> = (2..options.len()).filter(|&own| mean(&quick[own]) < mean(&quick[1])).collect();
        close.sort_by(|&a, &b| {
            (favours_first && b == 2).cmp(&(favours_first && a == 2)).then(mean(&quick[a]).total_cmp(&mean(&quick[b])))
        });
        close.truncate(FINALISTS);
        let finalists: Vec<_> = [0, 1].iter().chain(&close).map(|&own| options[own].clone()).collect();
        let scores = if close.is_empty() { return Ok(()) } else { self.measure(&finalists, self.runs)? };
        let mut best = 1;
        for place in (2..scores.len()).filter(|&own| is_acceptable(&scores[own], &scores[0])) {
            best = if aim.is_gain(&scores[place], &scores[best]) { place } else { best };
        }
        self.chosen.clone_from(&finalists[best]);
        Ok(())
    }
}

/// `also` says whether to try caps, and backfill's settings.
pub fn tune(bench: &mut Bench, aim: Aim, runs: u32, also: [bool; 2]) -> Loaded<Tuning> {
    let input = bench.input(&Variant::default())?;
    let (scenario, period) = (&input.scenario, counted(&input.scenario));
    let is_recorded = matches!(scenario.workload, Workload::Generate { source: Population::Recorded(..), .. });
    let is_split = is_recorded && period.end - period.start >= SHORTEST_SPLIT;
    let [training, held_back] =
        ["first", "second"].map(|half| Variant::of(is_split.then(|| format!("resample.half={half}"))));
    let (history, fresh) = ((period.end - period.start).scaled(if is_split { 0.5 } else { 1.0 }), FRESH..FRESH + runs);
    let present = bench.measure_one(&held_back, fresh.clone())?;
    let is_contested = present.mean(|own| own.fairness.contested) >= LEAST_CONTESTED
        || (aim != Aim::ShareError && present.mean(|own| own.wait_p95) > 60.0);
    let mut tuner = Tuner { bench, aim, runs, training: training.clone(), chosen: Vec::new(), tried: Vec::new() };
    let (weights, priorities) = (levers::weights(&input), levers::priorities(&input));
    if is_contested {
        // Weights do nothing while fair-share has no say, and a say does little with wrong weights. So both are tried at once too.
        let with_say = priorities.get(priorities.len().saturating_sub(2)).map(|say| Lever {
            label: format!("{}; {}", weights[0].label, say.label),
            settings: [&weights[0].settings[..], &say.settings].concat(),
        });
        tuner.try_each(&weights, true)?;
        tuner.try_each(&[&priorities[..], with_say.filter(|_| tuner.chosen.is_empty()).as_slice()].concat(), false)?;
        if tuner.chosen.iter().all(|own| !own.label.starts_with(&weights[0].label)) && !tuner.chosen.is_empty() {
            tuner.try_each(&weights, true)?;
        }
        tuner.try_each(&levers::half_lives(&input, history), false)?;
        for (list, _) in
            [levers::caps(&input), levers::backfill(&input)].iter().zip(also).filter(|(_, is_asked)| *is_asked)
        {
            tuner.try_each(list, false)?;
        }
    }
    let Tuner { bench, chosen: found, tried, .. } = tuner;
    let (mut chosen, mut proposed) = (Vec::<Lever>::new(), present.clone());
    for count in 1..=found.len() {
        // Weights of our own fall back on those from cost, unless they gain here too.
        let plain = found[count - 1].label.starts_with(&format!("{},", weights[0].label)).then(|| weights[0].clone());
        let before = chosen.clone();
        for levers in plain
            .into_iter()
            .chain([found[count - 1].clone()])
            .map(|lever| [&before[..], &[lever]].concat())
            .chain([found[..count].to_vec()])
        {
            let scores = bench.measure_one(&held_back.with_levers(&levers), fresh.clone())?;
            if aim.is_gain(&scores, &proposed) && is_acceptable(&scores, &present) {
                (chosen, proposed) = (levers, scores);
            }
        }
    }
    let (few, present_life) =
        (FRESH..FRESH + runs.div_ceil(2).max(2).min(runs), scenario.site.policy.priority.half_life);
    let mut half_lives = Vec::new();
    let mut lives: Vec<_> = levers::HALF_LIVES
        .iter()
        .map(|&days| Seconds::DAY * days)
        .chain([present_life])
        .filter(|_| is_contested)
        .collect();
    lives.sort();
    lives.dedup();
    for life in lives {
        let own = held_back.with_levers(&chosen).with([format!("PriorityDecayHalfLife={}", life.0 / 60)]);
        half_lives.push((
            life,
            (life * 2 <= history || life == present_life).then(|| bench.measure_one(&own, few.clone())).transpose()?,
        ));
    }
    let (mut transition, mut new_cards) = (None, Vec::new());
    if !chosen.is_empty() {
        let both = [held_back.clone(), held_back.with_levers(&chosen)];
        let later = both.clone().map(|own| Variant { after: Some(training.settings.clone()), ..own });
        transition = bench.measure(&later, few.clone())?.try_into().ok();
        let cluster = &scenario.site.cluster;
        let is_unused =
            |name: &str| present.mean(|own| own.card_hours_by_type.get(name).copied().unwrap_or(1.0)) == 0.0;
        let old_card = cluster
            .gpu_types
            .iter()
            .filter(|own| !is_unused(&own.name))
            .find_map(|own| own.card)
            .filter(|_| is_recorded && !bench.bases[0].has("move"));
        for (kind, card) in
            cluster.gpu_types.iter().filter(|own| is_unused(&own.name)).filter_map(|own| Some((own, old_card?))).take(2)
        {
            let recorded_on =
                (!bench.bases[0].has("run_times_on")).then(|| format!("run_times_on={}", cluster.cards[card].model));
            let mut changes = Vec::new();
            for share in [20, 50, 80] {
                let moved = [format!("move.to={}", kind.name), format!("move.share={share}%")]
                    .into_iter()
                    .chain(recorded_on.clone());
                let scores = bench.measure(&both.clone().map(|own| own.with(moved.clone())), few.clone())?;
                changes.push(scores[1].change_from(&scores[0], 0.05, |own| aim.of(own)));
            }
            new_cards.push((kind.name.clone(), changes));
        }
    }
    let unconfirmed = if chosen.is_empty() { found } else { Vec::new() };
    Ok(Tuning {
        proposed_input: bench.input(&Variant::default().with_levers(&chosen))?,
        aim,
        is_contested,
        is_split,
        chosen,
        unconfirmed,
        present,
        proposed,
        tried,
        half_lives,
        transition,
        new_cards,
        input,
    })
}
