//! The requests that could have led to a recorded allocation, the likeliest first.
//!
//! sacct has only totals. Eight CPUs on two nodes may have been four on each, eight tasks anywhere, or one for each GPU,
//! and memory may have been asked for by node, by CPU or by GPU. The amounts are those that the job held. ReqTRES tells
//! which GPU types it named, whether it could have done with fewer nodes, and whether it got more than it asked for.

use crate::model::{
    Exclusive, GresCount, GresRequest, GresScope, Memory, MiB, NodeRange, RecordedTres, Resources, ShareKind,
};

/// As many nodes as `--nodes` can name.
const ANY_NUMBER: u32 = 1 << 26;

#[derive(Clone, Copy)]
pub struct Forms<'a> {
    pub other_options: &'a Resources,
    pub asked: Option<&'a RecordedTres>,
    pub held: &'a RecordedTres,
}

/// One way of asking for CPUs.
#[derive(Clone, Copy, Default)]
struct Cpus {
    tasks: Option<u32>,
    per_task: Option<u32>,
    per_gpu: Option<u32>,
}

fn even_part(total: u64, parts: u64) -> Option<u64> {
    (parts > 0 && total.is_multiple_of(parts)).then(|| total / parts)
}

fn cpu_forms(amounts: &RecordedTres) -> Vec<Cpus> {
    let Some(cpus) = amounts.cpus.map(|cpus| cpus.max(amounts.nodes)) else { return vec![Cpus::default()] };
    let each = |parts: u64| even_part(cpus.into(), parts).map(|each| each as u32);
    let as_tasks = |size: u32| {
        let tasks = each(size.into()).filter(|&tasks| tasks >= amounts.nodes)?;
        Some(Cpus { tasks: Some(tasks), per_task: Some(size), per_gpu: None })
    };
    let on_each_node = each(amounts.nodes.into());
    let forms = [
        on_each_node.map(|each| Cpus { per_task: Some(each), ..Cpus::default() }),
        as_tasks(1),
        each(amounts.gpus()).map(|each| Cpus { per_gpu: Some(each), ..Cpus::default() }),
        // Whole cores, on nodes with two or four threads to each.
        as_tasks(2),
        as_tasks(4),
        on_each_node.and_then(as_tasks),
    ];
    forms.into_iter().flatten().collect()
}

/// The counts on each node where they divide evenly and `by_job` is false, and else GPUs for the whole job.
fn gres_form(counts: &[GresCount], nodes: u32, by_job: bool) -> Vec<GresRequest> {
    let request = |gres: &GresCount| {
        let is_even = even_part(gres.count, nodes.into()).is_some();
        let (per, count) = match gres.name == "gpu" && gres.count >= nodes.into() && (by_job || !is_even) {
            true => (GresScope::Job, gres.count),
            false => (GresScope::Node, gres.count.div_ceil(nodes.into())),
        };
        GresRequest { name: gres.name.clone(), kind: gres.kind.clone(), per, count }
    };
    counts.iter().map(request).collect()
}

impl Forms<'_> {
    /// The GRES that it held, under the types that it asked for, so that an untyped request stays untyped.
    fn held_gres(&self, with_types: bool) -> Vec<GresCount> {
        let named = self.asked.filter(|asked| !asked.gres.is_empty()).unwrap_or(self.held);
        let with_types = with_types && self.asked.is_none_or(|asked| !asked.gres.is_empty());
        let mut counts = Vec::<GresCount>::new();
        for gres in &named.gres {
            let (of_named, of_held) = (named.count_of(&gres.name, None), self.held.count_of(&gres.name, None));
            let of_name = || named.gres.iter().filter(|other| other.name == gres.name);
            let scaled = |gres: &GresCount| even_part(gres.count.saturating_mul(of_held), of_named);
            if with_types && of_name().all(|other| scaled(other).is_some()) {
                counts.push(GresCount { count: scaled(gres).unwrap_or(0), ..gres.clone() });
            } else if counts.iter().all(|known| known.name != gres.name) {
                counts.push(GresCount { name: gres.name.clone(), kind: None, count: of_held });
            }
        }
        // A whole node brings its shards along with its GPUs, and no request names both.
        let has_gpus = counts.iter().any(|gres| gres.name == "gpu");
        counts.retain(|gres| gres.count > 0 && !(has_gpus && ShareKind::named(&gres.name).is_some()));
        counts
    }

    /// Those that also explain ReqTRES come first.
    fn memory_forms(&self) -> Vec<Option<Memory>> {
        let Some(total) = self.held.memory else { return vec![None] };
        let part = |parts: u64| {
            let each = total.0.div_ceil(parts.max(1));
            (parts > 0 && each * parts <= total.0 + self.held.memory_rounding.0).then_some(MiB(each))
        };
        let exact = [
            part(self.held.nodes.into()).map(Memory::PerNode),
            part(self.held.cpus.unwrap_or(0).into()).map(Memory::PerCpu),
            part(self.held.gpus()).map(Memory::PerGpu),
        ];
        let comes_to = |memory: &Memory, asked: &RecordedTres| match *memory {
            Memory::PerNode(each) => each.times(asked.nodes),
            Memory::PerCpu(each) => each.times(asked.cpus.unwrap_or(0)),
            Memory::PerGpu(each) => MiB(each.0.saturating_mul(asked.gpus())),
        };
        let mut forms: Vec<_> = exact.into_iter().flatten().take(if total.0 == 0 { 1 } else { 3 }).collect();
        forms.sort_by_key(|memory| self.asked.is_some_and(|asked| asked.memory != Some(comes_to(memory, asked))));
        let nearly = Memory::PerNode(MiB(total.0 / u64::from(self.held.nodes)));
        forms.into_iter().chain([nearly, Memory::WHOLE_NODE]).map(Some).collect()
    }

    fn combine(
        &self,
        nodes: Option<NodeRange>,
        gres: &[Vec<GresRequest>],
        cpus: &[Cpus],
        memory: &[Option<Memory>],
    ) -> impl Iterator<Item = Resources> + use<> {
        let base = Resources {
            nodes,
            use_min_nodes: nodes.is_some_and(|nodes| nodes.min < nodes.max),
            ..self.other_options.clone()
        };
        let (gres, cpus, memory) = (gres.to_vec(), cpus.to_vec(), memory.to_vec());
        (0..gres.len() * cpus.len() * memory.len()).map(move |number| {
            let (gres, cpus) = (&gres[number / memory.len() / cpus.len()], cpus[number / memory.len() % cpus.len()]);
            Resources {
                tasks: cpus.tasks,
                cpus_per_task: cpus.per_task,
                cpus_per_gpu: cpus.per_gpu,
                memory: memory[number % memory.len()].into_iter().collect(),
                gres: gres.iter().chain(&base.gres).cloned().collect(),
                ..base.clone()
            }
        })
    }

    /// Only a whole node brings more GPUs than were asked for on each node, or many more CPUs to a job without GPUs.
    pub fn got_whole_nodes(&self) -> bool {
        let (held, Some(asked)) = (self.held, self.asked) else {
            return self.other_options.exclusive == Some(Exclusive::Node);
        };
        let more_on_each = |had: u64, wanted: u64| {
            had > wanted && u128::from(had) * u128::from(asked.nodes) > u128::from(wanted) * u128::from(held.nodes)
        };
        let more_cpus =
            held.cpus.zip(asked.cpus).is_some_and(|(had, wanted)| more_on_each(had.into(), 4 * u64::from(wanted)));
        self.other_options.exclusive == Some(Exclusive::Node)
            || if asked.gres.is_empty() {
                more_cpus
            } else {
                asked.gpus() > 0 && more_on_each(held.gpus(), asked.gpus())
            }
    }

    /// What it asked for, on as many nodes as it held. `exclusive` is left unset where the partition gives whole nodes.
    pub fn on_whole_nodes(&self, exclusive: Option<Exclusive>) -> impl Iterator<Item = Resources> + use<> {
        let asked = self.asked.unwrap_or(self.held);
        let counts = Forms { held: asked, ..*self }.held_gres(true);
        let gres = [gres_form(&counts, asked.nodes, false), gres_form(&counts, self.held.nodes, true), Vec::new()];
        let cpus: Vec<_> = cpu_forms(asked).into_iter().take(2).chain([Cpus::default()]).collect();
        let forms = self.combine(Some(NodeRange::exactly(self.held.nodes)), &gres, &cpus, &self.memory_forms());
        forms.map(move |form| Resources { exclusive: exclusive.or(form.exclusive), ..form })
    }

    /// For a job that Slurm spread over more nodes than it asked for, with no more GPUs for that.
    fn on_any_nodes(&self) -> impl Iterator<Item = Resources> + use<> {
        let (held, counts) = (self.held, self.held_gres(true));
        let asked = self.asked.filter(|asked| asked.nodes < held.nodes && asked.gpus() == held.gpus());
        let forms = asked.filter(|_| self.other_options.gres.is_empty()).map(|asked| {
            let asked_cpus = asked.cpus.unwrap_or(asked.nodes);
            let grew_with_nodes =
                held.cpus.is_some_and(|cpus| cpus / held.nodes <= (asked_cpus / asked.nodes).next_multiple_of(2));
            let mut cpus = cpu_forms(held);
            cpus.retain(|form| form.tasks.or(form.per_gpu).is_some() || (held.gpus() > 0 && grew_with_nodes));
            // Where ReqTRES has fewer CPUs, they came with the GPUs and were not tasks.
            cpus.sort_by_key(|form| form.tasks.is_some() && asked_cpus * 2 < held.cpus.unwrap_or(0));
            let nodes = (asked.nodes > 1).then_some(NodeRange { min: asked.nodes, max: ANY_NUMBER });
            self.combine(nodes, &[gres_form(&counts, held.nodes, true)], &cpus, &self.memory_forms())
        });
        forms.into_iter().flatten()
    }

    /// What it held, on as many nodes.
    fn on_as_many_nodes(&self) -> impl Iterator<Item = Resources> + use<> {
        let (nodes, mut gres) = (self.held.nodes, Vec::new());
        for (with_types, by_job) in [(true, false), (true, true), (false, false), (false, true)] {
            let form = gres_form(&self.held_gres(with_types), nodes, by_job && nodes > 1);
            gres.extend(Some(form).filter(|form| !gres.contains(form)));
        }
        self.combine(Some(NodeRange::exactly(nodes)), &gres, &cpu_forms(self.held), &self.memory_forms())
    }

    /// With nodes that it shares.
    pub fn as_held(self) -> impl Iterator<Item = Resources> {
        self.on_any_nodes().chain(std::iter::once_with(move || self.on_as_many_nodes()).flatten())
    }

    /// ReqTRES as it stands, for hardware that cannot give the job what it held.
    pub fn as_asked(&self) -> impl Iterator<Item = Resources> + use<> {
        let forms = self.asked.map(|asked| Forms { held: asked, ..*self }.on_as_many_nodes());
        forms.into_iter().flatten()
    }

    /// For when no site is at hand.
    pub fn likeliest(&self) -> Resources {
        let on_whole_nodes = self.got_whole_nodes().then(|| self.on_whole_nodes(Some(Exclusive::Node)));
        let fits_its_nodes = |form: &Resources| form.gpus() <= self.held.gpus() || self.held.gres.is_empty();
        let first =
            on_whole_nodes.into_iter().flatten().find(fits_its_nodes).or_else(|| self.on_as_many_nodes().next());
        first.unwrap_or_default()
    }
}
