//! Files of Kubernetes objects, many to a file or as `kubectl get -o yaml` prints them.

use std::path::{Path, PathBuf};

use rustc_hash::{FxHashMap, FxHashSet};

use super::words::{at, text_at};
use super::{KINDS, openshift};
use crate::base::{Origin, ParseError, Result, quoted};
use crate::formats::slurm::keys::unsupported;
use crate::io::text;
use crate::model::Outcome;
use crate::settings::tree::{Fields, Setting};
use crate::settings::yaml;
use crate::settings::{Notes, SupportLevel};

const KUEUE_GROUP: &str = "kueue.x-k8s.io";
const VERSIONS: [&str; 3] = ["v1beta2", "v1beta1", "v1alpha1"];
/// The others concern only how the controller itself runs.
const CONFIGURATION_KEYS: &str = "fairSharing waitForPodsReady resources admissionFairSharing featureGates multiKueue \
    manageJobsWithoutQueueName managedJobsNamespaceSelector";
const OTHER_WORK: &str = "JobSet RayJob RayCluster RayService PyTorchJob TFJob MPIJob XGBoostJob JAXJob TrainJob \
    AppWrapper CronJob Pod Deployment StatefulSet LeaderWorkerSet DaemonSet";
const OTHER_RULES: &str =
    "AdmissionCheck MultiKueueCluster MultiKueueConfig ProvisioningRequestConfig LimitRange ResourceQuota";

#[derive(Default)]
pub struct Manifests {
    objects: Vec<Setting>,
}

pub fn is_manifest(path: &Path) -> bool {
    let name = path.to_string_lossy().to_lowercase();
    [".yaml", ".yml"].iter().any(|ending| name.trim_end_matches(".gz").ends_with(ending))
}

pub(super) fn kind_of(object: &Setting) -> String {
    text_at(object, &["kind"]).ok().flatten().unwrap_or_default()
}

/// As kubectl takes a folder: its YAML and JSON, and not its subfolders.
fn files_at(path: &Path, notes: &mut Notes) -> Result<Vec<PathBuf>> {
    let inside = |folder: &Path| Ok::<Vec<_>, _>(folder.read_dir()?.flatten().map(|entry| entry.path()).collect());
    if !path.is_dir() {
        return Ok(vec![path.into()]);
    }
    let mut files = inside(path).map_err(|error: std::io::Error| text::unreadable(&Origin::file(path), &error))?;
    files.sort();
    if let Some(folder) =
        files.iter().find(|inner| inside(inner).is_ok_and(|files| files.iter().any(|file| is_manifest(file))))
    {
        notes.warn(
            Origin::file(folder)
                .problem("the manifests in subfolders are not read", "give each folder a --kueue of its own"),
        );
    }
    let is_object = |file: &Path| text::read(file, &mut Vec::new()).is_ok_and(|text| text.contains("\"apiVersion\""));
    let is_json = |file: &Path| file.extension().is_some_and(|ending| ending == "json") && is_object(file);
    files.retain(|file| (is_manifest(file) || is_json(file)) && !file.ends_with("kustomization.yaml"));
    let none =
        || Origin::file(path).problem("it holds no manifest", "give a folder of .yaml or .json files, or one file");
    if files.is_empty() { Err(none()) } else { Ok(files) }
}

impl Manifests {
    /// Each path is a file, or a folder of them.
    pub fn read(paths: &[PathBuf], notes: &mut Notes) -> Result<Self> {
        let mut all = Self::default();
        for file in paths.iter().map(|path| files_at(path, notes)).collect::<Result<Vec<_>>>()?.concat() {
            yaml::documents(&text::read(&file, &mut notes.files)?, &Origin::file(&file))?
                .into_iter()
                .try_for_each(|document| all.add(document))?;
        }
        Ok(all)
    }

    fn add(&mut self, mut object: Setting) -> Result<()> {
        let kind = kind_of(&object);
        if kind.is_empty() {
            let fix =
                "give manifests with apiVersion, kind and metadata, such as `kubectl get clusterqueues -o yaml` prints";
            return Err(object.origin.problem("this is not a Kubernetes object: it has no `kind`", fix));
        } else if kind.ends_with("List") {
            let mut items = object.take("items").map(|mut list| std::mem::take(list.entries_mut())).unwrap_or_default();
            return items.drain(..).try_for_each(|item| self.add(item));
        }
        let embedded = at(&object, &["data", "controller_manager_config.yaml"]).filter(|_| kind == "ConfigMap");
        match embedded {
            Some(file) => {
                // Blank lines keep the numbers of the file around it.
                let text = "\n".repeat(file.origin.line_number() as usize) + &file.as_text()?;
                self.objects.extend(yaml::documents(&text, &file.origin)?);
            }
            None => self.objects.push(object),
        }
        Ok(())
    }

    /// The Jobs and Workloads. A Job is left out if its Workload is there and has times.
    pub(super) fn jobs(&self) -> impl Iterator<Item = &Setting> {
        let text = |object, path: &[&str]| text_at(object, path).ok().flatten();
        let workloads = self.objects.iter().filter(|object| kind_of(object) == "Workload" && is_timed(object));
        let owners: FxHashSet<_> =
            workloads.map(|workload| (text(workload, &NAMESPACE), owner_name(workload).ok().flatten())).collect();
        self.objects.iter().filter(move |object| match kind_of(object).as_str() {
            "Job" => {
                owners.is_empty() || !owners.contains(&(text(object, &NAMESPACE), text(object, &["metadata", "name"])))
            }
            kind => kind == "Workload",
        })
    }

    pub fn has_timed_jobs(&self) -> bool {
        self.jobs().any(is_timed)
    }

    /// The `kueue` table.
    pub fn settings(&self, origin: &Origin, notes: &mut Notes) -> Result<Setting> {
        let mut table = Setting::table("kueue", Vec::new(), origin);
        let (mut sections, mut seen) = (KINDS.map(|_| Vec::new()), FxHashMap::default());
        let has_timed_jobs = self.has_timed_jobs();
        let has_workloads = self.objects.iter().any(|object| kind_of(object) == "Workload");
        for object in &self.objects {
            let (kind, origin) = (kind_of(object), &object.origin);
            let is_among = |kinds: &str| kinds.split_whitespace().any(|known| known == kind);
            let (listed, version) = (Setting::text(&kind, "", origin), kueue_version(object)?);
            match (KINDS.iter().position(|known| known.eq_ignore_ascii_case(&kind)), kind.as_str(), version) {
                (Some(place), ..) => {
                    let named = named_object(object, KINDS[place], version)?;
                    if let Some(first) = seen.insert((place, named.key.clone()), origin) {
                        let cause = format!("{kind} {} is defined twice, first at {first}", quoted(&named.key));
                        return Err(origin.problem(cause, "keep one of the two"));
                    }
                    sections[place].push(named);
                }
                (_, "Configuration", Some(version)) => table.merge(configuration(object, version)?),
                (_, "Kueue", None)
                    if text_at(object, &["apiVersion"])?.is_some_and(|group| group.starts_with(openshift::GROUP)) =>
                {
                    table.merge(openshift::configuration(object)?)
                }
                (_, "ClusterPolicy", _) => at(object, &["spec", "mig", "strategy"])
                    .into_iter()
                    .for_each(|strategy| table.put(Setting { key: "mig_strategy".into(), ..strategy.clone() })),
                (_, "Job" | "Workload", _) if has_timed_jobs => notes.list(&listed, SupportLevel::Modelled, None),
                (_, "Job", _) => {
                    unsupported(&listed, "a Job without the annotation gresim/runtime", "it is left out", notes)
                }
                (_, "Workload", _) => {
                    unsupported(&listed, "a Workload that was never admitted", "it is left out", notes)
                }
                _ if is_among(OTHER_WORK) && has_workloads => notes.list(&listed, SupportLevel::Irrelevant, None),
                _ if is_among(OTHER_WORK) => unsupported(
                    &listed,
                    &format!("a {kind}"),
                    "it is left out; add its Workload, from kubectl get workloads -A -o yaml",
                    notes,
                ),
                _ if is_among(OTHER_RULES) => unsupported(&listed, &format!("a {kind}"), "it holds no job back", notes),
                (.., Some(_)) => return Err(ParseError::unknown("kind", &kind, KINDS).at(origin)),
                _ => notes.list(&listed, SupportLevel::Irrelevant, None),
            }
        }
        for (kind, objects) in KINDS.iter().zip(sections).filter(|(_, objects)| !objects.is_empty()) {
            table.put(Setting::table(kind, objects, origin));
        }
        Ok(table)
    }
}

/// `None` for an object that is not Kueue's own.
fn kueue_version(object: &Setting) -> Result<Option<&'static str>> {
    let Some(setting) = object.get("apiVersion") else {
        return Err(object.origin.problem("`apiVersion` is missing", format!("add apiVersion: {KUEUE_GROUP}/v1beta2")));
    };
    setting.parse(|text| match text.split_once('/').filter(|(group, _)| group.ends_with(KUEUE_GROUP)) {
        None => Ok(None),
        Some((_, version)) => VERSIONS.into_iter().find(|known| *known == version).map(Some).ok_or_else(|| {
            ParseError::new(format!("{} is not a version that gresim reads", quoted(version)), "use v1beta2 or v1beta1")
        }),
    })
}

/// What the other version of the API spells otherwise, and this one refuses.
fn refuse_other_spellings(spec: &Setting, kind: &str, version: &str) -> Result<()> {
    let renamed: &[(&str, &str)] = match (kind, version) {
        ("ClusterQueue", "v1beta2") => &[("cohort", "cohortName"), ("admissionChecks", "admissionChecksStrategy")],
        ("ClusterQueue", _) => &[("cohortName", "cohort")],
        ("Cohort", "v1alpha1") => &[("parentName", "parent")],
        ("Cohort", _) => &[("parent", "parentName")],
        _ => &[],
    };
    let is_old_word = |entry: &&Setting| {
        version == "v1beta2" && entry.as_text().is_ok_and(|text| text == "Borrow" || text == "Preempt")
    };
    let old_word = spec.section("flavorFungibility").iter().find(is_old_word).map(|entry| (entry, "MayStopSearch"));
    match renamed.iter().find_map(|&(wrong, right)| Some((spec.get(wrong)?, right))).or(old_word) {
        Some((wrong, right)) => {
            Err(wrong.problem(format!("{version} spells this differently"), format!("write {right}")))
        }
        None => Ok(()),
    }
}

/// Under its name, with only the fields that say what it is.
fn named_object(object: &Setting, kind: &str, version: Option<&str>) -> Result<Setting> {
    let no_name = || object.origin.problem(format!("this {kind} has no name"), "add metadata.name");
    let mut name = text_at(object, &["metadata", "name"])?.filter(|name| !name.is_empty()).ok_or_else(no_name)?;
    let is_header = |entry: &Setting| ["apiVersion", "kind", "metadata", "status"].iter().any(|key| entry.is(key));
    let picked = |paths: &[&[&str]]| paths.iter().filter_map(|path| at(object, path)).cloned().collect();
    let entries = match kind {
        "Namespace" => picked(&[&["metadata", "labels"]]),
        "Node" => {
            let amounts = at(object, &["status", "allocatable"]).or(at(object, &["status", "capacity"]));
            let amounts = amounts.map(|allocatable| Setting { key: "allocatable".into(), ..allocatable.clone() });
            [
                picked(&[&["metadata", "labels"], &["spec", "taints"], &["spec", "unschedulable"]]),
                Vec::from_iter(amounts),
            ]
            .concat()
        }
        "PriorityClass" | "WorkloadPriorityClass" => {
            object.entries().iter().filter(|entry| !is_header(entry)).cloned().collect()
        }
        _ => {
            let mut fields = Fields::of(object)?;
            let spec = fields.get("spec").map(Fields::of).transpose()?.map(|spec| spec.table);
            fields.finish_except(is_header)?;
            spec.zip(version).map(|(spec, version)| refuse_other_spellings(spec, kind, version)).transpose()?;
            spec.map_or(Vec::new(), |spec| spec.entries().to_vec())
        }
    };
    if kind == "LocalQueue" {
        name = format!("{}/{name}", text_at(object, &["metadata", "namespace"])?.unwrap_or("default".into()));
    }
    Ok(Setting::table(&name, entries, &object.origin))
}

/// In v1beta2 a feature is on if it is there, and before that only with `enable`.
fn configuration(object: &Setting, version: &str) -> Result<Setting> {
    let mut entries: Vec<_> =
        CONFIGURATION_KEYS.split_whitespace().filter_map(|key| object.get(key)).cloned().collect();
    for feature in entries.iter_mut().filter(|entry| entry.is("fairSharing") || entry.is("waitForPodsReady")) {
        Fields::of(feature)?;
        if version != "v1beta2" && feature.get("enable").is_none() {
            feature.put(Setting::text("enable", "false", &feature.origin.clone()));
        } else if version == "v1beta2" && feature.is("fairSharing") && feature.get("preemptionStrategies").is_none() {
            let fix = "add preemptionStrategies: [LessThanOrEqualToFinalShare, LessThanInitialShare]";
            return Err(feature.problem("v1beta2 requires its strategies", fix));
        }
    }
    Ok(Setting::table("kueue", entries, &object.origin))
}

pub const SUBMIT: [&str; 3] = ["metadata", "annotations", "gresim/submit"];

pub const RUN_TIME: [&str; 3] = ["metadata", "annotations", "gresim/runtime"];

pub(super) const NAMESPACE: [&str; 2] = ["metadata", "namespace"];

pub(super) fn owner_name(workload: &Setting) -> Result<Option<String>> {
    let owner = at(workload, &["metadata", "ownerReferences"]).and_then(|owners| owners.items().first());
    owner.map_or(Ok(None), |owner| text_at(owner, &["name"]))
}

/// The condition of this type, if it holds.
pub(super) fn condition<'a>(object: &'a Setting, name: &str) -> Option<&'a Setting> {
    let says = |condition: &Setting, key, text: &str| {
        text_at(condition, &[key]).is_ok_and(|found| found.is_some_and(|found| found.eq_ignore_ascii_case(text)))
    };
    let mut conditions = at(object, &["status", "conditions"]).into_iter().flat_map(Setting::items);
    conditions.find(|condition| says(condition, "type", name) && says(condition, "status", "True"))
}

pub(super) fn is_timed(job: &Setting) -> bool {
    at(job, &RUN_TIME).or(at(job, &SUBMIT)).or(condition(job, "Admitted")).is_some() || recorded_end(job).is_some()
}

pub fn recorded_end(job: &Setting) -> Option<(&Setting, Outcome)> {
    let failed = condition(job, "Failed").and_then(|failure| failure.get("lastTransitionTime"));
    let failed = failed.map(|time| (time, Outcome::Failed));
    at(job, &["status", "startTime"])?;
    at(job, &["status", "completionTime"]).map(|time| (time, Outcome::Completed)).or(failed)
}
