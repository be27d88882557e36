//! A scenario's `[costs]`, and each server's price and power. Our examples stand in for what is not given.

use super::node_names::NodeNames;
use crate::base::{CardId, Parsed, Result, Seconds, printable};
use crate::formats::cards::catalogue::card_named;
use crate::model::{Card, Cluster, Costs, Device, Node, Server};
use crate::settings::Notes;
use crate::settings::tree::{Fields, Setting};
use crate::settings::values::{real, span_of_at_least};

const EXAMPLE_CURRENCY: &str = "USD";
const EXAMPLE_LIFE: Seconds = Seconds(5 * Seconds::YEAR.0);
const EXAMPLE_PRICE_PER_KWH: f64 = 0.2;
const EXAMPLE_COOLING_OVERHEAD: f64 = 0.4;
/// A server without its cards: a fixed part, and a part for each core.
const EXAMPLE_HOST_PRICE: (f64, f64) = (8000.0, 200.0);
const EXAMPLE_HOST_KW: (f64, f64) = (0.4, 0.008);

pub fn money(text: &str) -> Parsed<f64> {
    real(&text.replace('_', ""), 0.0..=1e12)
}

fn example_server(cluster: &Cluster, node: &Node) -> Server {
    let cores = f64::from(node.socket_cores.iter().sum::<u32>());
    let of_cards = |figure: fn(&Card) -> Option<f64>| {
        let of = |device: &Device| {
            Some(figure(&cluster.cards[cluster.gpu_types[device.gpu_type].card?])? * device.card_share)
        };
        node.usual_devices().map(of).collect::<Vec<_>>()
    };
    let cards: Option<f64> = of_cards(|card| card.example_price).into_iter().sum();
    Server {
        price: cards.map(|cards| (cards + EXAMPLE_HOST_PRICE.0 + EXAMPLE_HOST_PRICE.1 * cores).round()),
        cards_kw: of_cards(|card| Some(card.max_watts.as_ref()?.value / 1000.0)).into_iter().flatten().sum(),
        host_kw: EXAMPLE_HOST_KW.0 + EXAMPLE_HOST_KW.1 * cores,
    }
}

/// One price, or a table of them by card.
fn cloud_prices(setting: &Setting, cluster: &Cluster) -> Result<Vec<(Option<CardId>, f64)>> {
    let of_card = |entry: &Setting| {
        let card = card_named(&cluster.cards, &entry.key).map_err(|fault| fault.at(&entry.origin))?;
        Ok((Some(card), entry.parse(money)?))
    };
    match setting.entries() {
        [] => Ok(vec![(None, setting.parse(money)?)]),
        entries => entries.iter().map(of_card).collect(),
    }
}

pub(super) fn costs(top: &mut Fields, cluster: &Cluster, names: &NodeNames, notes: &mut Notes) -> Result<Costs> {
    let (stated, empty) = (top.get("costs"), Setting::table("costs", Vec::new(), &top.table.origin));
    let mut fields = Fields::of(stated.unwrap_or(&empty))?;
    let (mut servers, mut is_given) =
        (cluster.nodes.map(|node| example_server(cluster, node)), cluster.nodes.map(|_| [false; 2]));
    let groups = top.table.section("nodes").iter().map(|group| (group, true));
    for (setting, is_group) in groups.chain(fields.list("server")?.iter().map(|quote| (quote, false))) {
        let mut quote = Fields::of(setting)?;
        let nodes = match is_group {
            true => names.nodes(cluster, &setting.key).map_err(|fault| setting.blame(fault))?,
            false => quote.require("nodes", "\"gpu[01-08]\"", |text| names.nodes(cluster, text))?,
        };
        let (price, peak) = (quote.parse("price", money)?, quote.parse("peak_kw", |text| real(text, 0.01..=1000.0))?);
        quote.finish_except(|_| is_group)?;
        for node in nodes.iter() {
            let (server, [has_price, has_peak]) = (&mut servers[node], &mut is_given[node]);
            if let Some(peak) = peak.filter(|&peak| peak < server.cards_kw - 1e-9) {
                let cause = format!("peak_kw is {peak}, and the GPUs alone can draw {:.1}", server.cards_kw);
                return Err(setting
                    .problem(cause, "give the whole server's figure, or lower the GPU's max_watts under [cards]"));
            }
            (server.price, server.host_kw) =
                (price.or(server.price), peak.map_or(server.host_kw, |peak| peak - server.cards_kw));
            (*has_price, *has_peak) = (*has_price || price.is_some(), *has_peak || peak.is_some());
        }
    }
    let lacks = |part: usize| is_given.iter().any(|given| !given[part]);
    let mut examples: Vec<_> = ["life", "price_per_kwh", "cooling_overhead"]
        .into_iter()
        .filter(|key| fields.table.get(key).is_none())
        .collect();
    examples
        .splice(..0, ["price", "peak_kw"].into_iter().enumerate().filter(|&(part, _)| lacks(part)).map(|(_, key)| key));
    let currency = fields.text("currency")?.map_or(EXAMPLE_CURRENCY.into(), |text| printable(&text));
    if lacks(0) && !currency.eq_ignore_ascii_case(EXAMPLE_CURRENCY) {
        let cause = format!("some nodes have no price, and our examples are in {EXAMPLE_CURRENCY}, not {currency}");
        notes.warn(fields.table.problem(cause, "give each group of nodes a price"));
    }
    let costs = Costs {
        are_stated: stated.is_some() || is_given.iter().flatten().any(|&given| given),
        currency,
        life: fields.parse("life", |text| span_of_at_least(text, Seconds::DAY))?.unwrap_or(EXAMPLE_LIFE),
        price_per_kwh: fields.parse("price_per_kwh", money)?.unwrap_or(EXAMPLE_PRICE_PER_KWH),
        cooling_overhead: fields
            .parse("cooling_overhead", |text| real(text, 0.0..=5.0))?
            .unwrap_or(EXAMPLE_COOLING_OVERHEAD),
        rack_kw: fields.parse("rack_kw", |text| real(text, 0.01..=1e7))?,
        cloud: fields.get("cloud_per_gpu_hour").map_or(Ok(Vec::new()), |prices| cloud_prices(prices, cluster))?,
        servers,
        examples,
    };
    fields.finish().map(|()| costs)
}
