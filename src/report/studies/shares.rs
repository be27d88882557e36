//! Weights, price and cap for a site that sells shares.

use super::{Answer, method_with};
use crate::analysis::Estimate;
use crate::base::printable;
use crate::model::GpuType;
use crate::report::costs::examples_used;
use crate::report::layout::{Built, Section};
use crate::report::plots;
use crate::report::promises::{kept_text, what_is_promised};
use crate::report::tables::Table;
use crate::report::units::{amount, exactly, figure, percent, rounded, share, wait};
use crate::study::bench::Scores;
use crate::study::shares::Pricing;

pub fn answer(pricing: &Pricing, runs: usize) -> Built<Answer> {
    let Pricing { input, scheme, weights, reference, sold, now, most, range, curve, yearly_cost, capacity, .. } =
        pricing;
    let (site, whole) = (&input.scenario.site, |number: f64| amount(exactly(number.round())));
    let (currency, types) = (&site.costs.currency, &site.cluster.gpu_types);
    let count =
        |shares: f64| if shares < 20.0 { figure(exactly(shares)).replace(".00", "") } else { whole(shares.floor()) };
    let price_at = |shares: f64| yearly_cost / (shares * (1.0 - scheme.unused_quarters));
    let weight_of = |kind| weights.costs[kind] / weights.costs[*reference];
    let used = now.estimate(|score| {
        let hours = |(name, hours): (&String, &f64)| {
            let kind =
                types.id_where(|gpu_type| gpu_type.name == *name || (gpu_type.name.is_empty() && name == "gpu"))?;
            let device = site.cluster.devices().find(|candidate| candidate.gpu_type == kind)?;
            Some(hours * weight_of(kind) / device.card_share)
        };
        Some(score.card_hours_by_type.iter().filter_map(hours).sum::<f64>() / sold)
    });
    let promises = &input.scenario.promises;
    let closest = |scores: &Scores| {
        let all = promises
            .iter()
            .enumerate()
            .filter_map(|(place, promise)| Some((promise, scores.estimate(|score| Some(score.kept[place]))?)));
        all.min_by(|a, b| (a.1.mean - a.0.kept).total_cmp(&(b.1.mean - b.0.kept)))
    };
    let mut headline = vec![format!(
        "With {} shares sold, each must cost {currency} {} a year to cover the costs.",
        count(*sold),
        whole(price_at(*sold))
    )];
    headline.push(match *most {
        Some(most) if most >= sold * 8.0 => format!(
            "The promises still hold with {} shares, which is the most that \
            we tried.",
            count(most)
        ),
        Some(most) => format!(
            "To keep the promises, sell at most {} shares{}. Each must then cost {currency} {} a year. The runs \
             place the true limit between {} and {} shares.",
            count(most),
            if pricing.keeps_promises { "" } else { ", which is fewer than now" },
            whole(price_at(most)),
            count(range[0]),
            count(range[1])
        ),
        None => "The promises break even with an eighth of today's shares. Use gresim run to look for work that \
            cannot run at all."
            .into(),
    });
    let first_broken = curve
        .iter()
        .filter_map(|(shares, scores)| Some((*shares, closest(scores)?)))
        .find(|(_, (promise, kept))| !promise.is_kept_by(kept.mean));
    headline.extend(first_broken.map(|(shares, (promise, kept))| {
        format!(
            "At {} shares, only {} of {} ({} promised).",
            count(shares),
            kept_text(promise, kept.mean),
            what_is_promised(promise),
            share(promise.kept)
        )
    }));
    let installed = || types.entries().filter(|&(id, _)| weights.costs[id] > 0.0);
    let row = |(id, kind): (_, &GpuType)| {
        let devices = site.cluster.devices().filter(|candidate| candidate.gpu_type == id).count();
        vec![
            printable(&kind.name),
            devices.to_string(),
            whole(weights.costs[id] * 8760.0),
            format!("{:.2}", weight_of(id)),
        ]
    };
    let table =
        Table { header: vec!["GPU type", "Devices", "Cost a year", "Weight"], rows: installed().map(row).collect() };
    let note = "The cost is that of buying, powering and cooling one device at full load, with its part of the \
        server.";
    let mut sections: Vec<_> = Section::of_table("Weights", note.into(), table).into_iter().collect();
    let kept = |scores: &Scores| closest(scores).map(|(_, kept)| kept.of_share());
    let row = |(shares, scores): &(f64, Scores)| {
        vec![
            count(*shares),
            whole(price_at(*shares)),
            closest(scores).map(|(promise, _)| printable(&promise.to)).unwrap_or_default(),
            percent(kept(scores)),
            if closest(scores).is_some_and(|(promise, kept)| promise.is_kept_by(kept.mean)) {
                "kept"
            } else {
                "broken"
            }
            .into(),
            wait(scores.estimate(|score| Some(score.wait_p95))),
        ]
    };
    let labels: Vec<_> = curve.iter().map(|(shares, _)| count(*shares)).collect();
    let series: Vec<Option<Estimate>> = curve.iter().map(|(_, scores)| kept(scores)).collect();
    sections.push(Section {
        table: Some(Table {
            header: vec!["Shares sold", "Break-even price", "Served worst", "On time", "Promise", "p95 wait"],
            rows: curve.iter().map(row).collect(),
        }),
        ..Section::of_chart(
            "How many can be sold",
            "The share of jobs that are on time, for the project that is served worst.".into(),
            plots::curves(&labels, &[series], 0.01, ["shares sold", "jobs on time (%)"])?,
        )
    });
    let each = capacity * 8760.0 / sold;
    let findings = vec![format!(
        "One share pays for {} of one {}, which is {} GPU-hours a year. On average its owner uses {} of them.",
        figure(exactly(capacity / sold)),
        types[*reference].name,
        whole(each),
        amount(rounded(used))
    )];
    let mut assumptions = vec![format!(
        "The cluster costs {currency} {} a year, and {} of quarters go unpaid. We assume that each new share brings \
         as much work as one of today's. A promise to all users must hold for each account.",
        whole(*yearly_cost),
        share(scheme.unused_quarters)
    )];
    assumptions.extend(examples_used(&site.costs.examples));
    assumptions.extend(method_with(input, runs, pricing.length));
    assumptions.extend(most.map(|_| match pricing.is_steady {
        true => "Runs of half that length gave the same limit, to within 9%.".into(),
        false => "The limit was not confirmed by longer runs, and may be lower.".into(),
    }));
    let figures = serde_json::json!({
        "currency": currency, "yearly_cost": yearly_cost, "sold": sold, "break_even_price": price_at(*sold), "most_shares": most,
        "most_shares_range": most.map(|_| range), "is_steady": pricing.is_steady,
        "gpu_hours_per_share": each, "gpu_hours_used_per_share": used, "reference": types[*reference].name,
        "weights": installed().map(|(id, kind)| (kind.name.clone(), weight_of(id).into())).collect::<serde_json::Map<_, _>>(),
    });
    let money = |shares: f64| format!("{currency} {}", whole(price_at(shares)));
    let mut key_figures = vec![(money(*sold), format!("a year for each of today's {} shares", count(*sold)))];
    if let Some(most) = *most {
        key_figures.push((count(most), "shares at most, to keep the promises".into()));
        key_figures.push((money(most), "a year for each of those".into()));
    }
    Ok(Answer {
        title: "Selling shares",
        key_figures,
        headline,
        sections,
        on_screen: 2,
        findings,
        assumptions,
        figures,
        files: Vec::new(),
    })
}
