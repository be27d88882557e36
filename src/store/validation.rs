//! The table in which `validate` sets recorded and simulated starts side by side.

use std::io;

use super::results::node_names;
use crate::analysis::Agreement;
use crate::io::{Cell, Sheet, write_table};
use crate::model::{Recording, Run};

/// `adjusted` is the replay with what the recording shows.
pub fn comparison(
    run: Run,
    recording: &Recording,
    [plain, adjusted]: [Option<&Agreement>; 2],
    sheet: &mut dyn Sheet,
) -> io::Result<()> {
    let Run { site, trace, ledger } = run;
    let holdings = |job| ledger.last_attempt(job).map_or(&[][..], |attempt| ledger.holdings_of(attempt));
    write_table(
        sheet,
        recording.jobs.entries(),
        &[
            ("id", &|&(job, _)| Cell::text(trace.id_of(job))),
            ("name", &|&(job, _)| Cell::text(trace.name_of(job))),
            ("user", &|&(job, _)| Cell::text(&trace.users[trace.jobs[job].ask.user])),
            ("account", &|&(job, _)| Cell::text(run.account_of(job))),
            ("submit", &|&(job, _)| Cell::time(trace.jobs[job].submit)),
            ("eligible", &|(_, recorded)| Cell::time(recorded.eligible)),
            ("recorded_start", &|(_, recorded)| Cell::time(recorded.start)),
            ("simulated_start", &|&(job, _)| Cell::time(plain.and_then(|plain| plain.starts[job]))),
            ("adjusted_start", &|&(job, _)| Cell::time(adjusted.and_then(|adjusted| adjusted.starts[job]))),
            ("recorded_nodes", &|(_, recorded)| {
                Cell::text(recorded.nodes.map_or("", |list| &recording.node_lists[list]))
            }),
            ("simulated_nodes", &|&(job, _)| Cell::text(node_names(&site.cluster, holdings(job)))),
        ],
    )
}
