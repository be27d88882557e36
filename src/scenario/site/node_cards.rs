//! The cards in a node of Slurm's files: which model each GPU type is, and how many cards its MIG slices make up.

use std::collections::{BTreeMap, BTreeSet};

use crate::base::{CardId, IdVec, Origin, ParseError, quoted};
use crate::formats::cards::names::{candidates, mig_profile};
use crate::model::{Card, Cluster, Device, MigProfile};
use crate::settings::Notes;

/// For a card that the catalogue lacks.
const USUAL_COMPUTE_SLICES: u32 = 7;

/// What the files say about a node's GPUs.
#[derive(Clone, PartialEq)]
pub(super) struct Clues {
    /// Each device's type, and the N of its `/dev/nvidiaN`. The slices of one card have the same N.
    pub devices: Vec<(String, Option<u32>)>,
    pub features: Vec<String>,
}

/// Keeps the cards that are `wanted`, unless none is.
fn narrow(cards: &mut Vec<CardId>, wanted: impl Fn(CardId) -> bool) {
    if cards.iter().any(|&card| wanted(card)) {
        cards.retain(|&card| wanted(card));
    }
}

/// How many cards these slices fill, by compute slices or by memory, whichever runs out first.
fn cards_filled(card: &Card, slices: &[&MigProfile]) -> f64 {
    let part = |size: fn(&MigProfile) -> u32, of: u32| {
        f64::from(slices.iter().map(|slice| size(slice)).sum::<u32>()) / f64::from(of.max(1))
    };
    part(|slice| slice.compute_slices, card.compute_slices()).max(part(|slice| slice.slots, card.memory_slots()))
}

impl Clues {
    /// The node's slices that the card could make, by the number of their device file.
    fn slices_on<'a>(&self, card: &'a Card) -> BTreeMap<Option<u32>, Vec<&'a MigProfile>> {
        let mut slices = BTreeMap::<_, Vec<_>>::new();
        for (gpu_type, file) in &self.devices {
            if let Some(profile) = mig_profile(gpu_type).and_then(|name| card.profile(name)) {
                slices.entry(*file).or_default().push(profile);
            }
        }
        slices
    }

    /// The card of each GPU type that the catalogue knows. Where a name fits several, the rest of the node decides.
    pub fn cards(
        &self,
        catalogue: &IdVec<CardId, Card>,
        origin: &Origin,
        notes: &mut Notes,
    ) -> BTreeMap<String, CardId> {
        let named = |name: &str| candidates(catalogue, name, mig_profile(name));
        let slices_first: BTreeSet<_> =
            self.devices.iter().map(|(name, _)| (mig_profile(name).is_none(), name)).collect();
        let types: Vec<_> = slices_first.into_iter().map(|(is_whole, name)| (name, is_whole, named(name))).collect();
        let (mut found, mut of_slices) = (BTreeMap::new(), Vec::new());
        for (name, is_whole, by_name) in &types {
            let mut cards = by_name.cards.clone();
            narrow(&mut cards, |card| of_slices.contains(&card));
            // Two types of whole cards on one node are two models, so neither tells of the other.
            for (.., other) in types.iter().filter(|(_, other_is_whole, _)| !is_whole || !other_is_whole) {
                narrow(&mut cards, |card| other.cards.contains(&card));
            }
            for feature in self.features.iter().filter(|_| by_name.cards.len() > 1) {
                for hint in [named(feature), named(&format!("{feature}_{name}"))] {
                    narrow(&mut cards, |card| hint.cards.contains(&card));
                }
            }
            let slices = |card: CardId| self.slices_on(&catalogue[card]);
            narrow(&mut cards, |card| {
                slices(card).iter().all(|(file, slices)| file.is_none() || catalogue[card].place(slices).is_some())
            });
            narrow(&mut cards, |card| {
                slices(card).values().all(|slices| cards_filled(&catalogue[card], slices).fract() == 0.0)
            });
            let Some(&card) = cards.first() else { continue };
            found.insert((*name).clone(), card);
            of_slices.extend((!is_whole).then_some(card));

            let title = &catalogue[card].title;
            let fix =
                format!("if it is another model, add aliases = [{name:?}] to that model's [cards.NAME] in a scenario");
            let differs = |&&other: &&CardId| {
                let memory = |card: CardId| catalogue[card].memory_gb.as_ref().map(|figure| figure.value);
                memory(other) != memory(card)
            };
            if let Some(word) = by_name.left_over.first() {
                let cause = format!(
                    "GPU type {} is taken for the {title}, though {} is not part of that name",
                    quoted(name),
                    quoted(word)
                );
                notes.warn(ParseError::new(cause, fix).at(origin));
            } else if let Some(&other) = cards.iter().find(differs) {
                notes.doubtful_cards.insert(((*name).clone(), card), other);
            }
        }
        found
    }
}

/// Gives each slice its part of an installed card. gres.conf tells which card a slice is on by its device file. Without
/// that, a node is taken to have the fewest cards that hold its slices.
pub(super) fn share_out_cards(devices: &mut [Device], cluster: &Cluster) {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for device in devices {
        let gpu_type = &cluster.gpu_types[device.gpu_type];
        let by_name = mig_profile(&gpu_type.name).and_then(|profile| profile.get(..1)?.parse().ok());
        if let Some(compute_slices) = by_name.map(|slices: u32| slices.max(1)) {
            groups.entry((gpu_type.card, device.minor_number)).or_default().push((device, compute_slices));
        }
    }
    for ((card, file), slices) in groups {
        let all: u32 = slices.iter().map(|(_, compute_slices)| compute_slices).sum();
        let profiles: Option<Vec<_>> =
            slices.iter().map(|(device, _)| cluster.gpu_types[device.gpu_type].profile.as_ref()).collect();
        let cards = match card.zip(profiles) {
            _ if file.is_some() => 1.0,
            Some((card, profiles)) => cards_filled(&cluster.cards[card], &profiles).ceil(),
            None => all.div_ceil(USUAL_COMPUTE_SLICES).into(),
        };
        for (device, compute_slices) in slices {
            device.card_share = f64::from(compute_slices) * cards / f64::from(all);
        }
    }
}
