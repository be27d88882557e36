//! What would change a plan: other demand, other card speeds, or a node that is down.

use super::rivals::Rival;
use super::search::Plan;
use super::trial::{Judged, Trials};
use crate::analysis::SpeedRow;
use crate::base::Result;
use crate::study::judge::demand_at;

#[derive(Default)]
pub struct Risks {
    /// The largest multiple of demand at which the first year's cluster holds, or else the nearest miss.
    pub headroom: Option<f64>,
    /// The cheaper purchase that came nearest, and the multiple of demand up to which it would do.
    pub cheaper_below: Option<(Judged, f64)>,
    /// Empty if no card's speed is in doubt.
    pub speed_ends: Vec<SpeedEnd>,
    /// For each kind of server in the first year, the promises that break with one of them down.
    pub one_down: Vec<(usize, Vec<usize>)>,
}

/// The choices, judged again with each card at one end of its range of speed.
pub struct SpeedEnd {
    pub is_high: bool,
    /// The first year in which the plan then breaks a promise.
    pub fails_in: Option<usize>,
    /// A cheaper purchase that then keeps them in the first year.
    pub enough: Option<Judged>,
    /// If the plan rents: what its first such year then costs in the cloud.
    pub rent: Option<f64>,
}

fn speed_end(trials: &mut Trials, plan: &Plan, cheaper: &[&Judged], is_high: bool) -> Result<SpeedEnd> {
    let at_its_end = |judged: &Judged| {
        Some(judged.variant.as_ref()?.with([format!("card_speeds={}", if is_high { "high" } else { "low" })]))
    };
    let renting = plan.years.iter().find(|judged| judged.case.rents).and_then(at_its_end);
    let rent = renting
        .map(|variant| trials.bench.measure_one(&variant, 0..trials.judge.runs))
        .transpose()?
        .map(|scores| scores.mean(|score| score.rent));
    let mut holds = |judged: &Judged| {
        at_its_end(judged).map_or(Ok(judged.keeps), |variant| trials.judge.holds(trials.bench, &variant))
    };
    let mut end = SpeedEnd { is_high, fails_in: None, enough: None, rent };
    for judged in &plan.years {
        if end.fails_in.is_none() && !holds(judged)? {
            end.fails_in = Some(judged.case.year);
        }
    }
    for &judged in cheaper {
        if end.enough.is_none() && holds(judged)? {
            end.enough = Some(judged.clone());
        }
    }
    Ok(end)
}

pub fn of(trials: &mut Trials, plan: &Plan, nearest_miss: Option<&Judged>, rivals: &[Rival]) -> Result<Risks> {
    let (judge, space, mut risks) = (trials.judge, trials.space, Risks::default());
    trials.bench.stage = "finding what would change the answer".into();
    let mut headroom = |judged: &Judged| -> Result<_> {
        let variant = judged.variant.as_ref().filter(|_| !judged.case.rents && judged.unseated.is_empty());
        Ok(variant
            .map(|variant| judge.headroom(trials.bench, variant, judged.keeps))
            .transpose()?
            .flatten()
            .map(demand_at))
    };
    risks.headroom = plan.years.first().or(nearest_miss).map(&mut headroom).transpose()?.flatten();
    let Some(first) = plan.years.first() else { return Ok(risks) };
    let failed =
        rivals.iter().filter_map(|rival| if let Rival::Fails(judged) = rival { Some(&**judged) } else { None });
    let mut cheaper: Vec<_> = failed
        .filter(|judged| {
            judged.case.year == 0
                && judged.case.counts_bought.life_cost < first.case.counts_bought.life_cost
                && judged.unseated.is_empty()
        })
        .collect();
    cheaper.sort_by(|a, b| a.shortfall.total_cmp(&b.shortfall));
    if let Some(&nearest) = cheaper.first() {
        risks.cheaper_below = headroom(nearest)?.map(|most| (nearest.clone(), most));
    }
    if SpeedRow::all(space.scenario)
        .iter()
        .any(|row| row.card_ratio.as_ref().is_some_and(|ratio| ratio.range.is_some()))
    {
        risks.speed_ends = vec![speed_end(trials, plan, &cheaper, false)?, speed_end(trials, plan, &cheaper, true)?];
    }
    let Some(variant) = first.variant.as_ref().filter(|_| !first.case.rents) else { return Ok(risks) };
    for (place, count) in
        space.totals(0, &first.case.counts_bought).into_iter().enumerate().filter(|&(_, count)| count > 0)
    {
        let down = variant
            .with([format!("outage=[{{ nodes = '{}{count}', from = '0s' }}]", space.purchase.servers[place].name)]);
        let scores = judge.race(trials.bench, &down, 2, judge.runs)?;
        let is_broken =
            |&promise: &usize| !judge.promises[promise].is_kept_by(scores.mean(|score| score.kept[promise]));
        risks.one_down.push((place, (0..judge.promises.len()).filter(is_broken).collect()));
    }
    Ok(risks)
}
