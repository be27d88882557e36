//! The time between jobs: how long Prolog, Epilog and a boot take on each node, and when a node powers down.

use super::node_names::NodeNames;
use crate::base::{NodeId, Parsed, Result, Seconds};
use crate::formats::hostlist;
use crate::formats::slurm::keys;
use crate::model::{Cluster, NodeDelays, Site};
use crate::settings::Notes;
use crate::settings::tree::Fields;
use crate::settings::values::span;
use crate::settings::values::{self, is_unlimited, slurm_integer};

/// A recorded job's run time includes its Prolog already.
pub(super) fn add(
    top: &mut Fields,
    site: &mut Site,
    names: &NodeNames,
    is_recorded: bool,
    notes: &mut Notes,
) -> Result<()> {
    let mut stated = [false; 3];
    // Backwards, so that the first entry for a node is the one that stays.
    for entry in top.list("delay")?.iter().rev() {
        let mut fields = Fields::of(entry)?;
        let nodes = fields.parse("nodes", |text| names.nodes(&site.cluster, text))?;
        let times = [fields.parse("prolog", span)?, fields.parse("epilog", span)?, fields.parse("resume", span)?];
        fields.finish()?;
        for node in nodes.unwrap_or(site.cluster.nodes_where(|_| true)).iter() {
            let NodeDelays { prolog, epilog, resume } = &mut site.cluster.nodes[node].delays;
            [prolog, epilog, resume].into_iter().zip(times).for_each(|(delay, time)| *delay = time.unwrap_or(*delay));
        }
        stated.iter_mut().zip(times).for_each(|(is_stated, time)| *is_stated |= time.is_some());
    }
    if is_recorded {
        site.cluster.nodes.iter_mut().for_each(|node| node.delays.prolog = Seconds::ZERO);
        stated[0] = true;
    }
    site.policy.has_epilog |= stated[1];
    let saves_power = add_power_saving(top, site, names)?;
    if saves_power {
        report_pacing(top, site, notes)?;
    }
    let programs = [
        ("prolog", top.any(&["Prolog", "PrologSlurmctld"])),
        ("epilog", top.any(&["Epilog", "EpilogSlurmctld"])),
        ("resume", top.get("SuspendProgram").filter(|_| saves_power)),
    ];
    for ((key, program), _) in programs.into_iter().zip(stated).filter(|&(_, is_stated)| !is_stated) {
        if let Some(program) = program.filter(|program| program.as_text().is_ok_and(|path| !path.is_empty())) {
            let cause = format!("the site's {key} program is assumed to take no time, so waits may come out shorter");
            notes.warn(program.origin.problem(cause, format!("state its time, as in --set delay.{key}=20s")));
        }
    }
    Ok(())
}

/// Slurm can spread boots and shutdowns over minutes, and cap the nodes that are on.
fn report_pacing(top: &mut Fields, site: &Site, notes: &mut Notes) -> Result<()> {
    let nodes = site.cluster.nodes.iter().filter(|node| node.powers_down_after.is_some()).count();
    for (key, effect) in [
        ("ResumeRate", "any number of nodes boot at once, so waits may come out shorter"),
        ("SuspendRate", "any number of nodes power down at once, so more jobs may wait for a boot"),
    ] {
        let Some(setting) = top.table.get(key) else { continue };
        // scontrol prints "300 nodes/min". Zero is no limit.
        let per_minute = setting.as_text()?.split_whitespace().next().and_then(|number| number.parse().ok());
        if per_minute.is_some_and(|per_minute: usize| (1..nodes).contains(&per_minute)) {
            keys::unsupported(setting, key, effect, notes);
            top.ignore(&[key]);
        }
    }
    Ok(())
}

/// `None` for a node that stays on.
fn suspend_time(text: &str) -> Parsed<Option<Seconds>> {
    let is_never = is_unlimited(text) || ["-1", "none"].contains(&text.to_lowercase().as_str());
    if is_never { Ok(None) } else { slurm_integer(text).map(|seconds| Some(Seconds(seconds.into()))) }
}

/// A node takes the longest SuspendTime of its partitions that have one, or else the cluster's. Returns whether any
/// node powers down.
fn add_power_saving(top: &mut Fields, site: &mut Site, names: &NodeNames) -> Result<bool> {
    let of_cluster = top.parse("SuspendTime", suspend_time)?.flatten();
    let (excepted, excepted_partitions) = (top.get("SuspendExcNodes"), top.parse("SuspendExcParts", values::names)?);
    if top.text("SuspendProgram")?.is_none_or(|path| path.is_empty()) {
        return Ok(false);
    }
    let (never, mut times) = (Seconds::UNLIMITED, site.cluster.nodes.map(|_| None));
    for partition in site.partitions.iter() {
        let setting = top.table.get("partition").and_then(|section| section.get(&partition.name)?.get("SuspendTime"));
        // scontrol prints GLOBAL for a partition that has none.
        let setting = setting.filter(|setting| setting.as_text().is_ok_and(|text| text != "GLOBAL"));
        let stated = setting.map(|setting| setting.parse(suspend_time)).transpose()?.map(|time| time.unwrap_or(never));
        let time =
            if excepted_partitions.iter().flatten().any(|name| *name == partition.name) { Some(never) } else { stated };
        partition.nodes.iter().for_each(|node| times[node] = time.max(times[node]));
    }
    let kept_on =
        excepted.map(|setting| setting.parse(|text| nodes_kept_on(text, &site.cluster, names))).transpose()?;
    kept_on.iter().flatten().for_each(|&node| times[node] = Some(never));
    for (node, time) in site.cluster.nodes.iter_mut().zip(times.iter()) {
        node.powers_down_after = time.or(of_cluster).filter(|&time| time != never);
    }
    Ok(site.cluster.nodes.iter().any(|node| node.powers_down_after.is_some()))
}

/// `n[1-8]:2,m1` keeps two of the first list on. Those are taken to be its first two. A name that is no node is passed over.
fn nodes_kept_on(text: &str, cluster: &Cluster, names: &NodeNames) -> Parsed<Vec<NodeId>> {
    let (mut kept, mut rest) = (Vec::new(), text);
    let nodes = |list| -> Parsed<Vec<_>> {
        Ok(hostlist::expand(list)?.iter().flat_map(|name| names.known_as(cluster, name)).collect())
    };
    while let Some((list, after)) = rest.split_once(':') {
        let number;
        (number, rest) = after.split_once(',').unwrap_or((after, ""));
        kept.extend(nodes(list)?.into_iter().take(slurm_integer(number)? as usize));
    }
    kept.extend(nodes(rest)?);
    Ok(kept)
}
