//! What to set: the smallest change that gains clearly on part of the history, and again on the part held back.

use std::collections::BTreeSet;

use super::bench::{Bench, FRESH, Scores};
use super::runs::counted;
use super::tune_levers;
use super::variant::Variant;
use crate::analysis::{Estimate, Score, lints};
use crate::base::{Result, Seconds};
use crate::model::{Lever, Population, Workload};
use crate::scenario::Input;

/// With less of the cost contested than this, fair-share has nothing to decide.
const LEAST_CONTESTED: f64 = 0.02;
/// A shorter history is not split, and only seeds are held back.
const SHORTEST_SPLIT: Seconds = Seconds(14 * 86_400);
/// To judge half-lives, the users of a history between these lengths are drawn again for the longer one.
const RESAMPLED: std::ops::Range<Seconds> = Seconds(5 * 86_400)..Seconds(56 * 86_400);
/// An account takes too much if it gets this much more than it is entitled to.
const OVER_ITS_SHARE: f64 = 1.05;
/// The least fall in share error for which a setting is changed. A half-life says how long usage should count, which
/// is the site's to decide, so it takes more to change that.
const LEAST_GAIN: f64 = 0.03;
const LEAST_GAIN_OF_A_HALF_LIFE: f64 = 0.06;
/// The findings of `check` which say that billing does not follow cost.
const BILLING_MISTAKES: [&str; 3] = ["L1", "L2", "L4"];

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Aim {
    /// The part of the contested GPU time that goes to the wrong account
    ShareError,
    /// The mean wait of all jobs
    MeanWait,
    /// The 95th percentile wait of all jobs
    P95Wait,
    /// That of the accounts that get no more than their share
    LightWait,
    /// That of the largest jobs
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

    /// Less is not worth a change to a running cluster, and would differ from seed to seed: 15% of the share error and
    /// `least_points` of it, or a tenth of a wait.
    fn least_gain(self, over: &Scores, least_points: f64) -> f64 {
        let before = over.mean(|score| self.of(score).unwrap_or(0.0));
        if self == Self::ShareError { (0.15 * before).max(least_points) } else { (0.1 * before).max(5.0) }
    }

    /// Whether further runs, up to as many as `best` has, might yet show a gain over it.
    fn may_yet_gain(self, scores: &Scores, best: &Scores, least_points: f64) -> bool {
        let (least, sum) = (self.least_gain(best, least_points), |scores: &Scores| -> f64 {
            scores.0.iter().filter_map(|score| self.of(score)).sum()
        });
        // No aim is below zero, so this is the most that it can gain.
        let most = (sum(best) - sum(scores)) / best.0.len() as f64;
        let change = scores.change_from(best, 0.05, |score| self.of(score)).filter(|_| scores.0.len() > 1);
        let is_promising = |change: Estimate| change.mean < 0.0 && change.mean - change.margin.unwrap_or(0.0) < -least;
        most > least && change.is_none_or(is_promising)
    }

    fn is_gain(self, scores: &Scores, over: &Scores, least_points: f64) -> bool {
        let least = self.least_gain(over, least_points);
        scores
            .change_from(over, 0.05, |score| self.of(score))
            .is_some_and(|change| change.mean < -least && (change.is_clear() || change.margin.is_none()))
    }
}

/// Light users' p95 wait may rise by a tenth or by five minutes, and no more work may be left undone.
fn is_acceptable(scores: &Scores, present: &Scores) -> bool {
    let undone = |score: &Score| score.undone() / score.jobs.max(1.0);
    let allowed = (present.mean(|score| score.light_wait_p95) * 0.1).max(300.0);
    let rise = scores.change_from(present, 0.05, |score| Some(score.light_wait_p95));
    rise.is_none_or(|rise| rise.mean <= allowed || (rise.margin.is_some() && !rise.is_clear()))
        && scores.mean(undone) <= present.mean(undone) + 0.005
}

pub struct Tuning {
    pub input: Input,
    /// With the chosen settings.
    pub proposed_input: Input,
    /// With the present settings, on the part held back.
    pub held_back_input: Input,
    pub aim: Aim,
    pub present_half_life: Seconds,
    pub is_contested: bool,
    pub is_split: bool,
    /// Empty if nothing beats the present settings.
    pub chosen: Vec<Lever>,
    /// What looked best, and did not hold on the part held back.
    pub unconfirmed: Vec<Lever>,
    /// What would gain clearly more, at a cost to light users or in work left undone.
    pub blocked: Option<(Vec<Lever>, Scores)>,
    /// On the part held back.
    pub present: Scores,
    pub proposed: Scores,
    /// Everything that was tried, the present settings first.
    pub tried: Vec<(Vec<Lever>, Scores)>,
    /// With the other chosen settings. `None` where the history is too short.
    pub half_lives: Vec<(Seconds, Option<Scores>)>,
    /// The length to which the history was resampled for those.
    pub resampled_to: Option<Seconds>,
    /// From the usage that the present settings leave: with them, and with the proposed.
    pub transition: Option<[Scores; 2]>,
    /// GPU types that no job used, and the change in the aim if 20%, 50% and 80% of the jobs that fit move there.
    pub new_cards: Vec<(String, Vec<Option<Estimate>>)>,
}

fn findings_of(input: &Input) -> Vec<&'static str> {
    lints::find(&input.scenario, &|path| input.written(path).0, None).into_iter().map(|finding| finding.code).collect()
}

struct Tuner<'a, 'b> {
    bench: &'a mut Bench<'b>,
    aim: Aim,
    runs: u32,
    training: Variant,
    /// The accounts that get more than their share today. All others are light users.
    heavy: BTreeSet<String>,
    findings: Vec<&'static str>,
    chosen: Vec<Lever>,
    blocked: Option<Vec<Lever>>,
    tried: Vec<(Vec<Lever>, Scores)>,
}

impl Tuner<'_, '_> {
    /// With the light users' wait as the mean of their accounts' p95.
    fn measure(&mut self, variant: &Variant, runs: std::ops::Range<u32>) -> Result<Scores> {
        let mut scores = self.bench.measure_one(variant, runs)?;
        for score in &mut scores.0 {
            let light = score.fairness.waits.iter().filter(|(party, _)| !self.heavy.contains(*party));
            score.light_wait_p95 =
                Estimate::of(light.map(|(_, &wait)| Some(wait))).map_or(score.light_wait_p95, |wait| wait.mean);
        }
        Ok(scores)
    }

    fn on_training(&mut self, levers: &[Lever], runs: u32) -> Result<Scores> {
        let scores = self.measure(&self.training.with_levers(levers), 0..runs)?;
        match self.tried.iter_mut().find(|(known, _)| known == levers) {
            Some((_, known)) if known.0.len() < scores.0.len() => *known = scores.clone(),
            Some(_) => {}
            None => self.tried.push((levers.to_vec(), scores.clone())),
        }
        Ok(scores)
    }

    fn raises_a_finding(&self, levers: &[Lever]) -> Result<bool> {
        let findings = findings_of(&self.bench.input(&Variant::default().with_levers(levers))?);
        Ok(findings.iter().any(|code| !self.findings.contains(code)))
    }

    /// Doubles the runs of these settings, and gives `None` as soon as they can no longer beat `best`.
    fn race(&mut self, levers: &[Lever], best: &Scores, least_points: f64) -> Result<Option<Scores>> {
        let mut runs = self.runs.min(2);
        loop {
            let scores = self.on_training(levers, runs)?;
            if runs == self.runs {
                return Ok(Some(scores));
            } else if !self.aim.may_yet_gain(&scores, best, least_points) {
                return Ok(None);
            }
            runs = (runs * 2).min(self.runs);
        }
    }

    /// Each of `changes` is tried on top of what is chosen. A later one must gain clearly over an earlier one.
    fn try_each(&mut self, changes: Vec<Vec<Lever>>, least_points: f64) -> Result<()> {
        let (present, before) = (self.on_training(&[], self.runs)?, self.chosen.clone());
        let mut best = self.on_training(&before, self.runs)?;
        for change in changes {
            let (levers, aim) = ([&before[..], &change].concat(), self.aim);
            if self.raises_a_finding(&levers)? {
                continue;
            }
            let Some(scores) = self.race(&levers, &best, least_points)? else { continue };
            match (aim.is_gain(&scores, &best, least_points), is_acceptable(&scores, &present)) {
                (true, true) => (self.chosen, best, self.blocked) = (levers, scores, None),
                (true, false) => self.blocked = self.blocked.take().or(Some(levers)),
                (false, _) => {}
            }
        }
        Ok(())
    }

    fn search(&mut self, input: &Input, history: Seconds, [with_caps, with_backfill]: [bool; 2]) -> Result<()> {
        let singly = |list: Vec<Lever>| list.into_iter().map(|lever| vec![lever]).collect();
        if input.scenario.site.kueue.is_some() {
            self.try_each(singly(Vec::from_iter(tune_levers::usage_weights(&input.scenario.site))), LEAST_GAIN)?;
            return self.try_each(singly(tune_levers::half_lives(input, history)), LEAST_GAIN_OF_A_HALF_LIFE);
        }
        // A weight for fair-share does little while billing is wrong, so billing is then mended first.
        let (weights, fair_share) = (tune_levers::weights(input), tune_levers::fair_share_weight(input));
        let is_misbilled = weights.is_some() && self.findings.iter().any(|code| BILLING_MISTAKES.contains(code));
        let both = weights.clone().zip(fair_share.clone()).map(|both| Vec::from(<[Lever; 2]>::from(both)));
        let [weights, fair_share] = [weights, fair_share].map(|lever| lever.map(|lever| vec![lever]));
        let in_order = if is_misbilled { [weights, both, fair_share] } else { [fair_share, weights, both] };
        self.try_each(in_order.into_iter().flatten().collect(), LEAST_GAIN)?;
        self.try_each(singly(tune_levers::half_lives(input, history)), LEAST_GAIN_OF_A_HALF_LIFE)?;
        for list in with_caps
            .then(|| tune_levers::caps(input))
            .into_iter()
            .chain(with_backfill.then(|| tune_levers::backfill(input)))
        {
            self.try_each(singly(list), LEAST_GAIN)?;
        }
        Ok(())
    }

    /// Moves a fifth, half and four fifths of the jobs that fit to each GPU type that no recorded job used.
    fn new_cards(
        &mut self,
        input: &Input,
        present: &Scores,
        both: &[Variant; 2],
        runs: std::ops::Range<u32>,
    ) -> Result<Vec<(String, Vec<Option<Estimate>>)>> {
        let (cluster, base, aim) = (&input.scenario.site.cluster, &self.bench.bases[0], self.aim);
        let is_unused =
            |name: &str| present.mean(|score| score.card_hours_by_type.get(name).copied().unwrap_or(1.0)) == 0.0;
        let old_card = cluster.gpu_types.iter().filter(|kind| !is_unused(&kind.name)).find_map(|kind| kind.card);
        let Some(card) = old_card.filter(|_| !base.has("move")) else { return Ok(Vec::new()) };
        let recorded_on = (!base.has("run_times_on")).then(|| format!("run_times_on={}", cluster.cards[card].model));
        let mut new_cards = Vec::new();
        for kind in cluster.gpu_types.iter().filter(|kind| is_unused(&kind.name)).take(2) {
            let mut changes = Vec::new();
            for share in [20, 50, 80] {
                let moved = [format!("move.to={}", kind.name), format!("move.share={share}%")]
                    .into_iter()
                    .chain(recorded_on.clone());
                let [before, after] =
                    both.each_ref().map(|variant| self.measure(&variant.with(moved.clone()), runs.clone()));
                changes.push(after?.change_from(&before?, 0.05, |score| aim.of(score)));
            }
            new_cards.push((kind.name.clone(), changes));
        }
        Ok(new_cards)
    }
}

fn heavy_accounts(present: &Scores) -> BTreeSet<String> {
    let part = |party: &str, side: usize| {
        present.mean(|score| score.fairness.parties.get(party).map_or(0.0, |shares| shares[side]))
    };
    let parties = present.0.iter().flat_map(|score| score.fairness.parties.keys());
    parties.filter(|party| part(party, 0) > part(party, 1) * OVER_ITS_SHARE).cloned().collect()
}

/// `also` says whether to try caps, and backfill's settings.
pub fn tune(bench: &mut Bench, aim: Aim, runs: u32, also: [bool; 2]) -> Result<Tuning> {
    let input = bench.input(&Variant::default())?;
    let (scenario, period) = (&input.scenario, counted(&input.scenario));
    let (is_recorded, length) = (
        matches!(scenario.workload, Workload::Generate { source: Population::Recorded(..), .. }),
        period.end - period.start,
    );
    let is_split = is_recorded && length >= SHORTEST_SPLIT;
    let [training, held_back] =
        ["first", "second"].map(|half| Variant::of(is_split.then(|| format!("resample.half={half}"))));
    let (history, fresh) = (length.scaled(if is_split { 0.5 } else { 1.0 }), FRESH..FRESH + runs);
    bench.stage = "measuring the present settings".into();
    let heavy = heavy_accounts(&bench.measure_one(&training, 0..runs)?);
    let mut tuner = Tuner {
        bench,
        aim,
        runs,
        training: training.clone(),
        heavy,
        findings: findings_of(&input),
        chosen: Vec::new(),
        blocked: None,
        tried: Vec::new(),
    };
    let trained = tuner.on_training(&[], runs)?;
    let is_contested = trained.mean(|score| score.fairness.contested) >= LEAST_CONTESTED
        || (aim != Aim::ShareError && trained.mean(|score| score.wait_p95) > 60.0);
    if is_contested {
        tuner.bench.stage = "trying settings".into();
        tuner.search(&input, history, also)?;
    }

    tuner.bench.stage = "checking the result on new runs".into();
    tuner.heavy = heavy_accounts(&tuner.bench.measure_one(&held_back, fresh.clone())?);
    let (found, present) = (tuner.chosen.clone(), tuner.measure(&held_back, fresh.clone())?);
    let scores = tuner.measure(&held_back.with_levers(&found), fresh.clone())?;
    let gains_again = scores
        .change_from(&present, 0.05, |score| aim.of(score))
        .is_some_and(|change| change.mean < 0.0 && (change.is_clear() || change.margin.is_none()));
    let is_confirmed = gains_again && is_acceptable(&scores, &present);
    let blocked = if gains_again && !is_confirmed { Some(found.clone()) } else { tuner.blocked.clone() };
    let (chosen, unconfirmed, proposed) = if is_confirmed {
        (found, Vec::new(), scores)
    } else {
        (Vec::new(), if gains_again { Vec::new() } else { found }, present.clone())
    };
    let blocked = blocked
        .map(|levers| Result::Ok((tuner.measure(&held_back.with_levers(&levers), fresh.clone())?, levers)))
        .transpose()?;
    let blocked = blocked
        .filter(|(scores, _)| aim.is_gain(scores, &proposed, LEAST_GAIN))
        .map(|(scores, levers)| (levers, scores));

    tuner.bench.stage = "comparing half-lives".into();
    let (few, present_life) =
        (FRESH..FRESH + runs.div_ceil(3).max(2).min(runs), tune_levers::present_half_life(&scenario.site));
    let resampled_to = (is_recorded && RESAMPLED.contains(&length)).then_some(RESAMPLED.end);
    let (for_lives, longest) = match resampled_to {
        Some(length) => (Variant::of(["resample.shift=true".into(), format!("duration={}s", length.0)]), length),
        None => (held_back.clone(), history),
    };
    let lives: BTreeSet<_> = tune_levers::usual_half_lives(&scenario.site)
        .into_iter()
        .chain([present_life])
        .filter(|_| is_contested)
        .collect();
    let mut half_lives = Vec::new();
    for life in lives {
        let variant = for_lives.with_levers(&chosen).with(tune_levers::half_life(&scenario.site, life).settings);
        half_lives.push((
            life,
            (life * 2 <= longest || life == present_life).then(|| tuner.measure(&variant, few.clone())).transpose()?,
        ));
    }

    let (mut transition, mut new_cards) = (None, Vec::new());
    if !chosen.is_empty() && scenario.site.kueue.is_none() {
        let both = [held_back.clone(), held_back.with_levers(&chosen)];
        let later = both.clone().map(|variant| Variant { after: Some(training.settings.clone()), ..variant });
        transition = tuner.bench.measure(&later, few.clone())?.try_into().ok();
        new_cards = if is_recorded { tuner.new_cards(&input, &present, &both, few)? } else { Vec::new() };
    }
    Ok(Tuning {
        proposed_input: tuner.bench.input(&Variant::default().with_levers(&chosen))?,
        held_back_input: tuner.bench.input(&held_back)?,
        tried: tuner.tried,
        present_half_life: present_life,
        aim,
        is_contested,
        is_split,
        chosen,
        unconfirmed,
        blocked,
        present,
        proposed,
        half_lives,
        resampled_to,
        transition,
        new_cards,
        input,
    })
}
