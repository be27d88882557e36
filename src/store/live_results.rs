//! The tables that a live run adds to its folder. docs/live.md describes their columns.

use std::io;

use super::results::{push_devices, time};
use crate::io::{Cell, Sheet};
use crate::model::{LiveRecord, Run};

pub fn samples(record: &LiveRecord, sheet: &mut dyn Sheet) -> io::Result<()> {
    sheet.header(&[
        "time",
        "wall_seconds",
        "uuid",
        "memory_used_mib",
        "utilisation_percent",
        "card_watts",
        "card_joules",
    ])?;
    record.samples.iter().try_for_each(|sample| {
        sheet.row(&[
            time(Some(sample.time)),
            Cell::Real(Some(sample.wall_seconds)),
            Cell::Text(&record.devices[sample.device].uuid),
            Cell::Whole(sample.reading.memory_used_mib.map(|mib| mib as i64)),
            Cell::Whole(sample.reading.utilisation_percent.map(i64::from)),
            Cell::Real(sample.reading.card_watts),
            Cell::Real(sample.reading.card_joules),
        ])
    })
}

pub fn comparison(Run { site, trace, ledger }: Run, record: &LiveRecord, sheet: &mut dyn Sheet) -> io::Result<()> {
    let sides =
        ["live", "simulated"].map(|side| ["outcome", "start", "end", "gpus"].map(|what| format!("{side}_{what}")));
    sheet.header(
        &["id", "name"]
            .into_iter()
            .chain(sides.iter().flatten().map(String::as_str))
            .chain(["overhead_seconds"])
            .collect::<Vec<_>>(),
    )?;
    for job in ledger.jobs.ids() {
        let sides = [ledger, &record.simulated].map(|ledger| {
            let (attempt, mut gpus) = (ledger.last_attempt(job), String::new());
            attempt.inspect(|attempt| push_devices(&mut gpus, &site.cluster, ledger.holdings_of(attempt)));
            (ledger.jobs[job].outcome, attempt, gpus)
        });
        let cells = sides.iter().flat_map(|(outcome, attempt, gpus)| {
            [
                Cell::Text(outcome.name()),
                time(attempt.map(|own| own.start)),
                time(attempt.map(|own| own.end)),
                Cell::Text(gpus),
            ]
        });
        let id = trace.id_of(job);
        let mut row = vec![Cell::Text(&id), Cell::Text(trace.name_of(job))];
        cells.for_each(|cell| row.push(cell));
        row.push(Cell::Real(record.overheads.get(&job).copied()));
        sheet.row(&row)?;
    }
    Ok(())
}
