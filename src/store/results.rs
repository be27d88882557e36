//! The tables of a run's folder. docs/outputs.md describes their columns.

use std::borrow::Cow;
use std::io;

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use crate::analysis::Usage;
use crate::base::JobId;
use crate::io::{Cell, Column, Sheet, write_table};
use crate::model::{Admission, Attempt, Cluster, Failure, Holding, Job, JobFate, Kueue, Run, SchedulerKind};

fn indexes(indexes: impl Iterator<Item = usize>) -> String {
    indexes.map(|index| index.to_string()).collect::<Vec<_>>().join(",")
}

pub(super) fn node_names<'a>(cluster: &'a Cluster, holdings: &[Holding]) -> Cow<'a, str> {
    let name = |held: &Holding| cluster.nodes[held.node].name.as_str();
    if let [only] = holdings {
        name(only).into()
    } else {
        holdings.iter().map(name).collect::<Vec<_>>().join(",").into()
    }
}

/// As `n1:0,1;n2:3`.
pub(super) fn devices(cluster: &Cluster, holdings: &[Holding]) -> String {
    let mut text = String::new();
    for held in holdings.iter().filter(|held| !held.devices.is_empty()) {
        text.extend([if text.is_empty() { "" } else { ";" }, &cluster.nodes[held.node].name]);
        for (place, index) in held.devices.iter().enumerate() {
            text.extend([if place == 0 { ":" } else { "," }, itoa::Buffer::new().format(index)]);
        }
    }
    text
}

/// Where the job ran, or else the partitions that it asked for.
pub fn partition_of<'a>(Run { site, trace, ledger }: Run<'a>, job: JobId) -> Cow<'a, str> {
    let (fate, listed) = (&ledger.jobs[job], &trace.requests[trace.jobs[job].ask.request].partitions);
    let settled =
        fate.charged_to.filter(|_| fate.attempt.is_some() || listed.len() < 2).map(|charged_to| charged_to.partition);
    let partition = settled.or(site.default_partition.filter(|_| listed.is_empty()));
    partition.map_or_else(|| listed.join(",").into(), |id| site.partitions[id].name.as_str().into())
}

fn qos_of<'a>(Run { site, trace, ledger }: Run<'a>, job: JobId) -> &'a str {
    let charged_to = ledger.jobs[job].charged_to.filter(|_| site.policy.scheduler == SchedulerKind::Slurm);
    let named = || trace.requests[trace.jobs[job].ask.request].qos.as_deref().unwrap_or_default();
    charged_to.map_or_else(named, |charged_to| &site.accounts.qos[charged_to.qos].name)
}

struct JobRow<'a> {
    id: JobId,
    job: &'a Job,
    fate: &'a JobFate,
    attempt: Option<&'a Attempt>,
    holdings: &'a [Holding],
}

pub fn jobs<'a>(run: Run<'a>, sheet: &mut dyn Sheet) -> io::Result<()> {
    let Run { site, trace, ledger } = run;
    let rows = ledger.jobs.entries().map(|(id, fate)| {
        trace.jobs.prefetch_after(id);
        ledger.prefetch_after(id);
        let attempt = ledger.last_attempt(id);
        JobRow {
            id,
            job: &trace.jobs[id],
            fate,
            attempt,
            holdings: attempt.map_or(&[], |attempt| ledger.holdings_of(attempt)),
        }
    });
    let total = |row: &JobRow, part: fn(&Holding) -> u64| {
        Cell::Whole(row.attempt.map(|_| row.holdings.iter().map(part).sum::<u64>() as i64))
    };
    let end =
        |row: &JobRow| row.attempt.map(|attempt| attempt.end).or_else(|| ledger.cancellations.get(&row.id).copied());
    let reasons: FxHashSet<_> = ledger.jobs.iter().filter_map(|fate| fate.reason).collect();
    let reasons: FxHashMap<_, _> = reasons.into_iter().map(|reason| (reason, reason.to_string())).collect();
    let columns: &[Column<JobRow<'a>>] = &[
        ("id", &|row| Cell::text(trace.id_of(row.id))),
        ("name", &|row| Cell::text(trace.name_of(row.id))),
        ("user", &|row| Cell::text(&trace.users[row.job.ask.user])),
        ("account", &|row| Cell::text(run.account_of(row.id))),
        ("partition", &|row| Cell::text(partition_of(run, row.id))),
        ("qos", &|row| Cell::text(qos_of(run, row.id))),
        ("outcome", &|row| Cell::text(row.fate.outcome.name())),
        ("submit", &|row| Cell::time(row.job.submit)),
        ("eligible", &|row| Cell::time(ledger.eligible(row.id))),
        ("start", &|row| Cell::time(row.attempt.map(|attempt| attempt.start))),
        ("end", &|row| Cell::time(end(row))),
        ("nodes", &|row| Cell::text(node_names(&site.cluster, row.holdings))),
        ("gpus", &|row| Cell::text(devices(&site.cluster, row.holdings))),
        ("billing", &|row| Cell::Whole(row.attempt.map(|attempt| attempt.billing as i64))),
        ("reason", &|row| Cell::text(row.fate.reason.map_or("", |reason| &reasons[&reason]))),
        ("cpus", &|row| total(row, |held| held.cpus.into())),
        ("memory_mib", &|row| total(row, |held| held.memory.0)),
        ("shares", &|row| total(row, |held| held.shares.into())),
        ("attempts", &|row| Cell::number(row.fate.attempts)),
        ("class", &|row| Cell::text(row.job.work.class.map_or("", |class| &trace.classes[class]))),
        ("failure", &|row| Cell::text(row.attempt.and_then(|attempt| attempt.failure).map_or("", Failure::name))),
    ];
    let Some(objects) = &site.kueue else { return write_table(sheet, rows, columns) };
    let admitted = ledger.admissions_by_job();
    let wait_for_nodes = |row: &JobRow| admitted[row.id].wait_for_nodes;
    let of_kueue: &[Column<JobRow<'a>>] = &[
        ("admitted", &|row| Cell::time(admitted[row.id].last.map(|last| last.during.start))),
        ("flavors", &|row| Cell::text(admitted[row.id].last.map(|last| flavors_of(objects, last)).unwrap_or_default())),
        ("wait_for_quota", &|row| Cell::Whole(row.attempt.map(|attempt| (attempt.wait() - wait_for_nodes(row)).0))),
        ("wait_for_nodes", &|row| Cell::Whole(row.attempt.map(|_| wait_for_nodes(row).0))),
    ];
    write_table(sheet, rows, &[columns, of_kueue].concat())
}

fn flavors_of(objects: &Kueue, admission: &Admission) -> String {
    let mut names: SmallVec<[_; 4]> =
        admission.claims.iter().map(|&(pair, _)| objects.flavor_of(pair).name.as_str()).collect();
    names.dedup();
    names.join(",")
}

/// A row for each time that a job held quota, in the order in which they gave it back.
pub fn admissions(Run { trace, ledger, .. }: Run, objects: &Kueue, sheet: &mut dyn Sheet) -> io::Result<()> {
    write_table(
        sheet,
        ledger.admissions.iter(),
        &[
            ("id", &|admission| Cell::text(trace.id_of(admission.job))),
            ("name", &|admission| Cell::text(trace.name_of(admission.job))),
            ("queue", &|admission| Cell::text(&objects.holders[admission.queue].name)),
            ("flavors", &|admission| Cell::text(flavors_of(objects, admission))),
            ("admitted", &|admission| Cell::time(admission.during.start)),
            ("released", &|admission| Cell::time(admission.during.end)),
            ("eviction", &|admission| {
                Cell::text(admission.eviction.map(|(why, _)| format!("{why:?}")).unwrap_or_default())
            }),
            ("evicted_by", &|admission| {
                Cell::text(admission.eviction.and_then(|(_, by)| by).map(|by| trace.id_of(by)).unwrap_or_default())
            }),
        ],
    )
}

/// A row for each job and cause. A job's rows with `is_wait` 1 add up to its wait.
pub fn causes(Run { trace, ledger, .. }: Run, sheet: &mut dyn Sheet) -> io::Result<()> {
    let rows = ledger.jobs.ids().flat_map(|job| ledger.delays_of(job).iter().map(move |delay| (job, delay)));
    write_table(
        sheet,
        rows,
        &[
            ("id", &|&(job, _)| Cell::text(trace.id_of(job))),
            ("name", &|&(job, _)| Cell::text(trace.name_of(job))),
            ("cause", &|(_, delay)| Cell::text(delay.cause.name())),
            ("limit", &|(_, delay)| Cell::text(delay.cause.limit().map(|limit| limit.to_string()).unwrap_or_default())),
            ("seconds", &|(_, delay)| Cell::number(delay.length.0)),
            ("is_wait", &|(_, delay)| Cell::number(delay.is_wait)),
        ],
    )
}

pub fn steps(Run { site, trace, ledger }: Run, sheet: &mut dyn Sheet) -> io::Result<()> {
    let rows =
        ledger.steps.iter().flat_map(|step| (0u32..).zip(&step.tasks).map(move |(number, task)| (step, number, task)));
    // A cgroup hides every other device, so the task counts its own from 0.
    let as_task_sees = |(place, index)| if site.policy.constrain_devices { place } else { index };
    write_table(
        sheet,
        rows,
        &[
            ("name", &|(step, ..)| Cell::text(trace.name_of(trace.steps[step.step].0))),
            ("step", &|(step, ..)| Cell::text(&trace.steps[step.step].1.name)),
            ("task", &|&(_, number, _)| Cell::number(number)),
            ("node", &|(.., task)| Cell::text(&site.cluster.nodes[task.node].name)),
            ("start", &|(step, ..)| Cell::time(step.during.start)),
            ("end", &|(step, ..)| Cell::time(step.during.end)),
            ("gpus", &|(.., task)| Cell::text(indexes(task.visible.iter()))),
            ("cuda_visible_devices", &|(.., task)| {
                Cell::text(indexes(task.visible.iter().enumerate().map(as_task_sees)))
            }),
        ],
    )
}

/// What `sshare` would print at each snapshot.
pub fn shares(Run { site, ledger, .. }: Run, sheet: &mut dyn Sheet) -> io::Result<()> {
    let associations = &site.accounts.associations;
    let rows = ledger
        .snapshots
        .iter()
        .flat_map(|snapshot| snapshot.shares.entries().map(|(id, share)| (snapshot.time, id, share)));
    write_table(
        sheet,
        rows,
        &[
            ("time", &|&(time, ..)| Cell::time(time)),
            ("account", &|&(_, id, _)| Cell::text(&associations[id].account)),
            ("user", &|&(_, id, _)| Cell::text(associations[id].user.as_deref().unwrap_or_default())),
            ("partition", &|&(_, id, _)| {
                Cell::text(associations[id].partition.map_or("", |partition| &site.partitions[partition].name))
            }),
            ("usage", &|(.., share)| Cell::Real(Some(share.usage))),
            ("fair_share", &|(.., share)| Cell::Real(share.factor)),
        ],
    )
}

/// What `sprio` would print at each snapshot.
pub fn priorities(Run { site, trace, ledger }: Run, sheet: &mut dyn Sheet) -> io::Result<()> {
    let rows = ledger.snapshots.iter().flat_map(|snapshot| snapshot.priorities.iter().map(|&row| (snapshot.time, row)));
    write_table(
        sheet,
        rows,
        &[
            ("time", &|&(time, _)| Cell::time(time)),
            ("name", &|&(_, (job, ..))| Cell::text(trace.name_of(job))),
            ("partition", &|&(_, (_, partition, _))| Cell::text(&site.partitions[partition].name)),
            ("priority", &|&(_, (.., priority))| Cell::number(priority)),
        ],
    )
}

pub fn usage(usage: &Usage, sheet: &mut dyn Sheet) -> io::Result<()> {
    let [user, account, partition, qos, gpu_type] = Usage::COLUMNS;
    write_table(
        sheet,
        usage.rows.iter(),
        &[
            (user, &|(names, _)| Cell::text(names[0])),
            (account, &|(names, _)| Cell::text(names[1])),
            (partition, &|(names, _)| Cell::text(names[2])),
            (qos, &|(names, _)| Cell::text(names[3])),
            (gpu_type, &|(names, _)| Cell::text(names[4])),
            ("jobs", &|(_, hours)| Cell::number(hours.jobs as i64)),
            ("gpu_hours_allocated", &|(_, hours)| Cell::Real(Some(hours.allocated))),
            ("gpu_hours_measured", &|(_, hours)| Cell::Real(Some(hours.measured))),
            ("gpu_hours_busy", &|(_, hours)| Cell::Real((hours.measured > 0.0).then_some(hours.busy))),
            ("gpu_hours_lost", &|(_, hours)| Cell::Real(Some(hours.lost))),
            ("source", &|_| Cell::text(if usage.is_recorded { "recorded" } else { "simulated" })),
        ],
    )
}
