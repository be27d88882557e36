//! Which card of the catalogue a site's GPU type names, such as `tesla_v100-pcie-32gb` or `a100_3g.20gb`.

use crate::base::{CardId, IdVec};
use crate::io::text::integer;
use crate::model::{Card, GpuType, Site, VersionChange};

/// Words that tell no card from another.
const FILLERS: &str = "nvidia tesla quadro gpu gpus mig shared edition generation hbm2 hbm2e hbm3 hbm3e gb";
/// How a card is mounted. A card that comes in one form only need not name it.
const FORMS: &str = "sxm pcie nvl server workstation max q";
/// Words that make it another card.
const VARIANTS: &str = "ada blackwell pro sff ti super laptop mobile grid vgpu";
/// A larger number in a type is part of the model's name.
const MOST_GB: f64 = 600.0;

fn is_among(list: &str, word: &str) -> bool {
    list.split(' ').any(|known| known == word)
}

/// In lower case, with `sxm4` as `sxm`, and `h100nvl` as two words.
fn words_of(name: &str) -> Vec<String> {
    let mut words = Vec::new();
    for word in name.to_lowercase().split(|character: char| !character.is_alphanumeric()) {
        let without_generation = word.trim_end_matches(|character: char| character.is_ascii_digit());
        match ["sxm", "pcie", "nvl"].iter().find_map(|form| Some((without_generation.strip_suffix(form)?, *form))) {
            Some((model, form)) => words.extend([model.to_owned(), form.into()]),
            None => words.push(word.into()),
        }
    }
    words.retain(|word| !word.is_empty() && !is_among(FILLERS, word));
    words
}

/// `80gb`, `80g` or `80`.
fn memory_gb(word: &str) -> Option<f64> {
    let digits = word.trim_end_matches('b').trim_end_matches('g');
    integer(digits).map(|gb| gb as f64).filter(|gb| (8.0..=MOST_GB).contains(gb))
}

/// The words of a name without its memory and form, run together: `a100`, `rtxpro6000`.
fn family(name: &str) -> String {
    words_of(name).into_iter().filter(|word| memory_gb(word).is_none() && !is_among(FORMS, word)).collect()
}

/// The MIG profile that a GPU type ends in, as `nvidia_h200_nvl_1g.18gb` does.
pub fn mig_profile(gpu_type: &str) -> Option<&str> {
    let start = gpu_type.rfind("g.")?.checked_sub(1)?;
    gpu_type
        .get(start..)
        .filter(|profile| profile.starts_with(|digit: char| digit.is_ascii_digit()) && profile.contains("gb"))
}

/// The words of a type that say nothing about this card. `None` if the type is not this card's.
fn words_left_over(card: &Card, words: &[String]) -> Option<Vec<String>> {
    let names = || card.aliases.iter().chain([&card.model]);
    if names().any(|name| words_of(name) == words) {
        return Some(Vec::new());
    }
    let families: Vec<_> = names().map(|name| family(name)).collect();
    let runs = (0..words.len()).flat_map(|first| (first + 1..=words.len().min(first + 6)).map(move |end| first..end));
    let model =
        runs.filter(|run| families.contains(&words[run.clone()].concat())).max_by_key(ExactSizeIterator::len)?;
    let known: Vec<_> = names().chain([&card.title]).flat_map(|name| words_of(name)).collect();
    let has_a_form = known.iter().any(|word| is_among(FORMS, word));
    let mut left_over = Vec::new();
    for word in words[..model.start].iter().chain(&words[model.end..]).filter(|word| !known.contains(word)) {
        match memory_gb(word) {
            // Sites write an H200's 141 GB as 140, and an L40S's 48 as 46.
            Some(gb) if card.memory_gb.as_ref().is_none_or(|real| (gb / real.value - 1.0).abs() <= 0.07) => {}
            Some(_) => return None,
            None if is_among(VARIANTS, word) || (is_among(FORMS, word) && has_a_form) => return None,
            None if is_among(FORMS, word) => {}
            None => left_over.push(word.clone()),
        }
    }
    Some(left_over)
}

#[derive(Clone, Default)]
pub struct Candidates {
    /// The likeliest first.
    pub cards: Vec<CardId>,
    /// Words of the type that say nothing about the first.
    pub left_over: Vec<String>,
}

/// The cards that a type could be. A slice can only be of a card that has its profile, if any of them does.
pub fn candidates(cards: &IdVec<CardId, Card>, gpu_type: &str, profile: Option<&str>) -> Candidates {
    let name = profile.and_then(|profile| gpu_type.strip_suffix(profile)).unwrap_or(gpu_type);
    let words = words_of(name);
    let is_it =
        |other: &String| other.eq_ignore_ascii_case(gpu_type) || (!words.is_empty() && words_of(other) == words);
    if let Some(stated) = cards.id_where(|card| card.stated_types.iter().any(is_it)) {
        return Candidates { cards: vec![stated], left_over: Vec::new() };
    }
    let is_nvidias_name = profile.is_some_and(|profile| cards.iter().any(|card| card.exact_profile(profile).is_some()));
    let find = if is_nvidias_name { Card::exact_profile } else { Card::profile };
    let has_profile = |id: CardId| profile.is_some_and(|profile| find(&cards[id], profile).is_some());
    if words.is_empty() {
        return Candidates { cards: cards.ids().filter(|&id| has_profile(id)).collect(), left_over: Vec::new() };
    }
    let mut named: Vec<_> =
        cards.entries().filter_map(|(id, card)| Some((id, words_left_over(card, &words)?))).collect();
    if named.iter().any(|&(id, _)| has_profile(id)) {
        named.retain(|&(id, _)| has_profile(id));
    }
    // The usual card of a family has the family's bare name among its own.
    named.sort_by_key(|(id, left_over)| {
        let names = || cards[*id].aliases.iter().chain([&cards[*id].model]);
        let is_usual = names().any(|name| words_of(name).concat() == family(name));
        (left_over.len(), !names().any(is_it), !is_usual)
    });
    let left_over = named.first().map(|(_, words)| words.clone()).unwrap_or_default();
    named.retain(|(_, words)| words.len() == left_over.len());
    Candidates { cards: named.into_iter().map(|(id, _)| id).collect(), left_over }
}

/// The likeliest card of a GPU type, by its name alone.
pub fn card_of_type(cards: &IdVec<CardId, Card>, gpu_type: &str) -> Option<CardId> {
    candidates(cards, gpu_type, mig_profile(gpu_type)).cards.first().copied()
}

/// Tells which words of a GPU type or a feature say what hardware it is. The others are a site's own.
pub fn hardware_words(cards: &IdVec<CardId, Card>, name: &str) -> impl Fn(&str) -> bool + use<> {
    let cards = candidates(cards, name, mig_profile(name)).cards.into_iter().map(|id| &cards[id]);
    let names: Vec<_> = cards.flat_map(|card| card.aliases.iter().chain([&card.model, &card.title])).collect();
    let known: Vec<_> = names.iter().flat_map(|name| words_of(name).into_iter().chain([family(name)])).collect();
    move |word| {
        let word = word.to_lowercase();
        // The parts of a MIG profile, as in `1c.3g.20gb`.
        let is_size = |word: &str| {
            let digits = word.trim_end_matches(['g', 'b', 'c']);
            memory_gb(word).is_some() || (digits.len() == 1 && digits != word && integer(digits).is_some())
        };
        let is_of_card = |word: &str| known.iter().any(|known| known.contains(word));
        let names_a_card = !known.is_empty();
        is_among("nvidia gpu gpus mig shared gb", &word)
            || (names_a_card && is_among("me all gfx", &word))
            || ((names_a_card || !is_among(FILLERS, &word))
                && words_of(&word)
                    .iter()
                    .all(|part| is_size(part) || is_among("sxm pcie nvl", part) || is_of_card(part)))
    }
}

/// The driver's name as gres.conf(5) says that AutoDetect writes it, and for a slice its profile after that.
pub fn detected_name(site: &Site, gpu_type: &GpuType, card: &Card) -> String {
    let whole = card.driver_name.as_ref().unwrap_or(&card.model).to_lowercase().replace(' ', "_");
    let Some(profile) = &gpu_type.profile else { return whole };
    let variant = gpu_type.name.rsplit_once("gb").map_or("", |(_, variant)| variant);
    match profile.usable_gib.filter(|_| !site.policy.version.has(VersionChange::SlicesNamedByProfile)) {
        Some(gib) => format!("{whole}_{}g.{}gb", profile.compute_slices, gib.round()),
        None => format!("{whole}_{}{variant}", profile.name),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_type_is_never_taken_for_another_card_by_part_of_its_name() {
        let cards = crate::formats::built_in_cards().unwrap();
        for (gpu_type, model) in [
            ("nvidia_h200_nvl", "h200_nvl"),
            ("h200", "h200_sxm"),
            ("tesla_v100-pcie-32gb", "v100_32gb_pcie"),
            ("v100-32", "v100_32gb"),
            ("a100", "a100_40gb"),
            ("a100_80", "a100_80gb"),
            ("a100-80", "a100_80gb"),
            ("nvidia_a100-sxm4-80gb", "a100_80gb"),
            ("nvidia_a100_80gb_pcie", "a100_80gb_pcie"),
            ("a100_3g.20gb", "a100_40gb"),
            ("a100_3g.40gb", "a100_80gb"),
            ("a100_3g.39gb", "a100_80gb"),
            ("nvidia_h200_nvl_1g.16gb", "h200_nvl"),
            ("nvidia_h100_nvl", "h100_nvl"),
            ("h100nvl", "h100_nvl"),
            ("h100_94gb", "h100_nvl"),
            ("nvidia_h100_80gb_hbm3", "h100_sxm"),
            ("nvidia_h100_nvl_1g.24gb", "h100_nvl"),
            ("nvidia_gh200_480gb_1g.24gb", "gh200"),
            ("nvidia_gh200_144g_hbm3e", "gh200_144gb"),
            ("nvidia_rtx_pro_5000_blackwell_1g.24gb", "rtx_pro_5000"),
            ("nvidia_rtx_pro_6000_blackwell_max-q_workstation_edition", "rtx_pro_6000_max_q"),
            ("rtxpro6000", "rtx_pro_6000"),
            ("nvidia_rtx_6000_ada_generation", "rtx_6000_ada"),
            ("rtx6000", "quadro_rtx_6000"),
            ("l40", "l40"),
            ("l40s_pcie", "l40s"),
            ("gtx1080", ""),
            ("v100s", ""),
            ("rtx_a6000", ""),
            ("rtx_pro_4000_sff", ""),
            ("a100_20gb", ""),
            ("a10g_1g.10gb", ""),
        ] {
            let found = candidates(&cards, gpu_type, mig_profile(gpu_type));
            assert_eq!(found.cards.first().map_or("", |&card| &cards[card].model), model, "{gpu_type}");
            assert!(found.left_over.is_empty(), "{gpu_type}");
        }
        for (id, card) in cards.entries() {
            let detected = card.driver_name.iter().map(|name| name.to_lowercase().replace(' ', "_"));
            detected.for_each(|name| assert_eq!(candidates(&cards, &name, None).cards.first(), Some(&id), "{name}"));
            assert!(card.mig.is_empty() || card.driver_name.is_some(), "{}", card.model);
        }
        assert_eq!(candidates(&cards, "a30_teaching", None).left_over, ["teaching"]);
    }
}
