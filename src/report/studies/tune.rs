//! What to set, what it gains, and who will complain.

use std::convert::identity;
use std::path::Path;

use super::compare::{NO_COMMAND, QOS_IS_SHARED, by_account, gainers_and_losers};
use super::{Answer, aim_in_words, method, points_change, sentence_case, unit_for, wait_change};
use crate::analysis::lints::{Bill, typical_bills};
use crate::analysis::{CostWeights, Estimate, Score};
use crate::base::{Seconds, printable};
use crate::model::Lever;
use crate::report::charts;
use crate::report::layout::{Built, Section};
use crate::report::plots::{self, Point};
use crate::report::tables::{Table, account_label};
use crate::report::units::{amount, duration, exactly, percent, rounded, share, wait};
use crate::scenario::Input;
use crate::store::patch::{self, Change};
use crate::study::bench::Scores;
use crate::study::tune::Tuning;

/// A heavy user is one who has used this many times their share.
const HEAVY: f64 = 4.0;

fn days_to_recover(half_life: Seconds) -> Option<f64> {
    (half_life > Seconds::ZERO).then(|| half_life.hours() / 24.0 * HEAVY.log2())
}

fn before_and_after(Tuning { present, proposed, chosen, .. }: &Tuning) -> Table {
    let row = |name: &str,
               of: fn(&Score) -> Option<f64>,
               write: fn(Option<Estimate>) -> String,
               change: fn(Option<Estimate>) -> String| {
        let after = [write(proposed.estimate(of)), change(proposed.change_from(present, 0.05, of))]
            .into_iter()
            .filter(|_| !chosen.is_empty());
        [name.into(), write(present.estimate(of))].into_iter().chain(after).collect()
    };
    let rows = vec![
        row("Share error", Score::share_error, percent, points_change),
        row("Light users, p95 wait", |score| Some(score.light_wait_p95), wait, wait_change),
        row("All users, mean wait", |score| Some(score.wait_mean), wait, wait_change),
        row("All users, p95 wait", |score| Some(score.wait_p95), wait, wait_change),
        row("Largest jobs, p95 wait", |score| Some(score.large_wait_p95()), wait, wait_change),
    ];
    Table {
        header: ["Held back", "Present", "Proposed", "Paired change"][..if chosen.is_empty() { 2 } else { 4 }].into(),
        rows,
    }
}

fn half_life_table(tuning: &Tuning) -> Table {
    let row = |(life, scores): &(Seconds, Option<Scores>)| {
        let errors = [0, 1].map(|horizon| {
            scores.as_ref().map_or("history too short".into(), |scores| {
                percent(scores.estimate(|score| Some(score.fairness.error?[horizon])))
            })
        });
        [duration(life.0 as f64)]
            .into_iter()
            .chain(errors)
            .chain([days_to_recover(*life).map_or("never".into(), |days| format!("{days:.0}"))])
            .collect()
    };
    Table {
        header: vec!["Half-life", "Share error, 7 days", "30 days", "Days to recover"],
        rows: tuning.half_lives.iter().map(row).collect(),
    }
}

/// The shortest and the longest half-life that tie with the best, over one horizon.
fn tied_half_lives(tuning: &Tuning, horizon: usize) -> Option<[Seconds; 2]> {
    let error = move |score: &Score| Some(score.fairness.error?[horizon]);
    let judged = tuning.half_lives.iter().filter_map(|(life, scores)| Some((*life, scores.as_ref()?)));
    let mean = |scores: &Scores| scores.estimate(error).map_or(1.0, |estimate| estimate.mean);
    let (_, best) =
        judged.clone().min_by(|a, b| mean(a.1).total_cmp(&mean(b.1))).filter(|_| judged.clone().count() > 1)?;
    let tied = judged
        .filter(|(_, scores)| {
            scores.change_from(best, 0.05, error).is_none_or(|change| !change.is_clear() || change.mean < 0.005)
        })
        .map(|(life, _)| life);
    Some([tied.clone().min()?, tied.max()?])
}

fn front(tuning: &Tuning) -> Built<Section> {
    let place = |scores: &Scores| {
        (scores.mean(|score| score.share_error().unwrap_or(0.0)) * 100.0, scores.mean(|score| score.light_wait_p95))
    };
    let all: Vec<_> = tuning.tried.iter().map(|(_, scores)| place(scores)).collect();
    let is_on_front = |position: &(f64, f64)| {
        !all.iter().any(|other| other.0 <= position.0 && other.1 <= position.1 && other != position)
    };
    let (scale, unit) = unit_for(all.iter().map(|position| position.1));
    let name = |levers: &[Lever]| {
        if levers.is_empty() {
            "present"
        } else if levers == tuning.chosen {
            "proposed"
        } else {
            ""
        }
    };
    let point = |((levers, _), position): (&(Vec<Lever>, Scores), &(f64, f64))| Point {
        at: (position.0, position.1 / scale),
        kind: usize::from(!is_on_front(position)),
        label: name(levers).into(),
    };
    let chart = plots::points(
        &tuning.tried.iter().zip(&all).map(point).collect::<Vec<_>>(),
        ["share error (%)", &format!("light users' p95 wait ({unit})")],
    )?;
    let row = |((levers, _), position): (&(Vec<Lever>, Scores), &(f64, f64))| {
        vec![
            if levers.is_empty() { "present".into() } else { labels(levers) },
            share(position.0 / 100.0),
            duration(position.1),
            if is_on_front(position) { "yes" } else { "" }.into(),
        ]
    };
    Ok(Section {
        legend: charts::legend(&["on the front", "beaten on both counts"]),
        table: Some(Table {
            header: vec!["Settings", "Share error", "Light users, p95", "On the front"],
            rows: tuning.tried.iter().zip(&all).map(row).collect(),
        }),
        ..Section::of_chart(
            "The trade-off",
            "All that was tried, on a few seeds of the part that was tuned on.".into(),
            chart,
        )
    })
}

fn accounts_table(Tuning { present, proposed, .. }: &Tuning) -> Table {
    let row = |(name, [before, after, change]): (String, [Option<Estimate>; 3])| {
        let shares = |scores: &Scores| {
            [0, 1]
                .map(|part| {
                    share(scores.mean(|score| score.fairness.parties.get(&name).map_or(0.0, |shares| shares[part])))
                })
                .join(" of ")
        };
        let billed = |scores: &Scores| {
            share(scores.mean(|score| score.accounts.get(&name).map_or(0.0, |account| account.share_of_billing)))
        };
        vec![
            account_label(&name),
            billed(present),
            billed(proposed),
            shares(present),
            shares(proposed),
            wait(rounded(before)),
            wait(rounded(after)),
            wait_change(change),
        ]
    };
    Table {
        header: vec![
            "Account",
            "Charged",
            "After",
            "Received, of its due",
            "After",
            "p95 wait",
            "After",
            "Paired change",
        ],
        rows: by_account(present, proposed).into_iter().map(row).collect(),
    }
}

/// Those that change.
fn bills(tuning: &Tuning) -> Table {
    let [before, after] = [&tuning.input, &tuning.proposed_input].map(|input| typical_bills(&input.scenario.site));
    let changed = before.into_iter().zip(after).filter(|(old, new)| old.billing != new.billing);
    let row = |(old, new): (Bill, Bill)| {
        vec![
            printable(&old.partition),
            printable(&old.request),
            amount(exactly(old.billing)),
            amount(exactly(new.billing)),
        ]
    };
    Table { header: vec!["Partition", "A request for", "Present", "Proposed"], rows: changed.map(row).collect() }
}

fn first_weeks([present, proposed]: &[Scores; 2]) -> Table {
    let row = |week: usize| {
        let error = |score: &Score| *score.fairness.error_by_week.get(week)?;
        let before = Some(present.estimate(error)?);
        Some(vec![
            format!("Week {}", week + 1),
            percent(before),
            percent(proposed.estimate(error)),
            points_change(proposed.change_from(present, 0.05, error)),
        ])
    };
    Table {
        header: vec!["Share error in", "Present", "Proposed", "Paired change"],
        rows: (0..4).filter_map(row).collect(),
    }
}

fn headline(tuning: &Tuning, changes: &[Change]) -> Vec<String> {
    let keep = "Keep the present settings. No patch was written.";
    if !tuning.is_contested {
        return vec![format!(
            "There is no contention to speak of: jobs of different accounts hardly ever wait for the same nodes. {keep}"
        )];
    }
    if changes.is_empty() {
        let hint = tuning
            .unconfirmed
            .first()
            .map(|lever| format!(" What looked better at first ({}) did not hold on what was held back.", lever.label));
        return vec![format!(
            "Nothing that was tried clearly beats what you have, without longer waits for light users.{} {keep}",
            hint.unwrap_or_default()
        )];
    }
    let (name, write) = aim_in_words(tuning.aim);
    let [before, after] =
        [&tuning.present, &tuning.proposed].map(|scores| write(rounded(scores.estimate(|score| tuning.aim.of(score)))));
    let mut sentences =
        vec![format!("Change to: {}. {} falls from {before} to {after}.", labels(&tuning.chosen), sentence_case(name))];
    sentences.extend(most_over_its_share(tuning));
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

fn labels(levers: &[Lever]) -> String {
    levers.iter().map(|lever| lever.label.as_str()).collect::<Vec<_>>().join("; ")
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
        "Today {} gets {} of the contested GPU time, where {} is its due.",
        account_label(party),
        share(received),
        share(due)
    ))
}

fn changes_of(levers: &[Lever], input: &Input) -> Vec<Change> {
    let mut changes = Vec::<Change>::new();
    for change in levers.iter().flat_map(|lever| &lever.settings).map(|setting| Change::of(setting, input)) {
        changes.retain(|earlier| (&earlier.owner, &earlier.key) != (&change.owner, &change.key));
        changes.push(change);
    }
    changes
}

/// One sentence for each key that changes.
fn reasons(tuning: &Tuning, changes: &[Change]) -> Vec<String> {
    let site = &tuning.input.scenario.site;
    let prices = if site.costs.examples.contains(&"price") { "at gresim's example prices" } else { "at your prices" };
    let reason = |change: &Change| {
        let why = match change.key.as_str() {
            "TRESBillingWeights" => format!(
                "each GPU is billed in proportion to what it costs to buy and power, {prices}, so that fair-share counts GPUs"
            ),
            "AccountingStorageTRES" => "Slurm bills and limits only what it tracks".into(),
            "PriorityType" => "fair-share needs the multifactor plugin".into(),
            "PriorityWeightFairshare" => {
                format!("at {} it had too little say beside the other weights", site.policy.priority.weights.fair_share)
            }
            "PriorityDecayHalfLife" | "usageHalfLifeTime" => {
                format!("this clearly beats your {}", duration(tuning.present_half_life.0 as f64))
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
fn trade(tuning: &Tuning, levers: &[Lever], scores: &Scores, file: &str) -> String {
    let (name, write) = aim_in_words(tuning.aim);
    let light = |scores: &Scores| wait(rounded(scores.estimate(|score| Some(score.light_wait_p95))));
    let undone = |scores: &Scores| amount(rounded(scores.estimate(|score| Some(score.undone()))));
    format!(
        "With {}, {name} would be {}. But light users' p95 wait goes from {} to {}, and the jobs left undone from {} to {}. If you accept that, use {file}.",
        labels(levers),
        write(rounded(scores.estimate(|score| tuning.aim.of(score)))),
        light(&tuning.present),
        light(scores),
        undone(&tuning.present),
        undone(scores)
    )
}

/// The part of Kueue's Configuration that holds the proposed settings.
fn kueue_configuration(tuning: &Tuning) -> Option<String> {
    let rules = tuning.proposed_input.scenario.site.kueue.as_ref()?.admission_fair_sharing.as_ref()?;
    let weights: serde_json::Map<_, _> =
        rules.resource_weights.iter().map(|(name, weight)| (name.clone(), (*weight).into())).collect();
    let in_go = |span: Seconds| match span.0 % Seconds::HOUR.0 {
        0 => format!("{}h", span.0 / Seconds::HOUR.0),
        _ => format!("{}s", span.0),
    };
    Some(format!(
        "admissionFairSharing:\n  usageHalfLifeTime: {}\n  usageSamplingInterval: {}\n  resourceWeights: {}\n",
        in_go(rules.half_life),
        in_go(rules.sampling_interval),
        serde_json::Value::from(weights)
    ))
}

fn files(tuning: &Tuning, changes: &[Change], slurm_conf: Option<&Path>) -> Vec<(&'static str, String)> {
    let mut files = Vec::new();
    if changes.iter().any(Change::is_in_slurm_conf) {
        let lines =
            || changes.iter().filter(|change| change.is_in_slurm_conf()).map(|change| change.line() + "\n").collect();
        let patch = slurm_conf.and_then(|path| patch::unified(changes, &[], &tuning.input, path));
        files.push(patch.map_or_else(|| ("settings.txt", lines()), |patch| ("slurm.conf.patch", patch)));
    }
    files.extend(kueue_configuration(tuning).filter(|_| !changes.is_empty()).map(|text| ("configuration.yaml", text)));
    let commands: Vec<_> = changes.iter().filter_map(|change| change.commands(&tuning.input)).collect();
    for (side, name) in ["sacctmgr.sh", "sacctmgr-undo.sh"].into_iter().enumerate().filter(|_| !commands.is_empty()) {
        let lines = commands.iter().map(|pair| format!("{}\n", pair[side]));
        files.push((name, format!("#!/bin/sh\nset -e\n{}", lines.collect::<String>())));
    }
    files
}

pub fn answer(tuning: &Tuning, slurm_conf: Option<&Path>, runs: usize) -> Built<Answer> {
    let changes = changes_of(&tuning.chosen, &tuning.input);
    let (site, mut files) = (&tuning.input.scenario.site, files(tuning, &changes, slurm_conf));
    let held_back = if tuning.is_split {
        "the second half of the history, after tuning on the first"
    } else {
        "seeds that the search never saw"
    };
    let mut sections: Vec<_> =
        Section::of_table("Before and after", format!("On {held_back}."), before_and_after(tuning))
            .into_iter()
            .collect();
    let resampled = tuning.resampled_to.map(|length| {
        format!(
            "Your history is too short to judge long half-lives, so for that table its users were drawn again for {}.",
            duration(length.0 as f64)
        )
    });
    let note = format!(
        "With the other settings as proposed. A user who has had {HEAVY} times their share, and stops, is level again after two half-lives."
    );
    sections.extend(Section::of_table("The half-life", note, half_life_table(tuning)));
    sections.extend(Section::of_text("Why these lines change", reasons(tuning, &changes)));
    sections.extend(tuning.is_contested.then(|| front(tuning)).transpose()?);
    let mut findings = Vec::new();
    let priority = &site.policy.priority;
    let is_off = site.kueue.is_none() && (!priority.multifactor || priority.weights.fair_share == 0.0);
    if changes.is_empty() && tuning.is_contested && is_off {
        findings.push("Fair-share is off, so weights and half-lives do nothing. Switching it on was tried too; more --runs may show its gain.".into());
    }
    let tied = [0, 1].map(|horizon| tied_half_lives(tuning, horizon));
    if let [Some(weekly), Some(monthly)] = tied {
        let range = |[from, to]: [Seconds; 2]| match from == to {
            true => format!("a half-life of {} is fairest", duration(from.0 as f64)),
            false => {
                format!("half-lives from {} to {} are equally fair", duration(from.0 as f64), duration(to.0 as f64))
            }
        };
        findings.push(match weekly == monthly {
            true => format!("{}.", sentence_case(&range(monthly))),
            false => format!("Judged by the month, {}. Judged by the week, {}.", range(monthly), range(weekly)),
        });
        findings.extend(resampled);
    }
    let in_force = tuning
        .chosen
        .iter()
        .any(|lever| lever.sets("PriorityDecayHalfLife") || lever.sets("kueue.admissionFairSharing.usageHalfLifeTime"));
    if tied[1].is_some_and(|[from, to]| !(from..=to).contains(&tuning.present_half_life)) && !in_force {
        findings.push("Your half-life stays, since no other gains enough to be worth a change.".into());
    }
    if !changes.is_empty() {
        sections.extend(Section::of_table(
            "Each account",
            "Charged is the share of all billing. Received and due are shares of the hardware cost that was contested."
                .into(),
            accounts_table(tuning),
        ));
        let note = "With each partition's defaults. Weights change priority, not invoices.".into();
        sections.extend(Section::of_table("What requests are billed", note, bills(tuning)));
        findings.push(gainers_and_losers(&by_account(&tuning.present, &tuning.proposed)));
    }
    if let Some(table) = tuning.transition.as_ref().map(first_weeks).filter(|table| !table.rows.is_empty()) {
        findings.push(format!(
            "Old usage still counts at first. In the first week, share error is {} in place of {}.",
            table.rows[0][2], table.rows[0][1]
        ));
        sections.extend(Section::of_table(
            "The first weeks",
            "From the usage that the present settings leave behind.".into(),
            table,
        ));
    }
    for (kind, changes) in &tuning.new_cards {
        let holds = changes.iter().flatten().all(|estimate| estimate.mean <= 0.0 || !estimate.is_clear());
        let verdict = if holds { "does no harm whether" } else { "does harm in one or more of the cases that" };
        findings.push(format!(
            "No recorded job used {kind}. The change {verdict} 20%, 50% or 80% of the jobs that fit move there."
        ));
    }
    for (name, _) in &files {
        findings.push(match *name {
            "slurm.conf.patch" => "To apply it, in the Slurm folder: patch -p1 < slurm.conf.patch, and restart slurmctld. To undo it, add -R.".into(),
            "configuration.yaml" => "To apply it, put the lines of configuration.yaml in Kueue's ConfigMap, and restart its controller.".into(),
            "settings.txt" => "These settings are in no slurm.conf that can be patched, so settings.txt has the lines.".into(),
            "sacctmgr.sh" => format!("Run sacctmgr.sh after any change to slurm.conf. sacctmgr-undo.sh puts the limits back. {QOS_IS_SHARED}"),
            _ => continue,
        });
    }
    if let Some((levers, scores)) = &tuning.blocked {
        let changes = changes_of(levers, &tuning.input);
        let patch = slurm_conf
            .filter(|_| changes.iter().all(Change::is_in_slurm_conf))
            .and_then(|path| patch::unified(&changes, &[], &tuning.input, path));
        let line = |change: &Change| {
            change.commands(&tuning.input).map_or_else(|| change.line(), |[command, _]| command) + "\n"
        };
        let file = patch.map_or_else(
            || ("alternative.txt", changes.iter().map(line).collect()),
            |patch| ("alternative.patch", patch),
        );
        findings.insert(0, trade(tuning, levers, scores, file.0));
        files.push(file);
    }
    findings.extend(changes.iter().any(|change| change.lacks_its_row(&tuning.input)).then(|| NO_COMMAND.into()));
    let cost = match (CostWeights::by_price(site), site.costs.examples.contains(&"price")) {
        (None, _) => "Some card has no price, so all cards are assumed to cost the same.",
        (_, true) => "Cost follows gresim's example prices.",
        (_, false) => "Cost follows your prices.",
    };
    let mut assumptions = vec![format!(
        "Share error is the part of contested hardware cost that went to the wrong account, over 30 days. {cost} Light users are the accounts that get no more than their share today. Figures are from {held_back}."
    )];
    assumptions.extend(method(&tuning.input, runs));
    let pair = |of: fn(&Score) -> Option<f64>, bounded: fn(Estimate) -> Estimate| {
        let (present, proposed) = (&tuning.present, &tuning.proposed);
        let [present, proposed, change] =
            [present.estimate(of), proposed.estimate(of), proposed.change_from(present, 0.05, of)]
                .map(|figure| figure.map(bounded));
        serde_json::json!({ "present": present, "proposed": proposed, "change": change })
    };
    let figures = serde_json::json!({
        "contested": tuning.is_contested, "changed": !changes.is_empty(), "settings": tuning.chosen.iter().flat_map(|lever| &lever.settings).collect::<Vec<_>>(),
        "share_error": pair(Score::share_error, Estimate::of_share), "light_wait_p95": pair(|score| Some(score.light_wait_p95), identity), "wait_mean": pair(|score| Some(score.wait_mean), identity),
        "half_lives_that_tie": { "over_7_days": tied[0].map(|range| range.map(|life| life.0)), "over_30_days": tied[1].map(|range| range.map(|life| life.0)) },
        "files": files.iter().map(|(name, _)| name).collect::<Vec<_>>(),
    });
    Ok(Answer {
        title: "What to set",
        key_figures: Vec::new(),
        headline: headline(tuning, &changes),
        sections,
        on_screen: 2,
        findings,
        assumptions,
        figures,
        files,
    })
}
