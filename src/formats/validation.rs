//! What `validate` reads beyond a run's input, and what it writes.

use std::io;

use super::results::time;
use super::settings::{Setting, Value};
use super::sheet::{Cell, Sheet};
use super::{Origin, hostlist};
use crate::analysis::{Agreement, Evidence, Measure};
use crate::model::{Cluster, IdVec, NodeId, NodeListId, Recording, Run, SimTime, Site};

/// Without the nodes that the cluster no longer has.
pub fn recorded_nodes(recording: &Recording, cluster: &Cluster) -> IdVec<NodeListId, Vec<NodeId>> {
    recording.node_lists.map(|list| {
        hostlist::expand(list).unwrap_or_default().iter().filter_map(|name| cluster.node_named(name)).collect()
    })
}

/// Settings that join those of the files, where a list is added to and not replaced.
pub struct Additions(pub(super) Vec<Setting>);

impl Additions {
    /// `None` if the evidence adds nothing.
    pub fn of(evidence: &Evidence, site: &Site) -> Option<Self> {
        let origin = Origin::named("the recording");
        let table = |pairs: &[(&str, &str)]| {
            Setting::table("", pairs.iter().map(|(key, text)| Setting::text(key, text, &origin)).collect(), &origin)
        };
        let date = |time: SimTime| super::Dates::default().write(time.0, "%Y-%m-%dT%H:%M:%SZ");
        let outages = evidence.absences.iter().map(|absence| {
            let names: Vec<_> = absence.nodes.iter().map(|&node| site.cluster.nodes[node].name.as_str()).collect();
            table(&[
                ("nodes", &names.join(",")),
                ("from", &date(absence.during.start)),
                ("until", &date(absence.during.end)),
                ("state", "drain"),
            ])
        });
        let caps = evidence.caps.iter().map(|cap| match cap.measure {
            Measure::Jobs => table(&[("user", &cap.user), ("GrpJobs", &cap.most.to_string())]),
            Measure::Gpus => table(&[("user", &cap.user), ("GrpTRES", &format!("gres/gpu={}", cap.most))]),
        });
        let exceptions = evidence.exceptions.iter().map(|id| Setting::text("", id, &origin));
        let lists =
            [("outage", outages.collect::<Vec<_>>()), ("cap", caps.collect()), ("exempt_jobs", exceptions.collect())]
                .into_iter()
                .filter(|(_, list)| !list.is_empty());
        let settings: Vec<_> = lists.map(|(key, list)| Setting::new(key, Value::List(list), &origin)).collect();
        (!settings.is_empty()).then_some(Self(settings))
    }

    pub(super) fn add_to(&self, tree: &mut Setting) {
        for list in &self.0 {
            let earlier = tree.get(&list.key).into_iter().flat_map(Setting::items);
            tree.put(Setting::new(
                &list.key,
                Value::List(earlier.chain(list.items()).cloned().collect()),
                &list.origin,
            ));
        }
    }
}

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
