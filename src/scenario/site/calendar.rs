//! Reservations, with the keys of `scontrol create reservation`, and outages.

use super::node_names::NodeNames;
use super::reserved_parts::Amounts;
use crate::base::{Clock, IdVec, NodeSet, ParseError, Parsed, ReservationId, Result, Seconds, SimTime};
use crate::formats::slurm::keys;
use crate::io::Dates;
use crate::model::{Access, Cluster, Outage, OutageKind, Reservation, Site};
use crate::settings::Notes;
use crate::settings::tree::{Fields, Setting};
use crate::settings::values::{self, word};

/// A date, or a span from the start of the run.
pub(super) fn time(text: &str, (clock, dates): (Clock, Dates)) -> Parsed<SimTime> {
    let is_date = text.matches(['-', '/']).count() >= 2;
    if is_date { Ok(clock.epoch + Seconds(dates.instant(text)?)) } else { Ok(clock.start + values::span(text)?) }
}

/// A list whose entries all start with `-` names those who are kept out.
fn access(text: &str) -> Parsed<Access> {
    let names = values::list(text).map(|name| name.trim_start_matches('-').to_owned()).collect();
    Ok(if text.starts_with('-') { Access::Except(names) } else { Access::Only(names) })
}

pub(super) fn reservations(
    section: &[Setting],
    site: &Site,
    names: &NodeNames,
    clock: (Clock, Dates),
    notes: &mut Notes,
) -> Result<IdVec<ReservationId, Reservation>> {
    let mut reservations = IdVec::<_, Reservation>::default();
    for setting in section {
        let mut fields = Fields::of(setting)?;
        fields.ignore(&["Comment"]);
        let start = fields.require("StartTime", "\"2d\"", |text| time(text, clock))?;
        let end = match fields.parse("Duration", values::slurm_minutes)? {
            Some(length) => start + length.min(Seconds::YEAR),
            None => fields.require("EndTime", "\"3d\"", |text| time(text, clock))?,
        };
        let flags_setting = fields.get("Flags");
        let flags = fields
            .parse("Flags", |text| values::list(text).map(|flag| word(flag, &FLAGS)).collect::<Parsed<Vec<_>>>())?
            .unwrap_or_default();
        let repeats_every =
            flags.iter().find_map(|flag| if let Flag::Every(period) = flag { Some(*period) } else { None });
        if end <= start || repeats_every.is_some_and(|period| end - start > period) {
            return Err(
                setting.problem("it must end after it starts, and before it repeats", "check StartTime and EndTime")
            );
        }
        let unmodelled = fields.any(&["Licenses", "BurstBuffer", "Groups", "MaxStartDelay"]);
        for setting in unmodelled.into_iter().chain(flags_setting.filter(|_| flags.contains(&Flag::Unsupported))) {
            let what = format!("{}={}", setting.key, setting.as_text()?);
            keys::unsupported(
                setting,
                &what,
                "its nodes, cores and GPUs are reserved, at the times given, for the Users and Accounts given",
                notes,
            );
        }
        let amounts = Amounts::of(&mut fields, notes)?;
        let is_counted = amounts.nodes.is_some() || amounts.is_partial();
        let mut nodes = reserved_nodes(&mut fields, site, names, is_counted)?;
        if let Some(wanted) = amounts.nodes {
            let overlapping = reservations.iter().filter(|other| other.first.start < end && start < other.first.end);
            overlapping.for_each(|other| nodes.remove_all(&other.nodes));
            nodes = NodeSet::of(site.cluster.nodes.len(), nodes.iter().take(wanted as usize));
        }
        let is_spread = amounts.nodes.is_some() || setting.get("Nodes").is_some();
        let taken = reservations.iter().filter(|other| other.first.start < end && start < other.first.end);
        let taken: Vec<_> = taken.flat_map(|other| other.parts.iter().copied()).collect();
        let parts =
            amounts.parts(&site.cluster, &nodes, is_spread, &taken).map_err(|fault| fault.at(&setting.origin))?;
        if !parts.is_empty() {
            nodes = NodeSet::of(site.cluster.nodes.len(), parts.iter().map(|part| part.node));
        }
        reservations.push(Reservation {
            name: setting.key.clone(),
            nodes,
            parts,
            is_maintenance: flags.contains(&Flag::Maintenance),
            overlaps: flags.contains(&Flag::Overlap),
            created: fields.parse("created", |text| time(text, clock))?.unwrap_or(SimTime::LONG_AGO),
            first: start..end,
            repeats_every,
            only_in: None,
            users: fields.parse_any(&["Users", "User"], access)?.unwrap_or_default(),
            accounts: fields.parse_any(&["Accounts", "Account"], access)?.unwrap_or_default(),
            flexible: flags.contains(&Flag::Flex),
            magnetic: flags.contains(&Flag::Magnetic),
            floats_ahead: flags.contains(&Flag::TimeFloat).then(|| start - clock.0.start),
        });
        fields.finish()?;
    }
    Ok(reservations)
}

/// The nodes listed, or else those of the partition from which `NodeCnt` takes the first.
fn reserved_nodes(fields: &mut Fields, site: &Site, names: &NodeNames, is_counted: bool) -> Result<NodeSet> {
    let cluster = &site.cluster;
    let unknown = |name: &str| {
        ParseError::unknown("partition", name, site.partitions.iter().map(|partition| partition.name.as_str()))
    };
    let partition = fields
        .parse_any(&["PartitionName", "Partition"], |name| site.partition_named(name).ok_or_else(|| unknown(name)))?;
    let features = fields.parse("Features", values::names)?.unwrap_or_default();
    let mut nodes = cluster.nodes_where(|node| features.iter().all(|feature| node.features.contains(feature)));
    partition.inspect(|&partition| nodes.keep_only(&site.partitions[partition].nodes));
    match (fields.parse("Nodes", |text| names.nodes(cluster, text))?, is_counted) {
        (Some(listed), _) => nodes.keep_only(&listed),
        (None, true) => {
            partition.or(site.default_partition).into_iter().for_each(|id| nodes.keep_only(&site.partitions[id].nodes))
        }
        (None, false) => return Err(fields.table.problem("it reserves no node", "add Nodes or NodeCnt")),
    }
    Ok(nodes)
}

#[derive(Clone, Copy, PartialEq)]
enum Flag {
    Every(Seconds),
    Flex,
    Magnetic,
    TimeFloat,
    Maintenance,
    Overlap,
    /// It bears only on whether the reservation can be created.
    Irrelevant,
    Unsupported,
}

const FLAGS: [(&str, Flag); 19] = [
    ("HOURLY", Flag::Every(Seconds::HOUR)),
    ("DAILY", Flag::Every(Seconds::DAY)),
    ("WEEKLY", Flag::Every(Seconds::WEEK)),
    ("FLEX", Flag::Flex),
    ("MAGNETIC", Flag::Magnetic),
    ("TIME_FLOAT", Flag::TimeFloat),
    ("MAINT", Flag::Maintenance),
    ("OVERLAP", Flag::Overlap),
    ("IGNORE_JOBS", Flag::Irrelevant),
    ("SPEC_NODES", Flag::Irrelevant),
    ("STATIC_ALLOC", Flag::Irrelevant),
    ("PART_NODES", Flag::Irrelevant),
    ("WEEKDAY", Flag::Unsupported),
    ("WEEKEND", Flag::Unsupported),
    ("REPLACE", Flag::Unsupported),
    ("REPLACE_DOWN", Flag::Unsupported),
    ("ANY_NODES", Flag::Unsupported),
    ("PURGE_COMP", Flag::Unsupported),
    ("NO_HOLD_JOBS_AFTER", Flag::Unsupported),
];

pub(super) fn outages(
    list: &[Setting],
    cluster: &Cluster,
    names: &NodeNames,
    clock: (Clock, Dates),
) -> Result<Vec<Outage>> {
    let outage = |setting: &Setting| {
        let mut fields = Fields::of(setting)?;
        let nodes = fields.require("nodes", "\"big1\"", |text| names.nodes(cluster, text))?;
        let from = fields.require("from", "\"3d\"", |text| time(text, clock))?;
        let until = fields.parse("until", |text| time(text, clock))?.unwrap_or(SimTime::NEVER);
        let kind =
            fields.parse("state", |text| word(text, &[("down", OutageKind::Down), ("drain", OutageKind::Drain)]))?;
        fields.finish()?;
        if until <= from {
            return Err(setting.problem("it must end after it starts", "put `until` later than `from`"));
        }
        Ok(Outage { nodes, during: from..until, kind: kind.unwrap_or(OutageKind::Down) })
    };
    list.iter().map(outage).collect()
}
