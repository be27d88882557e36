//! A scenario's `[promise]`, `[purchase]`, `[offer]` and `[shares]`.

use super::settings::{Fields, Setting, Value};
use super::site::money;
use super::values::{self, count, real, share, span, word};
use super::{Base, Fault, Loaded, Origin, Parsed, toml_settings};
use crate::model::*;

const MOST_BOUGHT: u32 = 64;
const USUAL_PROMISE: &str = "promise.all = { start_within = '8h' }";

pub(super) fn promises(top: &mut Fields, site: &Site, groups: &[Group]) -> Loaded<Vec<Promise>> {
    let mut promises = Vec::new();
    for setting in top.section("promise")? {
        let accounts = site.accounts.associations.iter().map(|own| own.account.as_str());
        let known: std::collections::BTreeSet<_> =
            groups.iter().map(|own| own.name.as_str()).chain(accounts).chain([Promise::EVERYONE]).collect();
        if !known.contains(setting.key.as_str()) {
            return Err(Fault::unknown("group or account", &setting.key, known).at(&setting.origin));
        }
        let (mut fields, before) = (Fields::of(setting)?, promises.len());
        let kept = fields.parse("kept", share)?.unwrap_or(0.95);
        let kinds = [
            ("start_within", PromiseKind::Start),
            ("all_start_within", PromiseKind::AllStart),
            ("result_within", PromiseKind::Result),
        ];
        for (key, kind) in kinds {
            promises.extend(fields.parse(key, span)?.map(|within| Promise {
                to: setting.key.clone(),
                kind,
                within,
                kept,
            }));
        }
        fields.finish()?;
        let is_class = groups.iter().any(|own| own.name == setting.key && matches!(own.rhythm, Rhythm::Class { .. }));
        if promises.len() == before || (setting.get("all_start_within").is_some() && !is_class) {
            return Err(setting.problem(
                "it promises nothing that can be counted",
                "give start_within or result_within, or for a course all_start_within",
            ));
        }
    }
    Ok(promises)
}

/// `whole`, `shards:N` or `mig:PROFILE[:SHARE]`, for a node with `cards` of one model.
fn layout(text: &str, name: &str, (card, cards, bridge): (&Card, u32, &str)) -> Parsed<Lever> {
    let entry = |count: u32, rest: &str| format!("{{ model = {:?}, count = {count}{rest} }}", card.model);
    let whole = |count: u32, rest: &str| entry(count, &format!(", nvlink_bridge = {bridge}{rest}"));
    let (label, entries) = match text.split(':').collect::<Vec<_>>()[..] {
        ["whole"] => ("whole cards".into(), whole(cards, "")),
        ["shards", units] => (
            format!("{units} shards a card"),
            whole(cards, &format!(", shards_per_card = {}", count(units, 1..=100_000)?)),
        ),
        ["mig", profile, ref part @ ..] if part.len() < 2 => {
            let unknown = || Fault::unknown("MIG profile", profile, card.mig.iter().map(|own| own.name.as_str()));
            let profile = card.profile(profile).ok_or_else(unknown)?;
            let sliced = (f64::from(cards) * part.first().map_or(Ok(1.0), |part| share(part))?).ceil() as u32;
            let mig = entry(sliced, &format!(", mig = {{ {:?} = {} }}", profile.name, profile.max_count));
            (
                format!("{sliced} of {cards} cards as {} x {}", profile.max_count, profile.name),
                format!("{}, {mig}", whole(cards - sliced, "")),
            )
        }
        _ => return Err(Fault::not_a("a layout", text, "write whole, shards:8, mig:1g.24gb or mig:1g.24gb:50%")),
    };
    Ok(Lever { label: format!("{name} with {label}"), settings: vec![format!("nodes.{name}.cards=[{entries}]")] })
}

fn usual_layouts(card: &Card) -> Vec<String> {
    let smallest = card.mig.iter().max_by_key(|own| own.max_count).map(|own| &own.name);
    let half = card.mig.iter().find(|own| own.max_count == 2).map(|own| format!("mig:{}", own.name));
    let sliced = smallest.into_iter().flat_map(|name| ["25%", "50%", "100%"].map(|part| format!("mig:{name}:{part}")));
    ["whole".into()].into_iter().chain(sliced).chain(half).chain(["shards:4".into(), "shards:8".into()]).collect()
}

impl Base {
    pub fn promise_something(&mut self) -> Loaded<()> {
        if self.has("promise") { Ok(()) } else { self.fill_in(USUAL_PROMISE) }
    }

    /// Moves what `[purchase]` says of money and power to `[costs]`.
    fn take_costs(&mut self, fields: &mut Fields) -> Loaded<()> {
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

    /// An offer is laid over the group of nodes of its name, or else makes one, in its `partition` or the default one.
    fn add_offer(&mut self, offer: &Setting, servers: &Setting) -> Loaded<()> {
        let mut fields = Fields::of(offer)?;
        let named = |name: &str| {
            servers
                .get(name)
                .ok_or_else(|| Fault::unknown("server", name, servers.entries().iter().map(|own| &*own.key)))
        };
        let server = fields.parse("server", named)?.or(servers.get(&offer.key));
        let (partition, is_new) =
            (fields.text("partition")?, self.tree.section("nodes").iter().all(|own| own.key != offer.key));
        fields.ignore(&["most", "layouts"]);
        let built_in = server.filter(|_| is_new).into_iter().flat_map(Setting::entries);
        let entries =
            built_in.chain(fields.unread()).cloned().chain([Setting::text("count", "1", &offer.origin)]).collect();
        self.tree.put(Setting::table("nodes", vec![Setting::table(&offer.key, entries, &offer.origin)], &offer.origin));
        let is_default =
            |own: &&Setting| own.get("Default").is_some_and(|flag| flag.parse(values::boolean).unwrap_or(false));
        let mut all = self.tree.section("partition").iter().filter(|own| !own.is("DEFAULT"));
        let home = match &partition {
            Some(name) => Some(
                all.clone()
                    .find(|own| own.key == *name)
                    .ok_or_else(|| offer.blame(Fault::unknown("partition", name, all.map(|own| &*own.key))))?,
            ),
            None => all.clone().find(is_default).or(all.next()).filter(|_| is_new),
        };
        if let Some(home) = home {
            let nodes = home
                .get("Nodes")
                .map(Setting::as_text)
                .transpose()?
                .into_iter()
                .chain([offer.key.clone()])
                .collect::<Vec<_>>();
            let changed =
                Setting::table(&home.key, vec![Setting::text("Nodes", &nodes.join(","), &offer.origin)], &home.origin);
            self.tree.put(Setting::table("partition", vec![changed], &offer.origin));
        }
        Ok(())
    }

    fn server_offer(&self, offer: &Setting, scenario: &Scenario, owned: u32) -> Loaded<ServerOffer> {
        let (mut fields, name, site) = (Fields::of(offer)?, &offer.key, &scenario.site);
        // A job with no class would run as fast on a slice as on a card, so such work is no ground for dividing one.
        let groups = scenario.groups();
        let knows_speeds = !groups.is_empty() && groups.iter().all(|group| group.class.is_some());
        let id = site
            .cluster
            .node_named(&format!("{name}1"))
            .ok_or_else(|| offer.problem("it has no node", "rename the offer"))?;
        let cards = site.cluster.nodes[id].layouts.as_ref().map_or(&[][..], |layouts| &layouts.all[0].cards);
        let mut models: Vec<_> = cards.iter().map(|&(card, _)| &site.cluster.cards[card]).collect();
        models.dedup_by_key(|card| &card.model);
        let group = self.tree.section("nodes").iter().find(|own| own.key == *name).unwrap_or(offer);
        let bridge = group
            .section("cards")
            .first()
            .and_then(|own| own.get("nvlink_bridge")?.as_text().ok())
            .unwrap_or("1".into());
        let mut layouts = vec![Lever::default()];
        if let ([card], None) = (&models[..], group.get("mig_config")) {
            let make = |text: &str| layout(text, name, (card, cards.len() as u32, &bridge));
            let listed = fields.parse("layouts", |text| values::list(text).map(make).collect::<Parsed<Vec<_>>>())?;
            layouts.extend(listed.unwrap_or_else(|| {
                usual_layouts(card).iter().filter(|_| knows_speeds).flat_map(|text| make(text)).collect()
            }));
            layouts.dedup();
        }
        let server = &site.costs.servers[id];
        Ok(ServerOffer {
            name: name.clone(),
            price: server
                .price
                .ok_or_else(|| offer.problem("it has no price", "add the quote, as in price = 60_000"))?,
            peak_kw: server.peak_kw(),
            cards: cards.len() as u32,
            models: models.iter().map(|card| card.model.clone()).collect(),
            owned,
            most: fields.parse("most", |text| count(text, 0..=10_000))?.unwrap_or(MOST_BOUGHT),
            layouts,
        })
    }

    /// It leaves one node of each offer in the settings, and users who make do with what there is.
    pub fn purchase(&mut self) -> Loaded<Purchase> {
        let servers = toml_settings::parse(include_str!("servers.toml"), &Origin::named("the built-in servers"))?;
        let empty = |key: &str| Setting::table(key, Vec::new(), &self.tree.origin);
        let offers = match self.has("offer") {
            true => Fields::of(&self.tree)?.section("offer")?.to_vec(),
            false => servers.entries().iter().map(|own| empty(&own.key)).collect(),
        };
        let (stated, nothing) = (self.tree.get("purchase").cloned().unwrap_or(empty("purchase")), empty("demand"));
        let mut fields = Fields::of(&stated)?;
        self.take_costs(&mut fields)?;
        offers.iter().try_for_each(|offer| self.add_offer(offer, &servers))?;
        self.fill_in(if self.has("trace") { "" } else { "make_do = true\nrun_times_on = 'h200_nvl'" })?;
        self.fill_in(if self.has("kueue") { "kueue.quotas_follow_nodes = true" } else { "" })?;
        self.promise_something()?;
        let (scenario, owned) = (self.input(&[])?.scenario, fields.section("owned")?);
        if let Some(unknown) = owned.iter().find(|own| offers.iter().all(|offer| offer.key != own.key)) {
            return Err(Fault::unknown("offer", &unknown.key, offers.iter().map(|own| &*own.key)).at(&unknown.origin));
        }
        let offer = |offer: &Setting| {
            let owned = owned
                .iter()
                .find(|own| own.key == offer.key)
                .map_or(Ok(0), |own| own.parse(|text| count(text, 0..=10_000)))?;
            self.server_offer(offer, &scenario, owned)
        };
        let mut demand = Fields::of(fields.get("demand").unwrap_or(&nothing))?;
        let purchase = Purchase {
            offers: offers.iter().map(offer).collect::<Loaded<_>>()?,
            budget: fields.parse("budget", money)?,
            low_demand: demand.parse("low", |text| real(text, 0.01..=1.0))?.unwrap_or(0.5),
            high_demand: demand.parse("high", |text| real(text, 1.0..=20.0))?.unwrap_or(2.0),
            growth_per_year: demand.parse("growth_per_year", |text| real(text, 0.0..=3.0))?.unwrap_or(0.0),
            wants_best: fields
                .parse("aim", |text| word(text, &[("cheapest", false), ("best", true)]))?
                .unwrap_or(false),
        };
        demand.finish().and(fields.finish())?;
        if purchase.wants_best && purchase.budget.or(scenario.site.costs.rack_kw).is_none() {
            return Err(stated.problem("with no budget there is no best", "add budget, or set aim = \"cheapest\""));
        }
        Ok(purchase)
    }

    pub fn share_scheme(&self) -> Loaded<ShareScheme> {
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
