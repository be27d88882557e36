//! Options side by side, and who gains and who loses.

use super::{
    Answer, UNDONE, aim_in_words, are_alike, distance_from_record, method, no_effect, points_change, unit_for,
    wait_change,
};
use crate::analysis::{Estimate, Score, SizeScore};
use crate::base::printable;
use crate::report::charts::{self, Bars};
use crate::report::findings::with_earlier_attempts;
use crate::report::layout::{Built, Section};
use crate::report::tables::{Table, account_label};
use crate::report::units::{ABSENT, amount, exactly, percent, rounded, share, some_of, wait, without_interval};
use crate::scenario::Input;
use crate::store::patch::Change;
use crate::study::bench::Scores;
use crate::study::compare::Contender;
use crate::study::tune::Aim;

pub const QOS_IS_SHARED: &str =
    "A QOS belongs to every cluster in its database, so a change to one applies to them all.";
pub const NO_COMMAND: &str = "No sacctmgr command is given for an account or QOS that the Slurm folder does not \
    show, since its undo would be a guess.";

/// Each account's p95 wait before, after, and the change. The greatest gain first.
pub(super) fn by_account(before: &Scores, after: &Scores) -> Vec<(String, [Option<Estimate>; 3])> {
    let names: std::collections::BTreeSet<_> = before.0.iter().flat_map(|score| score.accounts.keys()).collect();
    let row = |&name: &&String| {
        let p95 = |score: &Score| Some(score.accounts.get(name)?.wait_p95);
        (name.clone(), [before.estimate(p95), after.estimate(p95), after.change_from(before, 0.05, p95)])
    };
    let mut rows: Vec<_> = names.iter().map(row).collect();
    let change = |row: &(String, [Option<Estimate>; 3])| row.1[2].map_or(0.0, |change| change.mean);
    rows.sort_by(|a, b| change(a).total_cmp(&change(b)));
    rows
}

pub(super) fn gainers_and_losers(accounts: &[(String, [Option<Estimate>; 3])]) -> String {
    let side = |sign: f64| {
        let clear = accounts.iter().filter(|(_, [.., change])| {
            change.is_some_and(|estimate| estimate.is_clear() && estimate.mean * sign >= 60.0)
        });
        let mut named: Vec<_> = clear
            .map(|(name, [.., change])| format!("{} ({})", account_label(name), wait_change(rounded(*change))))
            .collect();
        if sign > 0.0 {
            named.reverse();
        }
        (!named.is_empty()).then(|| some_of(named.into_iter(), 3))
    };
    match (side(-1.0), side(1.0)) {
        (Some(gain), Some(lose)) => format!("The p95 wait gets shorter for {gain}, and longer for {lose}."),
        (Some(gain), None) => format!("The p95 wait gets shorter for {gain}. No account clearly loses."),
        (None, Some(lose)) => format!("The p95 wait gets longer for {lose}. No account clearly gains."),
        (None, None) => "No account's p95 wait clearly changes.".into(),
    }
}

/// For the sizes that the baseline's first run had.
fn by_size(before: &Scores, after: &Scores) -> Table {
    let row = |size: &str| {
        let figure = |scores: &Scores, of: fn(&SizeScore) -> f64| {
            wait(scores.estimate(|score| score.sizes.iter().find(|of_size| of_size.size == size).map(of)))
        };
        let (p95, worst) = (|of_size: &SizeScore| of_size.wait_p95, |of_size: &SizeScore| of_size.wait_max);
        vec![size.into(), figure(before, p95), figure(after, p95), figure(before, worst), figure(after, worst)]
    };
    let sizes = before.0.iter().take(1).flat_map(|first| &first.sizes);
    Table {
        header: vec!["Size", "p95 wait before", "p95 wait after", "Longest before", "Longest after"],
        rows: sizes.map(|of_size| row(&of_size.size)).collect(),
    }
}

fn verdict(aim: Aim, base: &str, before: &Scores, option: &Contender) -> String {
    let (name, base, (figure, write)) = (format!("\"{}\"", option.label), format!("\"{base}\""), aim_in_words(aim));
    let (level, is_share) = (before.mean(|score| aim.of(score).unwrap_or(0.0)), aim == Aim::ShareError);
    let margin = option.scores.change_from(before, 0.05, |score| aim.of(score)).and_then(|change| change.margin);
    let in_what = figure.trim_start_matches("the ");
    match (option.change, margin.filter(|&margin| margin >= if is_share { 0.001 } else { 1.0 })) {
        (Some(change), _) if is_share => format!(
            "With {name}, {figure} is {}, where {base} has {}. That is a change of {}.",
            share(level + change.mean),
            share(level),
            points_change(Some(change))
        ),
        (Some(change), _) => format!(
            "With {name}, {figure} is {} {} than with {base}. That is a change of {}.",
            share(change.mean.abs() / level.max(1.0)),
            if change.mean < 0.0 { "shorter" } else { "longer" },
            wait_change(rounded(Some(change)))
        ),
        (None, Some(margin)) if margin > 0.2 * level => {
            format!(
                "These runs cannot tell {name} from {base}: they tie in {in_what}, but the true difference could be \
                 as large as {}. Give more --runs to find out.",
                write(exactly(margin))
            )
        }
        (None, Some(margin)) => {
            format!("{name} ties with {base}: {figure} is the same, to within {}.", write(exactly(margin)))
        }
        (None, None) => format!("{name} ties with {base}: {figure} is the same."),
    }
}

/// A cap on an account is meant to make it wait, so a mean over everyone says nothing of it.
fn capped_and_others(input: &Input, before: &Scores, option: &Contender) -> Option<String> {
    let changes = option.settings.iter().map(|setting| Change::of(setting, input));
    let account = changes.into_iter().find_map(|change| {
        change.owner.get(1).cloned().filter(|name| change.owner[0] == "account" && name != "root")
    })?;
    let mean_wait = |scores: &Scores, is_theirs: bool| {
        wait(rounded(scores.estimate(|score| {
            let accounts = score.accounts.iter().filter(|(name, _)| name.eq_ignore_ascii_case(&account) == is_theirs);
            let (waited, jobs) = accounts
                .fold((0.0, 0.0), |(waited, jobs), (_, one)| (waited + one.wait_mean * one.jobs, jobs + one.jobs));
            (jobs > 0.0).then(|| waited / jobs)
        })))
    };
    let [theirs, others] = [true, false]
        .map(|is_theirs| format!("from {} to {}", mean_wait(before, is_theirs), mean_wait(&option.scores, is_theirs)));
    Some(format!("For {}, the mean wait goes {theirs}. For everyone else it goes {others}.", account_label(&account)))
}

type GpuHours = (&'static str, fn(&Score) -> f64);

const GPU_HOURS: [GpuHours; 3] = [
    ("delivered", |score| score.gpu_hours_delivered),
    ("lost_to_preemption", |score| score.gpu_hours_preempted),
    ("idle", |score| score.gpu_hours_idle),
];

fn gpu_hours(all: &[Contender]) -> Option<Section> {
    let row = |option: &Contender| {
        [printable(&option.label)]
            .into_iter()
            .chain(GPU_HOURS.map(|(_, of)| amount(exactly(option.scores.mean(of)))))
            .collect()
    };
    let has_gpus = all.iter().any(|option| option.scores.mean(|score| score.gpu_hours_delivered) > 0.0);
    let table = Table {
        header: vec!["GPU-hours with", "Delivered", "Lost to preemption", "Idle"],
        rows: all.iter().filter(|_| has_gpus).map(row).collect(),
    };
    Section::of_table(
        "GPU-hours",
        "Delivered GPU-hours are those that jobs held and did not lose. No job held the idle ones.".into(),
        table.without_zero_columns(),
    )
}

pub fn answer(input: &Input, all: &[Contender], aim: Aim, runs: usize) -> Built<Answer> {
    let (baseline, others) = (&all[0], &all[1..]);
    let mut headline = Vec::new();
    for contender in others {
        let before = Scores(baseline.scores.0[..contender.scores.0.len()].to_vec());
        headline.push(verdict(aim, &baseline.label, &before, contender));
        headline.extend(capped_and_others(input, &before, contender));
        let lost = contender
            .scores
            .change_from(&before, 0.05, |score| Some(score.gpu_hours_preempted))
            .filter(|change| change.mean >= 1.0);
        headline.extend(
            lost.map(|change| format!("It loses {} more GPU-hours to preemption.", amount(exactly(change.mean)))),
        );
        headline.extend(are_alike(&contender.scores, &before).then(|| no_effect(input)));
        let undone =
            contender.scores.change_from(&before, 0.05, |score| Some(score.undone())).filter(Estimate::is_clear);
        headline.extend(undone.map(|contender| {
            let jobs = amount(Some(Estimate::exactly(contender.mean.abs())));
            format!(
                "It leaves {jobs} {} jobs undone. The waits do not count those jobs.",
                if contender.mean > 0.0 { "more" } else { "fewer" }
            )
        }));
    }
    headline.extend(distance_from_record(&input.scenario, &baseline.scores));
    let row = |(place, contender): (usize, &Contender)| {
        vec![
            printable(&contender.label),
            wait(contender.scores.estimate(|score| Some(score.wait_mean))),
            match aim {
                _ if place == 0 => String::new(),
                Aim::MeanWait => wait_change(contender.change),
                _ => wait_change(contender.scores.change_from(&baseline.scores, 0.05, |score| Some(score.wait_mean))),
            },
            wait(contender.scores.estimate(|score| Some(score.wait_p95))),
            amount(contender.scores.estimate(|score| Some(score.undone()))),
            percent(contender.scores.estimate(|score| Some(score.share_allocated))),
        ]
    };
    let table = Table {
        header: vec!["Option", "Mean wait", "Change", "p95 wait", "Undone jobs", "Utilisation"],
        rows: all.iter().enumerate().map(row).collect(),
    };
    let waits = |contender: &Contender| {
        vec![
            contender.scores.estimate(|score| Some(score.wait_mean)),
            contender.scores.estimate(|score| Some(score.wait_p95)),
        ]
    };
    let bars: Vec<_> =
        all.iter().map(|contender| Bars { label: printable(&contender.label), values: waits(contender) }).collect();
    let (scale, unit) = unit_for([Bars::largest(&bars)].into_iter());
    let note = "The thin lines are 95% intervals. A difference can be clear even where they overlap, because both \
        options had the same jobs."
        .into();
    let mut sections = vec![Section {
        legend: charts::legend(&["mean", "95th percentile"]),
        table: Some(table),
        ..Section::of_chart("The options", note, charts::bars(&bars, scale, &format!("wait ({unit})"))?)
    }];
    sections.extend(gpu_hours(all));
    let on_screen = sections.len();
    let (mut findings, mut options) = (Vec::new(), Vec::new());
    let mut changes_a_qos = false;
    for (place, contender) in all.iter().enumerate() {
        let whose = if others.len() > 1 { format!("{}: ", contender.label) } else { String::new() };
        let accounts = if place == 0 { Vec::new() } else { by_account(&baseline.scores, &contender.scores) };
        let rows = accounts.iter().map(|(name, [before, after, change])| {
            let median = |scores: &Scores| wait(scores.estimate(|score| Some(score.accounts.get(name)?.wait_p50)));
            vec![
                account_label(name),
                median(&baseline.scores),
                median(&contender.scores),
                wait(*before),
                wait(*after),
                wait_change(*change),
            ]
        });
        let table = Table {
            header: vec![
                "Account",
                "Median wait before",
                "Median after",
                "p95 wait before",
                "p95 after",
                "Change in p95",
            ],
            rows: rows.collect(),
        };
        sections.extend(Section::of_table("Who gains and who loses", format!("With {}.", contender.label), table));
        let means = (contender.scores.estimate(|score| Some(score.wait_mean_over_all_attempts)), waits(contender)[0]);
        findings
            .extend(with_earlier_attempts(means.0, means.1).map(|sentence| format!("{}: {sentence}", contender.label)));
        let sizes = by_size(&baseline.scores, &contender.scores);
        if let Some([size, .., before, after]) =
            sizes.rows.last().map(Vec::as_slice).filter(|_| place > 0 && sizes.rows.len() > 1)
        {
            findings.extend((before != after).then(|| match after == ABSENT {
                true => format!("{whose}No job with {size} starts any more."),
                false => format!(
                    "{whose}For jobs with {size}, the longest wait goes from {} to {}.",
                    without_interval(before),
                    without_interval(after)
                ),
            }));
            sections.extend(Section::of_table("Waits by job size", format!("With {}.", contender.label), sizes));
        }
        findings.extend((accounts.len() > 1).then(|| format!("{whose}{}", gainers_and_losers(&accounts))));
        let changes: Vec<_> = contender.settings.iter().map(|setting| Change::of(setting, input)).collect();
        let commands: Vec<_> = changes.iter().filter_map(|change| change.commands(input)).collect();
        if input.scenario.site.kueue.is_none() {
            for [apply, undo] in &commands {
                findings.extend([format!("  To apply: {apply}"), format!("  To undo:  {undo}")]);
            }
            findings.extend(changes.iter().any(|change| change.lacks_its_row(input)).then(|| NO_COMMAND.into()));
            changes_a_qos |= !commands.is_empty() && changes.iter().any(Change::is_of_qos);
        }
        let accounts: Vec<_> = accounts
            .iter()
            .map(|(name, [.., change])| serde_json::json!({ "account": name, "wait_p95_change": change }))
            .collect();
        options.push(serde_json::json!({
            "name": contender.label, "runs": contender.scores.0.len(), "wait_mean": waits(contender)[0], "wait_p95": waits(contender)[1],
            "gpu_hours": GPU_HOURS.iter().map(|(name, of)| (*name, contender.scores.estimate(|score| Some(of(score))))).collect::<std::collections::BTreeMap<_, _>>(),
            "differs": contender.change.is_some(), "accounts": accounts, "sacctmgr": commands,
            "wait_mean_change": contender.scores.change_from(&baseline.scores, 0.05, |score| Some(score.wait_mean)).filter(|_| place > 0),
        }));
    }
    findings.extend(changes_a_qos.then(|| QOS_IS_SHARED.into()));
    let figures =
        serde_json::json!({ "tie": others.iter().all(|contender| contender.change.is_none()), "options": options });
    let mean_wait =
        |option: &Contender| (wait(rounded(waits(option)[0])), format!("mean wait with {}", printable(&option.label)));
    Ok(Answer {
        title: "A comparison",
        key_figures: all.iter().take(4).map(mean_wait).collect(),
        headline,
        sections,
        on_screen,
        findings,
        assumptions: [vec![UNDONE.into()], method(input, runs)].concat(),
        figures,
        files: Vec::new(),
    })
}
