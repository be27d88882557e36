//! A scenario's `[purchase]` and `[offer]`: what may be bought, for how much, and what is there already.

use std::collections::BTreeSet;

use super::card_layouts::AlikeCards;
use super::questions::USUAL_PROMISE;
use super::site::money;
use super::variants::Base;
use crate::base::{Origin, ParseError, Result, Seconds};
use crate::model::{
    CardLayout, Division, Node, Partition, Population, Promise, Purchase, Scenario, Servers, ShareScheme, Site, Weeks,
    Workload,
};
use crate::settings::toml_settings;
use crate::settings::tree::{Fields, Setting, Value};
use crate::settings::values::{self, count, positive_span, real, word};

const MOST_BOUGHT: u32 = 64;
/// A week or two of history is repeated, since a queue that grows without end is still short after a few days.
const SHORTEST_REPLAY: Seconds = Seconds(27 * Seconds::DAY.0);
const MOST_YEARS: usize = 20;

/// Orders offers by what they are, so that their names and their order in the file decide nothing.
fn description(offer: &Setting) -> Vec<String> {
    let text =
        |key| offer.get(key).map(|value| toml_settings::write(&Setting::table("", vec![value.clone()], &offer.origin)));
    ["cards", "server", "cores", "memory", "price", "peak_kw"]
        .into_iter()
        .map(|key| text(key).unwrap_or_default())
        .chain([offer.key.clone()])
        .collect()
}

fn gpus_on_each_node(site: &Site, partition: &Partition) -> Vec<usize> {
    partition.nodes.iter().map(|node| site.cluster.nodes[node].usual_devices().count()).collect()
}

impl Base {
    /// Moves what `[purchase]` says of money and power to `[costs]`.
    fn take_costs(&mut self, fields: &mut Fields) -> Result<()> {
        let mut costs: Vec<_> =
            ["currency", "life", "cloud_per_gpu_hour"].into_iter().filter_map(|key| fields.get(key)).collect();
        if let Some(power) = fields.get("power") {
            let mut power = Fields::of(power)?;
            costs.extend(["rack_kw", "price_per_kwh", "cooling_overhead"].into_iter().filter_map(|key| power.get(key)));
            power.finish()?;
        }
        self.tree.put(Setting::table("costs", costs.into_iter().cloned().collect(), &fields.table.origin));
        Ok(())
    }

    /// What the site tells of a trace's jobs must be noted before its nodes are replaced.
    fn note_how_the_trace_ran(&mut self, site: &Site, offers: &[Setting]) {
        let origin = self.tree.origin.clone();
        let may_be_bought = |node: &Node| {
            let offer =
                offers.iter().find(|offer| node.layouts.as_ref().is_some_and(|layouts| layouts.group == offer.key));
            offer.is_some_and(|offer| offer.get("most").and_then(|most| most.as_text().ok()).as_deref() != Some("0"))
        };
        let old_devices = site.cluster.nodes.iter().filter(|node| !may_be_bought(node)).flat_map(|node| &node.devices);
        let mut cards = old_devices.map(|device| site.cluster.gpu_types[device.gpu_type].card);
        let only_card = cards.next().flatten().filter(|&first| cards.all(|card| card == Some(first)));
        if let Some(card) = only_card.filter(|_| !self.has("run_times_on")) {
            self.tree.put(Setting::text("run_times_on", &site.cluster.cards[card].model, &origin));
        }
        let of_whole_nodes = |partition: &Partition| {
            let (gpus, is_whole) = (
                gpus_on_each_node(site, partition),
                site.policy.selection.whole_nodes || partition.exclusive.is_some(),
            );
            let each =
                gpus.first().filter(|&&first| is_whole && first > 0 && gpus.iter().all(|&other| other == first))?;
            Some(Setting::text(&partition.name, &each.to_string(), &origin))
        };
        let entries: Vec<_> = site.partitions.iter().filter_map(of_whole_nodes).collect();
        if !entries.is_empty() && !self.has("gpus_per_node") {
            self.tree.put(Setting::table("gpus_per_node", entries, &origin));
        }
    }

    /// An offer is laid over the group of nodes of its name, or else makes one. A new group joins its `partition`, or
    /// else `usual_partitions`, or else the default one. Slurm fills nodes of low `weight` first.
    fn add_offer(
        &mut self,
        offer: &Setting,
        built_in: &Setting,
        weight: usize,
        usual_partitions: &[String],
    ) -> Result<()> {
        let mut fields = Fields::of(offer)?;
        let unknown =
            |name: &str| ParseError::unknown("server", name, built_in.entries().iter().map(|server| &*server.key));
        let server = fields
            .parse("server", |name| built_in.get(name).ok_or_else(|| unknown(name)))?
            .or(built_in.get(&offer.key));
        let (stated, is_new) =
            (fields.text("partition")?, self.tree.section("nodes").iter().all(|group| group.key != offer.key));
        fields.ignore(&["most", "layouts"]);
        let mut group = Setting::table(&offer.key, Vec::new(), &offer.origin);
        let weight = Setting::text("weight", &weight.to_string(), &offer.origin);
        let defaults = server.into_iter().flat_map(Setting::entries).chain([&weight]).filter(|_| is_new);
        defaults
            .chain(fields.unread())
            .cloned()
            .chain([Setting::text("count", "1", &offer.origin)])
            .for_each(|entry| group.put(entry));
        self.tree.put(Setting::table("nodes", vec![group], &offer.origin));

        let all: Vec<_> =
            self.tree.section("partition").iter().filter(|partition| !partition.is("DEFAULT")).cloned().collect();
        let named = |name: &str| all.iter().find(|partition| partition.key == name);
        let is_default = |partition: &&Setting| {
            partition.get("Default").is_some_and(|flag| flag.parse(values::boolean).unwrap_or(false))
        };
        let joined: Vec<_> = match &stated {
            Some(list) => {
                let unknown = |name| {
                    offer.blame(ParseError::unknown("partition", name, all.iter().map(|partition| &*partition.key)))
                };
                values::list(list).map(|name| named(name).ok_or_else(|| unknown(name))).collect::<Result<_>>()?
            }
            None if !is_new => Vec::new(),
            None if usual_partitions.is_empty() => all.iter().find(is_default).or(all.first()).into_iter().collect(),
            None => usual_partitions.iter().filter_map(|name| named(name)).collect(),
        };
        for partition in joined {
            let inherited = || self.tree.get("partition")?.get("DEFAULT")?.get("Nodes");
            let present =
                partition.get("Nodes").or_else(inherited).map(Setting::as_text).transpose()?.unwrap_or_default();
            if !present.eq_ignore_ascii_case("ALL") {
                let nodes =
                    Setting::text("Nodes", format!("{present},{}", offer.key).trim_start_matches(','), &offer.origin);
                let changed = Setting::table(&partition.key, vec![nodes], &partition.origin);
                self.tree.put(Setting::table("partition", vec![changed], &offer.origin));
            }
        }
        Ok(())
    }

    /// An entry of `owned` for a group of nodes that is not on offer sets its count.
    fn own_without_an_offer(&mut self, entry: &Setting) -> Result<()> {
        let names = || self.tree.section("nodes").iter().map(|group| group.key.as_str());
        if names().all(|name| name != entry.key) {
            return Err(ParseError::unknown("offer or group of nodes", &entry.key, names()).at(&entry.origin));
        }
        let group = Setting::table(&entry.key, vec![Setting { key: "count".into(), ..entry.clone() }], &entry.origin);
        self.tree.put(Setting::table("nodes", vec![group], &entry.origin));
        Ok(())
    }

    pub fn purchase(&mut self) -> Result<Purchase> {
        let built_in = toml_settings::parse(include_str!("servers.toml"), &Origin::named("the built-in servers"))?;
        let empty = |key: &str| Setting::table(key, Vec::new(), &self.tree.origin);
        let mut offers = match self.has("offer") {
            true => Fields::of(&self.tree)?.section("offer")?.to_vec(),
            false => built_in.entries().iter().map(|server| empty(&server.key)).collect(),
        };
        offers.sort_by_cached_key(description);
        let (stated, nothing) = (self.tree.get("purchase").cloned().unwrap_or(empty("purchase")), empty("demand"));
        let mut fields = Fields::of(&stated)?;
        self.take_costs(&mut fields)?;

        // A trace's GPU jobs may be in any partition with GPUs. With no node yet, there is no site to load.
        let mut gpu_partitions = Vec::new();
        if let Some(Ok(input)) = self.has("trace").then(|| self.input(&[])) {
            let site = &input.scenario.site;
            self.note_how_the_trace_ran(site, &offers);
            let with_gpus = site
                .partitions
                .iter()
                .filter(|partition| gpus_on_each_node(site, partition).iter().any(|&gpus| gpus > 0));
            gpu_partitions.extend(with_gpus.map(|partition| partition.name.clone()));
        }
        offers
            .iter()
            .zip(2..)
            .try_for_each(|(offer, weight)| self.add_offer(offer, &built_in, weight, &gpu_partitions))?;
        self.fill_in(if self.has("trace") { "make_do = true" } else { "make_do = true\nrun_times_on = 'h200_nvl'" })?;
        self.fill_in(if self.has("kueue") { "kueue.quotas_follow_nodes = true" } else { "" })?;
        self.promise_something()?;

        let owned = fields.section("owned")?;
        for entry in owned.iter().filter(|entry| offers.iter().all(|offer| offer.key != entry.key)) {
            self.own_without_an_offer(entry)?;
        }
        let scenario = self.input(&[])?.scenario;
        let mut servers = Vec::new();
        for group in self.tree.section("nodes") {
            let offer = offers.iter().find(|offer| offer.key == group.key);
            let owned = owned
                .iter()
                .find(|entry| entry.key == group.key)
                .map(|entry| entry.parse(|text| count(text, 0..=10_000)));
            if offer.is_some() || group.get("retires_after").is_some() {
                servers.extend(servers_of(group, offer, owned.transpose()?.unwrap_or(0), &scenario)?);
            }
        }
        let budget = fields.get("budget");
        let budgets = budget
            .iter()
            .flat_map(|budget| budget.items())
            .map(|year| year.parse(money))
            .collect::<Result<Vec<_>>>()?;
        let mut demand = Fields::of(fields.get("demand").unwrap_or(&nothing))?;
        let of_calendar = self
            .tree
            .get("calendar")
            .and_then(|calendar| calendar.get("growth_per_year")?.parse(|text| real(text, 0.0..=3.0)).ok());
        let growth_per_year =
            demand.parse("growth_per_year", |text| real(text, 0.0..=3.0))?.or(of_calendar).unwrap_or(0.0);
        let life =
            ((scenario.site.costs.life.hours() / Seconds::YEAR.hours() - 0.01).ceil() as usize).clamp(1, MOST_YEARS);
        if let Some(budget) = budget.filter(|_| budgets.len() > life) {
            return Err(budget.problem(
                format!("it has {} years, and the life has {life}", budgets.len()),
                "shorten the list, or lengthen purchase.life",
            ));
        }
        let changes = growth_per_year > 0.0
            || budgets.len() > 1
            || servers.iter().any(|group| group.owned > 0 && group.years_left < life);
        let purchase = Purchase {
            servers,
            budgets,
            years: if changes { life } else { 1 },
            low_demand: demand.parse("low", |text| real(text, 0.01..=1.0))?.unwrap_or(0.5),
            high_demand: demand.parse("high", |text| real(text, 1.0..=20.0))?.unwrap_or(2.0),
            growth_per_year,
            wants_best: fields
                .parse("aim", |text| word(text, &[("cheapest", false), ("best", true)]))?
                .unwrap_or(false),
        };
        demand.finish().and(fields.finish())?;
        if purchase.wants_best && purchase.budget_by(0).or(scenario.site.costs.rack_kw).is_none() {
            return Err(stated.problem("aim = \"best\" needs a budget", "add budget, or set aim = \"cheapest\""));
        }
        if let Workload::Generate { source: Population::Recorded(..), duration, .. } = scenario.workload
            && (Seconds::DAY * 5..SHORTEST_REPLAY).contains(&duration)
        {
            self.fill_in("duration = '4w'")?;
        }
        // The question has been read. What is left is a scenario, with one node of each offer.
        self.tree.entries_mut().retain(|table| !table.is("offer") && !table.is("purchase"));
        Ok(purchase)
    }
}

/// `None` for a group with no node. One that is not on offer is owned as it stands.
fn servers_of(group: &Setting, offer: Option<&Setting>, owned: u32, scenario: &Scenario) -> Result<Option<Servers>> {
    let (site, cluster) = (&scenario.site, &scenario.site.cluster);
    let mut nodes = cluster
        .nodes
        .entries()
        .filter(|(_, node)| node.layouts.as_ref().is_some_and(|layouts| layouts.group == group.key));
    let Some((id, node)) = nodes.next() else { return Ok(None) };
    let installed = node.layouts.as_ref().map_or(&[][..], |layouts| &layouts.all[0].cards);
    let cards = installed
        .chunk_by(|a, b| a.0 == b.0)
        .map(|alike| (cluster.cards[alike[0].0].title.clone(), alike.len() as u32));
    let retires_after = Fields::of(group)?.parse("retires_after", positive_span)?;
    let mut servers = Servers {
        name: group.key.clone(),
        is_offered: offer.is_some(),
        price: 0.0,
        peak_kw: site.costs.servers[id].peak_kw(),
        cards: cards.collect(),
        owned: if offer.is_some() { owned } else { 1 + nodes.count() as u32 },
        years_left: retires_after.map_or(usize::MAX, |span| (span.0 / Weeks::YEAR.0) as usize),
        most: 0,
        layouts: vec![CardLayout::default()],
    };
    let Some(offer) = offer else { return Ok(Some(servers)) };
    let mut fields = Fields::of(offer)?;
    servers.price = site.costs.servers[id]
        .price
        .ok_or_else(|| offer.problem("it has no price", "add the quote, as in price = 60_000"))?;
    // People write a price of zero for servers that they own. It does not mean that more are free.
    let usual_most = if servers.price > 0.0 { MOST_BOUGHT } else { 0 };
    servers.most = fields.parse("most", |text| count(text, 0..=10_000))?.unwrap_or(usual_most);
    if let Some(cards) = AlikeCards::of(group, cluster) {
        let is_whole =
            node.devices.iter().all(|device| device.shares == 0 && !cluster.gpu_types[device.gpu_type].is_slice);
        let layouts = fields.parse("layouts", |list| cards.listed(list))?.unwrap_or_else(|| cards.derived(scenario));
        servers.layouts.extend(layouts.into_iter().filter(|layout| !is_whole || layout.division != Division::Whole));
    }
    Ok(Some(servers))
}

impl Base {
    pub fn promise_something(&mut self) -> Result<()> {
        if self.has("promise") { Ok(()) } else { self.fill_in(USUAL_PROMISE) }
    }

    /// Makes a promise to `all` to each account in its place, so that a large account cannot hide a small one.
    pub fn promise_each_account(&mut self) -> Result<()> {
        let scenario = self.input(&[])?.scenario;
        let with_users =
            scenario.site.accounts.associations.iter().filter(|row| row.user.is_some() && row.account != "root");
        let accounts: BTreeSet<_> =
            with_users.map(|row| row.account.as_str()).filter(|name| !name.is_empty()).collect();
        let promises = self.tree.entries_mut().iter_mut().rfind(|table| table.is("promise"));
        if let Some(promises) = promises.filter(|_| !accounts.is_empty())
            && let Some(to_all) = promises.take(Promise::EVERYONE)
        {
            promises
                .entries_mut()
                .extend(accounts.into_iter().map(|name| Setting { key: name.into(), ..to_all.clone() }));
        }
        Ok(())
    }

    pub fn share_scheme(&self) -> Result<ShareScheme> {
        let nothing = Setting::new("shares", Value::Table(Vec::new()), &self.tree.origin);
        let mut fields = Fields::of(self.tree.get("shares").unwrap_or(&nothing))?;
        let scheme = ShareScheme {
            reference: fields.text("reference")?,
            sold: fields.parse("sold", |text| real(text, 1e-3..=1e9))?,
            unused_quarters: fields.parse("unused_quarters", |text| real(text, 0.0..=0.99))?.unwrap_or(0.0),
            other_costs_per_year: fields.parse("other_costs_per_year", money)?.unwrap_or(0.0),
        };
        fields.finish().map(|()| scheme)
    }
}
