//! The ways to divide a node's cards that are worth trying: those that a scenario lists, or else those that follow from
//! the GPU memory that its people need.

use super::variants::Base;
use crate::base::{ParseError, Parsed, Result};
use crate::model::{Card, CardLayout, Cluster, Division, Group, JobClass, Lever, MiB, MigProfile, Scenario, Site};
use crate::settings::tree::{Fields, Setting};
use crate::settings::values::{self, boolean, count, share};

fn class_of<'a>(site: &'a Site, group: &Group) -> Option<&'a JobClass> {
    Some(&site.classes[site.class_named(group.class.as_ref()?)?])
}

/// A group of nodes whose cards are all of one model.
pub(super) struct AlikeCards<'a> {
    group: &'a str,
    card: &'a Card,
    cards: u32,
    cpus: u32,
    bridge: String,
}

impl<'a> AlikeCards<'a> {
    /// `None` also where a mig-parted file lays the cards out.
    pub fn of(group: &'a Setting, cluster: &'a Cluster) -> Option<Self> {
        let node = &cluster.nodes[cluster.node_named(&format!("{}1", group.key))?];
        let cards = &node.layouts.as_ref()?.all[0].cards;
        let &(card, _) = cards.first()?;
        let bridge = group.section("cards").first().and_then(|entry| entry.get("nvlink_bridge")?.as_text().ok());
        (cards.iter().all(|(other, _)| *other == card) && group.get("mig_config").is_none()).then(|| Self {
            group: &group.key,
            card: &cluster.cards[card],
            cards: cards.len() as u32,
            cpus: node.cpus(),
            bridge: bridge.unwrap_or("1".into()),
        })
    }

    /// `whole`, `shards:N` or `mig:PROFILE[:SHARE]`.
    fn layout(&self, text: &str) -> Parsed<CardLayout> {
        let Self { group, card, cards, bridge, .. } = self;
        let entry = |count: u32, rest: &str| format!("{{ model = {:?}, count = {count}{rest} }}", card.model);
        let whole = |count: u32, rest: &str| entry(count, &format!(", nvlink_bridge = {bridge}{rest}"));
        let (division, parts, label, entries) = match text.split(':').collect::<Vec<_>>()[..] {
            ["whole"] => (Division::Whole, *cards, "whole GPUs".into(), whole(*cards, "")),
            ["shards", shards] => {
                let shards = count(shards, 1..=100_000)?;
                let entries = whole(*cards, &format!(", shards_per_card = {shards}"));
                (Division::Shards, cards * shards, format!("{shards} shards on each GPU"), entries)
            }
            ["mig", profile, ref part @ ..] if part.len() < 2 => {
                let unknown =
                    || ParseError::unknown("MIG profile", profile, card.mig.iter().map(|known| known.name.as_str()));
                let MigProfile { name, max_count, .. } = card.profile(profile).ok_or_else(unknown)?;
                let sliced = (f64::from(*cards) * part.first().map_or(Ok(1.0), |part| share(part))?).ceil() as u32;
                let which = if sliced == *cards { "each GPU".into() } else { format!("{sliced} of {cards} GPUs") };
                let mig = entry(sliced, &format!(", mig = {{ {name:?} = {max_count} }}"));
                let label = format!("{max_count} MIG slices ({name}) on {which}");
                (Division::Mig, sliced * max_count, label, format!("{}, {mig}", whole(cards - sliced, "")))
            }
            _ => {
                return Err(ParseError::not_a(
                    "a layout",
                    text,
                    "write whole, shards:8, mig:1g.24gb or mig:1g.24gb:50%",
                ));
            }
        };
        let settings = vec![format!("nodes.{group}.cards=[{entries}]")];
        Ok(CardLayout { lever: Lever { label: format!("{label} in the {group} nodes"), settings }, division, parts })
    }

    pub fn listed(&self, list: &str) -> Parsed<Vec<CardLayout>> {
        values::list(list).map(|text| self.layout(text)).collect()
    }

    fn smallest_slice_for(&self, need: MiB) -> Option<&str> {
        let by_slots = |profile: &MigProfile| {
            Some(self.card.memory_gb.as_ref()?.value * f64::from(profile.slots) / f64::from(self.card.memory_slots()))
        };
        let holds_it = |profile: &&MigProfile| profile.usable_gib.or(by_slots(profile)) >= Some(need.0 as f64 / 1024.0);
        let fitting = self.card.mig.iter().filter(|profile| profile.max_count > 1).filter(holds_it);
        fitting.rev().max_by_key(|profile| profile.max_count).map(|profile| profile.name.as_str())
    }

    /// As many as the card's memory holds, and as the node has CPUs for.
    fn most_shards_for(&self, need: MiB) -> u32 {
        let stated = self.card.memory_gb.as_ref().map(|figure| MiB((figure.value * 1024.0) as u64));
        let by_memory = self.card.usable_memory.or(stated).map_or(0, |memory| memory.0 / need.0.max(1));
        by_memory.min((self.cpus / self.cards).into()) as u32
    }

    /// A job with no class would run as fast on a slice as on a card, so such work is no ground for dividing one.
    pub fn derived(&self, scenario: &Scenario) -> Vec<CardLayout> {
        let (site, groups) = (&scenario.site, scenario.groups());
        let Some(classes) = groups.iter().map(|group| class_of(site, group)).collect::<Option<Vec<_>>>() else {
            return Vec::new();
        };
        let small: Vec<_> = groups
            .iter()
            .zip(&classes)
            .filter(|(group, _)| group.takes_part_of_a_card)
            .map(|(_, class)| class)
            .collect();
        let needs = || small.iter().map(|class| class.gpu_memory);
        let mut texts = vec!["whole".to_owned()];
        for profile in needs().min().into_iter().chain(needs().max()).filter_map(|need| self.smallest_slice_for(need)) {
            texts.extend(["25%", "50%", "100%"].map(|part| format!("mig:{profile}:{part}")));
        }
        // People who ask for a card take a slice if there is nothing else.
        let takes_one_gpu = groups.iter().flat_map(|group| &group.sizes).all(|size| size.gpus <= 1);
        let largest = classes.iter().map(|class| class.gpu_memory).max().filter(|_| takes_one_gpu);
        texts.extend(largest.and_then(|need| self.smallest_slice_for(need)).map(|profile| format!("mig:{profile}")));
        let by_memory = [needs().max(), needs().min()].into_iter().flatten().map(|need| self.most_shards_for(need));
        // With more than these, busy neighbours slow each other down.
        let busiest = small.iter().map(|class| class.busy).fold(0.0, f64::max);
        let unhindered = by_memory
            .clone()
            .next()
            .filter(|&most| f64::from(most) * busiest > 2.0)
            .map(|_| ((1.0 / busiest) as u32).max(2));
        texts.extend(
            unhindered
                .into_iter()
                .chain(by_memory)
                .filter(|&shards| shards > 1)
                .map(|shards| format!("shards:{shards}")),
        );
        let mut layouts = Vec::new();
        for layout in texts.iter().flat_map(|text| self.layout(text)).filter(|_| !groups.is_empty()) {
            layouts.extend((!layouts.contains(&layout)).then_some(layout));
        }
        layouts
    }
}

impl Base {
    /// The layouts of `try_layouts`, each as the changes to all groups of nodes that can take it.
    pub fn layouts_to_try(&self) -> Result<Vec<Vec<CardLayout>>> {
        let Some(setting) = Fields::of(&self.tree)?.get("try_layouts") else { return Ok(Vec::new()) };
        let (scenario, is_wanted) = (self.input(&[])?.scenario, setting.parse(boolean).ok());
        if is_wanted == Some(false) {
            return Ok(Vec::new());
        }
        let groups: Vec<_> = self
            .tree
            .section("nodes")
            .iter()
            .filter_map(|group| AlikeCards::of(group, &scenario.site.cluster))
            .collect();
        let mut trials = Vec::new();
        if is_wanted.is_some() {
            let small = scenario.groups().iter().filter(|group| group.takes_part_of_a_card);
            if let Some(need) =
                small.filter_map(|group| class_of(&scenario.site, group)).map(|class| class.gpu_memory).max()
            {
                let texts = |cards: &AlikeCards| {
                    let shards = Some(cards.most_shards_for(need)).filter(|&shards| shards > 1);
                    [
                        Some("whole".into()),
                        cards.smallest_slice_for(need).map(|profile| format!("mig:{profile}")),
                        shards.map(|shards| format!("shards:{shards}")),
                    ]
                };
                trials.extend((0..3).map(|way| {
                    groups.iter().filter_map(|cards| cards.layout(texts(cards)[way].as_ref()?).ok()).collect::<Vec<_>>()
                }));
            }
        } else {
            for text in values::list(&setting.as_text()?) {
                let (layouts, faults): (Vec<_>, Vec<_>) =
                    groups.iter().map(|cards| cards.layout(text)).partition(Result::is_ok);
                if let (true, Some(Err(fault))) = (layouts.is_empty(), faults.into_iter().next()) {
                    return Err(setting.blame(fault));
                }
                trials.push(layouts.into_iter().flatten().collect());
            }
        }
        trials.retain(|layouts| !layouts.is_empty());
        if trials.len() < 2 || scenario.groups().is_empty() {
            let fix = "give [nodes] whose GPUs are of one model, run_times_on, and [users] that take a slice or a \
                shard, such as a course";
            return Err(setting.problem("there are fewer than two layouts to compare", fix));
        }
        Ok(trials)
    }
}
