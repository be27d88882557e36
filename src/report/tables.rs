//! The tables that the terminal and the page share.

use super::Results;
use super::units::{amount, figure, percent, thousands, wait};
use crate::analysis::{AccountFigures, Estimate, GroupFigures, Waits};
use crate::base::printable;
use crate::model::{Basis, Figure};

pub struct Table {
    pub header: Vec<&'static str>,
    pub rows: Vec<Vec<String>>,
}

impl Table {
    /// Leaves out each column after the first that holds nothing but zeros.
    pub fn without_zero_columns(mut self) -> Self {
        for column in (1..self.header.len()).rev() {
            if self.rows.iter().all(|row| row[column] == "0") {
                self.remove_column(column);
            }
        }
        self
    }

    fn remove_column(&mut self, column: usize) {
        self.header.remove(column);
        self.rows.iter_mut().for_each(|row| drop(row.remove(column)));
    }
}

pub fn account_label(account: &str) -> String {
    if account.is_empty() { "(none)".into() } else { printable(account) }
}

/// The `most` accounts with most billing.
pub fn accounts(Results { input, runs, .. }: Results, most: usize) -> Table {
    let row = |first: &AccountFigures| {
        let estimate = |figure: fn(&AccountFigures) -> Option<f64>| runs.estimate_for(&first.account, figure);
        vec![
            account_label(&first.account),
            amount(estimate(|account| Some(account.jobs as f64))),
            wait(estimate(|account| account.wait_seconds.p50)),
            wait(estimate(|account| account.wait_seconds.p95)),
            amount(estimate(|account| Some(account.never_ran as f64))),
            percent(estimate(|account| account.share_promised).map(|share| Estimate { margin: None, ..share })),
            percent(estimate(|account| account.share_received_while_contested.or(account.share_received))),
        ]
    };
    let received = if input.scenario.site.kueue.is_some() { "Received" } else { "Billed" };
    let header = vec!["Account", "Jobs", "Median wait", "p95 wait", "Never ran", "Its share", received];
    Table { header, rows: runs.first().accounts.iter().take(most).map(row).collect() }.without_zero_columns()
}

pub fn groups(Results { runs, .. }: Results) -> Table {
    let rows = runs.first().groups.iter().enumerate().map(|(place, first)| {
        let estimate = |of: fn(&GroupFigures) -> Option<f64>| runs.estimate(|figures| of(&figures.groups[place]));
        vec![
            printable(&first.group),
            amount(estimate(|group| Some(group.jobs as f64))),
            amount(estimate(|group| Some(group.card_hours_per_person_week))),
            match estimate(|group| Some(group.unable as f64 / group.jobs.max(1) as f64)) {
                Some(unable) if unable.mean >= 0.5 => "most cannot run".into(),
                _ => wait(estimate(|group| group.wait_seconds.p95)),
            },
            amount(estimate(|group| Some(group.gave_up as f64))),
            amount(estimate(|group| Some(group.unable as f64))),
            figure(estimate(|group| group.slowdown_p95)),
        ]
    });
    Table {
        header: vec!["Users", "Jobs", "GPU-hours a week", "p95 wait", "Gave up", "Could not run", "p95 slowdown"],
        rows: rows.collect(),
    }
    .without_zero_columns()
}

pub fn sizes(Results { runs, .. }: Results) -> Table {
    let row = |size: &'static str| {
        let estimate = |figure: fn(&Waits) -> Option<f64>| {
            runs.estimate(|all| figure(&all.sizes.iter().find(|of_size| of_size.size == size)?.wait_seconds))
        };
        let waits = [estimate(|waits| waits.p50), estimate(|waits| waits.mean), estimate(|waits| waits.p95)].map(wait);
        [size.into(), amount(estimate(|waits| Some(waits.jobs as f64)))].into_iter().chain(waits).collect()
    };
    Table {
        header: vec!["Size", "Jobs", "Median wait", "Mean wait", "p95 wait"],
        rows: runs.first().sizes.iter().map(|of_size| row(of_size.size)).collect(),
    }
}

pub fn gpu_types(Results { runs, .. }: Results) -> Table {
    let types = runs.first().hardware.types.iter().enumerate().filter(|(_, kind)| kind.devices > 0);
    let rows = types.map(|(place, first)| {
        vec![
            printable(&first.name),
            amount(Estimate::of([Some(first.cards)])),
            thousands(first.devices as u64),
            amount(runs.estimate(|figures| Some(figures.hardware.types[place].card_hours_allocated))),
            percent(runs.estimate(|figures| figures.hardware.types[place].share_allocated)),
        ]
    });
    let mut table =
        Table { header: vec!["GPU type", "GPUs", "Devices", "GPU-hours", "Utilisation"], rows: rows.collect() };
    // Only MIG makes the two counts differ.
    if table.rows.iter().all(|row| row[1] == row[2]) {
        table.remove_column(2);
    }
    table
}

/// The catalogue's entries for the cards installed.
pub fn cards(Results { input, .. }: Results) -> Table {
    let cluster = &input.scenario.site.cluster;
    let installed =
        cluster.cards.entries().filter(|(id, _)| cluster.gpu_types.iter().any(|kind| kind.card == Some(*id)));
    let rows = installed.map(|(_, card)| {
        let figures = [
            &card.memory_gb,
            &card.bandwidth_gb_s,
            &card.fp64_tflops,
            &card.fp32_tflops,
            &card.tensor_tflops,
            &card.idle_watts,
            &card.max_watts,
        ];
        let mut sources: Vec<_> = figures.iter().filter_map(|figure| Some(figure.as_ref()?.source.as_str())).collect();
        sources.dedup();
        let write = |figure: &Option<Figure>| match figure {
            None => "-".into(),
            Some(Figure { value, basis: Basis::Datasheet, .. }) => value.to_string(),
            Some(Figure { value, basis, .. }) => format!("{value} ({})", basis.name()),
        };
        [card.title.clone()].into_iter().chain(figures.map(write)).chain([sources.join("; ")]).collect()
    });
    Table {
        header: vec!["GPU", "GB", "GB/s", "FP64 TFLOPS", "FP32 TFLOPS", "Tensor TFLOPS", "Idle W", "Limit W", "Source"],
        rows: rows.collect(),
    }
}

pub(super) fn in_first_run(results: Results) -> &'static str {
    if results.runs.figures.len() > 1 { ", in the first run" } else { "" }
}
