//! Defaults that strand cards, and MIG: L13, L14, L18, L22 and L23. Nodes that cannot be used: L25 and L26.

use super::Linter;
use super::finding::{Place, at};
use super::load::Jobs;
use crate::base::{NodeId, PartitionId};
use crate::model::{Exclusive, GpuFilter, LimitKind, Memory, Node, Partition, Qos, Tres};

impl<'a> Linter<'a> {
    pub(super) fn hardware(&mut self) {
        for (id, partition) in self.site.partitions.entries() {
            if partition.exclusive != Some(Exclusive::Node) && !self.site.policy.selection.whole_nodes {
                self.defaults(id, partition);
                self.cpu_jobs_on_gpu_nodes(id, partition);
            }
            self.cards_beside_slices(id, partition);
        }
        self.slices();
        self.unusable_nodes();
    }

    fn unusable_nodes(&mut self) {
        let site = self.site;
        let in_none = |&(id, node): &(NodeId, &Node)| {
            !node.devices.is_empty() && site.partitions.iter().all(|partition| !partition.nodes.contains(id))
        };
        if let [(_, first), others @ ..] = &site.cluster.nodes.entries().filter(in_none).collect::<Vec<_>>()[..] {
            let message = format!(
                "{} has GPUs and is in no partition, so no job can use them. GPU nodes like this: {}",
                first.name,
                others.len() + 1
            );
            self.add("L25", Place::Node(first.name.clone()), message, "add such nodes to a partition's Nodes", |_| {
                true
            });
        }
        let lacking: Vec<_> = site.cluster.nodes.iter().filter(|node| node.memory.0 == 1).collect();
        if let Some(first) = lacking.first().filter(|_| site.policy.selection.tracks_memory) {
            let message = format!(
                "{} has no RealMemory, so Slurm gives it 1 MiB and no job that asks for more runs there. Nodes like \
                 this: {}",
                first.name,
                lacking.len()
            );
            self.add(
                "L26",
                Place::Node(first.name.clone()),
                message,
                "set RealMemory to what slurmd -C prints",
                |_| true,
            );
        }
    }

    fn has_rule_for(&self, gpus: GpuFilter) -> bool {
        self.site.submit_rules.iter().any(|rule| rule.when.gpus == Some(gpus))
    }

    fn defaults(&mut self, id: PartitionId, partition: &'a Partition) {
        let (defaults, name, tracks_memory) =
            (partition.defaults, &partition.name, self.site.policy.selection.tracks_memory);
        if tracks_memory
            && defaults.memory.is_none()
            && self.nodes_of(partition).any(|node| node.devices.is_empty() || defaults.memory_per_gpu.is_none())
        {
            let message = format!(
                "memory is scheduled and {name} has no default for it, so a job without --mem takes a whole node's"
            );
            self.add("L13", at(&["partition", name]), message, "set DefMemPerCPU, or DefMemPerGPU", |jobs| {
                jobs.partition == id
            });
        }
        let (memory_key, memory) = match (defaults.memory_per_gpu, defaults.memory) {
            (Some(each), _) => ("DefMemPerGPU", each.0),
            (None, Some(Memory::PerCpu(each))) => ("DefMemPerCPU", each.times(defaults.cpus_per_gpu.unwrap_or(1)).0),
            (None, Some(Memory::PerNode(each))) => ("DefMemPerNode", each.0),
            _ => ("", 0),
        };
        type Installed = fn(&Node) -> u64;
        let needs: [(_, u64, _, Installed); 2] = [
            ("DefCpuPerGPU", defaults.cpus_per_gpu.unwrap_or(0).into(), "CPUs", |node| node.cpus().into()),
            (memory_key, if tracks_memory { memory } else { 0 }, "MiB", |node| node.memory.0),
        ];
        for (key, each, unit, installed) in needs {
            let Some(node) = self
                .gpu_nodes_of(partition)
                .find(|node| each.saturating_mul(node.devices.len() as u64) > installed(node))
            else {
                continue;
            };
            let (gpus, has) = (node.devices.len() as u64, installed(node));
            let message = format!(
                "in {name} a GPU comes with {each} {unit} by default, and {} has {has} for {gpus} GPUs, so {} of \
                 them can be stranded",
                node.name,
                gpus - has / each
            );
            let place = self.own_or_above(partition, key).1;
            self.add(
                "L13",
                place,
                message,
                format!("lower {key}, to give a GPU at most {} {unit}", has / gpus),
                |jobs| jobs.partition == id,
            );
        }
    }

    fn cpu_jobs_on_gpu_nodes(&mut self, id: PartitionId, partition: &'a Partition) {
        let site = self.site;
        let requires_gres = |qos: &Qos| {
            let least = qos.limits.iter().filter(|limit| limit.kind == LimitKind::MinTresPerJob && limit.value > 0);
            least.filter_map(|limit| limit.tres).any(|tres| matches!(site.tres.0[tres], Tres::Gres { .. }))
        };
        let is_guarded = |candidate: &'a Partition| {
            candidate.qos.is_some_and(|qos| requires_gres(&site.accounts.qos[qos]))
                || self.job_qos_in(candidate).all(|(_, qos)| requires_gres(qos))
        };
        let open: Vec<_> =
            site.partitions.iter().filter(|other| other.nodes.meets(&partition.nodes) && !is_guarded(other)).collect();
        // Each partition's MaxCPUsPerNode counts only its own jobs.
        let can_be_filled = |&id: &NodeId| {
            let (node, caps) = (
                &site.cluster.nodes[id],
                open.iter().filter(|other| other.nodes.contains(id)).map(|other| other.max_cpus_per_node),
            );
            let is_the_way_in = partition.max_cpus_per_node.is_none() || caps.clone().all(|cap| cap.is_some());
            !node.devices.is_empty()
                && is_the_way_in
                && caps.map(|cap| u64::from(cap.unwrap_or(u32::MAX))).sum::<u64>() >= node.cpus().into()
        };
        let filled = partition.nodes.iter().find(can_be_filled).map(|id| &site.cluster.nodes[id]);
        let could_happen = self.load.is_none_or(|load| load.has(|jobs| jobs.partition == id && !jobs.asks_for_gpus));
        if let Some(node) =
            filled.filter(|_| could_happen && !is_guarded(partition) && !self.has_rule_for(GpuFilter::None))
        {
            let unless = if (self.written)(&["JobSubmitPlugins"]).is_some() {
                ", unless the submit plugin stops them"
            } else {
                ""
            };
            let message = format!(
                "jobs without a GPU can take every core of {} through {}, and strand its GPUs{unless}",
                node.name, partition.name
            );
            let fix =
                "give the partition a QOS with MinTRESPerJob=gres/gpu=1, and CPU work a partition with MaxCPUsPerNode";
            self.add("L14", at(&["partition", &partition.name]), message, fix, |jobs| jobs.partition == id);
        }
    }

    fn cards_beside_slices(&mut self, id: PartitionId, partition: &Partition) {
        let (all, types) = (&self.site.cluster.gpu_types, self.site.gpu_types_in(partition));
        let slice = types.iter().map(|&kind| &all[kind]).find(|kind| kind.is_slice);
        if let Some(slice) =
            slice.filter(|_| types.iter().any(|&kind| !all[kind].is_slice) && !self.has_rule_for(GpuFilter::Untyped))
        {
            let message = format!(
                "{} has both whole GPUs and MIG slices, so --gres=gpu:1 may get a {}",
                partition.name, slice.name
            );
            let fix = "put the slices in a partition of their own, or make a submit plugin add the type";
            self.add("L22", at(&["partition", &partition.name]), message, fix, |jobs| {
                jobs.partition == id && !jobs.names_its_type
            });
        }
    }

    fn slices(&mut self) {
        let cluster = &self.site.cluster;
        let node_with =
            |kind| cluster.nodes.iter().find(|node| node.layout.by_type.iter().any(|(gpu_type, _)| *gpu_type == kind));
        let mut cards_seen = Vec::new();
        for (id, kind) in cluster.gpu_types.entries().filter(|(_, kind)| kind.is_slice) {
            let Some(node) = node_with(id) else { continue };
            let takes_several = |jobs: &Jobs| jobs.gpu_type == Some(id) && jobs.has_several_devices;
            if self.load.is_some_and(|load| load.gpu_hours(takes_several) > 0.0) {
                let message = format!(
                    "jobs hold several {} slices at once, which cannot work together as several GPUs can",
                    kind.name
                );
                self.add(
                    "L18",
                    Place::Node(node.name.clone()),
                    message,
                    "have them ask for one larger slice, or for whole GPUs",
                    takes_several,
                );
            }
            let Some(card) = kind.card.filter(|card| !cards_seen.contains(card)) else { continue };
            cards_seen.push(card);
            let title = &cluster.cards[card].title;
            if title.contains("RTX PRO 6000") && ["Workstation", "Max-Q"].iter().any(|edition| title.contains(edition))
            {
                let message = format!(
                    "the {title} offers MIG only once its display mode is switched to compute, which turns off its \
                     display outputs"
                );
                let on_card =
                    |jobs: &Jobs| jobs.gpu_type.is_some_and(|gpu_type| cluster.gpu_types[gpu_type].card == Some(card));
                self.add(
                    "L23",
                    Place::Node(node.name.clone()),
                    message,
                    "switch it with NVIDIA's displaymodeselector first, or use the Server Edition",
                    on_card,
                );
            }
        }
    }
}
