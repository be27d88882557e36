//! Flavors, cohorts, ClusterQueues and LocalQueues.

use rustc_hash::FxHashMap;

use super::quotas::{self, Owner};
use super::words::{self, label_tests, labels, quantity};
use crate::base::{Id, NodeSet, Result, quoted};
use crate::formats::slurm::keys::unsupported;
use crate::model::{
    Flavor, Holder, HolderId, Kueue, LabelTest, LocalQueue, LocalQueueId, NAMESPACE_LABEL, QueueRules, Reason, Route,
    Victims,
};
use crate::settings::Notes;
use crate::settings::tree::{Fields, Setting};
use crate::settings::values::{whole, word};

const MOST_HOLDERS: usize = 4096;
/// Queues and cohorts, times pairs of flavor and resource.
const MOST_CELLS: usize = 4_000_000;
const DEEPEST_TREE: usize = 64;
const MOST_LEVELS: usize = 16;

struct Reader<'a> {
    objects: &'a mut Kueue,
    notes: &'a mut Notes,
    cohort_objects: FxHashMap<&'a str, &'a Setting>,
    cohorts: FxHashMap<String, HolderId>,
    /// Each queue, with its namespace selector if it has one.
    queues: FxHashMap<&'a str, (HolderId, Option<Vec<LabelTest>>)>,
}

pub(super) fn read(fields: &mut Fields, objects: &mut Kueue, notes: &mut Notes) -> Result<()> {
    let (cohorts, topologies) = (fields.section("Cohort")?, fields.section("Topology")?);
    let cohort_objects = cohorts.iter().map(|object| (object.key.as_str(), object)).collect();
    let mut reader =
        Reader { objects, notes, cohort_objects, cohorts: FxHashMap::default(), queues: FxHashMap::default() };
    fields.section("ResourceFlavor")?.iter().try_for_each(|object| reader.add_flavor(object, topologies))?;
    cohorts.iter().try_for_each(|object| reader.cohort(&object.key, 0).map(drop))?;
    fields.section("ClusterQueue")?.iter().try_for_each(|object| reader.add_queue(object))?;
    for namespace in fields.section("Namespace")? {
        reader.objects.namespaces.push((namespace.key.clone(), labels(namespace.get("labels"))?));
    }
    fields.section("LocalQueue")?.iter().try_for_each(|object| reader.add_local_queue(object))
}

fn weight(fields: &mut Fields) -> Result<f64> {
    let Some(mut sharing) = fields.get("fairSharing").map(Fields::of).transpose()? else { return Ok(1.0) };
    let weight = sharing.parse("weight", quantity)?.unwrap_or(1.0);
    sharing.finish().map(|()| weight)
}

fn levels(topology: &Setting) -> Result<Vec<String>> {
    let label = |level| Fields::of(level)?.require("nodeLabel", "kubernetes.io/hostname", |label| Ok(label.into()));
    match topology.section("levels") {
        levels if (1..=MOST_LEVELS).contains(&levels.len()) => levels.iter().map(label).collect(),
        _ => Err(topology.problem(
            format!("Kueue takes a Topology with 1 to {MOST_LEVELS} levels"),
            "write levels: [{ nodeLabel: kubernetes.io/hostname }]",
        )),
    }
}

fn is_held(fields: &mut Fields) -> Result<bool> {
    let policies = [("None", false), ("Hold", true), ("HoldAndDrain", true)];
    Ok(fields.parse("stopPolicy", |text| word(text, &policies))?.unwrap_or(false))
}

fn add_fungibility(setting: &Setting, rules: &mut QueueRules) -> Result<()> {
    let mut fields = Fields::of(setting)?;
    let mut looks_on = |key, old_word| {
        fields.parse(key, |text| word(text, &[("TryNextFlavor", true), ("MayStopSearch", false), (old_word, false)]))
    };
    rules.looks_on_if_borrowing = looks_on("whenCanBorrow", "Borrow")?.unwrap_or(false);
    rules.looks_on_if_preempting = looks_on("whenCanPreempt", "Preempt")?.unwrap_or(true);
    if let Some(preference) = fields.get("preference") {
        let words = [("BorrowingOverPreemption", false), ("PreemptionOverBorrowing", true)];
        rules.prefers_preemption = preference.parse(|text| word(text, &words))?;
        if !(rules.looks_on_if_borrowing && rules.looks_on_if_preempting) {
            let fix = "set both whenCanBorrow and whenCanPreempt to TryNextFlavor, or remove this";
            return Err(preference.problem("Kueue refuses it where the search may stop early", fix));
        }
    }
    fields.finish()
}

fn add_preemption(setting: &Setting, rules: &mut QueueRules) -> Result<()> {
    let mut fields = Fields::of(setting)?;
    let mut policy = |key, widest| {
        let words = [("Never", Victims::Never), ("LowerPriority", Victims::LowerPriority), widest];
        fields.parse(key, |text| word(text, &words)).map(Option::unwrap_or_default)
    };
    rules.within = policy("withinClusterQueue", ("LowerOrNewerEqualPriority", Victims::LowerOrNewerEqualPriority))?;
    rules.reclaim = policy("reclaimWithinCohort", ("Any", Victims::Any))?;
    if let Some(mut borrowing) = fields.get("borrowWithinCohort").map(Fields::of).transpose()? {
        let is_on = borrowing.parse("policy", |text| word(text, &[("Never", false), ("LowerPriority", true)]))?;
        let threshold =
            borrowing.parse("maxPriorityThreshold", |text| whole(text, i32::MIN.into()..=i32::MAX.into()))?;
        rules.borrowing_evicts_up_to = (is_on == Some(true)).then(|| threshold.map_or(i32::MAX, |most| most as i32));
        if is_on == Some(true) && rules.reclaim == Victims::Never {
            let fix = "set reclaimWithinCohort to LowerPriority or Any";
            return Err(borrowing.table.problem("Kueue refuses it while reclaimWithinCohort is Never", fix));
        }
        borrowing.finish()?;
    }
    fields.finish()
}

impl<'a> Reader<'a> {
    fn add_flavor(&mut self, setting: &Setting, topologies: &[Setting]) -> Result<()> {
        let mut fields = Fields::of(setting)?;
        let (labels, topology) = (labels(fields.get("nodeLabels"))?, fields.get("topologyName"));
        let tests: Vec<_> = labels.iter().map(LabelTest::equals).collect();
        let nodes = self.objects.nodes.entries().filter(|(_, node)| tests.iter().all(|test| node.passes(test)));
        let mut flavor = Flavor {
            name: setting.key.clone(),
            taints: words::taints(fields.get("nodeTaints"))?,
            tolerations: words::tolerations(fields.get("tolerations"))?,
            levels: None,
            exists: true,
            nodes: NodeSet::of(self.objects.nodes.len(), nodes.map(|(id, _)| id)),
            labels,
        };
        if let Some(topology) = topology {
            if flavor.labels.is_empty() {
                return Err(topology
                    .problem("Kueue refuses it on a flavor without nodeLabels", "add a label that its nodes have"));
            }
            let name = topology.as_text()?;
            let object = topologies.iter().find(|known| known.key == name);
            (flavor.exists, flavor.levels) =
                (object.is_some(), Some(object.map(levels).transpose()?.unwrap_or_default()));
        }
        self.objects.flavors.push(flavor);
        fields.finish()
    }

    fn push(&mut self, holder: Holder, setting: Option<&Setting>) -> Result<HolderId> {
        let (id, count) = (self.objects.holders.push(holder), self.objects.holders.len());
        match setting.filter(|_| count > MOST_HOLDERS || count * self.objects.pairs.len() > MOST_CELLS) {
            Some(setting) => Err(setting.problem(
                format!("there are over {MOST_HOLDERS} queues and cohorts, or over {MOST_CELLS} quotas among them"),
                "simulate one tree of cohorts at a time",
            )),
            None => Ok(id),
        }
    }

    fn parent(&mut self, fields: &mut Fields, keys: &[&'static str], depth: usize) -> Result<Option<HolderId>> {
        let Some(setting) = fields.any(keys) else { return Ok(None) };
        let too_deep = || {
            let cause = format!("cohorts are each other's parents, or nested more than {DEEPEST_TREE} deep");
            setting.problem(cause, "let every line of parents end in a cohort that has none")
        };
        let name = Some(setting.as_text()?).filter(|_| depth < DEEPEST_TREE).ok_or_else(too_deep)?;
        let parent = (!name.is_empty()).then(|| self.cohort(&name, depth + 1)).transpose()?;
        if parent.is_some_and(|parent| self.objects.lineage(parent).count() > DEEPEST_TREE) {
            Err(too_deep())
        } else {
            Ok(parent)
        }
    }

    /// One that is only named exists too, with no quota.
    fn cohort(&mut self, name: &str, depth: usize) -> Result<HolderId> {
        if let Some(&known) = self.cohorts.get(name) {
            return Ok(known);
        }
        let mut holder = Holder { name: name.into(), parent: None, weight: 1.0, quotas: Vec::new(), queue: None };
        let setting = self.cohort_objects.get(name).copied();
        if let Some(mut fields) = setting.map(Fields::of).transpose()? {
            (holder.parent, holder.weight) =
                (self.parent(&mut fields, &["parentName", "parent"], depth)?, weight(&mut fields)?);
            let owner = Owner { is_queue: false, has_parent: holder.parent.is_some() };
            holder.quotas = quotas::groups(&mut fields, owner, self.objects)?.1;
            fields.finish()?;
        }
        let id = self.push(holder, setting)?;
        self.cohorts.insert(name.into(), id);
        Ok(id)
    }

    fn add_queue(&mut self, setting: &'a Setting) -> Result<()> {
        let mut fields = Fields::of(setting)?;
        let parent = self.parent(&mut fields, &["cohortName", "cohort"], 0)?;
        let (groups, quotas) =
            quotas::groups(&mut fields, Owner { is_queue: true, has_parent: parent.is_some() }, self.objects)?;
        let selector = fields.get("namespaceSelector").map(label_tests).transpose()?;
        let has_flavors = quotas.iter().all(|quota| self.objects.flavor_of(quota.pair).exists);
        let strategies = [("BestEffortFIFO", false), ("StrictFIFO", true)];
        let mut rules = QueueRules {
            groups,
            is_strict: fields.parse("queueingStrategy", |text| word(text, &strategies))?.unwrap_or(false),
            is_active: !is_held(&mut fields)? && has_flavors,
            has_namespace_selector: selector.is_some(),
            looks_on_if_preempting: true,
            ..QueueRules::default()
        };
        fields.get("flavorFungibility").map(|setting| add_fungibility(setting, &mut rules)).transpose()?;
        fields.get("preemption").map(|setting| add_preemption(setting, &mut rules)).transpose()?;
        if let Some(mut scope) = fields.get("admissionScope").map(Fields::of).transpose()? {
            let modes = [("UsageBasedAdmissionFairSharing", true), ("NoAdmissionFairSharing", false)];
            let is_asked = scope.parse("admissionMode", |text| word(text, &modes))?.unwrap_or(false);
            rules.orders_by_usage = is_asked && self.objects.admission_fair_sharing.is_some();
            if is_asked && !rules.orders_by_usage {
                let cause = "Kueue ignores this unless its Configuration has admissionFairSharing, and none was given";
                self.notes.warn(scope.table.problem(cause, "add Kueue's ConfigMap to the manifests"));
            }
            scope.finish()?;
        }
        for (key, effect) in [
            ("admissionChecks", "every check passes at once"),
            ("admissionChecksStrategy", "every check passes at once"),
            ("concurrentAdmissionPolicy", "a workload keeps the flavor that it was admitted on"),
        ] {
            fields.get(key).inspect(|setting| unsupported(setting, key, effect, self.notes));
        }
        let holder =
            Holder { name: setting.key.clone(), parent, weight: weight(&mut fields)?, quotas, queue: Some(rules) };
        let id = self.push(holder, Some(setting))?;
        self.queues.insert(&setting.key, (id, selector));
        fields.finish()
    }

    fn add_local_queue(&mut self, setting: &Setting) -> Result<()> {
        let mut fields = Fields::of(setting)?;
        let (namespace, name) = setting.key.split_once('/').unwrap_or(("default", &setting.key));
        let (target, is_held) =
            (fields.require("clusterQueue", "\"team\"", |name| Ok(name.to_owned()))?, is_held(&mut fields)?);
        let weight = weight(&mut fields)?;
        fields.finish()?;
        let is_known = self.objects.namespaces.iter().any(|(known, _)| known == namespace);
        let route = match self.queues.get(target.as_str()) {
            None => {
                let cause = format!(
                    "LocalQueue {name} points to {}, which does not exist, so its jobs stay pending",
                    quoted(&target)
                );
                self.notes.warn_of_mistake(
                    "K1",
                    setting.origin.problem(cause, "add that ClusterQueue, or correct clusterQueue"),
                );
                Route::Stuck(Reason::QueueInactive, None)
            }
            Some(&(id, _)) if is_held => Route::Stuck(Reason::QueueInactive, Some(id)),
            Some((id, selector)) => {
                let is_unknown = |test: &LabelTest| !is_known && test.key != NAMESPACE_LABEL;
                if selector.iter().flatten().any(is_unknown) {
                    let cause =
                        format!("the labels of namespace {} are not given, and are taken to match", quoted(namespace));
                    self.notes.warn(setting.origin.problem(cause, "add them with: kubectl get namespaces -o yaml"));
                }
                let admits = selector.as_ref().is_some_and(|tests| self.objects.passes_namespace(namespace, tests));
                let (rules, from) =
                    (&self.objects.holders[*id].queue, LocalQueueId::at(self.objects.local_queues.len()));
                rules.as_ref().map_or(Route::Unmanaged, |rules| rules.route(*id, Some(from), admits))
            }
        };
        self.objects.local_queues.push(LocalQueue {
            namespace: namespace.into(),
            name: name.into(),
            route,
            weight,
            association: None,
        });
        Ok(())
    }
}
