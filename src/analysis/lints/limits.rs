//! The limits of QOS and associations: L6, L7, L8, L15 and L21.

use super::Linter;
use super::finding::{Place, at};
use super::load::Jobs;
use crate::base::{AssociationId, QosId, Seconds};
use crate::model::{
    Accounts, ChargedTo, Counted, EnforcePartitionLimits, Limit, LimitKind, LimitOwner, Partition, Reason, Site, Tres,
};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Owner {
    Qos(QosId),
    Association(AssociationId),
}

impl Owner {
    pub fn all_with_limits(accounts: &Accounts) -> impl Iterator<Item = (Self, &[Limit])> {
        let qos = accounts.qos.entries().map(|(id, qos)| (Self::Qos(id), &qos.limits[..]));
        let associations =
            accounts.associations.entries().map(|(id, association)| (Self::Association(id), &association.limits[..]));
        qos.chain(associations).filter(|(_, limits)| !limits.is_empty())
    }

    pub fn name(self, site: &Site) -> String {
        match self {
            Self::Qos(id) => format!("QOS {}", site.accounts.qos[id].name),
            Self::Association(id) => {
                let association = &site.accounts.associations[id];
                association.user.as_ref().map_or(format!("account {}", association.account), |user| {
                    format!("user {user} in {}", association.account)
                })
            }
        }
    }

    pub fn place(self, site: &Site) -> Place {
        match self {
            Self::Qos(id) => at(&["qos", &site.accounts.qos[id].name]),
            Self::Association(id) => {
                let association = &site.accounts.associations[id];
                let suffix = association
                    .partition
                    .map_or(String::new(), |partition| format!(":{}", site.partitions[partition].name));
                association.user.as_ref().map_or(at(&["account", &association.account]), |user| {
                    at(&["account", &association.account, "user", &format!("{user}{suffix}")])
                })
            }
        }
    }

    pub fn covers(self, site: &Site, jobs: &Jobs) -> bool {
        match self {
            Self::Qos(id) => jobs.qos == id || site.partitions[jobs.partition].qos == Some(id),
            Self::Association(id) => {
                jobs.association.is_some_and(|association| site.accounts.lineage(association).any(|above| above == id))
            }
        }
    }
}

/// As sacctmgr spells it.
pub(super) fn describe(site: &Site, limit: &Limit) -> String {
    let key = format!("{:?}", limit.kind).replace("Tres", "TRES");
    let tres = limit.tres.map(|tres| match &site.tres.0[tres] {
        Tres::Gres { name, kind: Some(kind) } => format!("gres/{name}:{kind}="),
        Tres::Gres { name, kind: None } => format!("gres/{name}="),
        Tres::Memory => "mem=".into(),
        Tres::License(name) => format!("license/{name}="),
        other => format!("{other:?}=").to_lowercase(),
    });
    format!("{key}={}{}", tres.unwrap_or_default(), limit.value)
}

/// The limits of the kind that held a job back, each with its value and owner. The nearest owner that has one decides.
pub fn limits_met(site: &Site, charged_to: ChargedTo, reason: Reason) -> Vec<String> {
    let (Reason::Limit(of, kind, _), accounts) = (reason, &site.accounts) else { return Vec::new() };
    let owners: Vec<_> = match of {
        LimitOwner::Qos => site.partitions[charged_to.partition]
            .qos
            .into_iter()
            .chain([charged_to.qos])
            .map(|id| (Owner::Qos(id), &accounts.qos[id].limits))
            .collect(),
        LimitOwner::Association => {
            let upwards = std::iter::successors(charged_to.association, |&id| accounts.associations[id].parent);
            upwards.map(|id| (Owner::Association(id), &accounts.associations[id].limits)).collect()
        }
    };
    let told = |(owner, limits): &(Owner, &Vec<Limit>)| {
        let values: Vec<_> =
            limits.iter().filter(|limit| limit.kind == kind).map(|limit| describe(site, limit)).collect();
        (!values.is_empty()).then(|| format!("{} on {}", values.join(", "), owner.name(site)))
    };
    // A limit on a group holds at every level at once.
    let is_of_groups = of == LimitOwner::Association && format!("{kind:?}").starts_with("Grp");
    owners.iter().filter_map(told).take(if is_of_groups { usize::MAX } else { 1 }).collect()
}

/// The name and type of the GRES that a limit caps.
fn capped_gres<'a>(site: &'a Site, limit: &Limit) -> Option<(&'a str, Option<&'a str>)> {
    let Tres::Gres { name, kind } = &site.tres.0[limit.tres.filter(|_| limit.kind != LimitKind::MinTresPerJob)?] else {
        return None;
    };
    Some((name, kind.as_deref()))
}

impl<'a> Linter<'a> {
    pub(super) fn limits(&mut self) {
        let site = self.site;
        let owners: Vec<_> = Owner::all_with_limits(&site.accounts).collect();
        if let Some((owner, limits)) = owners.first().filter(|_| !site.policy.enforce.limits) {
            let message = format!(
                "limits are set, such as {} on {}, but AccountingStorageEnforce lacks `limits`, so Slurm ignores \
                 them all",
                describe(site, &limits[0]),
                owner.name(site)
            );
            let fix = "set AccountingStorageEnforce=associations,limits,qos, and restart slurmctld";
            self.add("L6", at(&["AccountingStorageEnforce"]), message, fix, |jobs| {
                owners.iter().any(|(owner, _)| owner.covers(site, jobs))
            });
        }
        for &(owner, limits) in &owners {
            self.gpu_caps(owner, limits);
            self.hidden_limits(owner, limits);
            self.idle_limits(owner, limits);
            self.pends_on_limit(owner, limits);
        }
        self.shared_pools();
        self.pends_on_partition();
    }

    /// Those in which its limits can meet a job.
    fn partitions_under(&self, owner: Owner) -> Vec<&'a Partition> {
        let meets = |partition: &&'a Partition| match owner {
            Owner::Qos(id) => partition.qos == Some(id) || self.job_qos_in(partition).any(|(qos, _)| qos == id),
            Owner::Association(_) => true,
        };
        self.site.partitions.iter().filter(meets).collect()
    }

    /// A limit above another that holds for the same jobs.
    fn idle_limits(&mut self, owner: Owner, limits: &[Limit]) {
        let (site, accounts) = (self.site, &self.site.accounts);
        let (message, fix) = match owner {
            Owner::Qos(id) => {
                let (qos, longest) = (
                    &accounts.qos[id],
                    self.partitions_under(owner).into_iter().max_by_key(|partition| partition.max_time),
                );
                let is_cut = |(wall, partition): &(Seconds, &Partition)| {
                    *wall > partition.max_time && !qos.flags.partition_time_limit
                };
                let Some((wall, partition)) = qos.max_wall().zip(longest).filter(is_cut) else { return };
                let (wall, most) = (wall.hours(), partition.max_time.hours());
                (
                    format!(
                        "QOS {} allows {wall} h, but no partition allows over {most} h, and that comes first",
                        qos.name
                    ),
                    "give the QOS the flag PartitionTimeLimit",
                )
            }
            Owner::Association(id) => {
                let above = || {
                    accounts
                        .lineage(id)
                        .skip(1)
                        .flat_map(|above| accounts.associations[above].limits.iter().map(move |limit| (above, limit)))
                };
                let tighter = |of_owner: &Limit| {
                    above().find(|(_, other)| {
                        (other.kind, other.tres) == (of_owner.kind, of_owner.tres) && other.value < of_owner.value
                    })
                };
                let mut of_groups = limits.iter().filter(|limit| limit.kind.counted() == Counted::Group);
                let Some((of_owner, (above, other))) =
                    of_groups.find_map(|of_owner| Some((of_owner, tighter(of_owner)?)))
                else {
                    return;
                };
                let (described, other, above) =
                    (describe(site, of_owner), describe(site, other), Owner::Association(above).name(site));
                (
                    format!("{described} on {} is never reached, since {above} has {other}", owner.name(site)),
                    "lower this limit, or raise the one above it",
                )
            }
        };
        self.add("L8", owner.place(site), message, fix, |jobs| owner.covers(site, jobs));
    }

    fn gpu_caps(&mut self, owner: Owner, limits: &[Limit]) {
        let (site, cluster) = (self.site, &self.site.cluster);
        let has_beside = |limit: &Limit, name| {
            limits.iter().any(|other| other.kind == limit.kind && capped_gres(site, other) == Some((name, None)))
        };
        let is_typed =
            |limit: &&Limit| matches!(capped_gres(site, limit), Some(("gpu", Some(_)))) && !has_beside(limit, "gpu");
        let reached = self.partitions_under(owner);
        let caps_any_gpu = |qos: QosId| {
            site.accounts.qos[qos].limits.iter().any(|limit| capped_gres(site, limit) == Some(("gpu", None)))
        };
        let is_open = |candidate: &&'a Partition| {
            self.gpu_nodes_of(candidate).next().is_some()
                && !candidate.qos.is_some_and(|qos| Owner::Qos(qos) != owner && caps_any_gpu(qos))
        };
        if let Some(limit) = limits.iter().find(is_typed).filter(|_| reached.iter().any(is_open)) {
            let message = format!(
                "{} has {} and no limit on gres/gpu, so a job that names no GPU type escapes it",
                owner.name(site),
                describe(site, limit)
            );
            let fix = "add gres/gpu to the same limit, or make a submit plugin require the type";
            self.add("L7", owner.place(site), message, fix, |jobs| owner.covers(site, jobs) && !jobs.names_its_type);
        }
        let Some(limit) = limits.iter().find(|limit| capped_gres(site, limit) == Some(("gpu", None))) else { return };
        let nodes = || reached.iter().flat_map(|partition| partition.nodes.iter()).map(|id| &cluster.nodes[id]);
        let cap = format!("{} on {}", describe(site, limit), owner.name(site));
        if nodes().flat_map(|node| &node.layout.by_type).any(|&(kind, _)| cluster.gpu_types[kind].is_slice) {
            let is_slice = |jobs: &Jobs| jobs.gpu_type.is_some_and(|kind| cluster.gpu_types[kind].is_slice);
            let (message, fix) =
                (format!("{cap} counts each MIG slice as a whole GPU"), "cap billing, with a weight for each type");
            self.add("L21", owner.place(site), message, fix, |jobs| owner.covers(site, jobs) && is_slice(jobs));
        }
        if let Some(shares) =
            nodes().filter_map(|node| Some(node.sharing?.kind.name())).find(|shares| !has_beside(limit, shares))
        {
            let (message, fix) = (
                format!("{cap} does not count gres/{shares}, by which one user can still fill every GPU"),
                format!("add gres/{shares} to the same limit"),
            );
            self.add("L21", owner.place(site), message, fix, |jobs| owner.covers(site, jobs) && jobs.has_shares);
        }
    }

    /// A partition's QOS hides the job's, and either hides the association.
    fn hidden_limits(&mut self, owner: Owner, limits: &[Limit]) {
        let (site, accounts) = (self.site, &self.site.accounts);
        let of_partitions = || site.partitions.iter().filter_map(|partition| Some((partition, partition.qos?)));
        let higher: Vec<QosId> = match owner {
            Owner::Qos(id)
                if accounts.qos[id].flags.over_partition_qos || of_partitions().any(|(_, qos_id)| qos_id == id) =>
            {
                return;
            }
            Owner::Qos(id) => of_partitions()
                .filter(|(partition, _)| partition.allowed_qos.admits([accounts.qos[id].name.as_str()].into_iter()))
                .map(|(_, qos)| qos)
                .collect(),
            Owner::Association(id) => of_partitions()
                .map(|(_, qos)| qos)
                .chain(accounts.associations[id].allowed_qos.iter().copied())
                .collect(),
        };
        let hides = |limit: &Limit, qos: QosId| {
            accounts.qos[qos]
                .limits
                .iter()
                .find(|other| (other.kind, other.tres) == (limit.kind, limit.tres) && other.value != limit.value)
        };
        for limit in limits {
            let Some((qos, other)) = higher.iter().find_map(|&qos| Some((Owner::Qos(qos), hides(limit, qos)?))) else {
                continue;
            };
            let message = format!(
                "{} on {} has no effect on jobs under {}, whose {} comes first",
                describe(site, limit),
                owner.name(site),
                qos.name(site),
                describe(site, other)
            );
            let fix = if matches!(owner, Owner::Qos(_)) {
                "give this QOS the flag OverPartQOS, or remove one of the two"
            } else {
                "remove one of the two"
            };
            self.add("L8", owner.place(site), message, fix, |jobs| owner.covers(site, jobs) && qos.covers(site, jobs));
        }
    }

    fn shared_pools(&mut self) {
        let site = self.site;
        for (id, qos) in site.accounts.qos.entries() {
            let names: Vec<_> = site
                .partitions
                .iter()
                .filter(|partition| partition.qos == Some(id))
                .map(|partition| partition.name.as_str())
                .collect();
            if let (Some(limit), [first, second, ..]) =
                (qos.limits.iter().find(|limit| limit.kind.counted() != Counted::Job), &names[..])
            {
                let message = format!(
                    "{first} and {second} both have QOS {}, so their jobs count together against its {}",
                    qos.name,
                    describe(site, limit)
                );
                self.add(
                    "L8",
                    at(&["partition", second, "QOS"]),
                    message,
                    "give each partition a QOS of its own",
                    |jobs| site.partitions[jobs.partition].qos == Some(id),
                );
            }
        }
    }

    fn pends_on_limit(&mut self, owner: Owner, limits: &[Limit]) {
        let (site, all_qos) = (self.site, &self.site.accounts.qos);
        let denies = |qos: QosId| all_qos[qos].flags.deny_on_limit;
        let mut reached = self.partitions_under(owner).into_iter();
        let denies = match owner {
            Owner::Qos(id) => {
                let beside_it = |candidate: &'a Partition| {
                    if candidate.qos == Some(id) {
                        self.job_qos_in(candidate).all(|(qos, _)| denies(qos))
                    } else {
                        candidate.qos.is_some_and(denies)
                    }
                };
                denies(id) || reached.all(beside_it)
            }
            Owner::Association(id) => {
                site.accounts.associations[id].allowed_qos.iter().copied().any(denies)
                    || reached.all(|candidate| candidate.qos.is_some_and(denies))
            }
        };
        let one_job_can_break = |limit: &&Limit| {
            limit.kind.counted() == Counted::Job
                || matches!(limit.kind, LimitKind::GrpTres | LimitKind::MaxTresPerUser | LimitKind::MaxTresPerAccount)
        };
        if let Some(limit) = limits.iter().find(one_job_can_break).filter(|_| !denies && site.policy.enforce.limits) {
            let message = format!(
                "a job that by itself breaks {} on {} is accepted, and pends for ever",
                describe(site, limit),
                owner.name(site)
            );
            let is_stuck =
                |jobs: &Jobs| owner.covers(site, jobs) && matches!(jobs.pends_for_ever, Some(Reason::Limit(..)));
            self.add("L15", owner.place(site), message, "give the QOS the flag DenyOnLimit", is_stuck);
        }
    }

    fn pends_on_partition(&mut self) {
        let site = self.site;
        let limited = site.partitions.iter().find(|candidate| {
            candidate.max_time < Seconds::UNLIMITED || candidate.max_nodes < u32::MAX || candidate.min_nodes > 1
        });
        if let Some(partition) = limited.filter(|_| site.policy.enforce_partition_limits == EnforcePartitionLimits::No)
        {
            let message = format!(
                "under EnforcePartLimits=NO, a job too long or too large for a partition such as {} is accepted, and \
                 pends for ever",
                partition.name
            );
            let is_stuck = |jobs: &Jobs| {
                matches!(
                    jobs.pends_for_ever,
                    Some(Reason::PartitionTimeLimit | Reason::PartitionNodeLimit | Reason::PartitionConfig)
                )
            };
            let place = self.own_or_above(partition, "EnforcePartLimits").1;
            self.add("L15", place, message, "set EnforcePartLimits=ALL", is_stuck);
        }
    }
}
