//! The options of sbatch(1) and srun(1), to and from a Request.

pub mod constraint;
pub mod lists;
mod typed;
mod write;

pub use self::constraint::constraint;
use self::lists::When;
pub use self::lists::{ArraySpec, DependencyKind, DependencySpec, array, gres_list};
pub use self::typed::push_scheduling_options;
pub use self::write::{write_all_options, write_gres, write_licenses, write_other_options};
use super::hostlist;
use crate::base::{ParseError, Parsed, Seconds};
use crate::model::{Binding, Exclusive, GpuBind, GresScope, Memory, Request, Resources, Switches};
use crate::settings::values::{self, count, memory, slurm_time, word};

#[derive(Clone, Debug, Default)]
pub struct JobOptions {
    pub request: Request,
    pub name: Option<String>,
    pub account: Option<String>,
    pub time_limit: Option<Seconds>,
    pub array: Option<ArraySpec>,
    pub begin: Option<When>,
    pub deadline: Option<When>,
    pub dependency: Option<DependencySpec>,
    pub exact: bool,
    pub overlap: bool,
    pub gpu_bind: Option<GpuBind>,
    /// Options that can change a result and are not modelled.
    pub unmodelled: Vec<&'static str>,
    /// How many of the GRES requests, which come first, are from `--gres`.
    from_gres_option: usize,
}

const WITH_VALUE: &str = "account array begin constraint cpus-per-gpu cpus-per-task deadline dependency exclude \
    gpu-bind gpus gpus-per-node gpus-per-socket gpus-per-task gres gres-flags job-name kill-on-invalid-dep mem \
    mem-per-cpu mem-per-gpu mincpus nodelist nodes ntasks ntasks-per-gpu ntasks-per-node tasks-per-node partition \
    qos reservation sockets-per-node time time-min licenses segment switches";
const SWITCHES: &str = "exact exclusive hold nice no-requeue overlap oversubscribe requeue spread-job use-min-nodes";
const IRRELEVANT_WITH_VALUE: &str = "acctg-freq chdir comment container cpu-bind cpu-freq error export export-file \
    gid gpu-freq input mail-type mail-user mem-bind mpi network open-mode output profile signal uid wait-all-nodes \
    wckey wrap";
const IRRELEVANT_SWITCHES: &str =
    "get-user-env ignore-pbs kill-on-bad-exit label parsable propagate pty quiet unbuffered verbose wait x11";
const UNMODELLED_WITH_VALUE: &str = "bb bbf clusters core-spec cores-per-socket distribution extra-node-info hint \
    mcs-label ntasks-per-core ntasks-per-socket prefer priority thread-spec threads-per-core tmp tres-per-task";
const UNMODELLED_SWITCHES: &str = "contiguous no-kill overcommit reboot";
const SHORT: &str = "Aaccount aarray bbegin Bextra-node-info Cconstraint ccpus-per-task Dchdir ddependency eerror \
    Ggpus Hhold iinput Jjob-name kno-kill Llicenses llabel Mclusters mdistribution Nnodes nntasks Oovercommit \
    ooutput ppartition Qquiet qqos Score-spec soversubscribe ttime uunbuffered vverbose Wwait wnodelist xexclude";

fn find(list: &'static str, name: &str) -> Option<&'static str> {
    list.split_ascii_whitespace().find(|known| *known == name)
}

/// Whether a column of this name can stand for the option.
pub fn option_with_value(name: &str) -> Option<&'static str> {
    WITH_VALUE.split_ascii_whitespace().find(|known| known.replace('-', "") == name)
}

impl JobOptions {
    pub fn parse_line(line: &str) -> Parsed<Self> {
        let mut options = Self::default();
        options.add_line(line).map(|()| options)
    }

    /// What sbatch passes on from one component of a heterogeneous job to the next.
    pub fn for_next_component(&self) -> Self {
        let request = Request { partitions: Vec::new(), resources: Resources::default(), ..self.request.clone() };
        Self { request, from_gres_option: 0, ..self.clone() }
    }

    pub fn add_line(&mut self, line: &str) -> Parsed<()> {
        let words =
            shlex::split(line).ok_or_else(|| ParseError::new("a quote is never closed", "add the closing quote"))?;
        let mut words = words.iter().map(String::as_str).peekable();
        while let Some(word) = words.next() {
            let (name, attached) =
                match (word.strip_prefix("--"), word.strip_prefix('-').and_then(|short| short.split_at_checked(1))) {
                    (Some(long), _) => long.split_once('=').map_or((long, None), |(name, value)| (name, Some(value))),
                    (None, Some((letter, rest))) => {
                        let long = SHORT.split_ascii_whitespace().find_map(|entry| entry.strip_prefix(letter));
                        (
                            long.ok_or_else(|| ParseError::not_a("an option of sbatch", word, "see sbatch --help"))?,
                            Some(rest).filter(|rest| !rest.is_empty()),
                        )
                    }
                    // The script.
                    _ if words.peek().is_none() && word.contains(['.', '/']) => break,
                    _ => {
                        return Err(ParseError::not_a(
                            "an option",
                            word,
                            "write options as sbatch takes them, such as --gres=gpu:1 -t 30",
                        ));
                    }
                };
            let takes_value = [WITH_VALUE, IRRELEVANT_WITH_VALUE, UNMODELLED_WITH_VALUE]
                .iter()
                .any(|list| find(list, name).is_some());
            let value = match attached {
                None if takes_value => {
                    words.next().ok_or_else(|| ParseError::new(format!("--{name} has no value"), "add one"))?
                }
                value => value.unwrap_or_default(),
            };
            self.set(name, value)?;
        }
        Ok(())
    }

    pub fn set(&mut self, name: &str, value: &str) -> Parsed<()> {
        let within = |fault: ParseError| fault.within(&format!("--{name}"));
        if self.set_resource(name, value).map_err(within)? || self.set_other(name, value).map_err(within)? {
            return Ok(());
        }
        let unmodelled = find(UNMODELLED_WITH_VALUE, name).or(find(UNMODELLED_SWITCHES, name));
        self.unmodelled.extend(unmodelled);
        let known = unmodelled.or(find(IRRELEVANT_WITH_VALUE, name)).or(find(IRRELEVANT_SWITCHES, name));
        known.map(drop).ok_or_else(|| {
            ParseError::unknown(
                "sbatch option",
                name,
                [WITH_VALUE, SWITCHES].into_iter().flat_map(str::split_ascii_whitespace),
            )
        })
    }

    fn set_resource(&mut self, name: &str, value: &str) -> Parsed<bool> {
        let resources = &mut self.request.resources;
        let positive = || count(value, 1..=1 << 26).map(Some);
        let mut set_memory = |memory: Memory| {
            resources.memory.retain(|other| std::mem::discriminant(other) != std::mem::discriminant(&memory));
            resources.memory.push(memory);
        };
        match name {
            "mem" => set_memory(Memory::PerNode(memory(value)?)),
            "mem-per-cpu" => {
                set_memory(Some(memory(value)?).filter(|each| each.0 > 0).map_or(Memory::WHOLE_NODE, Memory::PerCpu))
            }
            "mem-per-gpu" => set_memory(Memory::PerGpu(memory(value)?)),
            "nodes" => resources.nodes = Some(lists::node_range(value)?),
            "ntasks" => resources.tasks = positive()?,
            "ntasks-per-node" | "tasks-per-node" => resources.tasks_per_node = positive()?,
            "ntasks-per-gpu" => resources.tasks_per_gpu = positive()?,
            "sockets-per-node" => resources.sockets_per_node = positive()?,
            "cpus-per-task" => resources.cpus_per_task = positive()?,
            "cpus-per-gpu" => resources.cpus_per_gpu = positive()?,
            "mincpus" => resources.min_cpus_per_node = positive()?,
            "constraint" => resources.constraint = constraint(value)?,
            "nodelist" => resources.nodelist = hostlist::expand(value)?,
            "exclude" => resources.exclude = hostlist::expand(value)?,
            "spread-job" => resources.spread = true,
            "oversubscribe" => resources.oversubscribe = true,
            "licenses" => {
                resources.licenses = lists::licenses(value.split('|').next().unwrap_or(value))?;
                resources.licenses.retain(|(name, _)| !name.contains('@'));
                self.unmodelled
                    .extend(value.contains(['|', '@']).then_some("licenses with alternatives or from a server"));
            }
            "segment" => resources.segment = positive()?,
            "switches" => {
                let (leaves, wait) = value.split_once('@').map_or((value, None), |(leaves, wait)| (leaves, Some(wait)));
                let (most_leaves, longest_wait) = (count(leaves, 0..=1 << 26)?, wait.map(slurm_time).transpose()?);
                resources.switches = (most_leaves > 0).then_some(Switches { most_leaves, longest_wait });
            }
            "use-min-nodes" => resources.use_min_nodes = true,
            "exclusive" => {
                let by_node = ["", "mcs", "topo"].map(|word| (word, Exclusive::Node));
                self.unmodelled
                    .extend(["mcs", "topo"].contains(&value).then_some("exclusive by MCS label or topology"));
                resources.exclusive = Some(word(value, &[by_node.as_slice(), &[("user", Exclusive::User)]].concat())?);
            }
            "gres-flags" => {
                let flags = [
                    ("enforce-binding", Some(Binding::Enforce)),
                    ("disable-binding", Some(Binding::Disable)),
                    ("one-task-per-sharing", None),
                    ("multiple-tasks-per-sharing", None),
                    ("allow-task-sharing", None),
                ];
                resources.binding =
                    values::list(value).try_fold(None, |binding, flag| Ok(word(flag, &flags)?.or(binding)))?;
            }
            "gres" => {
                let requests = gres_list(value, None)?;
                let replaced = ..std::mem::replace(&mut self.from_gres_option, requests.len());
                resources.gres.splice(replaced, requests);
            }
            "gpus" => self.set_gpus(GresScope::Job, value)?,
            "gpus-per-node" => self.set_gpus(GresScope::Node, value)?,
            "gpus-per-socket" => self.set_gpus(GresScope::Socket, value)?,
            "gpus-per-task" => self.set_gpus(GresScope::Task, value)?,
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn set_gpus(&mut self, scope: GresScope, value: &str) -> Parsed<()> {
        let gres = &mut self.request.resources.gres;
        gres.extract_if(self.from_gres_option.., |earlier| earlier.per == scope).for_each(drop);
        gres.extend(gres_list(value, Some(scope))?);
        Ok(())
    }

    fn set_other(&mut self, name: &str, value: &str) -> Parsed<bool> {
        let request = &mut self.request;
        let text = || Some(value.to_owned()).filter(|text| !text.is_empty());
        match name {
            "job-name" => self.name = text(),
            "account" => self.account = text(),
            "partition" => request.partitions = values::names(value)?,
            "qos" => {
                request.qos = values::list(value).next().map(String::from);
                self.unmodelled.extend(value.contains(',').then_some("qos with several names"));
            }
            "reservation" => request.reservation = text(),
            "time" => {
                self.time_limit =
                    Some(Some(slurm_time(value)?).filter(|&limit| limit > Seconds::ZERO).unwrap_or(Seconds::UNLIMITED))
            }
            "time-min" => request.time_min = Some(slurm_time(value)?).filter(|&limit| limit > Seconds::ZERO),
            "nice" => {
                request.nice =
                    if value.is_empty() { 100 } else { values::whole(value, -2_147_483_645..=2_147_483_645)? as i32 }
            }
            "hold" => request.hold = true,
            "requeue" | "no-requeue" => request.requeue = Some(name == "requeue"),
            "kill-on-invalid-dep" => request.kill_on_invalid_dependency = Some(values::boolean(value)?),
            "array" => self.array = Some(lists::array(value)?),
            "begin" => self.begin = Some(lists::when(value)?),
            "deadline" => self.deadline = Some(lists::when(value)?),
            "dependency" => self.dependency = Some(lists::dependency(value)?),
            "exact" => self.exact = true,
            "overlap" => self.overlap = true,
            "gpu-bind" => self.gpu_bind = Some(lists::gpu_bind(value)?),
            _ => return Ok(false),
        }
        Ok(true)
    }
}
