//! Options side by side, and who gains and who loses.

use super::{Answer, Built, UNDONE, are_alike, method, no_effect, unit_for, wait_change};
use crate::analysis::{Estimate, SizeScore};
use crate::formats::patch::Change;
use crate::formats::{Input, printable};
use crate::report::charts::{self, Bars};
use crate::report::findings::with_earlier_attempts;
use crate::report::layout::Section;
use crate::report::tables::{Table, account_label};
use crate::report::units::{ABSENT, amount, duration, percent, share, some_of, wait};
use crate::study::bench::Scores;
use crate::study::compare::Contender;

pub const QOS_IS_SHARED: &str =
    "A QOS belongs to every cluster in its database, so a change to one applies to them all.";
pub const NO_COMMAND: &str = "No sacctmgr command is given for an account or QOS that the Slurm folder does not show, since its undo would be a guess.";

/// Each account's p95 wait before, after, and the change. The greatest gain first.
pub(super) fn by_account(before: &Scores, after: &Scores) -> Vec<(String, [Option<Estimate>; 3])> {
    let names: std::collections::BTreeSet<_> = before.0.iter().flat_map(|own| own.accounts.keys()).collect();
    let row = |&name: &&String| {
        let p95 = |own: &crate::analysis::Score| Some(own.accounts.get(name)?.wait_p95);
        (name.clone(), [before.estimate(p95), after.estimate(p95), after.change_from(before, 0.05, p95)])
    };
    let mut rows: Vec<_> = names.iter().map(row).collect();
    let change = |own: &(String, [Option<Estimate>; 3])| own.1[2].map_or(0.0, |change| change.mean);
    rows.sort_by(|a, b| change(a).total_cmp(&change(b)));
    rows
}

pub(super) fn gainers_and_losers(accounts: &[(String, [Option<Estimate>; 3])]) -> String {
    let side = |sign: f64| {
        let clear = accounts
            .iter()
            .filter(|(_, [.., change])| change.is_some_and(|own| own.is_clear() && own.mean * sign >= 60.0));
        let mut named: Vec<_> =
            clear.map(|(name, [.., change])| format!("{} ({})", account_label(name), wait_change(*change))).collect();
        if sign > 0.0 {
            named.reverse();
        }
        if named.is_empty() { "no account clearly".into() } else { some_of(named.into_iter(), 3) }
    };
    format!("In p95 wait, who gains: {}. Who loses: {}.", side(-1.0), side(1.0))
}

/// For the sizes that the baseline's first run had.
fn by_size(before: &Scores, after: &Scores) -> Table {
    let row = |size: &str| {
        let figure = |scores: &Scores, of: fn(&SizeScore) -> f64| {
            wait(scores.estimate(|score| score.sizes.iter().find(|own| own.size == size).map(of)))
        };
        let (p95, worst) = (|own: &SizeScore| own.wait_p95, |own: &SizeScore| own.wait_max);
        vec![size.into(), figure(before, p95), figure(after, p95), figure(before, worst), figure(after, worst)]
    };
    let sizes = before.0.iter().take(1).flat_map(|first| &first.sizes);
    Table {
        header: vec!["Size", "p95 before", "After", "Worst before", "After"],
        rows: sizes.map(|own| row(&own.size)).collect(),
    }
}

pub fn answer(input: &Input, all: &[Contender], runs: usize) -> Built<Answer> {
    let (baseline, others) = (&all[0], &all[1..]);
    let mut headline = Vec::new();
    for own in others {
        let (base, name) = (&baseline.label, &own.label);
        let before = Scores(baseline.scores.0[..own.scores.0.len()].to_vec());
        let margin =
            own.scores.change_from(&before, 0.05, |score| Some(score.wait_mean)).and_then(|change| change.margin);
        headline.push(match own.change {
            Some(change) => format!(
                "With {name}, the mean wait is {} {} than with {base} ({}).",
                share(change.mean.abs() / before.mean(|score| score.wait_mean).max(1.0)),
                if change.mean < 0.0 { "shorter" } else { "longer" },
                wait_change(Some(change))
            ),
            None => match margin.filter(|&own| own >= 1.0) {
                Some(margin) if margin > 0.2 * before.mean(|score| score.wait_mean) => format!(
                    "In mean wait, {name} ties with {base}, but a difference of {} could be hiding. More --runs would tell.",
                    duration(margin)
                ),
                Some(margin) => format!("In mean wait, {name} ties with {base}, to within {}.", duration(margin)),
                None => format!("In mean wait, {name} ties with {base}."),
            },
        });
        headline.extend(are_alike(&own.scores, &before).then(|| no_effect(input)));
        let undone = own.scores.change_from(&before, 0.05, |score| Some(score.undone())).filter(Estimate::is_clear);
        headline.extend(undone.map(|own| {
            let jobs = amount(Some(Estimate { mean: own.mean.abs(), ..own }));
            format!(
                "It leaves {jobs} {} jobs undone, which waits do not show.",
                if own.mean > 0.0 { "more" } else { "fewer" }
            )
        }));
    }
    let row = |(place, own): (usize, &Contender)| {
        vec![
            printable(&own.label),
            wait(own.scores.estimate(|score| Some(score.wait_mean))),
            if place == 0 { "".into() } else { wait_change(own.change) },
            wait(own.scores.estimate(|score| Some(score.wait_p95))),
            amount(own.scores.estimate(|score| Some(score.undone()))),
            percent(own.scores.estimate(|score| Some(score.share_allocated))),
        ]
    };
    let table = Table {
        header: vec!["Option", "Mean wait", "Paired change", "p95 wait", "Undone", "Allocated"],
        rows: all.iter().enumerate().map(row).collect(),
    };
    let waits = |own: &Contender| {
        vec![own.scores.estimate(|score| Some(score.wait_mean)), own.scores.estimate(|score| Some(score.wait_p95))]
    };
    let bars: Vec<_> = all.iter().map(|own| Bars { label: printable(&own.label), values: waits(own) }).collect();
    let (scale, unit) = unit_for([Bars::largest(&bars)].into_iter());
    let note = "A paired change is surer than the two figures beside it, since both options meet the same work.".into();
    let mut sections = vec![Section {
        legend: charts::legend(&["mean", "95th percentile"]),
        table: Some(table),
        ..Section::of_chart("The options", note, charts::bars(&bars, scale, &format!("wait ({unit})"))?)
    }];
    let (mut findings, mut options) = (Vec::new(), Vec::new());
    let mut changes_a_qos = false;
    for (place, own) in all.iter().enumerate() {
        let whose = if others.len() > 1 { format!("{}: ", own.label) } else { String::new() };
        let accounts = if place == 0 { Vec::new() } else { by_account(&baseline.scores, &own.scores) };
        let rows = accounts.iter().map(|(name, [before, after, change])| {
            let median = |scores: &Scores| wait(scores.estimate(|score| Some(score.accounts.get(name)?.wait_p50)));
            vec![
                account_label(name),
                median(&baseline.scores),
                median(&own.scores),
                wait(*before),
                wait(*after),
                wait_change(*change),
            ]
        });
        let table = Table {
            header: vec!["Account", "Median before", "After", "p95 before", "After", "Paired change"],
            rows: rows.collect(),
        };
        sections.extend(Section::of_table("Who gains and who loses", format!("With {}.", own.label), table));
        let means = (own.scores.estimate(|score| Some(score.wait_mean_over_all_attempts)), waits(own)[0]);
        findings.extend(with_earlier_attempts(means.0, means.1).map(|sentence| format!("{}: {sentence}", own.label)));
        let sizes = by_size(&baseline.scores, &own.scores);
        if let Some([size, .., before, after]) =
            sizes.rows.last().map(Vec::as_slice).filter(|_| place > 0 && sizes.rows.len() > 1)
        {
            findings.extend((before != after).then(|| match after == ABSENT {
                true => format!("{whose}No job with {size} starts any more."),
                false => format!("{whose}For jobs with {size}, the worst wait goes from {before} to {after}."),
            }));
            sections.extend(Section::of_table("Waits by job size", format!("With {}.", own.label), sizes));
        }
        findings.extend((accounts.len() > 1).then(|| format!("{whose}{}", gainers_and_losers(&accounts))));
        let changes: Vec<_> = own.settings.iter().map(|setting| Change::of(setting, input)).collect();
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
            "name": own.label, "runs": own.scores.0.len(), "wait_mean": waits(own)[0], "wait_p95": waits(own)[1],
            "differs": own.change.is_some(), "accounts": accounts, "sacctmgr": commands,
            "wait_mean_change": own.scores.change_from(&baseline.scores, 0.05, |score| Some(score.wait_mean)).filter(|_| place > 0),
        }));
    }
    findings.extend(changes_a_qos.then(|| QOS_IS_SHARED.into()));
    let figures = serde_json::json!({ "tie": others.iter().all(|own| own.change.is_none()), "options": options });
    Ok(Answer {
        title: "A comparison",
        key_figures: Vec::new(),
        headline,
        sections,
        on_screen: 1,
        findings,
        assumptions: [vec![UNDONE.into()], method(input, runs)].concat(),
        figures,
        files: Vec::new(),
    })
}
