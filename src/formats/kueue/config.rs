//! The controller's Configuration, and what gresim must be told of the cluster beyond it.

use super::words::{label_tests, quantity};
use crate::base::{ParseError, Parsed, Result, Seconds};
use crate::formats::slurm::keys::unsupported;
use crate::model::{AdmissionFairSharing, Kueue, LabelTest, NAMESPACE_LABEL, PodsReady, ShareTest, Transformation};
use crate::settings::Notes;
use crate::settings::tree::{Fields, Setting};
use crate::settings::values::{self, boolean, count, positive_span, span, word};

const BOTH_TESTS: [ShareTest; 2] = [ShareTest::LessThanOrEqualToFinalShare, ShareTest::LessThanInitialShare];
/// The defaults of v0.19.
const PODS_READY: PodsReady = PodsReady {
    timeout: Seconds(1800),
    blocks_admission: false,
    first_back_off: Seconds::MINUTE,
    longest_back_off: Seconds::HOUR,
    most_requeues: None,
    keeps_place: false,
};

pub(super) fn read(fields: &mut Fields, notes: &mut Notes) -> Result<Kueue> {
    let mut objects = Kueue {
        fair_sharing: fields.get("fairSharing").map(fair_sharing).transpose()?.unwrap_or_default(),
        pods_ready: fields
            .get("waitForPodsReady")
            .map_or(Ok(Some(PODS_READY)), |setting| pods_ready(setting, notes))?,
        stop_time: fields.parse("stop_time", span)?.unwrap_or_default(),
        packs_pods: fields
            .parse("node_scoring", |text| word(text, &[("LeastAllocated", false), ("MostAllocated", true)]))?
            .unwrap_or(false),
        ..Kueue::default()
    };
    objects.admission_fair_sharing = fields.get("admissionFairSharing").map(admission_fair_sharing).transpose()?;
    objects.manages_jobs_without_queue = fields.parse("manageJobsWithoutQueueName", boolean)?.unwrap_or(false);
    let system = Some(["kube-system", "kueue-system"].map(String::from).into());
    let usual = || vec![LabelTest { key: NAMESPACE_LABEL.into(), values: system, is_negated: true, order: None }];
    objects.managed_namespaces =
        fields.get("managedJobsNamespaceSelector").map(label_tests).transpose()?.unwrap_or_else(usual);
    for (key, effect) in
        [("featureGates", "the defaults of v0.19 apply"), ("multiKueue", "every job runs on this cluster")]
    {
        fields.get(key).inspect(|setting| unsupported(setting, key, effect, notes));
    }
    if let Some(mut resources) = fields.get("resources").map(Fields::of).transpose()? {
        objects.excluded_prefixes = resources.parse("excludeResourcePrefixes", values::names)?.unwrap_or_default();
        let transformation = |setting| transformation(setting, notes);
        objects.transformations =
            resources.list("transformations")?.iter().map(transformation).collect::<Result<_>>()?;
        for setting in resources.unread() {
            unsupported(setting, &format!("resources.{}", setting.key), "requests count as they are written", notes);
        }
    }
    Ok(objects)
}

fn fair_sharing(setting: &Setting) -> Result<Vec<ShareTest>> {
    let mut fields = Fields::of(setting)?;
    let tests = |text: &str| {
        let named = [("LessThanOrEqualToFinalShare", BOTH_TESTS[0]), ("LessThanInitialShare", BOTH_TESTS[1])];
        let tests = values::list(text).map(|name| word(name, &named)).collect::<Parsed<Vec<_>>>()?;
        let fix = "give one strategy, or LessThanOrEqualToFinalShare and then LessThanInitialShare";
        if tests.len() == 1 || tests == BOTH_TESTS {
            Ok(tests)
        } else {
            Err(ParseError::new("Kueue refuses this list", fix))
        }
    };
    let tests = fields.parse("preemptionStrategies", tests)?.unwrap_or(BOTH_TESTS.into());
    let is_on = fields.parse("enable", boolean)?.unwrap_or(true);
    fields.finish().map(|()| if is_on { tests } else { Vec::new() })
}

fn admission_fair_sharing(setting: &Setting) -> Result<AdmissionFairSharing> {
    let mut fields = Fields::of(setting)?;
    let weight = |setting: &Setting| Ok((setting.key.clone(), setting.parse(quantity)?));
    let rules = AdmissionFairSharing {
        half_life: fields.parse("usageHalfLifeTime", span)?.unwrap_or_default(),
        sampling_interval: fields.parse("usageSamplingInterval", positive_span)?.unwrap_or(Seconds::MINUTE * 5),
        resource_weights: fields.section("resourceWeights")?.iter().map(weight).collect::<Result<_>>()?,
    };
    fields.finish().map(|()| rules)
}

fn pods_ready(setting: &Setting, notes: &mut Notes) -> Result<Option<PodsReady>> {
    let mut fields = Fields::of(setting)?;
    let mut rules = PodsReady {
        timeout: fields.parse("timeout", positive_span)?.unwrap_or(PODS_READY.timeout),
        blocks_admission: fields.parse("blockAdmission", boolean)?.unwrap_or(false),
        ..PODS_READY
    };
    if let Some(mut requeuing) = fields.get("requeuingStrategy").map(Fields::of).transpose()? {
        let seconds = |text: &str| count(text, 0..=1_000_000).map(|seconds| Seconds(seconds.into()));
        rules.first_back_off = requeuing.parse("backoffBaseSeconds", seconds)?.unwrap_or(rules.first_back_off);
        rules.longest_back_off = requeuing.parse("backoffMaxSeconds", seconds)?.unwrap_or(rules.longest_back_off);
        rules.most_requeues = requeuing.parse("backoffLimitCount", |text| count(text, 0..=100_000))?;
        let places = [("Eviction", false), ("Creation", true)];
        rules.keeps_place = requeuing.parse("timestamp", |text| word(text, &places))?.unwrap_or(false);
        requeuing.finish()?;
    }
    fields
        .get("recoveryTimeout")
        .inspect(|setting| unsupported(setting, &setting.key, "`timeout` applies after a node fails too", notes));
    let is_on = fields.parse("enable", boolean)?.unwrap_or(true);
    fields.finish().map(|()| is_on.then_some(rules))
}

fn transformation(setting: &Setting, notes: &mut Notes) -> Result<Transformation> {
    let mut fields = Fields::of(setting)?;
    let output = |setting: &Setting| Ok((setting.key.clone(), setting.parse(quantity)?));
    let transformation = Transformation {
        input: fields.require("input", "\"nvidia.com/mig-1g.18gb\"", |name| Ok(name.into()))?,
        keeps_input: fields
            .parse("strategy", |text| word(text, &[("Retain", true), ("Replace", false)]))?
            .unwrap_or(true),
        outputs: fields.section("outputs")?.iter().map(output).collect::<Result<_>>()?,
    };
    fields.get("multiplyBy").inspect(|setting| unsupported(setting, &setting.key, "the input counts once", notes));
    fields.finish().map(|()| transformation)
}
