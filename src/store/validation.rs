//! What `validate` reads beyond a run's input, and what it writes.

use std::io;

use super::results::time;
use crate::analysis::Agreement;
use crate::io::{Cell, Sheet};
use crate::model::{Recording, Run};

/// `adjusted` is the replay with what the recording shows.
pub fn comparison(
    run: Run,
    recording: &Recording,
    [plain, adjusted]: [Option<&Agreement>; 2],
    sheet: &mut dyn Sheet,
) -> io::Result<()> {
    let Run { site, trace, ledger } = run;
    sheet.header(&[
        "id",
        "name",
        "user",
        "account",
        "submit",
        "eligible",
        "recorded_start",
        "simulated_start",
        "adjusted_start",
        "recorded_nodes",
        "simulated_nodes",
    ])?;
    for (job, recorded) in recording.jobs.entries() {
        let held = ledger.last_attempt(job).map_or(&[][..], |attempt| ledger.holdings_of(attempt));
        let nodes: Vec<_> = held.iter().map(|held| site.cluster.nodes[held.node].name.as_str()).collect();
        sheet.row(&[
            Cell::Text(&trace.id_of(job)),
            Cell::Text(trace.name_of(job)),
            Cell::Text(&trace.users[trace.jobs[job].ask.user]),
            Cell::Text(run.account_of(job)),
            time(Some(trace.jobs[job].submit)),
            time(Some(recorded.eligible)),
            time(recorded.start),
            time(plain.and_then(|plain| plain.starts[job])),
            time(adjusted.and_then(|adjusted| adjusted.starts[job])),
            Cell::Text(recorded.nodes.map_or("", |list| &recording.node_lists[list])),
            Cell::Text(&nodes.join(",")),
        ])?;
    }
    Ok(())
}
