//! Figures for people and for scripts: the terminal summary, one HTML page, and JSON.

mod causes;
mod charts;
pub mod check;
mod costs;
mod device_map;
pub mod explain;
mod findings;
pub mod fit;
pub mod forecast;
mod grid;
mod json;
pub mod layout;
mod layouts;
pub mod live;
mod page;
pub mod pending_story;
mod plots;
mod promises;
mod quotas;
mod recorded;
mod recorded_story;
mod speeds;
pub mod stored_story;
pub mod studies;
mod tables;
mod terminal;
mod time_axis;
mod units;
pub mod validate;

pub use self::findings::rows_used;
pub use self::json::summary_json;
pub use self::page::page;
pub use self::terminal::summary;
use self::time_axis::TimeAxis;
pub use self::units::{counted, duration};
use crate::analysis::{LiveFigures, RecordedFigures};
use crate::base::Seconds;
use crate::model::Run;
use crate::scenario::Input;
use crate::study::layouts::LayoutTrial;
use crate::study::runs::Runs;

/// What was asked, and what came of it.
#[derive(Clone, Copy)]
pub struct Results<'a> {
    pub input: &'a Input,
    pub runs: &'a Runs,
    /// If the one run was live.
    pub live: Option<&'a LiveFigures<'a>>,
    /// If the scenario has `try_layouts`.
    pub layouts: Option<&'a LayoutTrial>,
    /// If the run replays a record of what really happened.
    pub recorded: Option<&'a RecordedFigures<'a>>,
}

impl<'a> Results<'a> {
    pub fn of(input: &'a Input, runs: &'a Runs) -> Self {
        Self { input, runs, live: None, layouts: None, recorded: None }
    }

    fn time_axis(self, bin: Seconds) -> TimeAxis {
        TimeAxis { start: self.runs.window.start, bin, dates: self.input.dates }
    }

    pub fn first_run(self) -> Run<'a> {
        Run { site: &self.input.scenario.site, trace: &self.runs.trace, ledger: &self.runs.ledger }
    }
}
