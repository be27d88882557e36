//! The tables of a run's folder. docs/outputs.md describes their columns.

use std::borrow::Cow;
use std::io;

use smallvec::SmallVec;

use crate::analysis::Usage;
use crate::base::SimTime;
use crate::io::{Cell, Sheet};
use crate::model::{Admission, Admitted, Cluster, Failure, Holding, Kueue, Run, SchedulerKind};

const ADMISSION_COLUMNS: [&str; 4] = ["admitted", "flavors", "wait_for_quota", "wait_for_nodes"];

pub fn time(time: Option<SimTime>) -> Cell<'static> {
    Cell::Whole(time.map(|time| time.0))
}

fn push_indexes(text: &mut String, indexes: impl Iterator<Item = usize>) {
    for (place, index) in indexes.enumerate() {
        text.extend((place > 0).then_some(','));
        text.push_str(itoa::Buffer::new().format(index));
    }
}

#[inline(always)]
fn node_names<'a>(cluster: &'a Cluster, holdings: &[Holding]) -> Cow<'a, str> {
    let name = |held: &Holding| cluster.nodes[held.node].name.as_str();
    if let [only] = holdings {
        name(only).into()
    } else {
        holdings.iter().map(name).collect::<Vec<_>>().join(",").into()
    }
}

/// As `n1:0,1;n2:3`.
#[inline]
pub(super) fn push_devices(text: &mut String, cluster: &Cluster, holdings: &[Holding]) {
    for held in holdings.iter().filter(|held| !held.devices.is_empty()) {
        text.extend([if text.is_empty() { "" } else { ";" }, &cluster.nodes[held.node].name, ":"]);
        push_indexes(text, held.devices.iter());
    }
}

pub fn jobs(run: Run, sheet: &mut dyn Sheet) -> io::Result<()> {
    let Run { site, trace, ledger } = run;
    let columns = [
        "id",
        "name",
        "user",
        "account",
        "partition",
        "qos",
        "outcome",
        "submit",
        "eligible",
        "start",
        "end",
        "nodes",
        "gpus",
        "billing",
        "reason",
        "cpus",
        "memory_mib",
        "shares",
        "attempts",
        "class",
        "failure",
    ];
    let admitted = site.kueue.as_ref().map(|objects| (objects, ledger.admissions_by_job()));
    sheet.header(&[&columns[..], if admitted.is_some() { &ADMISSION_COLUMNS[..] } else { &[] }].concat())?;
    let [mut gpus, mut listed, mut reason] = [const { String::new() }; 3];
    let (mut reasons, mut last_reason) = (rustc_hash::FxHashMap::default(), None);
    for (id, fate) in ledger.jobs.entries() {
        trace.jobs.prefetch_after(id);
        ledger.prefetch_after(id);
        let (job, attempt) = (&trace.jobs[id], ledger.last_attempt(id));
        let (request, holdings) =
            (&trace.requests[job.ask.request], attempt.map_or(&[][..], |attempt| ledger.holdings_of(attempt)));
        gpus.clear();
        push_devices(&mut gpus, &site.cluster, holdings);
        if let Some(why) = fate.reason.filter(|&why| Some(why) != last_reason) {
            reason.clone_from(reasons.entry(why).or_insert_with(|| why.to_string()));
            last_reason = Some(why);
        }
        let partition = match fate.filing.filter(|_| attempt.is_some() || request.partitions.len() < 2) {
            Some(filing) => site.partitions[filing.partition].name.as_str(),
            None => {
                let default = site.default_partition.filter(|_| request.partitions.is_empty());
                listed.clone_from(
                    &default
                        .map_or_else(|| request.partitions.join(","), |default| site.partitions[default].name.clone()),
                );
                &listed
            }
        };
        let qos = fate
            .filing
            .filter(|_| site.policy.scheduler == SchedulerKind::Slurm)
            .map(|filing| site.accounts.qos[filing.qos].name.as_str());
        let (mut cpus, mut memory, mut shares) = (0, 0, 0);
        for held in holdings {
            (cpus, memory, shares) =
                (cpus + u64::from(held.cpus), memory + held.memory.0, shares + u64::from(held.shares));
        }
        let total = |sum: u64| Cell::Whole(attempt.map(|_| sum as i64));
        let (label, nodes) = (trace.id_of(id), node_names(&site.cluster, holdings));
        let cells = [
            Cell::Text(&label),
            Cell::Text(trace.name_of(id)),
            Cell::Text(&trace.users[job.ask.user]),
            Cell::Text(run.account_of(id)),
            Cell::Text(partition),
            Cell::Text(qos.or(request.qos.as_deref()).unwrap_or_default()),
            Cell::Word(fate.outcome.name()),
            time(Some(job.submit)),
            time(ledger.eligible(id)),
            time(attempt.map(|attempt| attempt.start)),
            time(attempt.map(|attempt| attempt.end).or_else(|| ledger.cancellations.get(&id).copied())),
            Cell::Text(&nodes),
            Cell::Text(&gpus),
            Cell::Whole(attempt.map(|attempt| attempt.billing as i64)),
            Cell::Word(if fate.reason.is_some() { &reason } else { "" }),
            total(cpus),
            total(memory),
            total(shares),
            Cell::number(fate.attempts),
            Cell::Text(job.work.class.map_or("", |class| &trace.classes[class])),
            Cell::Text(attempt.and_then(|attempt| attempt.failure).map_or("", Failure::name)),
        ];
        let Some((objects, Admitted { last, wait_for_nodes })) =
            admitted.as_ref().map(|(objects, all)| (objects, all[id]))
        else {
            sheet.row(&cells)?;
            continue;
        };
        let flavors = last.map(|last| flavors_of(objects, last)).unwrap_or_default();
        let more = [
            time(last.map(|last| last.during.start)),
            Cell::Text(&flavors),
            Cell::Whole(attempt.map(|attempt| (attempt.wait() - wait_for_nodes).0)),
            Cell::Whole(attempt.map(|_| wait_for_nodes.0)),
        ];
        sheet.row(&[&cells[..], &more].concat())?;
    }
    Ok(())
}

fn flavors_of<'a>(objects: &'a Kueue, admission: &Admission) -> Cow<'a, str> {
    let mut names: SmallVec<[_; 4]> =
        admission.claims.iter().map(|&(pair, _)| objects.flavor_of(pair).name.as_str()).collect();
    names.dedup();
    if let [only] = names[..] { only.into() } else { names.join(",").into() }
}

/// A row for each time that a job held quota, in the order in which they gave it back.
pub fn admissions(Run { trace, ledger, .. }: Run, objects: &Kueue, sheet: &mut dyn Sheet) -> io::Result<()> {
    sheet.header(&["id", "name", "queue", "flavors", "admitted", "released", "eviction", "evicted_by"])?;
    ledger.admissions.iter().try_for_each(|own| {
        sheet.row(&[
            Cell::Text(&trace.id_of(own.job)),
            Cell::Text(trace.name_of(own.job)),
            Cell::Text(&objects.holders[own.queue].name),
            Cell::Text(&flavors_of(objects, own)),
            time(Some(own.during.start)),
            time(Some(own.during.end)),
            Cell::Text(&own.eviction.map(|(why, _)| format!("{why:?}")).unwrap_or_default()),
            Cell::Text(&own.eviction.and_then(|(_, by)| by).map(|by| trace.id_of(by)).unwrap_or_default()),
        ])
    })
}

/// A row for each job and cause. A job's rows with `is_wait` 1 add up to its wait.
pub fn causes(Run { trace, ledger, .. }: Run, sheet: &mut dyn Sheet) -> io::Result<()> {
    sheet.header(&["id", "name", "cause", "limit", "seconds", "is_wait"])?;
    let mut names = rustc_hash::FxHashMap::default();
    for job in ledger.jobs.ids() {
        for delay in ledger.delays_of(job) {
            sheet.row(&[
                Cell::Text(&trace.id_of(job)),
                Cell::Text(trace.name_of(job)),
                Cell::Word(delay.cause.name()),
                Cell::Text(
                    delay.cause.limit().map_or("", |limit| names.entry(limit).or_insert_with(|| limit.to_string())),
                ),
                Cell::number(delay.length.0),
                Cell::number(delay.is_wait),
            ])?;
        }
    }
    Ok(())
}

pub fn steps(Run { site, trace, ledger }: Run, sheet: &mut dyn Sheet) -> io::Result<()> {
    sheet.header(&["name", "step", "task", "node", "start", "end", "gpus", "cuda_visible_devices"])?;
    for run in &ledger.steps {
        let (job, step) = &trace.steps[run.step];
        for (number, task) in (0u32..).zip(&run.tasks) {
            let (mut gpus, mut visible) = (String::new(), String::new());
            push_indexes(&mut gpus, task.visible.iter());
            // A cgroup hides every other device, so the task counts its own from 0.
            let renumbered = task
                .visible
                .iter()
                .enumerate()
                .map(|(place, index)| if site.policy.constrain_devices { place } else { index });
            push_indexes(&mut visible, renumbered);
            sheet.row(&[
                Cell::Text(trace.name_of(*job)),
                Cell::Text(&step.name),
                Cell::number(number),
                Cell::Text(&site.cluster.nodes[task.node].name),
                time(Some(run.during.start)),
                time(Some(run.during.end)),
                Cell::Text(&gpus),
                Cell::Text(&visible),
            ])?;
        }
    }
    Ok(())
}

/// What `sshare` would print at each snapshot.
pub fn shares(Run { site, ledger, .. }: Run, sheet: &mut dyn Sheet) -> io::Result<()> {
    sheet.header(&["time", "account", "user", "partition", "usage", "fair_share"])?;
    for snapshot in &ledger.snapshots {
        for (association, row) in site.accounts.associations.iter().zip(snapshot.shares.iter()) {
            sheet.row(&[
                time(Some(snapshot.time)),
                Cell::Text(&association.account),
                Cell::Text(association.user.as_deref().unwrap_or_default()),
                Cell::Text(association.partition.map_or("", |partition| &site.partitions[partition].name)),
                Cell::Real(Some(row.usage)),
                Cell::Real(row.factor),
            ])?;
        }
    }
    Ok(())
}

/// What `sprio` would print at each snapshot.
pub fn priorities(Run { site, trace, ledger }: Run, sheet: &mut dyn Sheet) -> io::Result<()> {
    sheet.header(&["time", "name", "partition", "priority"])?;
    for snapshot in &ledger.snapshots {
        for &(job, partition, priority) in &snapshot.priorities {
            sheet.row(&[
                time(Some(snapshot.time)),
                Cell::Text(trace.name_of(job)),
                Cell::Text(&site.partitions[partition].name),
                Cell::number(priority),
            ])?;
        }
    }
    Ok(())
}

pub fn usage(usage: &Usage, sheet: &mut dyn Sheet) -> io::Result<()> {
    let figures = ["jobs", "gpu_hours_allocated", "gpu_hours_measured", "gpu_hours_busy", "gpu_hours_lost", "source"];
    sheet.header(&[&Usage::COLUMNS[..], &figures].concat())?;
    for (names, hours) in &usage.rows {
        let figures = [
            Cell::number(hours.jobs as i64),
            Cell::Real(Some(hours.allocated)),
            Cell::Real(Some(hours.measured)),
            Cell::Real((hours.measured > 0.0).then_some(hours.busy)),
            Cell::Real(Some(hours.lost)),
            Cell::Word(if usage.is_recorded { "recorded" } else { "simulated" }),
        ];
        sheet.row(&[&names.map(Cell::Text)[..], &figures].concat())?;
    }
    Ok(())
}
