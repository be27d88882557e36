//! The page of `validate`.

use askama::Template;

use super::validation::Validation;
use super::{verdict, waits};
use crate::analysis::{Agreement, WaitPair, Waits};
use crate::base::{Seconds, printable};
use crate::report::charts::{self, Bars};
use crate::report::layout::{Built, Page, Section};
use crate::report::tables::{Table, account_label};
use crate::report::time_axis::TimeAxis;
use crate::report::units::{duration, exactly, moment, span, thousands, time_unit};
use crate::report::{findings, forecast};

const MOST_CHARTED: usize = 15;
const MOST_LISTED: usize = 100;
const SERIES: [&str; 3] = ["recorded", "simulated", "simulated with what the recording shows"];

pub fn page(all: Validation) -> Built<String> {
    let (agreement, in_use) = (&all.plain.agreement, &all.plain.agreement.in_use);
    let legend = || charts::legend(&SERIES[..2 + usize::from(all.adjusted.is_some())]);
    let lines: Vec<_> =
        [agreement].into_iter().chain(all.adjusted).map(|agreement| &agreement.in_use.simulated[..]).collect();
    let mut sections = Vec::new();
    if in_use.error.is_some() {
        let axis = TimeAxis { start: all.plain.window.start, bin: Seconds(in_use.bin_seconds), dates: all.input.dates };
        let chart = charts::compared_over_time(&in_use.recorded, &lines, axis, Some(in_use.installed), in_use.unit)?;
        let note = format!(
            "Each step is a mean over {}. The dark line marks what is installed.",
            duration(in_use.bin_seconds as f64)
        );
        let title = if in_use.unit == "GPUs" { "GPUs in use" } else { "CPUs in use" };
        sections.push(Section { legend: legend(), ..Section::of_chart(title, note, chart) });
    }

    type Pairs = fn(&Agreement) -> &[WaitPair];
    let kinds: [(_, _, Pairs); 4] = [
        ("Waits by partition", "Partition", |agreement| &agreement.partitions),
        ("Waits by account", "Account", |agreement| &agreement.accounts),
        ("Waits by job size", "Size", |agreement| &agreement.sizes),
        ("Waits by user", "User", |agreement| &agreement.users[..agreement.users.len().min(MOST_CHARTED)]),
    ];
    for (title, column, pairs) in
        kinds.into_iter().filter(|(_, column, pairs)| pairs(agreement).len() > usize::from(*column != "Partition"))
    {
        let row = |pair: &WaitPair| {
            let adjusted = all.adjusted.map(|adjusted| {
                pairs(adjusted).iter().find(|other| other.name == pair.name).map(|other| other.simulated)
            });
            let series = [Some(pair.recorded), Some(pair.simulated)].into_iter().chain(adjusted);
            Bars {
                label: account_label(&pair.name),
                values: series.map(|waits: Option<Waits>| exactly(waits?.mean?)).collect(),
            }
        };
        let rows: Vec<_> = pairs(agreement).iter().take(MOST_CHARTED).map(row).collect();
        let (scale, unit) = time_unit(Bars::largest(&rows));
        let chart = charts::bars(&rows, scale, &format!("mean wait ({unit})"))?;
        let order = if column == "Size" { "" } else { " Those with most recorded waiting come first." };
        let note = format!("Each cell of the table has the recorded figure, and then the simulated one.{order}");
        let table = Some(waits(column, pairs(agreement).iter().take(MOST_LISTED)));
        sections.push(Section { legend: legend(), table, ..Section::of_chart(title, note, chart) });
    }
    let note = "These figures are for the moment when sshare was saved, and for users with any usage. Usage is in \
        billing-seconds, after decay.";
    sections.extend(Section::of_table("Fair-share beside sshare", note.into(), fair_share(all)));
    sections.extend(evidence(all));
    let (site, window) = (all.run.site, &all.plain.window);
    let page = Page {
        name: &all.input.scenario.name,
        subtitle: format!(
            "{} nodes, recorded beside simulated, from {} to {}",
            site.cluster.nodes.len(),
            moment(all.input, window.start),
            moment(all.input, window.end)
        ),
        headline: verdict::sentences(agreement),
        key_figures: verdict::key_figures(agreement),
        outcomes: verdict::leads(all)
            .into_iter()
            .chain(all.adjusted.map(verdict::adjusted))
            .chain(all.forecasts.map(forecast::of_backtest))
            .collect(),
        sections,
        assumptions: all.assumptions(),
        warnings: findings::warnings(all.input),
    };
    Ok(page.render()?)
}

fn fair_share(all: Validation) -> Table {
    let factor = |factor: Option<f64>| factor.map_or("-".into(), |factor| format!("{factor:.3}"));
    let rows = all.plain.agreement.fair_share.iter().take(MOST_LISTED).map(|pair| {
        let usage = [pair.recorded_usage, pair.simulated_usage].map(|usage| thousands(usage.round() as u64));
        [printable(&pair.user), printable(&pair.account)]
            .into_iter()
            .chain(usage)
            .chain([pair.recorded_fair_share, pair.simulated_fair_share].map(factor))
            .collect()
    });
    Table { header: vec!["User", "Account", "RawUsage", "Simulated", "FairShare", "Simulated"], rows: rows.collect() }
}

fn evidence(all: Validation) -> Vec<Section> {
    let Some(evidence) = all.evidence else { return Vec::new() };
    let outages = evidence.absences.iter().take(MOST_LISTED).map(|absence| {
        vec![
            verdict::describe_nodes(all, absence),
            moment(all.input, absence.during.start),
            span(absence.during.end - absence.during.start),
        ]
    });
    let caps = evidence
        .caps
        .iter()
        .take(MOST_LISTED)
        .map(|cap| vec![printable(&cap.user), verdict::describe_cap(cap), span(Seconds(cap.seconds_at_cap))]);
    let sections = [
        (
            "Nodes that were evidently down",
            "They ran nothing while jobs that they could have run were waiting.",
            vec!["Nodes", "From", "For"],
            outages.collect(),
        ),
        (
            "Caps that users evidently had",
            "They never held more, and at that level their jobs waited beside free nodes.",
            vec!["User", "At most", "Time at the cap, with jobs waiting"],
            caps.collect(),
        ),
    ];
    sections
        .into_iter()
        .filter_map(|(title, note, header, rows)| Section::of_table(title, note.into(), Table { header, rows }))
        .collect()
}
