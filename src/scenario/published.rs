//! The built-in table of published speeds, for the cards of a scenario.

use std::sync::{Arc, LazyLock};

use crate::base::{CardId, IdVec, Origin, ParseError, Parsed, Result};
use crate::formats::built_in_cards;
use crate::model::{Bound, Card, PublishedSpeed, PublishedSpeeds};
use crate::settings::toml_settings;
use crate::settings::tree::Setting;
use crate::settings::values::{self, real};

static TABLE: LazyLock<Result<(Setting, IdVec<CardId, Card>)>> = LazyLock::new(|| {
    let table = toml_settings::parse(include_str!("published_speeds.toml"), &Origin::named("the published speeds"))?;
    Ok((table, built_in_cards()?))
});

/// Those of one kind of work, or none for `none`. If a scenario changes a card's rate, its speeds change in proportion.
pub fn speeds(work: &str, bound: Bound, cards: &IdVec<CardId, Card>) -> Parsed<Option<Arc<PublishedSpeeds>>> {
    let (table, catalogue) = TABLE.as_ref().map_err(|problem| problem.fault.clone())?;
    let kinds = table.section("work");
    let Some(work) = kinds.iter().find(|kind| kind.is(work)) else {
        let unknown =
            || ParseError::unknown("kind of work", work, kinds.iter().map(|kind| kind.key.as_str()).chain(["none"]));
        return work.eq_ignore_ascii_case("none").then_some(None).ok_or_else(unknown);
    };
    let text = |setting: &Setting| setting.as_text().unwrap_or_default();
    let of_card = |card: &Card| {
        let lists_it = |gpu: &Setting| values::list(&text(gpu)).any(|model| model == card.model);
        let (family, gpu) = table.section("gpus").iter().enumerate().find(|(_, gpu)| lists_it(gpu))?;
        let figures: Vec<_> =
            values::list(&text(work.get(&gpu.key)?)).flat_map(|figure| real(figure, 0.0..=1e3)).collect();
        let rates = catalogue
            .iter()
            .find(|known| known.model == card.model)?
            .datasheet_rate(bound)
            .zip(card.datasheet_rate(bound));
        let change = rates.map_or(1.0, |(built_in, stated)| stated.value / built_in.value);
        let [low, median, high] = <[f64; 3]>::try_from(figures).ok()?.map(|figure| figure * change);
        Some(PublishedSpeed { family, low, median, high })
    };
    let sources = work.get("sources").map(text).unwrap_or_default();
    Ok(Some(Arc::new(PublishedSpeeds { sources, by_card: cards.map(of_card) })))
}
