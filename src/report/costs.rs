//! Power and money, in sentences and in a table.

use super::Results;
use super::tables::{Table, account_label};
use super::units::{amount, duration, exactly, figure, percent, rounded, some_of};
use crate::analysis::{Cost, Power};

pub fn sentences(Results { runs, live, .. }: Results) -> Vec<String> {
    let (first, mut sentences) = (runs.first(), Vec::new());
    let Some(power) = first.power.as_ref().filter(|_| live.is_none()) else { return sentences };
    let of_power = |part: fn(&Power) -> f64| rounded(runs.estimate(|figures| figures.power.as_ref().map(part)));
    let of_cost = |part: fn(&Cost) -> Option<f64>| rounded(runs.estimate(|figures| part(figures.cost.as_ref()?)));
    let cost = first.cost.as_ref().map(|cost| {
        let (total, each) =
            (amount(of_cost(|cost| Some(cost.total))), figure(of_cost(|cost| cost.per_useful_gpu_hour)));
        let whose = if cost.examples.contains(&"price") { "At our example prices, running it" } else { "Running it" };
        format!(" {whose} cost {} {total}, or {each} per useful GPU-hour.", cost.currency)
    });
    let (energy, peak) = (amount(of_power(|power| power.energy_kwh)), figure(of_power(|power| power.peak_kw)));
    sentences.push(format!("The cluster used {energy} kWh, with a peak of {peak} kW.{}", cost.unwrap_or_default()));
    sentences.extend(power.rack_kw.filter(|&limit| power.rated_kw > limit).map(|limit| {
        let over = duration(of_power(|power| power.hours_over_rack_limit).map_or(0.0, |hours| hours.mean * 3600.0));
        format!(
            "At full load the servers draw {:.1} kW, over the limit of {limit} kW. They were above the limit for \
             {over}.",
            power.rated_kw
        )
    }));
    sentences.extend(first.cost.as_ref().filter(|cost| cost.in_the_cloud.is_some()).map(|cost| {
        let (rent, even) = (amount(of_cost(|cost| cost.in_the_cloud)), figure(of_cost(|cost| cost.cloud_break_even)));
        format!(
            "Renting the same GPU-hours would cost {} {rent}. Renting is cheaper only below {even} per GPU-hour.",
            cost.currency
        )
    }));
    sentences
}

/// `keys` are those for which gresim's examples stand in.
pub fn examples_used(keys: &[&str]) -> Option<String> {
    let keys = some_of(keys.iter().map(|key| key.to_string()), keys.len()).replace(" and ", " or ");
    (!keys.is_empty()).then(|| {
        format!(
            "Where the scenario gives no {keys}, gresim's examples are used. They are not \
        quotes."
        )
    })
}

pub fn method(results @ Results { input, runs, .. }: Results) -> String {
    let (costs, first) = (&input.scenario.site.costs, runs.first());
    let parts = first.cost.as_ref().map(|cost| {
        let electricity = amount(runs.estimate(|figures| Some(figures.cost.as_ref()?.electricity)));
        format!(
            " Of that, {} is this period's part of the purchase price of {}, spread over {:.1} years, and \
             {electricity} is electricity with cooling.",
            amount(exactly(cost.hardware)),
            amount(exactly(cost.purchase_price)),
            costs.life.hours() / 8760.0
        )
    });
    let examples = examples_used(&costs.examples).map(|sentence| format!(" {sentence}"));
    let mut sentences = sentences(results);
    sentences.iter_mut().take(1).for_each(|first| *first += &parts.clone().unwrap_or_default());
    format!(
        "{} The whole cost is divided among the accounts by the GPU time that they held. Useful GPU-hours leave out \
         failed jobs, lost work and jobs that sat idle.{}",
        sentences.join(" "),
        examples.unwrap_or_default()
    )
}

pub fn by_account(Results { runs, live, .. }: Results, most: usize) -> Table {
    let accounts = runs.first().accounts.iter().filter(|_| runs.first().cost.is_some() && live.is_none());
    let rows = accounts.take(most).map(|first| {
        let cost = |part: fn(f64, f64) -> f64| {
            runs.estimate(|all| {
                all.cost
                    .as_ref()
                    .map(|cost| part(cost.accounts.get(&first.account).copied().unwrap_or(0.0), cost.total))
            })
        };
        vec![
            account_label(&first.account),
            amount(cost(|of_account, _| of_account)),
            percent(cost(|of_account, total| of_account / total.max(1e-9))),
        ]
    });
    Table { header: vec!["Account", "Cost", "Share"], rows: rows.collect() }
}
