//! What a Slurm folder says of the past: reservations, nodes that were out of service, and `sshare`.

use std::io::Cursor;
use std::path::{Path, PathBuf};

use rustc_hash::{FxHashMap, FxHashSet};

use super::record::Record;
use super::scontrol;
use crate::base::{IdVec, NodeId, NodeListId, NodeSet, Origin, ParseError, Result, Seconds, SimTime, UserId};
use crate::formats::hostlist;
use crate::io::table::{Header, Source};
use crate::io::{Dates, text};
use crate::model::{
    Access, Cluster, Directory, Outage, OutageKind, RecordedShare, RecordedShares, Recording, Reservation, Site, Trace,
};
use crate::settings::Notes;
use crate::settings::values;

pub const FILES: [&str; 5] = ["sshare.txt", "events.txt", "reservations.txt", "past-reservations.txt", "snapshot.json"];

pub fn is_in(folder: &Path) -> bool {
    FILES.iter().any(|name| folder.join(name).is_file())
}

/// The rows of a table from sacctmgr, under its titles.
fn table(path: &Path, needed: &str, export: &str, notes: &mut Notes) -> Result<Vec<Record>> {
    if !path.is_file() {
        return Ok(Vec::new());
    }
    let (source, mut records) = (Source::open(path, text::LARGEST_SETTINGS_FILE, &mut notes.files)?, Vec::new());
    let file = source.origin.clone();
    if source.head.trim_ascii().is_empty() {
        return Ok(records);
    }
    let header = source.find_header(|header| header.column(&[needed]).is_some());
    let header =
        header.ok_or_else(|| file.line(1).problem("it lacks its header", format!("export it with: {export}")))?;
    source.for_each_row(&header, |line, row| {
        let pairs = header.names.iter().cloned().zip(row.iter().map(String::from)).collect();
        records.push(Record { pairs, origin: file.line(line) });
        Ok(())
    })?;
    Ok(records)
}

/// Its nodes, of which some may since have been retired, and its period.
fn extent(record: &Record, cluster: &Cluster, dates: Dates) -> Result<(NodeSet, std::ops::Range<SimTime>)> {
    let first =
        |keys: &[&str]| keys.iter().find_map(|key| record.get(key)).filter(|text| !["Unknown", "None"].contains(text));
    let dates =
        dates.as_evident_in(&record.pairs.iter().map(|(_, value)| value.as_str()).collect::<Vec<_>>().join(" "));
    let read = || {
        let names = hostlist::expand(first(&["Nodes", "NodeName", "NodeNames"]).unwrap_or_default())?;
        let missing = || ParseError::new("it has no start time", "export it again with gresim snapshot");
        let start = dates.instant(first(&["StartTime", "TimeStart", "Start"]).ok_or_else(missing)?)?;
        let end = first(&["EndTime", "TimeEnd", "End"]).map(|end| dates.instant_after(end, start)).transpose()?;
        let nodes = NodeSet::of(cluster.nodes.len(), names.iter().filter_map(|name| cluster.node_named(name)));
        Ok((nodes, SimTime(start)..end.map_or(SimTime::NEVER, SimTime)))
    };
    read().map_err(|fault: ParseError| fault.at(&record.origin))
}

/// Slurm logs an event whenever power saving turns a node off, though a job can wake it. Its state is then `IDLE~`, or
/// has another of power saving's marks. A node that is also drained or down says so in place of `IDLE`.
fn is_only_asleep(event: &Record) -> bool {
    let state = event.get("State").unwrap_or_default().to_uppercase();
    let is_powered_down = state.ends_with(['~', '%', '#', '!']) || state.contains("POW");
    let is_closed =
        state.split('+').any(|word| ["DOWN", "DRAIN", "DRNG", "FAIL"].iter().any(|closed| word.starts_with(closed)));
    is_powered_down && !is_closed
}

/// The recorded starts on each of these nodes, in order.
fn starts_on(nodes: &NodeSet, trace: &Trace, cluster: &Cluster) -> IdVec<NodeId, Vec<SimTime>> {
    let mut starts = cluster.nodes.map(|_| Vec::new());
    if let Some(recording) = trace.recording.as_ref().filter(|_| nodes.len() > 0) {
        let lists = recorded_nodes(recording, cluster);
        for (start, list) in recording.jobs.iter().filter_map(|job| job.start.zip(job.nodes)) {
            lists[list].iter().filter(|&&node| nodes.contains(node)).for_each(|&node| starts[node].push(start));
        }
    }
    starts.iter_mut().for_each(|starts| starts.sort_unstable());
    starts
}

/// Every outage is a drain, because the jobs that it killed are already cut short in the trace. An event whose end never
/// reached the database ends when a job next started on its node.
pub fn add_outages(folder: &Path, site: &mut Site, trace: &Trace, dates: Dates, notes: &mut Notes) -> Result<()> {
    let export = "sacctmgr -P show event event=node start=START format=NodeName,Start,End,State";
    let records = table(&folder.join("events.txt"), "nodename", export, notes)?;
    let events = records.iter().filter(|event| !is_only_asleep(event)).map(|event| extent(event, &site.cluster, dates));
    let (mut events, mut all_nodes) = (events.collect::<Result<Vec<_>>>()?, site.cluster.no_nodes());
    if let Some(until) = trace.known_until() {
        events.retain(|(_, during)| during.start <= until);
        events.iter_mut().filter(|(_, during)| during.end > until).for_each(|(_, during)| during.end = SimTime::NEVER);
    }
    events.iter().for_each(|(nodes, _)| all_nodes.add_all(nodes));
    let starts = starts_on(&all_nodes, trace, &site.cluster);
    for (node, during) in events.iter().flat_map(|(nodes, during)| nodes.iter().map(move |node| (node, during))) {
        let next_start = starts[node].get(starts[node].partition_point(|&start| start <= during.start));
        let during = during.start..next_start.map_or(during.end, |&start| start.min(during.end));
        if during.end > during.start.max(trace.clock.start) {
            let nodes = NodeSet::of(site.cluster.nodes.len(), [node]);
            site.outages.push(Outage { nodes, during, kind: OutageKind::Drain });
        }
    }
    Ok(())
}

/// The database does not say by name who could use a reservation, but Slurm let in every job that ran in it.
pub fn add_reservations(folder: &Path, site: &mut Site, trace: &Trace, dates: Dates, notes: &mut Notes) -> Result<()> {
    let export = "sacctmgr -P show reservation start=START format=Name,Start,End,NodeNames,Flags,TRES";
    let mut records = table(&folder.join("past-reservations.txt"), "name", export, notes)?;
    let current = folder.join("reservations.txt");
    if current.is_file() && text::read(&current, &mut notes.files)?.trim_start().starts_with("ReservationName=") {
        records.extend(scontrol::records(&current, "ReservationName", notes)?);
    }
    let mut users = FxHashMap::<&str, FxHashSet<UserId>>::default();
    for job in trace.jobs.iter().filter(|_| !records.is_empty()) {
        trace.requests[job.ask.request]
            .reservation
            .as_ref()
            .inspect(|name| _ = users.entry(name).or_default().insert(job.ask.user));
    }
    let mut found = Vec::<Reservation>::new();
    for record in &records {
        let name = record.get("ReservationName").or(record.get("Name")).unwrap_or_default();
        let (nodes, during) = extent(record, &site.cluster, dates)?;
        // The database does not say when a reservation was announced.
        if trace.known_until().is_some_and(|until| during.start > until) {
            continue;
        }
        let has_flag = |flag| values::list(record.get("Flags").unwrap_or_default()).any(|listed| listed == flag);
        let cpus = values::list(record.get("TRES").unwrap_or_default())
            .find_map(|item| values::gres_count(item.strip_prefix("cpu=")?).ok());
        let all_cpus: u64 = nodes.iter().map(|node| u64::from(site.cluster.nodes[node].cpus())).sum();
        if cpus.is_some_and(|cpus| cpus * 2 < all_cpus) || has_flag("TIME_FLOAT") {
            let cause = "reservations that float or hold only some cores are left out, so waits may come out shorter";
            notes.warn(record.origin.problem(cause, "allow for this when you read the result"));
        } else if nodes.len() > 0
            && during.end > during.start.max(trace.clock.start)
            && site.reservations.iter().all(|reservation| reservation.name != name)
        {
            let periods = [("HOURLY", Seconds::HOUR), ("DAILY", Seconds::DAY), ("WEEKLY", Seconds::WEEK)];
            let period = periods.into_iter().find_map(|(flag, period)| has_flag(flag).then_some(period));
            let names = users.get(name).into_iter().flatten().map(|&user| trace.users[user].clone());
            found.push(Reservation {
                name: name.into(),
                nodes,
                first: during.start..during.end.min(during.start + Seconds::LONGEST),
                // Only one that still exists goes on repeating.
                repeats_every: period
                    .filter(|&period| record.get("ReservationName").is_some() && during.end - during.start <= period),
                users: Access::Only(names.collect()),
                accounts: Access::All,
                flexible: has_flag("FLEX"),
                only_in: None,
                magnetic: false,
                floats_ahead: None,
                // Its jobs did run in it, whatever else was reserved.
                is_maintenance: true,
                overlaps: true,
                created: SimTime::LONG_AGO,
                parts: Vec::new(),
            });
        }
    }
    merge(found).into_iter().for_each(|reservation| _ = site.reservations.push(reservation));
    Ok(())
}

/// The database starts a new row at each change and each repeat, and the controller has the latest state again.
fn merge(mut all: Vec<Reservation>) -> Vec<Reservation> {
    all.sort_by(|a, b| (&a.name, a.first.start).cmp(&(&b.name, b.first.start)));
    let mut merged = Vec::<Reservation>::new();
    for mut later in all {
        while let Some(earlier) = merged.pop_if(|earlier| {
            earlier.name == later.name && (later.repeats_every.is_some() || earlier.first.end >= later.first.start)
        }) {
            later.first = match later.repeats_every {
                Some(period) => {
                    let start = earlier.first.start.floor(later.first.start, period);
                    start..start + (later.first.end - later.first.start)
                }
                None => earlier.first.start..later.first.end.max(earlier.first.end),
            };
        }
        merged.push(later);
    }
    merged
}

/// One table, or several, each under `# taken TIME` or `# offset SECONDS`. An offset counts from the start of the run.
pub fn shares(
    folder: &Path,
    site: &Site,
    trace: Option<&Trace>,
    dates: Dates,
    notes: &mut Notes,
) -> Result<Vec<RecordedShares>> {
    let path = folder.join("sshare.txt");
    if !path.is_file() {
        return Ok(Vec::new());
    }
    let (text, file, directory) =
        (text::read(&path, &mut notes.files)?, Origin::file(&path), Directory::new(&site.accounts));
    let (lines, recorded) =
        ((1..).zip(text.lines()).collect::<Vec<(u64, _)>>(), trace.filter(|trace| trace.recording.is_some()));
    let mut tables = Vec::new();
    for block in lines.chunk_by(|_, (_, next)| !next.starts_with('#')) {
        let (title, origin) = (block[0].1, file.line(block[0].0));
        let time = match (title.strip_prefix("# taken "), title.strip_prefix("# offset "), recorded) {
            _ if block.iter().all(|(_, line)| line.starts_with('#') || line.trim().is_empty()) => continue,
            (Some(time), ..) => Some(dates.instant(time.trim()).map(SimTime)),
            (_, Some(offset), Some(trace)) => Some(values::seconds(offset).map(|offset| trace.clock.start + offset)),
            (_, Some(_), None) => continue,
            _ => None,
        };
        let body: String = block.iter().flat_map(|(_, line)| [line, "\n"]).collect();
        let source = Source::new(file.clone(), Box::new(Cursor::new(body)))?;
        let columns = |header: &Header| {
            Some([header.column(&["account"])?, header.column(&["user"])?, header.column(&["rawusage"])?])
        };
        let header = source.find_header(|header| columns(header).is_some());
        let lacking =
            || origin.problem("usage needs the columns Account, User and RawUsage", "export it with: sshare -a -l -P");
        let (header, [account, user, usage]) =
            header.and_then(|header| Some((header.clone(), columns(&header)?))).ok_or_else(lacking)?;
        let (factor, partition, mut rows) = (header.column(&["fairshare"]), header.column(&["partition"]), Vec::new());
        let read = source.for_each_row(&header, |_, row| {
            let cell = |column: usize| row.get(column).unwrap_or_default();
            let partition = partition.and_then(|column| site.partition_named(cell(column)));
            if let Some(association) = directory.find(cell(user), Some(cell(account)), partition) {
                let usage = values::real(cell(usage), 0.0..=1e20).map_err(|fault| fault.within("RawUsage"))?;
                rows.push(RecordedShare {
                    association,
                    usage,
                    factor: factor.and_then(|column| values::real(&cell(column).replace(',', "."), 0.0..=1.0).ok()),
                });
            }
            Ok(())
        });
        read.map_err(|problem| problem.fault.at(&file.line(problem.origin.line_number() + block[0].0 - 1)))?;
        tables.push(RecordedShares { time: time.transpose().map_err(|fault| fault.at(&origin))?, rows });
    }
    Ok(tables)
}

/// The folder's `snapshot.json`, if it has one.
fn about_snapshot(folder: &Path, notes: &mut Notes) -> Result<Option<(serde_json::Value, Origin)>> {
    let path = folder.join("snapshot.json");
    if !path.is_file() {
        return Ok(None);
    }
    let file = Origin::file(&path);
    let json: serde_json::Value = serde_json::from_str(&text::read(&path, &mut notes.files)?)
        .map_err(|error| file.problem(format!("this is not valid JSON: {error}"), "take the snapshot again"))?;
    values::check_format(&json["format"].to_string(), 1).map_err(|fault| fault.at(&file))?;
    Ok(Some((json, file)))
}

/// When the period that a snapshot was taken for begins.
pub fn snapshot_start(folder: &Path, notes: &mut Notes) -> Result<Option<SimTime>> {
    let start = |(json, file): (serde_json::Value, Origin)| {
        Dates::UTC.instant(json["from"].as_str().unwrap_or_default()).map(SimTime).map_err(|fault| fault.at(&file))
    };
    about_snapshot(folder, notes)?.map(start).transpose()
}

/// When a snapshot's queue was read, and its file.
pub fn queue(folder: &Path, notes: &mut Notes) -> Result<Option<(SimTime, PathBuf)>> {
    let path = folder.join("queue.txt");
    let Some((json, file)) = about_snapshot(folder, notes)?.filter(|_| path.is_file()) else { return Ok(None) };
    let taken = Dates::UTC.instant(json["queue_taken"].as_str().unwrap_or_default());
    Ok(Some((SimTime(taken.map_err(|fault| fault.within("queue_taken").at(&file))?), path)))
}

/// Whether the folder holds a snapshot that lacks nothing.
pub fn has_complete_snapshot(folder: &Path) -> bool {
    about_snapshot(folder, &mut Notes::default())
        .is_ok_and(|about| about.is_some_and(|(json, _)| json["complete"] != false))
}

pub fn warn_if_incomplete(folder: &Path, notes: &mut Notes) -> Result<()> {
    if let Some((_, file)) = about_snapshot(folder, notes)?.filter(|(json, _)| json["complete"] == false) {
        let cause = "this snapshot is incomplete, so results from it do not describe the whole cluster";
        notes.warn(file.problem(cause, "take it again without --allow-incomplete, as an operator"));
    }
    Ok(())
}

/// Without the nodes that the cluster no longer has.
pub fn recorded_nodes(recording: &Recording, cluster: &Cluster) -> IdVec<NodeListId, Vec<NodeId>> {
    recording.node_lists.map(|list| {
        hostlist::expand(list).unwrap_or_default().iter().filter_map(|name| cluster.node_named(name)).collect()
    })
}
