//! Tells whoever waits for a study how far it is. A search cannot know how many runs it will take, so it promises no end.

use std::io::IsTerminal;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

use crate::cli::output::complain;
use crate::study::bench::Progress;

const QUIET_START: Duration = Duration::from_millis(400);
/// A pipe or a log gets one line this often.
const SECONDS_BETWEEN_LINES: u64 = 10;

pub struct Meter {
    bar: ProgressBar,
    expected: Option<usize>,
    lines_due: AtomicU64,
}

impl Meter {
    pub fn new(expected: Option<usize>) -> Self {
        let template = if expected.is_some() {
            "{bar:40} {human_pos} of about {human_len} runs, {eta} left"
        } else {
            "{spinner} {human_pos} runs in {elapsed}{msg}"
        };
        let style = ProgressStyle::with_template(template).unwrap_or(ProgressStyle::default_bar());
        Self { bar: ProgressBar::hidden().with_style(style), expected, lines_due: AtomicU64::new(0) }
    }

    pub fn show(&self, Progress { done, asked, stage }: &Progress) {
        let (elapsed, all) = (self.bar.elapsed(), self.expected.map(|expected| expected.max(*asked)));
        let stage = if stage.is_empty() { String::new() } else { format!(": {stage}") };
        if std::io::stderr().is_terminal() {
            if self.bar.is_hidden() && elapsed > QUIET_START {
                self.bar.set_draw_target(ProgressDrawTarget::stderr());
            }
            self.bar.set_length(all.unwrap_or(*asked) as u64);
            self.bar.set_position(*done as u64);
            self.bar.set_message(stage);
            return;
        }
        let due = elapsed.as_secs() / SECONDS_BETWEEN_LINES;
        if self.lines_due.fetch_max(due, Ordering::Relaxed) < due {
            let of_all = all.map(|all| format!(" of about {all}")).unwrap_or_default();
            complain(&format!("{done}{of_all} runs in {} s{stage}", elapsed.as_secs()));
        }
    }

    pub fn finish(&self) {
        self.bar.finish_and_clear();
    }
}
