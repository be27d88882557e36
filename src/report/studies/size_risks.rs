//! What could make a purchase the wrong one.

use super::size::Request;
use crate::analysis::Estimate;
use crate::report::units::{amount, figure, some_of, times_the_demand};
use crate::study::size::{DOUBT, Judged};

pub(super) fn cloud_break_even(own: &Judged) -> Option<Estimate> {
    own.scores.estimate(|score| Some(score.cost? / score.card_hours).filter(|price| price.is_finite()))
}

/// Each with the factor by which its assumption would have to be wrong.
fn flips(request: &Request) -> Vec<(f64, String)> {
    let (sizing, mut flips) = (request.sizing, Vec::new());
    let rival = |place: usize| request.name(&sizing.rivals[place].basket);
    flips.extend(
        sizing
            .headroom
            .filter(|&most| most < 8.0)
            .map(|most| (most, format!("above {}, it is too small", times_the_demand(most)))),
    );
    flips.extend(sizing.cheaper_below.map(|(place, most)| {
        (1.0 / most, format!("at {} or less, {} is enough", times_the_demand(most), rival(place)))
    }));
    for (card, favoured) in &sizing.turns_on_speed {
        flips.push((
            DOUBT,
            match favoured {
                Some(place) => format!("if the {card} is a third faster than assumed, {} is enough", rival(*place)),
                None => format!("if the {card} is a quarter slower than assumed, it is too small"),
            },
        ));
    }
    if let Some(winner) = sizing.winner.as_ref().filter(|_| !request.purchase.wants_best) {
        let dearer = sizing.all.iter().filter(|own| own.keeps && !winner.basket.is_within(&own.basket));
        flips.extend(dearer.min_by(|a, b| a.basket.life_cost.total_cmp(&b.basket.life_cost)).map(|own| {
            let gap = own.basket.life_cost - winner.basket.life_cost;
            (
                1.0 + gap / winner.basket.price.max(1.0),
                format!("if it costs {} more, {} is cheaper", request.money(gap), request.name(&own.basket)),
            )
        }));
    }
    flips.sort_by(|a, b| a.0.total_cmp(&b.0));
    flips
}

pub(super) fn all(request: &Request) -> Vec<String> {
    let (sizing, mut sentences) = (request.sizing, Vec::new());
    let (Some(winner), scenario) = (&sizing.winner, &sizing.input.scenario) else { return sentences };
    if let [(_, first), others @ ..] = &flips(request)[..] {
        sentences.push(format!(
            "Check this first: {first}.{}",
            others.iter().map(|(_, own)| format!(" {}.", super::sentence_case(own))).collect::<String>()
        ));
    }
    let is_narrow = |&(place, own): &(usize, &crate::model::Promise)| {
        winner
            .scores
            .estimate(|score| Some(score.kept[place] - own.kept))
            .is_some_and(|spare| spare.margin.is_some_and(|margin| margin > spare.mean))
    };
    let narrow: Vec<_> =
        scenario.promises.iter().enumerate().filter(is_narrow).map(|(_, own)| own.to.clone()).collect();
    sentences.extend(
        (!narrow.is_empty())
            .then(|| format!("For {}, what is kept ties with what is promised.", some_of(narrow.into_iter(), 4))),
    );
    let unable = winner.scores.estimate(|score| Some(score.unable)).filter(|jobs| jobs.mean > 0.0);
    sentences.push(unable.map_or("All of the work can run on it.".into(), |jobs| {
        format!(
            "Work that cannot run, or is given up: {} of {} jobs.",
            amount(Some(jobs)),
            winner.scores.mean(|score| score.jobs).round()
        )
    }));
    let stops = sizing.one_down.iter().map(|(offer, broken)| match &broken[..] {
        [] => format!("With one {offer} down, the promises hold."),
        _ => format!(
            "With one {offer} down, the promises break for {}.",
            some_of(broken.iter().map(|&own| scenario.promises[own].to.clone()), 4)
        ),
    });
    sentences.push(stops.collect::<Vec<_>>().join(" "));
    sentences.extend(cloud_break_even(winner).map(|even| {
        let quoted = scenario
            .site
            .costs
            .cloud_per_gpu_hour
            .map(|price| format!(", and your price is {price}"))
            .unwrap_or_default();
        format!(
            "Renting is cheaper below {} {} for a GPU-hour{quoted}.",
            scenario.site.costs.currency,
            figure(Some(even))
        )
    }));
    sentences.retain(|own| !own.is_empty());
    sentences
}
