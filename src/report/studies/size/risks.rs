//! What could make a plan the wrong one.

use super::{Request, listed};
use crate::analysis::Estimate;
use crate::base::printable;
use crate::model::Promise;
use crate::report::promises::to_whom;
use crate::report::units::share;
use crate::study::size::Judged;

/// Demand is not tried above this multiple.
const HIGHEST_DEMAND: f64 = 8.0;

impl Request<'_> {
    fn demand_risks(&self, first: &Judged) -> Vec<String> {
        let (risks, purchase, mut sentences) = (&self.sizing.risks, self.purchase, Vec::new());
        let cluster = if purchase.years > 1 { "the first year's cluster" } else { "this cluster" };
        sentences.extend(risks.headroom.map(|most| match most {
            HIGHEST_DEMAND.. => format!(
                "Demand: {cluster} keeps the promises even at {HIGHEST_DEMAND} times the \
                demand that you estimated."
            ),
            _ if most <= 1.0 => format!(
                "Demand: {cluster} has no spare capacity. If demand is any higher than you \
                estimated, you need more servers."
            ),
            _ if most >= purchase.high_demand => format!(
                "Demand: {cluster} keeps the promises at up to {most} times \
                the demand that you estimated. That covers your high estimate."
            ),
            _ => format!(
                "Demand: {cluster} keeps the promises at up to {most} times the demand that you estimated. \
                At the high estimate of {} times, you need more servers.",
                purchase.high_demand
            ),
        }));
        if let (Some(sentence), Some((cheaper, most))) = (sentences.last_mut(), &risks.cheaper_below) {
            let unlikely = if *most < purchase.low_demand { ", but that is below your low estimate" } else { "" };
            *sentence += &format!(
                " If demand is only {} of your estimate, {} is enough{unlikely}.",
                share(*most),
                self.name(&cheaper.case.counts_bought)
            );
        }
        let is_narrow =
            |(promise, kept): &(&Promise, Estimate)| kept.interval().is_some_and(|[low, _]| !promise.is_kept_by(low));
        let narrow: Vec<_> =
            self.kept(first).into_iter().filter(is_narrow).map(|(promise, _)| to_whom(promise)).collect();
        sentences.extend((!narrow.is_empty()).then(|| {
            format!(
                "Chance: the promise to {} is kept so narrowly that an unlucky term would break it.",
                listed(narrow)
            )
        }));
        sentences
    }

    fn speed_risk(&self) -> Option<String> {
        let (mut outcomes, at_first) = (Vec::new(), if self.purchase.years > 1 { " at first" } else { "" });
        for end in &self.sizing.risks.speed_ends {
            let at =
                format!("If the GPUs are at the {} end of our estimate", if end.is_high { "fast" } else { "slow" });
            outcomes.extend(end.rent.map(|rent| {
                format!("{at}, the rent begins at {} a year.", self.money((rent / 100.0).round() * 100.0))
            }));
            outcomes.extend(end.fails_in.map(|year| match self.purchase.years {
                1 => format!("{at}, a promise breaks."),
                _ => format!("{at}, a promise breaks in year {}.", year + 1),
            }));
            outcomes.extend(
                end.enough
                    .as_ref()
                    .map(|cheaper| format!("{at}, {} is enough{at_first}.", self.name(&cheaper.case.counts_bought))),
            );
        }
        match () {
            _ if self.sizing.risks.speed_ends.is_empty() => None,
            _ if outcomes.is_empty() => {
                Some("Speed: the answer is the same at the low and at the high end of the GPUs' likely speeds.".into())
            }
            _ => Some(format!(
                "Speed: {} Before you buy, time a job of your own on these GPUs.",
                outcomes.join(" ").replacen("If", "if", 1)
            )),
        }
    }

    /// Where the search was not free to change this.
    fn whole_nodes_risk(&self, first: &Judged) -> Option<String> {
        let site = &self.input.scenario.site;
        let is_whole =
            site.policy.selection.whole_nodes || site.partitions.iter().any(|partition| partition.exclusive.is_some());
        let is_changed =
            first.levers.iter().flat_map(|lever| &lever.settings).any(|setting| setting.starts_with("SelectType="));
        let largest = self
            .bought(&first.case.counts_bought)
            .map(|(servers, _)| servers.gpus())
            .max()
            .filter(|&gpus| gpus > 1 && is_whole && !is_changed)?;
        Some(format!(
            "Whole nodes: here a job takes a node to itself, and so holds up to {largest} GPUs however few it uses. \
             If jobs shared nodes, fewer servers might do."
        ))
    }

    pub(super) fn risks(&self) -> Vec<String> {
        let Some(first) = self.sizing.plan.years.first() else { return Vec::new() };
        let mut sentences = self.demand_risks(first);
        sentences.extend(self.speed_risk());
        sentences.extend(self.whole_nodes_risk(first));
        let breakdowns = self.sizing.risks.one_down.iter().map(|(servers, broken)| {
            let name = printable(&self.purchase.servers[*servers].name);
            match &broken[..] {
                [] => format!("with one {name} server down, the promises hold"),
                _ => format!(
                    "with one {name} server down, promises break for {}",
                    listed(broken.iter().map(|&place| to_whom(&self.promises()[place])))
                ),
            }
        });
        let breakdowns: Vec<_> = breakdowns.collect();
        sentences.extend((!breakdowns.is_empty()).then(|| format!("Failures: {}.", breakdowns.join("; "))));
        sentences.extend(self.cloud_break_even(first).map(|even| {
            let rent_for_all = first.scores.mean(|score| score.rent_for_all);
            let quoted = (rent_for_all > 0.0).then(|| {
                format!(
                    " At your cloud prices, renting for all jobs would cost {} a year.",
                    self.money((rent_for_all / 100.0).round() * 100.0)
                )
            });
            format!(
                "Cloud prices: each GPU-hour used on the new servers costs {}. Renting the same GPUs is cheaper only \
                 if it costs less than that.{}",
                self.per_gpu_hour(even.mean),
                quoted.unwrap_or_default()
            )
        }));
        sentences
    }
}
