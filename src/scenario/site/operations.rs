//! Maintenance windows, random failures, checkpoints, and the policy on idle jobs.

use super::calendar::time;
use super::node_names::NodeNames;
use crate::base::{Clock, Result, Seconds};
use crate::io::Dates;
use crate::model::{Failures, Maintenance, OutageKind, Reservation, SchedulerKind, Site};
use crate::settings::tree::Fields;
use crate::settings::values::{positive_span, span_of_at_least};

/// Under Slurm a window is also a reservation, so that no job starts which would run into it.
pub(super) fn add(
    top: &mut Fields,
    site: &mut Site,
    names: &NodeNames,
    clock: (Clock, Dates),
    seed: u64,
) -> Result<()> {
    let (cluster, is_planned) = (&site.cluster, site.policy.scheduler == SchedulerKind::Slurm);
    let nodes = |fields: &mut Fields| -> Result<_> {
        Ok(fields.parse("nodes", |text| names.nodes(cluster, text))?.unwrap_or_else(|| cluster.nodes_where(|_| true)))
    };
    let an_hour_or_more = |text: &str| span_of_at_least(text, Seconds::HOUR);
    for (number, setting) in (1..).zip(top.list("maintenance")?) {
        let mut fields = Fields::of(setting)?;
        let (from, lasts) = (
            fields.require("from", "\"4w\"", |text| time(text, clock))?,
            fields.require("lasts", "\"8h\"", positive_span)?,
        );
        let window = Maintenance {
            nodes: nodes(&mut fields)?,
            first: from..from + lasts,
            every: fields.parse("every", an_hour_or_more)?,
            kind: if is_planned { OutageKind::Drain } else { OutageKind::Down },
        };
        fields.finish()?;
        if window.every.is_some_and(|every| every <= lasts) {
            return Err(setting.problem("it must end before it repeats", "make `lasts` shorter than `every`"));
        }
        let reservation =
            Reservation::closed(format!("maintenance-{number}"), window.nodes.clone(), window.first.clone());
        site.reservations.push(Reservation { repeats_every: window.every, ..reservation });
        site.operations.maintenance.push(window);
    }
    if let Some(setting) = top.get("failures") {
        let mut fields = Fields::of(setting)?;
        site.operations.failures = Some(Failures {
            nodes: nodes(&mut fields)?,
            mean_uptime: fields.require("every", "\"1y\"", an_hour_or_more)?,
            mean_repair: fields.parse("repair", positive_span)?.unwrap_or(Seconds::DAY),
            seed,
        });
        fields.finish()?;
    }
    site.operations.checkpoint_every = top.parse("checkpoint_every", positive_span)?;
    site.operations.end_idle_after = top.parse("end_idle_after", positive_span)?;
    Ok(())
}
