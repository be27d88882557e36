//! One job's story: a run that watches it, and runs in which it asks for something else.

use rayon::prelude::*;

use crate::base::{Id, JobId, PartitionId, Seconds, SimTime};
use crate::engine::{self, Options, SimulatedWorld};
use crate::model::{Ask, Attempt, Ledger, Memory, MiB, NodeRange, PodSet, Request, Site, Trace};
use crate::sched::interface::Mode;
use crate::sched::{Quote, Quoter};

/// A change counts if it saves this share of the wait, and more than a scheduler pass could by chance.
const LEAST_SAVING: f64 = 0.1;
const LEAST_SECONDS_SAVED: i64 = 5;
const MOST_REMEDIES: usize = 3;
/// Of other partitions, and of other QOS.
const MOST_ALTERNATIVES: usize = 4;

/// The job as it might have been submitted.
#[derive(Clone)]
pub struct Variant {
    pub time_limit: Option<Seconds>,
    pub request: Request,
    /// Whether the job would have to make do with less.
    pub gets_less: bool,
}

pub struct Remedy {
    pub variant: Variant,
    pub start: SimTime,
}

pub struct Story {
    pub ledger: Ledger,
    pub as_submitted: Variant,
    /// The smallest first. Each was proved by a run of its own.
    pub remedies: Vec<Remedy>,
    pub changes_tried: usize,
}

pub fn watch(site: &Site, trace: &Trace, job: JobId) -> Ledger {
    let options = Options { mode: Mode { reasons: true, watch: Some(job), ..Mode::default() }, ..Options::default() };
    engine::run(site, trace, &mut SimulatedWorld::new(site, trace), options)
}

/// For a job that is still waiting, for which no change is tried.
pub fn story_so_far(site: &Site, trace: &Trace, job: JobId) -> Story {
    Story {
        ledger: watch(site, trace, job),
        as_submitted: as_submitted(trace, job),
        remedies: Vec::new(),
        changes_tried: 0,
    }
}

fn as_submitted(trace: &Trace, job: JobId) -> Variant {
    let ask = &trace.jobs[job].ask;
    Variant { time_limit: ask.time_limit, request: trace.requests[ask.request].clone(), gets_less: false }
}

/// `ledger` is from [`watch`]. `closed` are partitions that the job may have no right to, beyond what is modelled.
pub fn story(site: &Site, trace: &Trace, job: JobId, ledger: Ledger, closed: &[PartitionId]) -> Story {
    let as_submitted = as_submitted(trace, job);
    let must_start_by = match ledger.last_attempt(job) {
        Some(attempt) => {
            attempt.start - Seconds(((attempt.wait().0 as f64 * LEAST_SAVING) as i64).max(LEAST_SECONDS_SAVED))
        }
        None => SimTime::NEVER,
    };
    // On a slower card it runs for longer than its trace says.
    let run_time =
        ledger.last_attempt(job).map_or(Seconds::ZERO, |attempt| attempt.elapsed()).max(trace.jobs[job].work.run_time);
    let began = trace.recording.as_ref().and_then(|recording| recording.warm_start).unwrap_or(SimTime::LONG_AGO);
    let ladders = if must_start_by < trace.jobs[job].submit.max(began) {
        Vec::new()
    } else {
        ladders(site, trace, job, &as_submitted, run_time, closed)
    };
    let as_it_ended = ledger.last_attempt(job).map(|attempt| attempt.outcome);
    let prove = |variant: &Variant| {
        // Long enough to see it finish, even on a card a quarter as fast.
        let last = last_attempt(
            site,
            trace,
            job,
            variant,
            (must_start_by + run_time * 4 + Seconds::MINUTE).min(SimTime::NEVER),
        )?;
        let ends_well =
            [as_it_ended, Some(trace.jobs[job].work.exit)].contains(&Some(last.outcome)) && last.failure.is_none();
        (last.start <= must_start_by && ends_well).then(|| Remedy { variant: variant.clone(), start: last.start })
    };
    // If the boldest step of a ladder gains nothing, its milder ones are not tried.
    let climb = |ladder: &Vec<Variant>| {
        let (boldest, milder) = ladder.split_last()?;
        let at_most = prove(boldest)?;
        Some(milder.iter().find_map(prove).unwrap_or(at_most))
    };
    let remedies: Vec<_> = ladders.par_iter().filter_map(climb).collect();
    Story {
        ledger,
        as_submitted,
        remedies: remedies.into_iter().take(MOST_REMEDIES).collect(),
        changes_tried: ladders.len(),
    }
}

/// How the job stands at `stop_at`, if it asks for `variant`. All tasks of an array change with it.
fn last_attempt(site: &Site, trace: &Trace, job: JobId, variant: &Variant, stop_at: SimTime) -> Option<Attempt> {
    let mut changed = trace.clone();
    let request = changed.requests.push(variant.request.clone());
    let (position, tasks) = trace.jobs[job].ask.array().map_or((0, 1), |task| (task.position, task.task_count));
    let first = JobId::at(job.index() - position as usize);
    for task in JobId::each(&(first..first.plus(tasks))) {
        let ask = &mut changed.jobs[task].ask;
        *ask = Ask { request, time_limit: variant.time_limit, ..ask.clone() };
    }
    let options = Options { stop_at: Some(stop_at), ..Options::default() };
    let ledger = engine::run(site, &changed, &mut SimulatedWorld::new(site, &changed), options);
    ledger.last_attempt(job).cloned()
}

/// Smaller amounts, the nearest first.
fn reductions(amount: u64) -> Vec<u64> {
    let mut steps: Vec<_> =
        [amount - amount.div_ceil(4), amount / 2, amount / 4, amount / 8].into_iter().map(|less| less.max(1)).collect();
    steps.dedup();
    steps.retain(|&less| less < amount);
    steps
}

/// Each kind of change, from the one that costs the user least, with its steps from the mildest.
fn ladders(
    site: &Site,
    trace: &Trace,
    job: JobId,
    as_submitted: &Variant,
    run_time: Seconds,
    closed: &[PartitionId],
) -> Vec<Vec<Variant>> {
    let edit = |gets_less, change: &dyn Fn(&mut Request)| {
        let mut variant = Variant { gets_less, ..as_submitted.clone() };
        change(&mut variant.request);
        variant
    };
    let sets = as_submitted.request.pods.iter().flat_map(|pods| pods.sets.iter().enumerate());
    if let Some((largest, pods)) = sets.max_by_key(|(_, set)| set.count) {
        let with = |change: &dyn Fn(&mut PodSet)| {
            edit(true, &|request| request.pods.iter_mut().for_each(|pods| change(&mut pods.sets[largest])))
        };
        let mut ladders =
            vec![Vec::from_iter((!pods.node_terms.is_empty()).then(|| with(&|pods| pods.node_terms.clear())))];
        let classes =
            site.kueue.iter().flat_map(|objects| &objects.priority_classes).filter(|class| !class.is_for_pods);
        let others =
            classes.filter(|class| as_submitted.request.qos.as_ref() != Some(&class.name)).take(MOST_ALTERNATIVES);
        ladders.extend(others.map(|class| {
            vec![edit(false, &|request| {
                request.qos = Some(class.name.clone());
                request.pods.iter_mut().for_each(|pods| pods.priority = None);
            })]
        }));
        for (place, &(_, amount)) in pods.requests.iter().enumerate() {
            ladders.push(
                reductions(amount as u64)
                    .into_iter()
                    .map(|less| with(&|pods| pods.requests[place].1 = less as i64))
                    .collect(),
            );
        }
        ladders.push(
            reductions(pods.count.into()).into_iter().map(|less| with(&|pods| pods.count = less as u32)).collect(),
        );
        ladders.retain(|ladder| !ladder.is_empty());
        return ladders;
    }
    let (resources, mut quoter) = (&as_submitted.request.resources, Quoter::new(site));
    let quote = quoter.of_request(&as_submitted.request);
    let listed = quote
        .iter()
        .map(|quote| quote.partition)
        .chain(as_submitted.request.partitions.iter().filter_map(|name| site.partition_named(name)));
    let partition = listed.chain(site.default_partition).next().map(|id| &site.partitions[id]);

    let needed = (run_time + Seconds::ONE).round_up_to_minutes();
    let limit = as_submitted
        .time_limit
        .or(partition.map(|present| present.default_time.unwrap_or(present.max_time)))
        .unwrap_or(Seconds::UNLIMITED);
    let round = [2880, 1440, 720, 480, 240, 120, 60, 30, 10].map(|minutes| Seconds::MINUTE * minutes);
    let mut limits: Vec<_> = round
        .into_iter()
        .chain(partition.map(|present| present.max_time))
        .chain([needed])
        .filter(|shorter| (needed..limit).contains(shorter))
        .collect();
    limits.sort_by(|a, b| b.cmp(a));
    limits.dedup();
    let mut ladders =
        vec![limits.into_iter().map(|limit| Variant { time_limit: Some(limit), ..as_submitted.clone() }).collect()];

    let partitions = site.partitions.entries().filter(|&(id, other)| {
        partition.is_some_and(|present| present.name != other.name)
            && !as_submitted.request.partitions.contains(&other.name)
            && !closed.contains(&id)
            && quoter.in_partition(id, resources).is_some()
    });
    let all_partitions = partition
        .iter()
        .map(|present| present.name.clone())
        .filter(|_| as_submitted.request.partitions.is_empty())
        .chain(as_submitted.request.partitions.clone());
    let others: Vec<_> = partitions.map(|(_, other)| other.name.clone()).take(MOST_ALTERNATIVES).collect();
    let mut single_steps = vec![
        edit(false, &|request| request.hold = false),
        edit(false, &|request| request.nice = 0),
        edit(false, &|request| (request.resources.nodelist, request.resources.exclude) = Default::default()),
        edit(true, &|request| request.resources.exclusive = None),
        edit(true, &|request| request.resources.constraint = None),
        edit(true, &|request| request.resources.gres.iter_mut().for_each(|gres| gres.kind = None)),
    ];
    let listed: Vec<_> = all_partitions.collect();
    single_steps.extend(
        others.iter().map(|other| {
            edit(false, &|request| request.partitions = [&listed[..], std::slice::from_ref(other)].concat())
        }),
    );
    ladders.extend(
        single_steps.into_iter().filter(|variant| variant.request != as_submitted.request).map(|variant| vec![variant]),
    );

    let ladder = |amount: u64, change: &dyn Fn(&mut Request, u64)| -> Vec<_> {
        reductions(amount).into_iter().map(|less| edit(true, &|request| change(request, less))).collect()
    };
    let per_node =
        |total: fn(&Quote) -> u64| quote.as_ref().map_or(0, |quote| total(quote) / u64::from(quote.nodes.max(1)));
    let (memory, of_kind): (_, fn(MiB) -> Memory) = match resources.memory.first() {
        Some(Memory::PerCpu(each)) => (each.0, Memory::PerCpu),
        Some(Memory::PerGpu(each)) => (each.0, Memory::PerGpu),
        Some(Memory::PerNode(each)) if each.0 > 0 => (each.0, Memory::PerNode),
        _ => (per_node(|quote| quote.memory.0), Memory::PerNode),
    };
    ladders.push(ladder(memory, &|request, less| request.resources.memory = vec![of_kind(MiB(less))]));
    ladders.push(match (resources.cpus_per_gpu, resources.cpus_per_task.filter(|&cpus| cpus > 1), resources.tasks) {
        (Some(each), ..) => ladder(each.into(), &|request, less| request.resources.cpus_per_gpu = Some(less as u32)),
        (_, None, Some(tasks @ 2..)) => {
            ladder(tasks.into(), &|request, less| request.resources.tasks = Some(less as u32))
        }
        (_, each, _) => ladder(each.map_or(per_node(|quote| quote.cpus), u64::from), &|request, less| {
            request.resources.cpus_per_task = Some(less as u32)
        }),
    });

    let user = site
        .accounts
        .associations
        .iter()
        .find(|known| known.user.as_ref() == Some(&trace.users[trace.jobs[job].ask.user]));
    let of_partitions = |id| site.partitions.iter().any(|partition| partition.qos == Some(id));
    let allowed = user
        .into_iter()
        .flat_map(|user| &user.allowed_qos)
        .filter(|&&id| !of_partitions(id))
        .map(|&id| &site.accounts.qos[id].name);
    let other_qos =
        allowed.filter(|&name| name != as_submitted.request.qos.as_deref().unwrap_or("normal")).take(MOST_ALTERNATIVES);
    ladders.extend(other_qos.map(|name| vec![edit(false, &|request| request.qos = Some(name.clone()))]));

    let nodes = resources.nodes.map_or(1, |nodes| nodes.min);
    ladders
        .push(ladder(nodes.into(), &|request, less| request.resources.nodes = Some(NodeRange::exactly(less as u32))));
    let gres = resources.gres.first().map_or(0, |gres| gres.count);
    ladders.push(ladder(gres, &|request, less| request.resources.gres[0].count = less));
    ladders.retain(|ladder| !ladder.is_empty());
    ladders
}
