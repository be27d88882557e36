//! The tables and the chart of a purchase request.

use super::{Request, WEEKS_IN_YEAR, cards_of, listed, whole};
use crate::analysis::SpeedRow;
use crate::base::printable;
use crate::model::Group;
use crate::report::charts::{self, Bars};
use crate::report::layout::{Built, Section};
use crate::report::promises::{self, kept_text};
use crate::report::tables::Table;
use crate::report::units::{ABSENT, counted, exactly, figure, share};
use crate::study::size::{Case, Judged, ServerCounts};

const HOURS_IN_WEEK: f64 = 168.0;

impl Request<'_> {
    /// Those of the plan, and the first in which it fails.
    pub(super) fn years_judged(&self) -> Vec<Judged> {
        self.sizing.plan.years.iter().chain(&self.sizing.year_after).cloned().collect()
    }

    fn change(&self, judged: &Judged, added: &ServerCounts) -> String {
        let year = judged.case.year;
        let leaving = self.purchase.servers.iter().filter(|servers| servers.owned > 0 && servers.years_left == year);
        let mut parts: Vec<_> =
            leaving.map(|servers| format!("retire {} x {}", servers.owned, printable(&servers.name))).collect();
        parts.extend((!added.is_empty()).then(|| format!("buy {}", self.name(added))));
        parts
            .extend(judged.case.rents.then(|| if judged.variant.is_some() { "rent peaks" } else { "rent all" }.into()));
        if parts.is_empty() { ABSENT.into() } else { parts.join(", ") }
    }

    pub(super) fn plan_section(&self) -> Option<Section> {
        let years = self.years_judged();
        let row = |(judged, added): (&Judged, ServerCounts)| {
            let Case { year, counts_bought, .. } = &judged.case;
            let closest = self.closest(judged).map(|place| self.kept(judged)[place]);
            let spend = added.price + judged.rent;
            vec![
                if self.purchase.years > 1 { (year + 1).to_string() } else { "each".into() },
                self.change(judged, &added),
                if spend > 0.0 { whole(spend) } else { ABSENT.into() },
                match () {
                    _ if !judged.keeps => "broken",
                    _ if judged.shortfall > 0.0 => "borderline",
                    _ => "kept",
                }
                .into(),
                self.space().gpus(*year, counts_bought).to_string(),
                format!("{:.1}", self.space().peak_kw(*year, counts_bought)),
                judged
                    .variant
                    .as_ref()
                    .map_or(ABSENT.into(), |_| share(judged.scores.mean(|score| score.share_allocated))),
                closest.map_or(ABSENT.into(), |(promise, kept)| {
                    format!(
                        "{}: {} ({} promised)",
                        printable(&promise.to),
                        kept_text(promise, kept.mean),
                        share(promise.kept)
                    )
                }),
            ]
        };
        let header = vec!["Year", "Change", "Spend", "Promises", "GPUs", "Peak kW", "Utilisation", "Closest promise"];
        let note = format!(
            "Spend is in {}. Utilisation is the share of GPU time that jobs hold. It must stay well below 100%, \
             because work comes in bursts. The last column has the promise that is closest to breaking, with the \
             share of jobs that are on time.",
            self.input.scenario.site.costs.currency
        );
        let mut section = Section::of_table(
            "The plan",
            note,
            Table { header, rows: years.iter().zip(self.additions(&years)).map(row).collect() },
        )?;
        let settings = |judged: &Judged| judged.levers.iter().map(|lever| lever.settings.clone()).collect::<Vec<_>>();
        for pair in self.sizing.plan.years.windows(2).filter(|pair| settings(&pair[0]) != settings(&pair[1])) {
            let settings = Some(Self::changes(&pair[1]).join("; ")).filter(|changes| !changes.is_empty());
            section.paragraphs.push(format!(
                "Settings from year {}: {}.",
                pair[1].case.year + 1,
                settings.unwrap_or("as today".into())
            ));
        }
        Some(section)
    }

    pub(super) fn promises_section(&self, judged: &Judged) -> Option<Section> {
        let when = if self.purchase.years > 1 {
            "These figures are for the first year, over"
        } else {
            "These figures are means over"
        };
        let note = format!(
            "{when} {}. Work that is refused, given up or too slow counts as late.",
            counted(judged.scores.0.len() as u64, "simulated run")
        );
        Section::of_table("What users are promised", note, promises::table(self.kept(judged)))
    }

    pub(super) fn people_section(&self, judged: &Judged) -> Option<Section> {
        let row = |(place, group): (usize, &Group)| {
            let hours = judged.scores.mean(|score| score.group_card_hours[place]);
            let class = group.class.as_deref().map_or(ABSENT.into(), printable);
            vec![
                printable(&group.name),
                group.count.to_string(),
                class,
                figure(exactly(hours)),
                whole(hours * f64::from(group.count)),
            ]
        };
        let rows = self.input.scenario.groups().iter().enumerate().map(row).collect();
        let note = "These are GPU-hours a week on the planned GPUs, so they are higher than the stated ones where \
            those GPUs are slower. Compare them with what your people really use: the answer rests on them.";
        Section::of_table(
            "The users",
            note.into(),
            Table { header: vec!["Group", "People", "Kind of work", "GPU-hours each", "GPU-hours in all"], rows },
        )
    }

    pub(super) fn bill_section(&self) -> Option<Section> {
        let (years, mut rows) = (&self.sizing.plan.years, Vec::new());
        for (year, added) in self.additions(years).iter().enumerate() {
            rows.extend(self.bought(added).map(|(servers, count)| {
                let (name, total) = (printable(&servers.name), servers.price * f64::from(count));
                vec![
                    name,
                    cards_of(servers),
                    (year + 1).to_string(),
                    count.to_string(),
                    whole(servers.price),
                    whole(total),
                    format!("{:.1}", servers.peak_kw * f64::from(count)),
                ]
            }));
        }
        let all = &years.last()?.case.counts_bought;
        let (count, blank) = (all.bought.iter().sum::<u32>(), String::new);
        rows.extend((rows.len() > 1).then(|| {
            vec![
                "In all".into(),
                blank(),
                blank(),
                count.to_string(),
                blank(),
                whole(all.price),
                format!("{:.1}", all.added_kw),
            ]
        }));
        let (space, nothing) = (self.space(), self.space().nothing());
        let owned = match space.gpus(0, &nothing) {
            0 => "No GPU is owned today.".into(),
            gpus => format!(
                "Owned today: {}, with a peak of {:.1} kW.",
                counted(gpus.into(), "GPU"),
                space.peak_kw(0, &nothing)
            ),
        };
        let budget = self.purchase.budget_by(self.purchase.years).map(|all| match self.purchase.budgets.len() {
            1 => format!(" The budget is {}.", self.money(all)),
            _ => format!(
                " The budget by year is {}, and what is left is carried over.",
                listed(self.purchase.budgets.iter().map(|&sum| whole(sum)))
            ),
        });
        let header = vec!["Quote", "GPUs in each", "Year", "Servers", "Price of one", "Total", "Peak kW"];
        let mut section =
            Section::of_table("Bill of materials", owned + &budget.unwrap_or_default(), Table { header, rows })?;
        let first = &years[0];
        let useful =
            first.scores.mean(|score| score.useful_card_hours) / first.scores.mean(|score| score.card_hours).max(1e-9);
        section.paragraphs.extend(self.cloud_break_even(first).filter(|_| useful > 0.0).map(|even| {
            format!(
                "In the first year each useful GPU-hour on the new servers costs {}. Failed and idle jobs do not \
                count as useful.",
                self.per_gpu_hour(even.mean / useful)
            )
        }));
        Some(section)
    }

    pub(super) fn capacity_section(&self) -> Built<Option<Section>> {
        let row = |judged: &Judged| {
            let installed = f64::from(self.space().gpus(judged.case.year, &judged.case.counts_bought)) * HOURS_IN_WEEK;
            let used = judged.scores.estimate(|score| Some(score.card_hours / WEEKS_IN_YEAR));
            Bars {
                label: if self.purchase.years > 1 {
                    format!("Year {}", judged.case.year + 1)
                } else {
                    "Each year".into()
                },
                values: vec![used, exactly(installed)],
            }
        };
        let rows: Vec<_> = self.years_judged().iter().filter(|judged| judged.variant.is_some()).map(row).collect();
        if rows.is_empty() {
            return Ok(None);
        }
        let note = "Work comes in bursts, so promises break well before all GPU-hours are used.";
        let chart = charts::bars(&rows, 1.0, "GPU-hours a week")?;
        Ok(Some(Section {
            legend: charts::legend(&["used by jobs", "installed"]),
            ..Section::of_chart("Demand against capacity", note.into(), chart)
        }))
    }

    pub(super) fn speeds_section(&self) -> Option<Section> {
        let mut rows = Vec::new();
        for row in SpeedRow::all(&self.input.scenario) {
            let (Some(card), Some(ratio)) = (row.card, &row.card_ratio) else { continue };
            let range = ratio
                .range
                .filter(|[low, high]| high - low >= 0.005)
                .map_or(ABSENT.into(), |[low, high]| format!("{low:.2} to {high:.2}"));
            let cells = vec![
                printable(row.class),
                printable(card),
                printable(row.run_times_on),
                format!("{:.2}", ratio.value),
                range,
                ratio.basis.name().into(),
            ];
            rows.extend((!rows.contains(&cells)).then_some(cells));
        }
        let ends = if self.sizing.risks.speed_ends.is_empty() {
            ""
        } else {
            " We also simulated the plan at both ends of each range."
        };
        let note = format!("We assume these speeds, relative to the GPU for which the run times are stated.{ends}");
        Section::of_table(
            "GPU speeds",
            note,
            Table { header: vec!["Kind of work", "GPU", "Relative to", "Speed", "Likely range", "Basis"], rows },
        )
    }
}
