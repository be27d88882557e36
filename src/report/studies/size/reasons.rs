//! Why each choice that lost did so.

use super::{Request, listed};
use crate::analysis::Estimate;
use crate::base::printable;
use crate::model::Promise;
use crate::report::promises::{kept_text, possessive, what_is_promised};
use crate::report::studies;
use crate::report::units::{counted, share};
use crate::study::size::{Judged, Plan, Rival};

impl Request<'_> {
    /// The promise that is broken worst, and its cause.
    pub(super) fn why_it_fails(&self, judged: &Judged) -> String {
        let Some(place) = self.closest(judged) else { return "There would be no GPU.".into() };
        if let Some(seating) = judged.unseated.iter().max_by_key(|seating| seating.students) {
            let (seats, course, students) = (seating.seats, possessive(&seating.course), seating.students);
            let divided = if judged.levers.is_empty() { "" } else { ", even with its GPUs divided" };
            return format!("It seats only {seats} of {course} {students} students{divided}.");
        }
        let all = self.kept(judged);
        let (promise, kept) = all[place];
        let (cannot_run, too_slow) = (
            judged.scores.mean(|score| score.promises[place].cannot_run),
            judged.scores.mean(|score| score.promises[place].too_slow),
        );
        let unreserved = judged.unreserved.mean(|score| score.kept[place]);
        let cause = match () {
            _ if cannot_run * 2.0 > 1.0 - kept.mean => {
                let layouts = judged
                    .levers
                    .iter()
                    .filter(|lever| lever.settings.iter().any(|setting| setting.contains("mig = ")));
                match listed(layouts.map(|lever| printable(&lever.label))) {
                    layouts if layouts.is_empty() => format!("{} of them cannot run on these GPUs", share(cannot_run)),
                    layouts => format!(
                        "{} of them cannot run with {layouts}, and no other layout that we tried did better",
                        share(cannot_run)
                    ),
                }
            }
            _ if too_slow * 2.0 > 1.0 - kept.mean => {
                format!("{} of them run too slowly on these GPUs", share(too_slow))
            }
            _ if promise.is_kept_by(unreserved) => {
                format!("servers are reserved for classes (without the reservation it would be {})", share(unreserved))
            }
            _ => "they wait too long for free GPUs".into(),
        };
        let is_also_broken = |&(other, (promise, kept)): &(usize, &(&Promise, Estimate))| {
            other != place && !promise.is_kept_by(kept.mean)
        };
        let others: Vec<_> =
            all.iter().enumerate().filter(is_also_broken).map(|(_, (promise, _))| printable(&promise.to)).collect();
        let also = if others.is_empty() {
            String::new()
        } else {
            format!(" It also breaks the promise to {}.", listed(others))
        };
        let part = if kept.mean > 0.0 { format!("Only {}", kept_text(promise, kept.mean)) } else { "None".into() };
        format!("{part} of {} ({} promised), because {cause}.{also}", what_is_promised(promise), share(promise.kept))
    }

    fn plan_name(&self, plan: &Plan) -> String {
        let added = self.additions(&plan.years).into_iter().enumerate().filter(|(_, added)| !added.is_empty());
        let steps: Vec<_> = added
            .map(|(year, added)| {
                self.name(&added) + &if year > 0 { format!(" in year {}", year + 1) } else { String::new() }
            })
            .collect();
        let renting = plan
            .years
            .iter()
            .find(|judged| judged.case.rents)
            .map(|judged| if judged.variant.is_some() { "renting the peaks" } else { "renting everything" });
        match (steps.is_empty(), renting) {
            (true, renting) => studies::sentence_case(renting.unwrap_or("nothing")),
            (false, renting) => {
                steps.join(", then ") + &renting.map(|renting| format!(", {renting}")).unwrap_or_default()
            }
        }
    }

    fn reason(&self, rival: &Rival) -> String {
        match rival {
            Rival::OverLimits(offer) => {
                let servers = &self.purchase.servers[*offer];
                let is_too_dear =
                    self.purchase.budget_by(self.purchase.years).is_some_and(|budget| servers.price > budget);
                let cause = if is_too_dear {
                    "It costs more than the budget".into()
                } else {
                    format!("Its {} kW would exceed the power limit", servers.peak_kw)
                };
                format!("1 x {} ({}): {cause}.", printable(&servers.name), self.money(servers.price))
            }
            Rival::Fails(judged) => {
                let when = if judged.case.year > 0 {
                    format!(" It fails in year {}.", judged.case.year + 1)
                } else {
                    String::new()
                };
                let rents = self.sizing.plan.years.iter().any(|judged| judged.case.rents);
                let alone = if rents { ", without renting" } else { "" };
                format!(
                    "{} ({}){alone}:{when} {}",
                    self.name(&judged.case.counts_bought),
                    self.money(judged.case.counts_bought.price),
                    self.why_it_fails(judged)
                )
            }
            Rival::Dearer(plan) if self.purchase.wants_best => {
                format!("{}: It keeps the promises too, with no more room to spare.", self.plan_name(plan))
            }
            Rival::Dearer(plan) => {
                let more = self.money(((plan.cost - self.sizing.plan.cost) / 100.0).round() * 100.0);
                format!(
                    "{}: It keeps the promises too, but costs {more} more over the servers' life.",
                    self.plan_name(plan)
                )
            }
            Rival::DeadEnd(plan) => {
                let years = counted(plan.years.len() as u64, "year");
                format!(
                    "{}: It costs less at first, but keeps the promises for only {years}, and nothing that can then \
                     be added is enough.",
                    self.plan_name(plan)
                )
            }
        }
    }

    pub(super) fn reasons(&self) -> Vec<String> {
        let sizing = self.sizing;
        let is_told = |rival: &&Rival| matches!(rival, Rival::Fails(judged) if judged.case.counts_bought.is_empty() || (sizing.plan.years.is_empty() && sizing.nearest_miss.as_ref().is_some_and(|nearest| nearest.case == judged.case)));
        let mut reasons: Vec<_> =
            sizing.rivals.iter().filter(|rival| !is_told(rival)).map(|rival| self.reason(rival)).collect();
        if sizing.policy_only.variant.is_some() && !sizing.policy_only.keeps {
            reasons.push(format!("Buying nothing: {}", self.why_it_fails(&sizing.policy_only)));
        } else if sizing.policy_only.keeps && !sizing.as_it_is.keeps {
            reasons.push(format!("Changing nothing: {}", self.why_it_fails(&sizing.as_it_is)));
        }
        reasons
    }
}
