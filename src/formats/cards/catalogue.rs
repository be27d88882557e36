//! The card catalogue: the one that is built in, with a scenario's own cards laid over it.

use crate::base::{CardId, IdVec, Origin, ParseError, Result};
use crate::model::{Basis, Card, Figure, MigProfile};
use crate::settings::toml_settings;
use crate::settings::tree::{Fields, Setting, Value};
use crate::settings::values::{self, count, real, word};

/// What a card with no figure for it draws at rest, as a share of its limit.
const ASSUMED_IDLE_SHARE: f64 = 0.12;

pub fn cards(of_scenario: Option<&Setting>) -> Result<IdVec<CardId, Card>> {
    let mut catalogue = toml_settings::parse(include_str!("cards.toml"), &Origin::named("the built-in catalogue"))?;
    if let Some(of_scenario) = of_scenario {
        Fields::of(of_scenario)?;
        // A card that is given another size no longer has the usable memory of the built-in one.
        let built_in = catalogue.entries_mut().iter_mut().filter(|section| section.is("cards"));
        for card in built_in.flat_map(Setting::entries_mut) {
            if of_scenario.get(&card.key).is_some_and(|changed| changed.get("memory_gb").is_some()) {
                card.take("usable_memory");
            }
        }
        catalogue.put(of_scenario.clone());
    }
    let mut cards = IdVec::default();
    for setting in catalogue.section("cards") {
        let mut card = card(setting, &cards)?;
        if of_scenario.and_then(|of_scenario| of_scenario.get(&setting.key)?.get("aliases")).is_some() {
            card.stated_types.clone_from(&card.aliases);
        }
        cards.push(card);
    }
    Ok(cards)
}

pub fn built_in_cards() -> Result<IdVec<CardId, Card>> {
    cards(None)
}

pub fn card_named(cards: &IdVec<CardId, Card>, model: &str) -> Result<CardId, ParseError> {
    let plain = model.to_lowercase().replace(['-', ' '], "_");
    let found = cards.id_where(|card| card.model.eq_ignore_ascii_case(model) || card.model == plain);
    found.ok_or_else(|| ParseError::unknown("card", model, cards.iter().map(|card| card.model.as_str())))
}

fn card(setting: &Setting, earlier: &IdVec<CardId, Card>) -> Result<Card> {
    let mut fields = Fields::of(setting)?;
    fields.ignore(&["mig_source"]);
    let source = fields.text("source")?;
    let mut figure = |key| fields.get(key).map(|setting| figure(setting, source.as_deref())).transpose();
    let figures =
        ["memory_gb", "bandwidth_gb_s", "fp64_tflops", "fp32_tflops", "tensor_tflops", "max_watts", "idle_watts"]
            .map(&mut figure);
    let [memory_gb, bandwidth_gb_s, fp64_tflops, fp32_tflops, tensor_tflops, max_watts, idle_watts] = figures;
    let max_watts = max_watts?;
    let assumed_idle = |limit: &Figure| Figure {
        value: (limit.value * ASSUMED_IDLE_SHARE).round(),
        basis: Basis::Assumed,
        source: limit.source.clone(),
    };
    let like = fields.parse("mig_like", |model| card_named(earlier, model))?.map(|like| &earlier[like]);
    let mut mig = like.map_or(Vec::new(), |like| like.mig.clone());
    mig.extend(fields.section("mig")?.iter().map(profile).collect::<Result<Vec<_>>>()?);
    let card = Card {
        model: setting.key.clone(),
        title: fields.text("title")?.unwrap_or(setting.key.clone()),
        driver_name: fields.text("driver_name")?,
        same_gpu_as: fields.parse("same_gpu_as", |model| card_named(earlier, model))?,
        aliases: fields.parse("aliases", values::names)?.unwrap_or_default(),
        stated_types: Vec::new(),
        memory_gb: memory_gb?,
        usable_memory: fields.parse("usable_memory", values::memory)?,
        bandwidth_gb_s: bandwidth_gb_s?,
        fp64_tflops: fp64_tflops?,
        fp32_tflops: fp32_tflops?,
        tensor_tflops: tensor_tflops?,
        idle_watts: idle_watts?.or(max_watts.as_ref().map(assumed_idle)),
        max_watts,
        example_price: fields.parse("example_price", |text| real(text, 0.0..=1e9))?,
        has_nvlink_board: fields.parse("nvlink_board", values::boolean)?.unwrap_or(false),
        pci_id: fields.text("pci_id")?,
        sms: fields.parse("sms", |text| count(text, 1..=100_000))?.or(like.and_then(|like| like.sms)),
        mig,
        measured: Vec::new(),
    };
    fields.finish().map(|()| card)
}

/// A plain number is from the card's source, or assumed if it names none.
fn figure(setting: &Setting, source: Option<&str>) -> Result<Figure> {
    let number = |text: &str| real(text, 1e-6..=1e9);
    let basis = if source.is_some() { Basis::Datasheet } else { Basis::Assumed };
    let source = source.unwrap_or("none given").to_owned();
    if let Value::Text(_) = setting.value {
        return Ok(Figure { value: setting.parse(number)?, basis, source });
    }
    let mut fields = Fields::of(setting)?;
    let figure = Figure {
        value: fields.require("value", "100", number)?,
        basis: fields.parse("basis", |text| word(text, &Basis::NAMED))?.unwrap_or(basis),
        source: fields.text("source")?.unwrap_or(source),
    };
    fields.finish().map(|()| figure)
}

fn profile(setting: &Setting) -> Result<MigProfile> {
    let mut fields = Fields::of(setting)?;
    let small = |text: &str| count(text, 1..=MigProfile::MOST_SLOTS);
    let slots = fields.require("slots", "1", small)?;
    let profile = MigProfile {
        name: setting.key.clone(),
        compute_slices: fields.require("slices", "1", small)?,
        slots,
        starts: fields.require("starts", "[0, 1]", |text| {
            values::list(text).map(|start| count(start, 0..=MigProfile::MOST_SLOTS - slots)).collect()
        })?,
        max_count: fields.require("max", "2", small)?,
        sms: fields.parse("sms", |text| count(text, 1..=100_000))?,
        usable_gib: fields.parse("gib", |text| real(text, 1e-3..=1e6))?,
    };
    fields.finish().map(|()| profile)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Every mix of the chosen profiles that the card can hold, as counts.
    fn mixes(card: &Card, profiles: &[&MigProfile]) -> Vec<Vec<u32>> {
        let mut mixes = vec![Vec::new()];
        for profile in profiles {
            mixes = mixes
                .iter()
                .flat_map(|mix| (0..=profile.max_count).map(|count| [mix.clone(), vec![count]].concat()))
                .collect();
        }
        let instances = |mix: &[u32]| -> Vec<_> {
            profiles.iter().zip(mix).flat_map(|(&profile, &count)| vec![profile; count as usize]).collect()
        };
        mixes
            .into_iter()
            .filter(|mix| mix.iter().any(|&count| count > 0) && card.place(&instances(mix)).is_some())
            .collect()
    }

    #[test]
    fn the_cards_hold_as_many_mixes_as_nvidias_placements_allow() {
        let cards = cards(None).unwrap();
        let card = |model| &cards[card_named(&cards, model).unwrap()];
        let count = |model, without: &str| {
            mixes(card(model), &card(model).mig.iter().filter(|profile| profile.name != without).collect::<Vec<_>>())
                .len()
        };
        assert_eq!(
            [count("h200_nvl", "1g.35gb"), count("h200_nvl", ""), count("rtx_pro_6000", ""), count("a30", "")],
            [37, 77, 9, 9]
        );
        assert!(["l40s", "l4", "rtx_pro_4000", "rtx_pro_2000"].iter().all(|model| card(model).mig.is_empty()));
    }

    /// The slots that each set of these placements takes, if none of the set overlap.
    fn placed_layouts(placements: &[u64]) -> Vec<u64> {
        placements.iter().fold(vec![0], |layouts, placement| {
            let with_it = layouts.iter().filter(|&taken| taken & placement == 0).map(|taken| taken | placement);
            layouts.iter().copied().chain(with_it).collect()
        })
    }

    #[test]
    fn the_cards_have_as_many_placed_and_full_layouts_as_nvidias_placements_allow() {
        let cards = cards(None).unwrap();
        for (model, without, expected) in
            [("h200_nvl", "1g.35gb", [298, 19, 12]), ("h200_nvl", "", [723, 78, 28]), ("rtx_pro_6000", "", [26, 5, 4])]
        {
            let card = &cards[card_named(&cards, model).unwrap()];
            let profiles: Vec<_> = card.mig.iter().filter(|profile| profile.name != without).collect();
            let placements: Vec<u64> = profiles
                .iter()
                .flat_map(|profile| profile.starts.iter().map(|start| ((1 << profile.slots) - 1) << start))
                .collect();
            let (layouts, mixes) = (placed_layouts(&placements), mixes(card, &profiles));
            let full = layouts.iter().filter(|&taken| placements.iter().all(|placement| taken & placement != 0));
            let extends = |mix: &Vec<u32>, other: &Vec<u32>| {
                other != mix && mix.iter().zip(other).all(|(count, other)| count <= other)
            };
            let largest = mixes.iter().filter(|mix| !mixes.iter().any(|other| extends(mix, other)));
            assert_eq!([layouts.len(), full.count(), largest.count()], expected, "{model}");
        }
    }
}
