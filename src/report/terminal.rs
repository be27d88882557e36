//! The summary that fits one screen: the answer, then the evidence, then what was assumed.

use super::grid::{WIDTH, grid};
use super::tables::{self, Table};
use super::units::without_interval;
use super::{Results, causes, costs, findings, layouts, live, recorded};
use crate::base::printable;

const MOST_ACCOUNTS: usize = 6;
const MOST_TYPES: usize = 4;
const UNITS: [&str; 6] = ["s", "min", "h", "days", "kW", "kWh"];
/// Stands for a space while text is wrapped. Printable text has no control characters of its own.
const NO_BREAK: char = '\u{1}';

/// `total` is how many rows there would be if none were left out.
fn lines(mut table: Table, total: usize) -> Vec<String> {
    // Only waits keep their intervals, so that a row fits the screen. The page has the others.
    for row in &mut table.rows {
        for (cell, _) in row.iter_mut().zip(&table.header).skip(1).filter(|(_, heading)| !heading.contains("wait")) {
            cell.truncate(without_interval(cell).len());
        }
    }
    let shown = table.rows.len();
    let more = (total > shown).then(|| format!("  and {} more, in summary.json", total - shown));
    grid(table, 26).into_iter().chain(more).collect()
}

/// One line of them all, or none.
pub(super) fn paragraph(sentences: impl IntoIterator<Item = String>) -> Vec<String> {
    sentences.into_iter().reduce(|text, sentence| format!("{text} {sentence}")).into_iter().collect()
}

/// Sentences are broken to fit. A table's lines, which begin with a blank, stay whole.
pub(super) fn wrapped(lines: Vec<String>) -> String {
    let fit = |line: String| if line.starts_with(' ') { line } else { hanging("", "", &line) };
    lines.into_iter().map(fit).collect::<Vec<_>>().join("\n")
}

/// Breaks only at spaces, so that paths and options can be copied, and never between a number and its unit.
pub(super) fn hanging(first: &str, others: &str, text: &str) -> String {
    let options = textwrap::Options::new(WIDTH).initial_indent(first).subsequent_indent(others).break_words(false);
    let mut joined = String::new();
    for (place, word) in printable(text).split(' ').enumerate() {
        let is_unit = UNITS.contains(&word.trim_end_matches(['.', ',', ')'])) && joined.ends_with(char::is_numeric);
        joined.extend((place > 0).then_some(if is_unit { NO_BREAK } else { ' ' }));
        joined += word;
    }
    textwrap::fill(&joined, options.word_splitter(textwrap::WordSplitter::NoHyphenation)).replace(NO_BREAK, " ")
}

pub fn summary(results: Results) -> String {
    if let Some(trial) = results.layouts {
        let (table, note) = (grid(layouts::table(trial), 40), vec![layouts::NOTE.into()]);
        return wrapped(
            [layouts::verdict(trial), table, note, paragraph(findings::brief_assumptions(results))].concat(),
        );
    }
    let first = results.runs.first();
    let mut types = tables::gpu_types(results);
    let all_types = types.rows.len();
    types.rows.truncate(MOST_TYPES);
    // An account's waits leave out those who gave up, and say nothing of neighbours. In a class, both are the point.
    let (scenario, mut groups) = (&results.input.scenario, tables::groups(results));
    let by_group = !groups.rows.is_empty() && scenario.groups().iter().all(|group| group.behaviour.patience.is_some());
    groups.rows.truncate(MOST_ACCOUNTS);
    let legend = match by_group {
        true => "GPU-hours are for one person. Slowdown is the run time divided by the stated one.",
        false if scenario.site.kueue.is_some() => "Received is a queue's part of the GPU time while jobs waited.",
        false => "Billed is an account's part of the billing while jobs waited.",
    };
    let parts = [
        results.live.map(live::headline).unwrap_or_default(),
        results
            .recorded
            .map(|recorded| [paragraph(recorded::headline(recorded)), vec![recorded::agreement(recorded)]].concat())
            .unwrap_or_default(),
        findings::answer(results),
        paragraph(
            findings::key_figures_in_words(results)
                .into_iter()
                .chain(findings::more_on_waits(results))
                .chain(causes::card_time(results)),
        ),
        match by_group {
            true => lines(groups, first.groups.len()),
            false => lines(tables::accounts(results, MOST_ACCOUNTS), first.accounts.len()),
        },
        lines(types, all_types),
        paragraph(findings::outcomes(results)),
        if scenario.site.costs.are_stated { costs::sentences(results) } else { Vec::new() },
        paragraph([legend.into()].into_iter().chain(findings::brief_assumptions(results))),
    ];
    wrapped(parts.concat())
}
