//! A model fitted to a trace, and traces drawn from it to set beside the original.

use std::ops::Range;

use rayon::prelude::*;

use super::runs::plan_for;
use crate::base::{Origin, Result, Seconds, SimTime};
use crate::model::{Period, Scenario, Trace};
use crate::scenario::users::fitted;
use crate::scenario::{Sources, load};
use crate::workload::{Fit, Shape, busy_period};

const SEEDS: u32 = 10;

pub struct Fitting {
    /// The text of the scenario that holds the model.
    pub scenario: String,
    pub period: Range<SimTime>,
    pub recorded: Shape,
    /// One for each seed.
    pub drawn: Vec<Shape>,
}

impl Fitting {
    pub fn of(trace: &Trace, wanted: Period, seed: u64, file: &Origin) -> Result<Self> {
        let too_little = || {
            file.problem("a fit needs jobs that ran, over two days or more", "give a longer trace, or replay this one")
        };
        let (busy, all) = (busy_period(trace).ok_or_else(too_little)?, wanted.of_replay(trace, SimTime::NEVER));
        let last = trace.jobs.last().map_or(all.end, |job| job.submit);
        let period =
            wanted.from.map_or(busy.start, |_| all.start)..wanted.until.map_or(busy.end, |until| until.min(last));
        let length =
            Some(period.end - period.start).filter(|&length| length >= Seconds::DAY * 2).ok_or_else(too_little)?;
        let (fit, recorded) = (Fit::of(trace, &period).ok_or_else(too_little)?, Shape::of(trace, &period));
        if recorded.gpus_of_load == 0.0 {
            return Err(
                file.problem("no job in it asks for a GPU", "name the column that counts them, with --map gpus=COLUMN")
            );
        }
        let text = fitted::scenario(&fit, length, recorded.gpus_of_load);
        // Through the file's own text, so that the comparison is of what the user gets.
        let scenario =
            Scenario { seed, ..load(&Sources { scenario_text: Some(&text), ..Sources::default() })?.scenario };
        let draw = |run| {
            let too_large =
                |_| file.problem("its model gives too many jobs", "fit a shorter period, with --from and --until");
            let whole_days = Seconds::DAY * (length.0 as f64 / Seconds::DAY.0 as f64).round() as i64;
            Ok(Shape::of(
                &plan_for(&scenario, run).map_err(too_large)?.trace,
                &(SimTime::default()..SimTime::default() + whole_days),
            ))
        };
        let drawn = (0..SEEDS).into_par_iter().map(draw).collect::<Result<_>>()?;
        Ok(Self { scenario: text, period, recorded, drawn })
    }
}
