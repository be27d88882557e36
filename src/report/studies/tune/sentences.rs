//! What to change, why, and what it costs whom.

use super::files::kueue_configuration;
use crate::analysis::{CostWeights, Score};
use crate::base::printable;
use crate::model::Lever;
use crate::report::studies::aim_in_words;
use crate::report::studies::compare::{by_account, gainers_and_losers};
use crate::report::tables::account_label;
use crate::report::terminal::paragraph;
use crate::report::units::{amount, duration, percent, rounded, share, some_of, wait};
use crate::store::patch::Change;
use crate::study::bench::Scores;
use crate::study::tune::{Aim, Tuning};

type WaitFigure = (&'static str, fn(&Score) -> Option<f64>);

pub(super) fn headline(tuning: &Tuning, changes: &[Change]) -> Vec<String> {
    let keep = "Keep your settings as they are.";
    if !tuning.is_contested {
        return vec![format!(
            "{keep} There is no contention for fair-share to settle: jobs of different accounts hardly ever wait for \
             the same nodes. No patch was written."
        )];
    }
    if changes.is_empty() {
        let hint = tuning.unconfirmed.first().map(|lever| {
            format!(" One change looked better at first ({}), but the gain went away in the final check.", lever.label)
        });
        return vec![format!(
            "{keep} Nothing that we tried is clearly better without making light users wait longer.{} No patch was \
             written.",
            hint.unwrap_or_default()
        )];
    }
    let (name, write) = aim_in_words(tuning.aim);
    let [before, after] =
        [&tuning.present, &tuning.proposed].map(|scores| write(rounded(scores.estimate(|score| tuning.aim.of(score)))));
    let meaning = match tuning.aim {
        Aim::ShareError => " The share error is the part of the contested GPU time that goes to the wrong account.",
        _ => "",
    };
    let mut sentences = vec![match &tuning.chosen[..] {
        [lever] => format!("Use {}.", lever.label),
        levers => format!(
            "Make {} changes. Use {}.",
            levers.len(),
            levers.iter().map(|lever| lever.label.as_str()).collect::<Vec<_>>().join(", and use ")
        ),
    }];
    let gain = format!("With the change, {name} falls from {before} to {after}.{meaning}");
    sentences
        .extend(paragraph(most_over_its_share(tuning).into_iter().chain([gain]).chain(costs_of_the_change(tuning))));
    if let Some(text) = kueue_configuration(tuning) {
        sentences.extend(text.lines().map(|line| format!("  {}", printable(line))));
        return sentences;
    }
    sentences.extend(changes.iter().map(|change| match change.commands(&tuning.input) {
        Some([command, _]) => format!("  {command}"),
        None => format!("  {}", change.line()),
    }));
    sentences
}

/// The waits that clearly get longer.
fn costs_of_the_change(Tuning { present, proposed, .. }: &Tuning) -> Option<String> {
    let rise = |(name, of): &WaitFigure| {
        let change =
            proposed.change_from(present, 0.05, of).filter(|change| change.is_clear() && change.mean >= 60.0)?;
        Some(format!("{name} rises by {}", duration(change.mean)))
    };
    let figures: [WaitFigure; 3] = [
        ("the mean wait", |score| Some(score.wait_mean)),
        ("the p95 wait of all users", |score| Some(score.wait_p95)),
        ("the p95 wait of the largest jobs", |score| Some(score.large_wait_p95())),
    ];
    let rises: Vec<_> = figures.iter().filter_map(rise).collect();
    (!rises.is_empty()).then(|| format!("The change has a cost: {}.", some_of(rises.into_iter(), figures.len())))
}

/// With a split history, for each half, since who gains depends on who was busy.
pub(super) fn who_gains(tuning: &Tuning) -> Vec<String> {
    let held_back = gainers_and_losers(&by_account(&tuning.present, &tuning.proposed));
    let tried = |wanted: &[Lever]| Some(&tuning.tried.iter().find(|(levers, _)| levers == wanted)?.1);
    match tried(&[]).zip(tried(&tuning.chosen)).filter(|_| tuning.is_split) {
        Some((present, proposed)) => vec![
            format!("First half of the history: {}", gainers_and_losers(&by_account(present, proposed))),
            format!("Second half: {held_back}"),
        ],
        None => vec![held_back],
    }
}

pub(super) fn labels(levers: &[Lever]) -> String {
    some_of(levers.iter().map(|lever| lever.label.clone()), levers.len())
}

fn most_over_its_share(Tuning { present, .. }: &Tuning) -> Option<String> {
    let shares = |party: &str| {
        [0, 1].map(|side| present.mean(|score| score.fairness.parties.get(party).map_or(0.0, |shares| shares[side])))
    };
    let parties = present.0.first()?.fairness.parties.keys().map(|party| (party, shares(party)));
    let (party, [received, due]) = parties
        .max_by(|(_, a), (_, b)| (a[0] - a[1]).total_cmp(&(b[0] - b[1])))
        .filter(|(_, [received, due])| received - due >= 0.02)?;
    Some(format!(
        "Today {} gets {} of the GPU time that accounts compete for, though its fair share is {}.",
        account_label(party),
        share(received),
        share(due)
    ))
}

/// One sentence for each key that changes.
pub(super) fn reasons(tuning: &Tuning, changes: &[Change]) -> Vec<String> {
    let site = &tuning.input.scenario.site;
    let prices = if site.costs.examples.contains(&"price") { "at gresim's example prices" } else { "at your prices" };
    let reason = |change: &Change| {
        let why = match change.key.as_str() {
            "TRESBillingWeights" if CostWeights::by_price(site).is_none() => "GPUs are billed well above their cores \
                and memory, so that fair-share counts GPUs. Every GPU gets the same weight, because gresim has no \
                price for one of your GPU types. Give prices under [[costs.server]] in a scenario"
                .into(),
            "TRESBillingWeights" => format!(
                "each GPU is billed in proportion to what it costs to buy and power, {prices}, so that fair-share \
                 counts GPUs"
            ),
            "AccountingStorageTRES" => "Slurm bills and limits only what it tracks".into(),
            "PriorityType" => "fair-share needs the multifactor plugin".into(),
            "PriorityWeightFairshare" => {
                format!("at {}, the other priority weights outweighed it", site.policy.priority.weights.fair_share)
            }
            "PriorityDecayHalfLife" | "usageHalfLifeTime" => {
                format!("this is clearly fairer than your {}", duration(tuning.present_half_life.0 as f64))
            }
            "resourceWeights" => "by default a byte of memory weighs as much as a GPU, so usage follows memory".into(),
            "AccountingStorageEnforce" => "without it Slurm ignores limits".into(),
            "SchedulerParameters" => "backfill then plans better".into(),
            _ => "the cap keeps one user or account from filling the cluster".into(),
        };
        format!("{}: {why}.", change.key)
    };
    let mut reasons: Vec<_> = changes.iter().map(reason).collect();
    reasons.dedup();
    reasons
}

/// The gain that the guard for light users stands in the way of.
pub(super) fn trade(tuning: &Tuning, levers: &[Lever], scores: &Scores, file: &str) -> String {
    let (name, write) = aim_in_words(tuning.aim);
    let light = |scores: &Scores| wait(rounded(scores.estimate(|score| Some(score.light_wait_p95))));
    let undone = |scores: &Scores| amount(rounded(scores.estimate(|score| Some(score.undone()))));
    format!(
        "With {}, {name} would be {}. But light users' p95 wait goes from {} to {}, and the jobs left undone from {} \
         to {}. If you accept that, use {file}.",
        labels(levers),
        write(rounded(scores.estimate(|score| tuning.aim.of(score)))),
        light(&tuning.present),
        light(scores),
        undone(&tuning.present),
        undone(scores)
    )
}

/// Usage that was billed under the old settings still counts for a while.
pub(super) fn first_week([present, proposed]: &[Scores; 2]) -> String {
    let error = |score: &Score| *score.fairness.error_by_week.first()?;
    let [before, after] = [present, proposed].map(|scores| percent(rounded(scores.estimate(error))));
    let outcome = match proposed.change_from(present, 0.05, error).is_some_and(|change| change.is_clear()) {
        true => format!("In the first week, the share error is {after} in place of {before}."),
        false => "The first week shows no clear change.".into(),
    };
    format!("Usage from before the change still counts at first. {outcome}")
}
