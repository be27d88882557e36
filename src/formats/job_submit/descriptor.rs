//! A submission as the script's `job_desc` shows it, and the script's changes as options of sbatch.

use crate::base::{Id, JobId, ParseError, Parsed, Seconds};
use crate::formats::sbatch::{JobOptions, gres_list, write_licenses};
use crate::model::{
    Association, Exclusive, GresRequest, GresScope, Memory, MiB, NodeRange, Site, Trace, VersionChange,
};

pub const NO_VAL: f64 = 4_294_967_294.0;
pub const NO_VAL16: f64 = 65_534.0;
pub const NO_VAL64: f64 = 18_446_744_073_709_551_614.0;
pub const INFINITE: f64 = 4_294_967_295.0;
pub const MEM_PER_CPU: f64 = 9_223_372_036_854_775_808.0;
const NICE_OFFSET: f64 = 2_147_483_648.0;
/// Each user is numbered from here, in the order of the trace.
const FIRST_UID: usize = 1000;

#[derive(Clone, Debug, PartialEq)]
pub enum Cell {
    Nil,
    Number(f64),
    Text(String),
}

/// The fields of `job_desc` that have a bearing on scheduling, or that a script is likely to read.
#[derive(Clone)]
pub struct Descriptor(pub Vec<(&'static str, Cell)>);

pub struct Submitter<'a> {
    pub site: &'a Site,
    pub trace: &'a Trace,
    pub job: JobId,
    /// The user's default.
    pub association: Option<&'a Association>,
}

const GRES_FIELDS: [(&str, GresScope); 5] = [
    ("gres", GresScope::Node),
    ("tres_per_node", GresScope::Node),
    ("tres_per_job", GresScope::Job),
    ("tres_per_socket", GresScope::Socket),
    ("tres_per_task", GresScope::Task),
];

fn text(text: Option<impl Into<String>>) -> Cell {
    text.map(Into::into).filter(|text: &String| !text.is_empty()).map_or(Cell::Nil, Cell::Text)
}

fn minutes(time: Option<Seconds>) -> Cell {
    let minutes =
        |time: Seconds| if time == Seconds::UNLIMITED { INFINITE } else { (time.round_up_to_minutes().0 / 60) as f64 };
    Cell::Number(time.map_or(NO_VAL, minutes))
}

impl Descriptor {
    pub fn of(options: &JobOptions, &Submitter { site, trace, job, association }: &Submitter) -> Self {
        let (request, resources, ask) = (&options.request, &options.request.resources, &trace.jobs[job].ask);
        let number = |count: Option<u32>, unset: f64| Cell::Number(count.map_or(unset, f64::from));
        let prefix = if site.policy.version.has(VersionChange::SlashInGresOptions) { "gres/" } else { "gres:" };
        let gres = |scope| {
            let item = |gres: &GresRequest| {
                let kind = gres.kind.as_ref().map_or(String::new(), |kind| format!(":{kind}"));
                format!("{prefix}{}{kind}:{}", gres.name, gres.count)
            };
            text(Some(resources.gres.iter().filter(|gres| gres.per == scope).map(item).collect::<Vec<_>>().join(",")))
        };
        let (per_node, per_cpu, per_gpu) = match resources.memory.first() {
            Some(Memory::PerNode(amount)) => (Some(amount.0 as f64), None, None),
            Some(Memory::PerCpu(each)) => (None, Some(each.0 as f64), None),
            Some(Memory::PerGpu(each)) => (None, None, Some(each.0)),
            None => (None, None, None),
        };
        let shared = match resources.exclusive {
            Some(Exclusive::Node) => 0.0,
            Some(Exclusive::User) => 2.0,
            None if resources.oversubscribe => 1.0,
            None => NO_VAL16,
        };
        let tasks = resources.tasks.unwrap_or(
            resources.nodes.map_or(1, |nodes| nodes.min).saturating_mul(resources.tasks_per_node.unwrap_or(1)),
        );
        let uid = if trace.users[ask.user] == "root" { 0.0 } else { (FIRST_UID + ask.user.index()) as f64 };
        let default_qos =
            association.and_then(|known| known.default_qos).map(|qos| site.accounts.qos[qos].name.as_str());
        let mut fields = vec![
            ("user_id", Cell::Number(uid)),
            ("group_id", Cell::Number(uid)),
            ("user_name", text(Some(&trace.users[ask.user]))),
            ("name", text(Some(trace.name_of(job)))),
            ("script", text(Some("#!/bin/sh\n"))),
            ("array_inx", text(ask.array().map(|task| format!("{}-{}", task.index, task.highest_index)))),
            ("default_account", text(association.map(|known| &known.account))),
            ("default_qos", text(default_qos)),
            ("account", text(options.account.as_ref())),
            ("partition", text((!request.left_partition_open).then(|| request.partitions.join(",")))),
            ("qos", text(request.qos.as_ref())),
            ("reservation", text(request.reservation.as_ref())),
            ("features", text(resources.constraint.as_ref().map(|constraint| &constraint.text))),
            ("licenses", text(write_licenses(request))),
            ("req_nodes", text(Some(resources.nodelist.join(",")))),
            ("exc_nodes", text(Some(resources.exclude.join(",")))),
            ("time_limit", minutes(options.time_limit)),
            ("time_min", minutes(request.time_min)),
            ("min_nodes", number(resources.nodes.map(|nodes| nodes.min), NO_VAL)),
            ("max_nodes", number(resources.nodes.map(|nodes| nodes.max), NO_VAL)),
            ("num_tasks", number(resources.tasks, NO_VAL)),
            ("ntasks_per_node", number(resources.tasks_per_node, NO_VAL16)),
            ("cpus_per_task", number(resources.cpus_per_task, NO_VAL16)),
            ("min_cpus", Cell::Number(f64::from(tasks) * f64::from(resources.cpus_per_task.unwrap_or(1)))),
            ("pn_min_cpus", number(resources.min_cpus_per_node.or(resources.cpus_per_task), 1.0)),
            ("pn_min_memory", Cell::Number(per_node.or(per_cpu.map(|each| each + MEM_PER_CPU)).unwrap_or(NO_VAL64))),
            ("min_mem_per_node", per_node.map_or(Cell::Nil, Cell::Number)),
            ("min_mem_per_cpu", per_cpu.map_or(Cell::Nil, Cell::Number)),
            ("mem_per_tres", text(per_gpu.map(|each| format!("{prefix}gpu:{each}")))),
            ("cpus_per_tres", text(resources.cpus_per_gpu.map(|each| format!("{prefix}gpu:{each}")))),
            ("nice", Cell::Number(if request.nice == 0 { NO_VAL } else { NICE_OFFSET + f64::from(request.nice) })),
            ("priority", Cell::Number(if request.hold { 0.0 } else { NO_VAL })),
            ("requeue", number(request.requeue.map(u32::from), NO_VAL16)),
            ("shared", Cell::Number(shared)),
            ("begin_time", Cell::Number(0.0)),
            ("site_factor", Cell::Number(NO_VAL)),
            ("core_spec", Cell::Number(NO_VAL16)),
            ("dependency", Cell::Nil),
        ];
        fields.extend(GRES_FIELDS.map(|(name, scope)| (name, gres(scope))));
        Self(fields)
    }

    /// Makes in `options` each change that this has from `before`.
    pub fn change(&self, before: &Self, options: &mut JobOptions) -> Parsed<()> {
        for ((field, value), _) in self.0.iter().zip(&before.0).filter(|(new, old)| new != old) {
            let (text, number) = match value {
                Cell::Nil => (String::new(), None),
                Cell::Number(number) => (format!("{number:.0}"), Some(*number)),
                Cell::Text(text) => (text.clone(), text.parse().ok()),
            };
            set(options, field, &text, number).map_err(|fault| fault.within(&format!("job_desc.{field}")))?;
        }
        Ok(())
    }
}

fn set(options: &mut JobOptions, field: &str, text: &str, number: Option<f64>) -> Parsed<()> {
    let (request, stated) = (&mut options.request, number.filter(|&number| ![NO_VAL, NO_VAL64].contains(&number)));
    let (count, short_count) = (
        stated.map(|count| count.min(67_108_864.0) as u32),
        stated.filter(|&count| count < NO_VAL16).map(|count| count as u32),
    );
    let time = stated.map(|minutes| {
        if minutes >= INFINITE { Seconds::UNLIMITED } else { Seconds::MINUTE * (minutes as i64).max(1) }
            .min(Seconds::UNLIMITED)
    });
    let amount_per_gpu = text.rsplit([':', '=']).next().unwrap_or(text);
    match field {
        "account" | "partition" | "qos" | "reservation" | "licenses" => options.set(field, text)?,
        "features" if text.is_empty() => request.resources.constraint = None,
        "features" => options.set("constraint", text)?,
        "req_nodes" => options.set("nodelist", text)?,
        "exc_nodes" => options.set("exclude", text)?,
        "time_limit" => options.time_limit = time,
        "time_min" => request.time_min = time,
        "min_nodes" => {
            request.resources.nodes = count.map(|min| NodeRange {
                min: min.max(1),
                max: request.resources.nodes.map_or(min, |nodes| nodes.max).max(min).max(1),
            })
        }
        "max_nodes" => {
            request.resources.nodes = count
                .map(|max| NodeRange { min: request.resources.nodes.map_or(1, |nodes| nodes.min), max: max.max(1) })
        }
        "num_tasks" => request.resources.tasks = count.filter(|&count| count > 0),
        "ntasks_per_node" => request.resources.tasks_per_node = short_count.filter(|&count| count > 0),
        "cpus_per_task" => request.resources.cpus_per_task = short_count,
        "pn_min_cpus" => request.resources.min_cpus_per_node = short_count,
        "pn_min_memory" | "min_mem_per_node" | "min_mem_per_cpu" => {
            let memory = |amount: f64| match field {
                "pn_min_memory" if amount >= MEM_PER_CPU => {
                    Memory::PerCpu(MiB(((amount - MEM_PER_CPU) as u64).clamp(1, 1 << 40)))
                }
                "min_mem_per_cpu" => Memory::PerCpu(MiB((amount as u64).clamp(1, 1 << 40))),
                _ => Memory::PerNode(MiB((amount as u64).min(1 << 40))),
            };
            request.resources.memory = stated.map(memory).into_iter().collect();
        }
        "mem_per_tres" if text.is_empty() => {
            request.resources.memory.retain(|memory| !matches!(memory, Memory::PerGpu(_)))
        }
        "mem_per_tres" => options.set("mem-per-gpu", amount_per_gpu)?,
        "cpus_per_tres" if text.is_empty() => request.resources.cpus_per_gpu = None,
        "cpus_per_tres" => options.set("cpus-per-gpu", amount_per_gpu)?,
        "nice" => request.nice = stated.map_or(0, |nice| (nice - NICE_OFFSET) as i32),
        "priority" if stated.is_none_or(|priority| priority == 0.0) => request.hold = stated.is_some(),
        "requeue" => request.requeue = short_count.map(|requeue| requeue > 0),
        "shared" => {
            request.resources.oversubscribe = short_count == Some(1);
            request.resources.exclusive = [(0, Exclusive::Node), (2, Exclusive::User)]
                .into_iter()
                .find_map(|(code, kind)| (short_count == Some(code)).then_some(kind));
        }
        // Slurm works the first out again, and the others change no schedule.
        "min_cpus" | "name" | "script" => {}
        _ => {
            let unknown = || {
                ParseError::new(
                    "the script changes it, which gresim cannot simulate",
                    "leave that change out of a copy of the script",
                )
            };
            let &(_, scope) = GRES_FIELDS.iter().find(|(name, _)| *name == field).ok_or_else(unknown)?;
            let list = gres_list(&text.replace("gres:", "").replace("gres/", "").replace('=', ":"), None)?;
            request.resources.gres.retain(|gres| gres.per != scope);
            request.resources.gres.extend(list.into_iter().map(|gres| GresRequest { per: scope, ..gres }));
        }
    }
    Ok(())
}
