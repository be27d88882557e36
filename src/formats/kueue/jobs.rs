//! Job manifests as a trace.

use std::path::PathBuf;

use super::manifests::{Manifests, RUN_TIME, SUBMIT, at, is_timed, recorded_end, text_at};
use super::words::{self, amounts, label_tests, labels};
use crate::base::size_limit::trace_is_full;
use crate::base::{Clock, ParseError, Result, Seconds, SimTime};
use crate::formats::slurm::keys::unsupported;
use crate::formats::traces::file::RowCounts;
use crate::io::{Dates, Notes};
use crate::model::{
    Amount, Ask, BYTES_PER_MIB, CPU, GresRequest, GresScope, HOSTNAME_LABEL, LabelTest, MEMORY, MIG_PREFIX, MILLI,
    Memory, MiB, Outcome, Pods, Request, Requests, Resources, SHARED_SUFFIX, Together, Trace, TraceBuilder, Work,
    add_request, amount_of, is_gpu_resource,
};
use crate::settings::tree::Setting;
use crate::settings::values::{self, count, real};

const CLASS: [&str; 3] = ["metadata", "annotations", "gresim/class"];
const SPEC_KEYS: [&str; 3] = ["parallelism", "completions", "activeDeadlineSeconds"];
const MOST_PODS: u32 = 100_000;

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
        Some(slip) => Err(ParseError::unknown("key", &slip.key, known).at(&slip.origin)),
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

fn instant(setting: Option<&Setting>) -> Result<Option<SimTime>> {
    setting.map(|setting| setting.parse(|text| Dates::default().instant(text).map(SimTime))).transpose()
}

/// When the cluster saw it created, unless an annotation says otherwise.
fn created(job: &Setting) -> Result<Option<SimTime>> {
    instant(at(job, &["metadata", "creationTimestamp"]).filter(|_| at(job, &SUBMIT).is_none()))
}

/// As annotated, or else as the cluster recorded it.
fn work(job: &Setting) -> Result<Work> {
    let (end, exit) = recorded_end(job).unzip();
    let ran = instant(end)?.zip(instant(at(job, &["status", "startTime"]))?).map(|(end, start)| end - start);
    let no_time =
        || job.origin.problem("this Job does not say how long it runs", "add the annotation gresim/runtime: \"3600\"");
    let run_time = seconds(job, &RUN_TIME)?.or(ran).ok_or_else(no_time)?;
    Ok(Work::fixed(run_time.clamp(Seconds::ZERO, Seconds::LONGEST), exit.unwrap_or(Outcome::Completed)))
}

/// A limit stands in for a missing request.
fn container_requests(container: &Setting) -> Result<Requests> {
    let mut requests = amounts(at(container, &["resources", "requests"]))?;
    for (name, limit) in amounts(at(container, &["resources", "limits"]))? {
        requests.extend(amount_of(&requests, &name).is_none().then_some((name, limit)));
    }
    Ok(requests)
}

/// Containers and sidecars add up. Any other init container runs first, beside only the sidecars before it.
fn pod_requests(spec: &Setting) -> Result<Requests> {
    let with = |mut total: Requests, container: &Setting| -> Result<Requests> {
        container_requests(container)?.iter().for_each(|(name, amount)| add_request(&mut total, name, *amount));
        Ok(total)
    };
    let (mut sidecars, mut at_start) = (Requests::new(), Requests::new());
    for container in spec.section("initContainers") {
        match container.get("restartPolicy") {
            Some(_) => sidecars = with(sidecars, container)?,
            None => at_start.extend(with(sidecars.clone(), container)?),
        }
    }
    let mut total = spec.section("containers").iter().try_fold(sidecars, with)?;
    for (name, amount) in at_start {
        let more = amount - amount_of(&total, &name).unwrap_or(0);
        add_request(&mut total, &name, more.max(0));
    }
    amounts(spec.get("overhead"))?.iter().for_each(|(name, amount)| add_request(&mut total, name, *amount));
    total.retain(|&(_, amount)| amount > 0);
    total.sort();
    Ok(total)
}

fn pods(job: &Setting, notes: &mut Notes) -> Result<Pods> {
    let no_pod = || job.origin.problem("this Job has no pod", "add spec.template.spec.containers");
    let template = at(job, &["spec", "template"]).ok_or_else(no_pod)?;
    let spec = template.get("spec").filter(|spec| !spec.section("containers").is_empty()).ok_or_else(no_pod)?;
    let number =
        |key| at(job, &["spec", key]).map(|setting| setting.parse(|text| count(text, 1..=MOST_PODS))).transpose();
    let host = text_at(spec, &["nodeName"])?.map(|name| (HOSTNAME_LABEL.to_owned(), name));
    let selector: Vec<_> = labels(spec.get("nodeSelector"))?.iter().chain(&host).map(LabelTest::equals).collect();
    let affinity = at(spec, &["affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution"]);
    let terms = affinity.map_or(&[][..], |affinity| affinity.section("nodeSelectorTerms")).iter();
    let mut node_terms =
        terms.map(|term| Ok([label_tests(term)?, selector.clone()].concat())).collect::<Result<Vec<_>>>()?;
    node_terms.extend((node_terms.is_empty() && !selector.is_empty()).then_some(selector));
    let together = |how: &str| -> Result<_> {
        let label = text_at(template, &["metadata", "annotations", &format!("kueue.x-k8s.io/podset-{how}-topology")])?;
        Ok(label.map(|label| Together { label, is_required: how == "required" }))
    };
    for (setting, effect) in [
        (at(job, &["metadata", "annotations", "kueue.x-k8s.io/job-min-parallelism"]), "a job is admitted whole"),
        (at(spec, &["affinity", "podAffinity"]), "pods are placed without it"),
        (at(spec, &["affinity", "podAntiAffinity"]), "pods are placed without it"),
        (spec.get("topologySpreadConstraints"), "pods are placed without it"),
        (spec.get("resourceClaims"), "such devices are not counted"),
    ] {
        setting.inspect(|setting| unsupported(setting, &setting.key, effect, notes));
    }
    Ok(Pods {
        count: number("parallelism")?.unwrap_or(1).min(number("completions")?.unwrap_or(MOST_PODS)),
        requests: pod_requests(spec)?,
        node_terms,
        tolerations: words::tolerations(spec.get("tolerations"))?,
        priority_class: text_at(spec, &["priorityClassName"])?,
        together: together("required")?.or(together("preferred")?),
    })
}

/// The same in Slurm's terms, as near as they come: a task for each pod.
fn in_slurms_terms(pods: &Pods) -> Resources {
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

pub fn read(paths: &[PathBuf], notes: &mut Notes) -> Result<(Trace, RowCounts)> {
    let (manifests, mut builder, mut rows) =
        (Manifests::read(paths, notes)?, TraceBuilder::default(), RowCounts::default());
    let mut jobs = Vec::new();
    // Beside Jobs that a cluster recorded, gresim/submit counts from the first of those.
    let recorded = manifests.jobs().filter(|job| is_timed(job)).map(created).collect::<Result<Vec<_>>>()?;
    let zero = recorded.into_iter().flatten().min().unwrap_or_default();
    for job in manifests.jobs() {
        refuse_slips(job)?;
        let name = text_at(job, &["metadata", "name"])?.or(text_at(job, &["metadata", "generateName"])?);
        if text_at(job, &["spec", "parallelism"])?.as_deref() == Some("0") {
            rows.leave_out("Jobs with no pods");
        } else if is_timed(job) {
            let submit = created(job)?.unwrap_or(zero + seconds(job, &SUBMIT)?.unwrap_or_default());
            jobs.push((submit, name.unwrap_or_default(), job));
        } else {
            rows.leave_out("Jobs without gresim/runtime");
        }
    }
    // Kueue breaks ties by a random UID, for which the name stands.
    jobs.sort_by(|a, b| (a.0, &a.1).cmp(&(b.0, &b.1)));
    let start = jobs.first().map(|(submit, ..)| *submit).unwrap_or_default();
    for (submit, name, job) in jobs {
        let label = |key: &str| text_at(job, &["metadata", "labels", &format!("kueue.x-k8s.io/{key}")]);
        let (pods, namespace) =
            (pods(job, notes)?, text_at(job, &["metadata", "namespace"])?.unwrap_or("default".into()));
        let (qos, resources) = (label("priority-class")?, in_slurms_terms(&pods));
        let limits =
            [&["spec", "activeDeadlineSeconds"][..], &["metadata", "labels", "kueue.x-k8s.io/max-exec-time-seconds"]];
        let ask = Ask {
            user: builder.user(&namespace),
            account: Some(builder.account(&format!("{namespace}/{}", label("queue-name")?.unwrap_or_default()))),
            request: builder.request(&Request { qos, resources, pods: Some(Box::new(pods)), ..Request::default() }),
            time_limit: seconds(job, limits[0])?.into_iter().chain(seconds(job, limits[1])?).min(),
            conditions: None,
        };
        let class = text_at(job, &CLASS)?.map(|name| builder.class(&name));
        let work = Work { class, ..work(job)? };
        builder.push("", &name, submit, ask, work).ok_or_else(|| trace_is_full().at(&job.origin))?;
        rows.used += 1;
    }
    // Small numbers count from the start of the run, and large ones are Unix times.
    let start = if start - SimTime::default() > Seconds::YEAR { start } else { SimTime::default() };
    Ok((builder.finish(Clock { start, ..Clock::default() }), rows))
}
