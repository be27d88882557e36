//! A trace beside the model that was fitted to it.

use std::path::Path;

use super::findings::rows_used;
use super::grid::grid;
use super::tables::Table;
use super::terminal::wrapped;
use super::units::{counted, duration, exactly, figure, percent, some_of, wait};
use crate::analysis::Estimate;
use crate::base::JobId;
use crate::formats::RowCounts;
use crate::io::Dates;
use crate::model::Trace;
use crate::study::fit::Fitting;
use crate::workload::Shape;

/// A model is called close if its load is within this share of the trace's, and the rest within this factor.
const LOAD_WITHIN: f64 = 0.1;
const OTHERS_WITHIN: f64 = 1.5;

pub struct FitReport<'a> {
    pub fitting: &'a Fitting,
    pub trace: &'a Trace,
    pub rows: &'a RowCounts,
    pub path: &'a Path,
}

#[derive(serde::Serialize)]
struct Pair {
    figure: String,
    trace: f64,
    model: Option<Estimate>,
    ratio: Option<f64>,
    is_close: bool,
    #[serde(skip)]
    write: fn(Option<Estimate>) -> String,
}

impl FitReport<'_> {
    fn pairs(&self) -> Vec<Pair> {
        let pair = |name: &str, of: &dyn Fn(&Shape) -> f64, write| {
            let model =
                Estimate::of(self.fitting.drawn.iter().map(|shape| Some(of(shape)).filter(|value| value.is_finite())));
            let trace = of(&self.fitting.recorded);
            let ratio = model.map(|model| model.mean / trace).filter(|ratio| ratio.is_finite());
            let is_close = ratio.is_none_or(|ratio| (1.0 / OTHERS_WITHIN..=OTHERS_WITHIN).contains(&ratio));
            Pair { figure: name.into(), trace, model, ratio, is_close, write }
        };
        let load = pair("Load, in GPUs", &|shape| shape.gpus_of_load, figure as fn(_) -> _);
        let mut pairs = vec![
            Pair { is_close: load.ratio.is_some_and(|ratio| (ratio - 1.0).abs() <= LOAD_WITHIN), ..load },
            pair("Jobs a day", &|shape| shape.jobs_per_day, figure),
        ];
        for (place, share) in Shape::QUANTILES.into_iter().enumerate() {
            pairs.push(pair(
                &format!("Run time, p{:.0}", share * 100.0),
                &|shape| shape.run_time_seconds[place],
                short_span,
            ));
        }
        for (place, (size, _)) in
            Shape::SIZES.into_iter().enumerate().filter(|&(place, _)| self.fitting.recorded.size_mix[place] > 0.0)
        {
            pairs.push(pair(&format!("Jobs with {size}"), &|shape| shape.size_mix[place], percent));
        }
        pairs.push(pair("CV of gaps", &|shape| shape.gap_cv, figure));
        pairs.push(pair("Hourly dispersion", &|shape| shape.hourly_dispersion, figure));
        pairs.push(pair("Daily dispersion", &|shape| shape.daily_dispersion, figure));
        pairs
    }

    fn jobs_used(&self) -> u64 {
        JobId::each(&self.trace.submitted_within(&self.fitting.period)).count() as u64
    }

    pub fn json(&self) -> String {
        let Fitting { period, recorded, drawn, .. } = self.fitting;
        let summary = serde_json::json!({
            "format": 1, "model": self.path.display().to_string(), "jobs": self.jobs_used(), "trace_rows": self.rows,
            "period": { "from": period.start.0, "until": period.end.0 },
            "figures": self.pairs(), "recorded": recorded, "drawn": drawn,
        });
        format!("{summary:#}")
    }

    pub fn text(&self) -> String {
        let (pairs, period, used) = (self.pairs(), &self.fitting.period, self.jobs_used());
        let off: Vec<_> = pairs.iter().filter(|pair| !pair.is_close).map(|pair| pair.figure.to_lowercase()).collect();
        let verdict = match off.is_empty() {
            true => format!(
                "The model has the trace's load within {:.0}%, and every other figure within a factor of \
                 {OTHERS_WITHIN}.",
                LOAD_WITHIN * 100.0
            ),
            false => format!(
                "The model differs from the trace in {}. [resample] in a scenario keeps more of a trace.",
                some_of(off.into_iter(), 4)
            ),
        };
        let row = |pair: &Pair| {
            let ratio = pair.ratio.map_or("-".into(), |ratio| format!("{ratio:.2}"));
            vec![pair.figure.clone(), (pair.write)(exactly(pair.trace)), (pair.write)(pair.model), ratio]
        };
        let table = Table { header: vec!["Figure", "Trace", "Model", "Ratio"], rows: pairs.iter().map(row).collect() };
        let dated = (self.trace.clock.epoch.0 == 0)
            .then(|| format!(" from {}", Dates::default().write(period.start.0, "%Y-%m-%d")));
        let outside = Some(self.trace.jobs.len() as u64 - used).filter(|&jobs| jobs > 0);
        let method = format!(
            "Fitted to {} over {}{}{}. The model's figures are over {} seeds, with 95% intervals in brackets. A \
             Poisson process has a CV and dispersions of 1.",
            counted(used, "job"),
            duration((period.end - period.start).0 as f64),
            dated.unwrap_or_default(),
            outside
                .map(|jobs| format!(", without the {} outside that (see --from and --until)", counted(jobs, "job")))
                .unwrap_or_default(),
            self.fitting.drawn.len()
        );
        let last =
            format!("Wrote {}, a scenario with no names in it. Put your own hardware there.", self.path.display());
        wrapped(
            [vec![verdict], grid(table, 30), vec![method], rows_used(self.rows).into_iter().collect(), vec![last]]
                .concat(),
        )
    }
}

fn short_span(estimate: Option<Estimate>) -> String {
    wait(estimate.map(|found| Estimate { margin: found.margin.filter(|margin| found.mean + margin >= 60.0), ..found }))
}
