//! The words that Slurm itself prints. Under pseudonyms, any other word in a setting is replaced.

use std::sync::LazyLock;

use rustc_hash::FxHashSet;

use crate::formats::slurm::option_names::{
    ENFORCE_WORDS, PREEMPT_MODES, PRIORITY_FLAGS, SCHEDULER_PARAMETERS, SELECT_PARAMETERS,
};

const VALUES: &str = "yes no true false none null type n a unknown unlimited infinite invalid all any on off up down \
    drain inactive force exclusive user node topo mcs parent partition limit default flat now daily weekly monthly \
    quarterly yearly sec min inf nan k m g t p z c b kb mb gb tb rc pre";
const PLUGINS: &str = "accounting storage slurmdbd sched backfill builtin select cons tres res linear priority \
    multifactor basic preempt prio topology tree block burst buffer lua job submit cli filter site factor group \
    label account features helpers knl";
const PARAMETERS: &str = "cred expire exempt youngest first strict order reorder count send signal reclaim licenses \
    hetjob immediate disable remote singleton shrink allow zero lic ignore numa prefer validation spec cores switch \
    wait rpc cnt time as soft defcpupergpu defmempergpu topooptional dragonfly switchasnoderank blockasnoderank \
    routetree routepart";
const NODE_STATES: &str = "idle mixed mix allocated alloc completing comp drained draining drng fail failing failg \
    future futr maint maintenance reserved resv planned plnd cloud dynamic norm powered powering power pow dn down \
    not responding reboot requested issued boot inval reg unk error blocked external perfctrs npc";
const JOB_STATES: &str = "boot cancelled completed deadline failed out of memory pending preempted requeued resizing \
    revoked running suspended timeout batch extern interactive jobhelduser jobheldadmin dependencyneversatisfied \
    afterany afterok afternotok aftercorr afterburstbuffer";
const QOS_FLAGS: &str = "denyonlimit enforceusagethreshold nodecay noreserve overpartqos partitionmaxnodes \
    partitionminnodes partitiontimelimit relative requiresreservation usagefactorsafe partitionqos partqos";
const RESERVATION_FLAGS: &str = "flex hourly weekday weekend float spec nodes jobs magnetic overlap part static \
    replace purge hold after end delete skip";
const GRES_CONF: &str = "dev nvidia caps cap dri renderd card nvml rsmi oneapi nrt countonly explicit sharing one \
    gpu amd intel opencl env enforce binding multiple tasks task per";

static WORDS: LazyLock<FxHashSet<String>> = LazyLock::new(|| {
    let of_model = [ENFORCE_WORDS, SCHEDULER_PARAMETERS, SELECT_PARAMETERS, PRIORITY_FLAGS, PREEMPT_MODES];
    let others = [VALUES, PLUGINS, PARAMETERS, NODE_STATES, JOB_STATES, QOS_FLAGS, RESERVATION_FLAGS, GRES_CONF];
    let words = of_model.into_iter().chain(others).flat_map(|list| list.split([' ', '_']));
    words.map(str::to_lowercase).collect()
});

/// `word` is a run of letters.
pub fn is_slurms(word: &str) -> bool {
    WORDS.contains(&word.to_lowercase())
}

/// Whether this part of a list of TRES or GRES is one of Slurm's names.
pub fn is_resource(part: &str) -> bool {
    const NAMES: &str = "cpu mem node billing energy vmem pages fs disk bb ic license gres gpu shard mps gpumem \
        gpuutil no_consume s null none";
    NAMES.split_whitespace().any(|name| name.eq_ignore_ascii_case(part))
}
