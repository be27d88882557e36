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
use crate::report::terminal::paragraph;
use crate::report::units::{amount, duration, exactly, percent, rounded, share, some_of, wait};
use crate::scenario::Input;
use crate::store::patch::{self, Change};
use crate::study::bench::Scores;
use crate::study::tune::{Aim, Tuning};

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
    Table { header: ["", "Today", "Proposed", "Change"][..if chosen.is_empty() { 2 } else { 4 }].into(), rows }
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
        header: vec!["Half-life", "Share error by week", "By month", "Days to forget heavy use"],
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
            "today"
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
            if levers.is_empty() { "today".into() } else { labels(levers) },
            share(position.0 / 100.0),
            duration(position.1),
            if is_on_front(position) { "yes" } else { "" }.into(),
        ]
    };
    Ok(Section {
        legend: charts::legend(&["no other is better in both", "another is better in both"]),
        table: Some(Table {
            header: vec!["Settings", "Share error", "Light users, p95 wait", "Among the best"],
            rows: tuning.tried.iter().zip(&all).map(row).collect(),
        }),
        ..Section::of_chart(
            "The trade-off",
            "Each point is one set of settings that we tried, measured in a few runs during the search. Lower is \
             better on both axes."
                .into(),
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
            "Billed today",
            "Proposed",
            "Received today, of its fair share",
            "Proposed",
            "p95 wait today",
            "Proposed",
            "Change",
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
    Table { header: vec!["Partition", "A request for", "Today", "Proposed"], rows: changed.map(row).collect() }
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
    Table { header: vec!["Share error in", "Today", "Proposed", "Change"], rows: (0..4).filter_map(row).collect() }
}

fn headline(tuning: &Tuning, changes: &[Change]) -> Vec<String> {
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
        Aim::ShareError => " That is the part of the contested GPU time that goes to the wrong account.",
        _ => "",
    };
    let mut sentences = vec![format!("Use {}.", labels(&tuning.chosen))];
    let gain = format!("With the change, {name} falls from {before} to {after}.{meaning}");
    sentences.extend(paragraph(most_over_its_share(tuning).into_iter().chain([gain])));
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
fn trade(tuning: &Tuning, levers: &[Lever], scores: &Scores, file: &str) -> String {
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

fn changes_the_half_life(tuning: &Tuning) -> bool {
    let keys = ["PriorityDecayHalfLife", "kueue.admissionFairSharing.usageHalfLifeTime"];
    tuning.chosen.iter().any(|lever| keys.iter().any(|key| lever.sets(key)))
}

/// Usage that was billed under the old settings still counts for a while.
fn first_week([present, proposed]: &[Scores; 2]) -> String {
    let error = |score: &Score| *score.fairness.error_by_week.first()?;
    let [before, after] = [present, proposed].map(|scores| percent(rounded(scores.estimate(error))));
    let outcome = match proposed.change_from(present, 0.05, error).is_some_and(|change| change.is_clear()) {
        true => format!("In the first week, the share error is {after} in place of {before}."),
        false => "The first week shows no clear change.".into(),
    };
    format!("Usage from before the change still counts at first. {outcome}")
}

fn key_figures(tuning: &Tuning) -> Vec<(String, String)> {
    let figure = |of: fn(&Score) -> Option<f64>, write: fn(Option<Estimate>) -> String, meaning: &str| {
        let [before, after] = [&tuning.present, &tuning.proposed].map(|scores| write(rounded(scores.estimate(of))));
        (
            if tuning.chosen.is_empty() || before == after { before } else { format!("{before} → {after}") },
            meaning.into(),
        )
    };
    vec![
        figure(Score::share_error, percent, "share error: contested GPU time that goes to the wrong account"),
        figure(|score| Some(score.light_wait_p95), wait, "p95 wait of light users"),
        figure(|score| Some(score.wait_mean), wait, "mean wait of all users"),
    ]
}

pub fn answer(tuning: &Tuning, slurm_conf: Option<&Path>, runs: usize) -> Built<Answer> {
    let changes = changes_of(&tuning.chosen, &tuning.input);
    let (site, mut files) = (&tuning.input.scenario.site, files(tuning, &changes, slurm_conf));
    let held_back = if tuning.is_split {
        "the second half of the history, which the search did not use"
    } else {
        "new runs that the search did not use"
    };
    let mut sections: Vec<_> = Section::of_table(
        "Before and after",
        format!("These figures come from {held_back}. A tie means that the runs show no clear difference."),
        before_and_after(tuning),
    )
    .into_iter()
    .collect();
    let resampled = tuning.resampled_to.map(|length| {
        format!(
            "Your history is too short to judge long half-lives, so they were compared on {} of work resampled from \
             it.",
            duration(length.0 as f64)
        )
    });
    let note = format!(
        "The other settings are as proposed. The last column is for a user who has had {HEAVY} times their share and \
         then stops: their usage is back to normal after two half-lives."
    );
    sections.extend(Section::of_text("Why these lines change", reasons(tuning, &changes)));
    let details = [
        Section::of_table("The half-life", note, half_life_table(tuning)),
        tuning.is_contested.then(|| front(tuning)).transpose()?,
    ];
    let mut findings = Vec::new();
    let priority = &site.policy.priority;
    let is_off = site.kueue.is_none() && (!priority.multifactor || priority.weights.fair_share == 0.0);
    if changes.is_empty() && tuning.is_contested && is_off {
        findings.push(
            "Fair-share is off, so weights and half-lives do nothing. We tried switching it on too. More \
            --runs may show a gain from that."
                .into(),
        );
    }
    let tied = [0, 1].map(|horizon| tied_half_lives(tuning, horizon));
    if let [Some(weekly), Some(monthly)] = tied {
        let range = |[from, to]: [Seconds; 2]| match from == to {
            true => format!("a half-life of {} is fairest", duration(from.0 as f64)),
            false => {
                format!("half-lives from {} to {} are equally fair", duration(from.0 as f64), duration(to.0 as f64))
            }
        };
        let keep = (monthly[0]..=monthly[1]).contains(&tuning.present_half_life) && !changes_the_half_life(tuning);
        let keep = if keep {
            format!(", so keep your {}", duration(tuning.present_half_life.0 as f64))
        } else {
            String::new()
        };
        findings.push(match weekly == monthly {
            true => format!("{}{keep}.", sentence_case(&range(monthly))),
            false => format!("Judged by the month, {}{keep}. Judged by the week, {}.", range(monthly), range(weekly)),
        });
        findings.extend(resampled);
    }

    if tied[1].is_some_and(|[from, to]| !(from..=to).contains(&tuning.present_half_life))
        && !changes_the_half_life(tuning)
    {
        findings.push("Keep your half-life all the same: no other gains enough to be worth a change.".into());
    }
    if !changes.is_empty() {
        sections.extend(Section::of_table(
            "Each account",
            "Billed is the account's part of all billing. Received is its part of the GPU time that accounts \
             competed for, with each GPU counted at its cost."
                .into(),
            accounts_table(tuning),
        ));
        let note =
            "Each request has its partition's default cores and memory. Weights change priority, not invoices.".into();
        sections.extend(Section::of_table("What requests are billed", note, bills(tuning)));
        findings.push(gainers_and_losers(&by_account(&tuning.present, &tuning.proposed)));
    }
    if let Some(table) = tuning.transition.as_ref().map(first_weeks).filter(|table| !table.rows.is_empty()) {
        findings.extend(tuning.transition.as_ref().map(first_week));
        sections.extend(Section::of_table(
            "The first weeks",
            "These runs start from the usage that today's settings leave behind.".into(),
            table,
        ));
    }
    for (kind, changes) in &tuning.new_cards {
        let holds = changes.iter().flatten().all(|estimate| estimate.mean <= 0.0 || !estimate.is_clear());
        let verdict =
            if holds { "does no harm in any of those cases" } else { "does harm in at least one of those cases" };
        findings.push(format!(
            "No recorded job used {kind}, so we tried moving 20%, 50% and 80% of the jobs that fit there. The change \
             {verdict}."
        ));
    }
    for (name, _) in &files {
        findings.push(match *name {
            "slurm.conf.patch" => "To apply the change, copy slurm.conf.patch from the report's folder to that of \
                slurm.conf. There, run `patch -p1 < slurm.conf.patch`, and restart slurmctld. To undo it, run the \
                same with -R."
                .into(),
            "configuration.yaml" => "To apply the change, put the lines of configuration.yaml in Kueue's ConfigMap, \
                and restart its controller."
                .into(),
            "settings.txt" => "There is no slurm.conf to patch, so the new lines are in settings.txt, in the \
                report's folder."
                .into(),
            "sacctmgr.sh" => format!(
                "Run sacctmgr.sh after any change to slurm.conf. sacctmgr-undo.sh puts the \
                limits back. {QOS_IS_SHARED}"
            ),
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
    sections.extend(details.into_iter().flatten().map(Section::folded));
    let cost = match (CostWeights::by_price(site), site.costs.examples.contains(&"price")) {
        (None, _) => "Some GPU has no price, so all GPUs count the same.",
        (_, true) => "Each GPU counts by its cost, at gresim's example prices.",
        (_, false) => "Each GPU counts by its cost, at your prices.",
    };
    let mut assumptions = vec![format!(
        "GPU time is contested while jobs of several accounts want the same nodes. The share error is the part of it \
         that went to the wrong account, judged month by month. {cost} Light users are the accounts that get no more \
         than their share today. The table comes from {held_back}."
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
        key_figures: key_figures(tuning),
        headline: headline(tuning, &changes),
        sections,
        on_screen: 1,
        findings,
        assumptions,
        figures,
        files,
    })
}
