//! A replay, set beside what was recorded.

use std::ops::Range;

use crate::analysis::{Agreement, Evidence};
use crate::base::SimTime;
use crate::engine::{self, Options, SimulatedWorld};
use crate::formats;
use crate::model::{Ledger, Recording, Run, Trace};
use crate::scenario::Input;
use crate::sched::interface::Mode;

pub struct Replay {
    pub ledger: Ledger,
    pub window: Range<SimTime>,
    pub agreement: Agreement,
}

pub fn replay(input: &Input, trace: &Trace, recording: &Recording, reference: bool) -> Replay {
    let site = &input.scenario.site;
    // A table from before the replay, or one that its usage was worked back from, would agree for nothing.
    let source = site.past_usage.as_ref().and_then(|past| past.worked_back_from);
    let is_later = |time: SimTime| time > recording.warm_start.unwrap_or(trace.clock.start) && Some(time) != source;
    let shares =
        input.recorded_shares.iter().filter(|table| table.time.is_some_and(is_later)).max_by_key(|table| table.time);
    let snapshots_at: Vec<_> = shares.and_then(|table| table.time).into_iter().collect();
    let options = Options {
        mode: Mode { reference, reasons: true, ..Mode::default() },
        snapshots_at: &snapshots_at,
        ..Options::default()
    };
    let ledger = engine::run(site, trace, &mut SimulatedWorld::new(site, trace), options);
    let window = input.scenario.period.of_replay(trace, ledger.span.end.max(recording.ends));
    let agreement = Agreement::of(Run { site, trace, ledger: &ledger }, recording, &window, shares);
    Replay { ledger, window, agreement }
}

impl Replay {
    /// Where starts agree, there is nothing left to explain. The evidence is of Slurm's limits and nodes.
    pub fn evidence(&self, run: Run, recording: &Recording) -> Option<Evidence> {
        let nodes = || formats::recorded_nodes(recording, &run.site.cluster);
        (!self.agreement.verdict.single_jobs && run.site.kueue.is_none())
            .then(|| Evidence::of(run, recording, &nodes(), &self.window))
    }
}
