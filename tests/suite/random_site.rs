//! A seeded random scenario and job list that mix every feature of the scheduler. Whole features are switched off per
//! seed, so that those left meet each other often.

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

pub const CPUS: i64 = 16;
pub const MEMORY_MIB: i64 = 64_000;
pub const SHARDS_PER_CARD: i64 = 4;

pub struct RandomSite {
    pub scenario: String,
    pub jobs: String,
}

struct Dice(ChaCha8Rng);

impl Dice {
    fn chance(&mut self, odds: f64) -> bool {
        self.0.random_bool(odds)
    }

    fn up_to(&mut self, most: u32) -> u32 {
        self.0.random_range(1..=most)
    }

    /// One of the choices, which `|` separates.
    fn pick(&mut self, choices: &'static str) -> &'static str {
        let choices: Vec<_> = choices.split('|').collect();
        choices[self.0.random_range(0..choices.len())]
    }

    fn maybe(&mut self, odds: f64, choices: &'static str) -> &'static str {
        if self.chance(odds) { self.pick(choices) } else { "" }
    }
}

impl RandomSite {
    /// Nodes `h*` have 4 cards, `r*` 2 cards with shards, and `m1` one card as 3 MIG instances. Unless `evictions`, no job is requeued.
    pub fn new(seed: u64, evictions: bool, job_count: u32) -> Self {
        let mut dice = Dice(ChaCha8Rng::seed_from_u64(seed));
        let has_reservation = dice.chance(0.25);
        let mut scenario = policy(&mut dice, evictions) + &hardware(&mut dice);
        if has_reservation {
            let flags = dice.pick("HOURLY|MAGNETIC|FLEX|MAINT|HOURLY,MAGNETIC");
            scenario += &format!(
                "[reservation.class]\nStartTime = '10m'\nDuration = 15\nNodes = 'h1'\nUsers = 'u1'\nFlags = '{flags}'\n"
            );
        }
        for _ in 0..dice.up_to(3) - 1 {
            let (node, from, state) = (dice.pick("h1|h2|r1"), dice.up_to(40), dice.pick("drain|down"));
            scenario += &format!(
                "[[outage]]\nnodes = '{node}'\nfrom = '{from}m'\nuntil = '{}m'\nstate = '{state}'\n",
                from + dice.up_to(20)
            );
        }
        scenario +=
            dice.maybe(0.2, "[[submit_rule]]\nwhen = { gpus = 'untyped', max_gpus = 1 }\ngpu_type = 'h200_nvl'\n");
        Self { scenario, jobs: jobs(&mut dice, has_reservation, job_count) }
    }
}

fn policy(dice: &mut Dice, evictions: bool) -> String {
    let parameters = [
        dice.pick("bf_interval=30|bf_interval=5|bf_interval=60"),
        dice.maybe(0.5, "bf_resolution=1|bf_resolution=300"),
        dice.maybe(0.4, "bf_window=10|bf_window=45"),
        dice.maybe(0.4, "bf_max_job_test=3|bf_max_job_test=12|bf_node_space_size=6|default_queue_depth=2|partition_job_depth=2"),
        dice.maybe(0.3, "bf_max_job_user=2|bf_max_job_part=4|bf_max_job_assoc=2|bf_max_job_user_part=1|bf_max_job_start=1|sched_max_job_start=1"),
        dice.maybe(0.3, "bf_job_part_count_reserve=1|bf_one_resv_per_job|bf_min_age_reserve=120|bf_min_prio_reserve=4000|bf_max_job_array_resv=1"),
        dice.maybe(0.3, "bf_busy_nodes|bf_running_job_reserve|bf_window_linear=45|assoc_limit_stop|defer|pack_serial_at_end"),
    ];
    let limits = "MaxTRESPerUser = 'gres/gpu=4'|GrpTRES = 'node=2'|MaxJobsPerUser = 2|GrpTRESRunMins = 'gres/gpu=120'|MaxJobsAccruePerUser = 1|\
        MaxTRESPerAccount = 'gres/gpu:h200_nvl=3'|MaxSubmitJobsPerUser = 6|GrpTRESMins = 'cpu=300'|MaxWall = 20";
    [
        format!("slurm_version = '{}'", dice.pick("22.05|22.05|23.11|24.11|25.05|26.05|26.05")),
        format!("SelectType = 'select/cons_tres'\nSelectTypeParameters = 'CR_Core_Memory{}'", dice.maybe(0.2, ",CR_LLN|,LL_SHARED_GRES")),
        format!("SchedulerType = 'sched/{}'", if dice.chance(0.1) { "builtin" } else { "backfill" }),
        format!("SchedulerParameters = '{}'", parameters.join(",")),
        format!("PriorityType = 'priority/{}'", if dice.chance(0.2) { "basic" } else { "multifactor" }),
        format!("PriorityFlags = '{}'", dice.maybe(0.5, "NO_FAIR_TREE|DEPTH_OBLIVIOUS|MAX_TRES|INCR_ONLY|ACCRUE_ALWAYS|SMALL_RELATIVE_TO_TIME")),
        "PriorityCalcPeriod = 2\nPriorityDecayHalfLife = 30\nPriorityMaxAge = 60\nPriorityWeightAge = 2000\nPriorityWeightFairshare = 5000".into(),
        "PriorityWeightQOS = 1500\nPriorityWeightJobSize = 800\nPriorityWeightPartition = 300\nDefMemPerCPU = 2000".into(),
        "AccountingStorageEnforce = 'limits'\nAccountingStorageTRES = 'gres/gpu,gres/gpu:h200_nvl'".into(),
        dice.maybe(0.3, "PreemptType = 'preempt/qos'|PreemptType = 'preempt/partition_prio'").into(),
        format!("PreemptMode = '{}'\nJobRequeue = {evictions}", dice.pick("CANCEL|REQUEUE")),
        dice.maybe(0.3, "Epilog = '/bin/true'|PreemptExemptTime = 2|OverTimeLimit = 1").into(),
        format!("qos.normal = {{ Priority = 10, GraceTime = {}, {} }}", dice.pick("0|0|45"), dice.maybe(0.5, limits)),
        format!("qos.high = {{ Priority = 50, Preempt = 'normal', Flags = '{}' }}", dice.maybe(0.2, "NoReserve|DenyOnLimit")),
        format!("account.a0 = {{ Fairshare = 3, {} }}", dice.maybe(0.3, "GrpTRES = 'gres/gpu=5'|MaxJobs = 3|GrpJobs = 4")),
        String::new(),
    ]
    .join("\n")
    .replace(",  }", " }")
}

fn hardware(dice: &mut Dice) -> String {
    let node = format!("sockets = 2\nmemory = {MEMORY_MIB}\n");
    let cores = if dice.chance(0.3) {
        format!("cores = {}\nthreads_per_core = 2", CPUS / 2)
    } else {
        format!("cores = {CPUS}")
    };
    let cards = dice.pick("{ model = 'h200_nvl', count = 4 }|{ model = 'h200_nvl', count = 2, socket = 0 }, { model = 'h200_nvl', count = 2, socket = 1 }");
    format!(
        "[nodes.h]\n{node}{cores}\ncount = {}\nfeatures = 'big'\ncards = [{cards}]\n\
         [nodes.r]\n{node}cores = {CPUS}\ncount = 2\nweight = {}\ncards = [{{ model = 'rtx_pro_6000', count = 2, shards_per_card = {SHARDS_PER_CARD} }}]\n\
         [nodes.m]\n{node}cores = {CPUS}\ncards = [{{ model = 'h200_nvl', mig = {{ '2g.35gb' = 3 }} }}]\n\
         [partition.a]\nNodes = '{}'\nDefault = true\nDefaultTime = 10\nMaxTime = 60\n{}\n\
         [partition.b]\nNodes = 'r,m'\nDefaultTime = 5\nPriorityTier = {}\nTRESBillingWeights = 'CPU=0.5,GRES/gpu=7.3'\n{}\n",
        1 + dice.up_to(3),
        dice.pick("1|1|5"),
        dice.pick("h|h|ALL"),
        dice.maybe(0.4, "DefCpuPerGPU = 3|MaxCPUsPerNode = 12"),
        dice.pick("1|5"),
        dice.maybe(0.3, "DefCpuPerGPU = 2|DefMemPerGPU = 20000|ExclusiveUser = true"),
    )
}

fn jobs(dice: &mut Dice, has_reservation: bool, count: u32) -> String {
    let (fancy, linked) = (if dice.chance(0.7) { 0.25 } else { 0.0 }, if dice.chance(0.5) { 0.15 } else { 0.0 });
    let job = |number: u32| {
        let partition = dice.pick("-p a|-p a|-p a|-p b|-p a,b");
        let size = match partition {
            "-p b" => dice.pick("--gres=gpu:1|--gres=gpu:2|--gres=shard:1|--gres=shard:3|--gres=gpu:2g.35gb:1"),
            _ if dice.chance(fancy) => dice.pick("--gpus=6|-N2 --gpus=3|-n5 --gpus-per-task=1|-N1-2 --gres=gpu:2|-n20|--gres=gpu:1 --exclusive|-N2 --gres=gpu:4"),
            _ => dice.pick("--gres=gpu:1|--gres=gpu:1 -c6|--gres=gpu:2 -n1|--gres=gpu:4|--gres=gpu:h200_nvl:3 --cpus-per-gpu=2"),
        };
        let extra = dice.maybe(
            fancy,
            "--mem=40000|-w h1|-x h2|-C big|--nice=900|--time-min=2|--gres-flags=enforce-binding|--spread-job|--hold",
        );
        let mut link = dice.maybe(linked, "--array=1-4|--array=0-5%2|--begin=now+200|--deadline=now+1800").to_owned();
        if number > 0 && dice.chance(linked) {
            link += &format!(
                " --dependency={}:j{}",
                dice.pick("after|afterok|afterany|afternotok|aftercorr"),
                dice.up_to(number) - 1
            );
        }
        let (user, limit) = (dice.up_to(5), dice.pick("2|5|10|30|60"));
        let reservation = dice.maybe(if has_reservation && user == 1 { 0.4 } else { 0.0 }, "--reservation=class");
        let (submit, run_time, qos) = (
            number * 2400 / count + dice.up_to(3) - 1,
            dice.up_to(limit.parse::<u32>().unwrap() * 25 + 100),
            dice.maybe(0.2, "-q high"),
        );
        format!(
            "{submit} u{user} {run_time} --job-name=j{number} -A a{} -t {limit} {partition} {size} {extra} {link} {qos} {reservation}\n",
            user % 2
        )
    };
    (0..count).map(job).collect()
}
