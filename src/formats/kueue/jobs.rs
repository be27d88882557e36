//! Jobs and Workloads as a trace.

use std::path::PathBuf;

use super::manifests::{Manifests, NAMESPACE, RUN_TIME, SUBMIT, is_timed, kind_of, owner_name, recorded_end};
use super::pod_template::{self, MOST_PODS};
use super::words::{at, text_at};
use super::workloads::{self, LastRun, instant};
use crate::base::size_limit::trace_is_full;
use crate::base::{Clock, ParseError, Result, Seconds, SimTime};
use crate::formats::traces::file::RowCounts;
use crate::model::{
    Amount, Ask, BYTES_PER_MIB, CPU, GresCount, GresRequest, GresScope, MEMORY, MIG_PREFIX, MILLI, Memory, MiB,
    Outcome, PodSet, Pods, Recorded, RecordedTres, Recording, Request, Resources, SHARED_SUFFIX, Trace, TraceBuilder,
    Work, amount_of, is_gpu_resource,
};
use crate::settings::Notes;
use crate::settings::tree::Setting;
use crate::settings::values::{self, count, real};

const CLASS: [&str; 3] = ["metadata", "annotations", "gresim/class"];
const SPEC_KEYS: [&str; 3] = ["parallelism", "completions", "activeDeadlineSeconds"];
const USUAL_BACKOFF_LIMIT: u32 = 6;

/// A Job or Workload that says when it came and how long it ran.
struct Timed<'a> {
    submit: SimTime,
    name: String,
    object: &'a Setting,
    /// Of a Workload that a cluster has admitted.
    last_run: Option<LastRun>,
}

/// A slip in one of these keys would change the result without a word.
fn refuse_slips(job: &Setting) -> Result<()> {
    let annotations = at(job, &SUBMIT[..2])
        .into_iter()
        .flat_map(Setting::entries)
        .filter(|annotation| annotation.key.starts_with("gresim"));
    let is_near = |entry: &&Setting| SPEC_KEYS.iter().any(|key| strsim::damerau_levenshtein(&entry.key, key) <= 2);
    let known = [SUBMIT[2], RUN_TIME[2], CLASS[2]].into_iter().chain(SPEC_KEYS);
    match annotations
        .chain(job.section("spec").iter().filter(is_near))
        .find(|entry| !known.clone().any(|key| entry.is(key)))
    {
        Some(slip) => Err(ParseError::unknown_key(&slip.key, known).at(&slip.origin)),
        None => Ok(()),
    }
}

/// In seconds, or with a unit.
fn seconds(job: &Setting, path: &[&str]) -> Result<Option<Seconds>> {
    let plain = |text: &str| real(text, 0.0..=(1u64 << 32) as f64).map(|seconds| Seconds(seconds.round() as i64));
    at(job, path)
        .map(|setting| setting.parse(|text| plain(text).or_else(|fault| values::span(text).map_err(|_| fault))))
        .transpose()
}

/// When the cluster saw it created, unless an annotation says otherwise.
fn created(job: &Setting) -> Result<Option<SimTime>> {
    instant(at(job, &["metadata", "creationTimestamp"]).filter(|_| at(job, &SUBMIT).is_none()))
}

/// As annotated, or else as the cluster recorded it. What was still running ends with the history.
fn work(&Timed { object, last_run, .. }: &Timed, history_ends: SimTime) -> Result<Work> {
    let (end, exit) = recorded_end(object).unzip();
    let ran = instant(end)?.zip(instant(at(object, &["status", "startTime"]))?).map(|(end, start)| end - start);
    let ran = ran.or(last_run.map(|run| run.end.unwrap_or(history_ends) - run.start));
    let no_time = || {
        let cause = format!("this {} does not say how long it runs", kind_of(object));
        object.origin.problem(cause, "add the annotation gresim/runtime: \"3600\"")
    };
    let run_time = seconds(object, &RUN_TIME)?.or(ran).ok_or_else(no_time)?;
    let outcome = exit.or(last_run.map(|run| run.outcome)).unwrap_or(Outcome::Completed);
    Ok(Work::fixed(run_time.clamp(Seconds::ZERO, Seconds::LONGEST), outcome))
}

fn pods_of_job(job: &Setting, notes: &mut Notes) -> Result<Pods> {
    let spec = job
        .get("spec")
        .ok_or_else(|| job.origin.problem("this Job has no pod", "add spec.template.spec.containers"))?;
    let number =
        |path: &[&str], range| at(job, path).map(|setting| setting.parse(|text| count(text, range))).transpose();
    let [parallelism, completions] = ["parallelism", "completions"].map(|key| number(&["spec", key], 1..=MOST_PODS));
    let set = PodSet {
        count: parallelism?.unwrap_or(1).min(completions?.unwrap_or(MOST_PODS)),
        min_count: number(&["metadata", "annotations", "kueue.x-k8s.io/job-min-parallelism"], 1..=MOST_PODS)?,
        ..pod_template::read(spec, notes)?
    };
    Ok(Pods {
        sets: vec![set],
        priority_class: text_at(spec, &["template", "spec", "priorityClassName"])?,
        priority: None,
        max_exec_time: seconds(job, &["metadata", "labels", "kueue.x-k8s.io/max-exec-time-seconds"])?,
        backoff_limit: Some(number(&["spec", "backoffLimit"], 0..=i32::MAX as u32)?.unwrap_or(USUAL_BACKOFF_LIMIT)),
    })
}

fn gpus_of(set: &PodSet) -> u64 {
    let each: Amount = set.requests.iter().filter(|(name, _)| is_gpu_resource(name)).map(|(_, count)| count).sum();
    (each as u64).saturating_mul(set.count.into())
}

/// The same in Slurm's terms, as near as they come: a task for each pod of the set that has most GPUs.
fn in_slurms_terms(pods: &Pods) -> Resources {
    let Some(pods) = pods.sets.iter().max_by_key(|set| (gpus_of(set), set.count)) else { return Resources::default() };
    let whole =
        |name, unit: Amount| amount_of(&pods.requests, name).map(|amount| (amount as u64).div_ceil(unit as u64));
    let cpus = whole(CPU, MILLI).unwrap_or(1).min(1 << 24);
    let gres = |(name, count): &(String, Amount)| {
        let kind =
            name.trim_end_matches(SHARED_SUFFIX).strip_prefix(MIG_PREFIX).map(|profile| profile.replace("gb.", "gb+"));
        let name = if name.ends_with(SHARED_SUFFIX) { "shard" } else { "gpu" };
        let per = if pods.count > 1 { GresScope::Task } else { GresScope::Node };
        GresRequest { name: name.into(), kind, per, count: *count as u64 }
    };
    Resources {
        tasks: Some(pods.count),
        cpus_per_task: Some(cpus as u32),
        memory: Vec::from_iter(whole(MEMORY, BYTES_PER_MIB).map(|mib| Memory::PerCpu(MiB(mib.div_ceil(cpus))))),
        gres: pods.requests.iter().filter(|(name, _)| is_gpu_resource(name)).map(gres).collect(),
        ..Resources::default()
    }
}

/// In order of submission. Kueue breaks ties by a random UID, for which the name stands.
fn timed<'a>(manifests: &'a Manifests, rows: &mut RowCounts) -> Result<Vec<Timed<'a>>> {
    // Beside Jobs that a cluster recorded, gresim/submit counts from the first of those.
    let recorded = manifests.jobs().filter(|job| is_timed(job)).map(created).collect::<Result<Vec<_>>>()?;
    let (zero, mut jobs) = (recorded.into_iter().flatten().min().unwrap_or_default(), Vec::new());
    for object in manifests.jobs() {
        refuse_slips(object)?;
        let is_workload = kind_of(object) == "Workload";
        let name = text_at(object, &["metadata", "name"])?.or(text_at(object, &["metadata", "generateName"])?);
        let name = owner_name(object)?.filter(|_| is_workload).or(name).unwrap_or_default();
        if text_at(object, &["spec", "parallelism"])?.as_deref() == Some("0") {
            rows.leave_out("Jobs with no pods");
        } else if is_timed(object) {
            let submit = created(object)?.unwrap_or(zero + seconds(object, &SUBMIT)?.unwrap_or_default());
            jobs.push(Timed { submit, name, object, last_run: workloads::last_run(object)? });
        } else {
            rows.leave_out(if is_workload { "waiting or deactivated" } else { "Jobs without gresim/runtime" });
        }
    }
    jobs.sort_by(|a, b| (a.submit, &a.name).cmp(&(b.submit, &b.name)));
    Ok(jobs)
}

fn add_to_recording(recording: &mut Recording, submit: SimTime, run: LastRun, pods: &Pods) {
    let cpus = |set: &PodSet| (amount_of(&set.requests, CPU).unwrap_or(0) as u64).saturating_mul(set.count.into());
    let total = |of: &dyn Fn(&PodSet) -> u64| pods.sets.iter().map(of).fold(0, u64::saturating_add);
    let gpus = GresCount { name: "gpu".into(), kind: None, count: total(&gpus_of) };
    let held = recording.allocations.push(RecordedTres {
        nodes: total(&|set| set.count.into()).try_into().unwrap_or(u32::MAX),
        cpus: total(&cpus).div_ceil(MILLI as u64).try_into().ok(),
        gres: Vec::from_iter((gpus.count > 0).then_some(gpus)),
        ..RecordedTres::default()
    });
    let (eligible, end) = (submit, run.end.unwrap_or(recording.ends));
    let start = Some(run.start.max(eligible));
    recording.jobs.push(Recorded {
        eligible,
        start,
        end: end.max(eligible),
        nodes: None,
        held,
        gpus_at_work: None,
        gpu_memory: None,
    });
}

/// The trace has a recording if all of its jobs are Workloads that a cluster admitted.
pub fn read(paths: &[PathBuf], notes: &mut Notes) -> Result<(Trace, RowCounts)> {
    let (manifests, mut builder, mut rows) =
        (Manifests::read(paths, notes)?, TraceBuilder::default(), RowCounts::default());
    let jobs = timed(&manifests, &mut rows)?;
    let ends = jobs.iter().filter_map(|job| job.last_run).map(|run| run.end.unwrap_or(run.start)).max();
    let mut recording =
        Recording { ends: ends.unwrap_or_default(), has_eligible: true, has_starts: true, ..Recording::default() };
    for job @ &Timed { submit, object, .. } in &jobs {
        let label = |key: &str| text_at(object, &["metadata", "labels", &format!("kueue.x-k8s.io/{key}")]);
        let (pods, queue, qos) = match kind_of(object).as_str() {
            "Job" => (pods_of_job(object, notes)?, label("queue-name")?, label("priority-class")?),
            _ => (
                workloads::pods(object, notes)?,
                text_at(object, &["spec", "queueName"])?,
                workloads::priority_class(object)?,
            ),
        };
        if pods.sets.is_empty() {
            rows.leave_out("Workloads with no pods");
            continue;
        }
        job.last_run.inspect(|&run| add_to_recording(&mut recording, submit, run, &pods));
        let (namespace, resources) = (text_at(object, &NAMESPACE)?.unwrap_or("default".into()), in_slurms_terms(&pods));
        let ask = Ask {
            user: builder.user(&namespace),
            account: Some(builder.account(&format!("{namespace}/{}", queue.unwrap_or_default()))),
            time_limit: seconds(object, &["spec", "activeDeadlineSeconds"])?
                .into_iter()
                .chain(pods.max_exec_time)
                .min(),
            request: builder.request(&Request { qos, resources, pods: Some(Box::new(pods)), ..Request::default() }),
            conditions: None,
        };
        let class = text_at(object, &CLASS)?.map(|name| builder.class(&name));
        let work = Work { class, ..work(job, recording.ends)? };
        builder.push("", &job.name, submit, ask, work).ok_or_else(|| trace_is_full().at(&object.origin))?;
        rows.used += 1;
    }
    // Small numbers count from the start of the run, and large ones are Unix times.
    let start = jobs.first().map(|job| job.submit).filter(|&first| first - SimTime::default() > Seconds::YEAR);
    let mut trace = builder.finish(Clock { start: start.unwrap_or_default(), ..Clock::default() });
    trace.recording = (ends.is_some() && recording.jobs.len() == trace.jobs.len()).then_some(recording);
    Ok((trace, rows))
}
