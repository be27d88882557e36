//! What a recorded job asked for, from its TRES and, where sacct has it, from its command line.

use super::columns::Columns;
use crate::formats::sbatch::{JobOptions, constraint, gres_list};
use crate::formats::traces::TraceFile;
use crate::formats::values::{self, gres_count};
use crate::formats::{Fault, Notes, Origin, Parsed, quoted};
use crate::model::*;
use crate::sched::Quoter;

/// The resources on a job's command line, which are all that it asked for unless its script asked for more.
#[derive(Clone)]
pub struct Typed {
    pub(super) request: RequestId,
    /// Where it ran.
    pub(super) partition: String,
    pub(super) resources: Resources,
}

/// `--units=G` rounds to two places, and a job must not outgrow its node by that. Slurm's own halves are exact.
fn memory_before_rounding(text: &str) -> Parsed<MiB> {
    let (digits, power) = values::binary_suffix(text);
    let is_rounded =
        digits.split_once('.').is_some_and(|(_, places)| places.len() == 2 && !["00", "50"].contains(&places));
    let error = power.filter(|_| is_rounded).map_or(0.0, |power| 0.005 * 1024f64.powi(power - 2));
    values::memory(text).map(|amount| MiB(amount.0.saturating_sub(error.ceil() as u64)))
}

fn tres_list(text: &str) -> Parsed<Vec<(String, &str)>> {
    let entry = |item| str::split_once(item, '=').map(|(name, amount)| (name.to_lowercase(), amount));
    values::list(text)
        .map(|item| {
            entry(item).ok_or_else(|| Fault::not_a("a list of TRES", text, "it should read like cpu=4,mem=16G,node=1"))
        })
        .collect()
}

/// Totals come from AllocTRES. GPU types come from ReqTRES where there is one, so that an untyped request stays untyped.
/// With it comes the billing that was recorded.
pub(super) fn as_held<'a>(
    columns: &Columns,
    cell: &impl Fn(Option<usize>) -> &'a str,
) -> Parsed<(Request, Option<f32>)> {
    let (asked, held) = (tres_list(cell(columns.asked))?, tres_list(cell(columns.held))?);
    let gpus = |list: &[(String, &str)]| {
        list.iter().find(|(name, _)| name == "gres/gpu").and_then(|(_, count)| gres_count(count).ok())
    };
    // Only a whole node brings GPUs that were not asked for, and what it brings says nothing of the request.
    let got_more = gpus(&asked).zip(gpus(&held)).is_some_and(|(asked, held)| held > asked) && {
        let nodes =
            |list: &[(String, &str)]| list.iter().find(|(name, _)| name == "node").map(|(_, count)| count.to_string());
        nodes(&asked) == nodes(&held)
    };
    let (first, second) = if got_more { (&asked, &held) } else { (&held, &asked) };
    let total = |name: &str, column| {
        first
            .iter()
            .chain(second)
            .find(|(own, _)| own == name)
            .map(|&(_, amount)| amount)
            .or(Some(cell(column)).filter(|text| !text.is_empty()))
    };
    let number = |text: Option<&str>| {
        text.map(|text| gres_count(text.strip_suffix(".0").unwrap_or(text)).map(|count| count.min(1 << 26) as u32))
            .transpose()
    };
    let nodes = number(total("node", columns.nodes))?.unwrap_or(1).max(1);
    let cpus = number(total("cpu", columns.cpus))?.filter(|&cpus| cpus >= nodes);
    let memory = total("mem", columns.memory).filter(|text| !text.ends_with('?')).map(|text| {
        match (text.strip_suffix('c'), text.strip_suffix('n')) {
            (Some(each), _) => values::memory(each).map(Memory::PerCpu),
            (_, Some(each)) => values::memory(each).map(Memory::PerNode),
            _ => memory_before_rounding(text).map(|total| Memory::PerNode(MiB(total.0 / u64::from(nodes)))),
        }
    });
    let is_held =
        |name: &str| name.starts_with("gres/") && !name.starts_with("gres/gpumem") && !name.starts_with("gres/gpuutil");
    let source = if asked.iter().any(|(name, _)| is_held(name)) { &asked } else { &held };
    let mut gres = Vec::<GresRequest>::new();
    for (name, amount) in source.iter().filter(|(name, _)| is_held(name)) {
        gres.extend(gres_list(&format!("{name}:{}", gres_count(amount)?), None)?);
    }
    if let Some(count) = number(total("gpus", columns.gpus))? {
        gres.push(GresRequest { name: "gpu".into(), kind: None, per: GresScope::Node, count: count.into() });
    }
    // `gres/gpu=6` and `gres/gpu:h200=6` are the same six cards.
    let typed = gres.clone();
    for untyped in gres.iter_mut().filter(|gres| gres.kind.is_none()) {
        let of_types = typed.iter().filter(|other| other.name == untyped.name && other.kind.is_some());
        untyped.count = of_types.fold(untyped.count, |left, other| left.saturating_sub(other.count));
    }
    gres.retain(|gres| gres.count > 0);
    for gres in &mut gres {
        let is_even = gres.count.is_multiple_of(nodes.into());
        if is_even || !gres.is_gpu() || gres.count < nodes.into() {
            gres.count = gres.count.div_ceil(nodes.into())
        } else {
            gres.per = GresScope::Job
        }
    }
    if gres.is_empty() {
        gres = gres_list(cell(columns.gres), None)?;
    }
    let is_even = cpus.is_none_or(|cpus| cpus.is_multiple_of(nodes));
    let resources = Resources {
        nodes: Some(NodeRange::exactly(nodes)),
        tasks: cpus.filter(|_| !is_even),
        cpus_per_task: cpus.map(|cpus| if is_even { cpus / nodes } else { 1 }),
        memory: memory.transpose()?.into_iter().collect(),
        // Counts such as `[a*2&b]` are not modelled, and Slurm has already met them.
        constraint: constraint(Some(cell(columns.constraints)).filter(|text| !text.contains('*')).unwrap_or_default())?,
        gres,
        exclusive: got_more.then_some(Exclusive::Node),
        ..Resources::default()
    };
    let qos = Some(cell(columns.qos)).filter(|qos| !qos.is_empty()).map(String::from);
    let reservation = Some(cell(columns.reservation)).filter(|name| !name.is_empty()).map(String::from);
    let billing = held.iter().find(|(name, _)| name == "billing").and_then(|(_, amount)| gres_count(amount).ok());
    let partitions = values::names(cell(columns.partition))?;
    Ok((Request { partitions, qos, reservation, resources, ..Request::default() }, billing.map(|amount| amount as f32)))
}

/// Adds the options that leave no mark on TRES, and gives the resources as they were typed.
pub(super) fn add_typed(request: &mut Request, options: &str) -> Option<Resources> {
    let typed = JobOptions::parse_line(Some(options).filter(|options| !options.is_empty())?).ok()?.request;
    if request.partitions.iter().all(|own| typed.partitions.contains(own)) {
        request.partitions = typed.partitions;
    }
    (request.nice, request.time_min, request.requeue) = (typed.nice, typed.time_min, typed.requeue);
    request.reservation = request.reservation.take().or(typed.reservation);
    let (own, typed) = (&mut request.resources, typed.resources);
    // A site that does not track GPUs has none in its TRES.
    if own.gres.is_empty() {
        own.gres = typed.gres.clone();
    }
    (own.exclusive, own.binding, own.spread) = (typed.exclusive.or(own.exclusive), typed.binding, typed.spread);
    (own.nodelist, own.exclude) = (typed.nodelist.clone(), typed.exclude.clone());
    own.constraint = own.constraint.take().or(typed.constraint.clone());
    Some(Resources { constraint: own.constraint.clone(), ..typed })
}

/// Takes each request as it was typed if that comes to what the job held, and drops names that the site no longer has.
pub fn refine_requests(TraceFile { trace, typed, .. }: &mut TraceFile, site: &Site, file: &Origin, notes: &mut Notes) {
    let mut quoter = Quoter::new(site);
    for Typed { request, partition, resources } in typed.drain(..) {
        let held = &mut trace.requests[request].resources;
        let partition = values::list(&partition).find_map(|name| site.partition_named(name));
        let mut size = |resources: &Resources| {
            let quote = quoter.in_partition(partition?, resources)?;
            let types: std::collections::BTreeSet<_> = resources.gres.iter().map(|gres| gres.kind.clone()).collect();
            Some((quote.nodes, quote.cpus, quote.memory, quote.devices, quote.shares, types))
        };
        if size(&resources).is_some_and(|as_typed| Some(as_typed) == size(held)) {
            *held = resources;
        }
    }
    let mut unknown_reservation = None;
    for request in trace.requests.iter_mut() {
        let exists = |name: &String| site.cluster.node_named(name).is_some();
        request.resources.exclude.retain(exists);
        request.resources.nodelist.retain(exists);
        if request.partitions.iter().any(|name| site.partition_named(name).is_some()) {
            request.partitions.retain(|name| site.partition_named(name).is_some());
        }
        let is_unknown = |name: &mut String| site.reservations.iter().all(|known| known.name != *name);
        unknown_reservation = request.reservation.take_if(is_unknown).or(unknown_reservation);
    }
    let mut without_requeue = rustc_hash::FxHashMap::default();
    // If such a job ran again, the trace has that as a job of its own.
    for job in trace.jobs.iter_mut().filter(|job| matches!(job.work.exit, Outcome::Preempted | Outcome::NodeFail)) {
        let (request, requests) = (&mut job.ask.request, &mut trace.requests);
        let copy = |&own: &RequestId| requests.push(Request { requeue: Some(false), ..requests[own].clone() });
        *request = *without_requeue.entry(*request).or_insert_with_key(copy);
    }
    let takes_gpus = |request: &Request| !request.resources.gres.is_empty() || request.resources.exclusive.is_some();
    let gives_whole_nodes =
        site.policy.selection.whole_nodes || site.partitions.iter().any(|own| own.exclusive.is_some());
    if site.cluster.devices().next().is_some() && !gives_whole_nodes && !trace.requests.iter().any(takes_gpus) {
        let cause = "no job in it has a GPU, though the site has some, so all are replayed without";
        notes.warn(file.problem(
            cause,
            "Slurm records GPUs only if AccountingStorageTRES has gres/gpu; until then, export SubmitLine",
        ));
    }
    if let Some(name) = unknown_reservation {
        let cause = format!(
            "some jobs ran in reservations that no file describes, such as {}, and here they run outside",
            quoted(&name)
        );
        notes.warn(file.problem(cause, "export the reservations with gresim snapshot, or add [reservation.NAME]"));
    }
}
