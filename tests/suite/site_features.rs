//! Rules of real sites that no recording covers, with the values that slurm.conf(5) and sbatch(1) give.

use crate::story::Story;
use crate::support::{Desk, number};

const THREADS: &str = "nodes.t = { cores = 8, sockets = 2, threads_per_core = 2, memory = '64G' }\n";

#[test]
fn one_task_per_core_and_whole_sockets_round_a_jobs_cpus_up() {
    let cpus = |unit| {
        Story::play(&format!("SelectTypeParameters = '{unit}'\n{THREADS}"), "0 a 9 -J j -w t1 -N1 -n3").job("j").cpus
    };
    let units = ["CR_Core_Memory", "CR_Core_Memory,CR_ONE_TASK_PER_CORE", "CR_Socket_Memory"];
    assert_eq!(units.map(cpus), [4, 6, 8]);
    let of_partition =
        format!("{THREADS}partition.p = {{ Nodes = 't', Default = 'YES', SelectTypeParameters = 'CR_Socket_Memory' }}");
    assert_eq!(Story::play(&of_partition, "0 a 9 -J j").job("j").cpus, 8);
}

#[test]
fn restricted_cores_are_kept_for_the_jobs_of_their_gpus() {
    let node = "NodeName.r = { CPUs = 16, RealMemory = 64000, Gres = 'gpu:l4:2', RestrictedCoresPerGPU = 4 }";
    let story =
        Story::play(node, "0 a 100 -J cpu -w r -c8 -t9\n0 a 9 -J gpu -w r -c4 --gres=gpu:1\n0 a 9 -J more -w r -c1");
    assert!(story.start("gpu") < 5 && story.start("more") >= 100);
}

#[test]
fn under_bf_licenses_a_long_job_cannot_take_the_licence_that_an_earlier_one_waits_for() {
    let jobs = "0 a 100 -J first -L x -t2\n5 a 9 -J both -L x:2 -t2\n9 a 500 -J long -L x -t10";
    let start = |parameters| {
        Story::play(&format!("Licenses = 'x:2'\nSchedulerParameters = '{parameters}'"), jobs).start("both")
    };
    assert!(start("bf_licenses") < 110 && start("bf_continue") > 500);
}

#[test]
fn allow_groups_lets_in_only_members() {
    let site = "unix_groups.lab = 'ann'\npartition.p = { Nodes = 'n', Default = 'YES', AllowGroups = 'lab' }";
    let story = Story::play(site, "0 ann 9 -J member\n0 bo 9 -J stranger");
    assert!(story.start("member") < 5);
    assert_eq!(story.reason("stranger"), "AccessDenied");
}

#[test]
fn two_jobs_that_take_turns_on_all_cores_need_the_sum_of_their_times() {
    let site = "PreemptMode = 'GANG'\npartition.p = { Nodes = 'n', Default = 'YES', OverSubscribe = 'FORCE:2' }";
    let story = Story::play(site, "0 a 300 -J one -c32 -t6\n0 a 300 -J two -c32 -t6");
    let ends = ["one", "two"].map(|name| story.job(name).end.unwrap() - story.start("one"));
    assert_eq!((story.start("one"), ends[0].max(ends[1])), (story.start("two"), 600));
    assert!(ends[0].min(ends[1]) >= 570);
}

#[test]
fn a_heterogeneous_job_ends_whole_when_one_component_is_preempted() {
    let site = "PreemptType = 'preempt/qos'\nPreemptMode = 'CANCEL'\nqos.high.Preempt = 'normal'";
    let story = Story::play(
        &format!("{THREADS}{site}"),
        "0 a 900 -J gpu --gres=gpu:4 : -J cpu -w t1\n99 a 9 -q high --gres=gpu:1",
    );
    assert_eq!(story.job("cpu").end, story.job("gpu").end);
    assert_eq!(story.job("cpu").outcome, gresim::Outcome::Preempted);
}

fn desk_with_script(body: &str) -> Desk {
    let desk = Desk::new();
    let site = "job_submit = 'rules.lua'\nDefMemPerCPU = 100\nnodes.n = { cores = 8, memory = '8G', cards = [{ model = 'l4', count = 2 }] }";
    desk.write("site.toml", site).write("jobs.txt", "0 a 500 -J j --gres=gpu:2 -t 60");
    desk.write(
        "rules.lua",
        format!("function slurm_job_submit(job, partitions, uid)\n{body}\nreturn slurm.SUCCESS\nend"),
    );
    desk
}

#[test]
fn a_script_changes_a_jobs_cpus_gpus_and_limit() {
    let desk = desk_with_script(
        "job.cpus_per_task = 3 * job.tres_per_node:match('%d+$'); job.tres_per_node = 'gres/gpu:1'; job.time_limit = 2",
    );
    let job = &desk.run("site.toml --trace jobs.txt --no-report")["j"];
    assert_eq!((number(job, "cpus"), job["gpus"].as_str(), job["outcome"].as_str()), (6, "n1:0", "timeout"));
}

#[test]
fn a_script_that_needs_files_processes_or_too_much_is_stopped_at_its_line() {
    for (body, cause) in [
        ("io.open('x')", "'io'"),
        ("os.execute('true')", "'execute'"),
        ("require('posix')", "'require'"),
        ("for _ in pairs(slurm.jobs) do end", "slurm.jobs"),
        ("while true do pcall(function() while true do end end) end", "steps"),
        ("local all = {} for i = 1, 1e6 do all[i] = ('x'):rep(9999) .. i end", "MiB"),
    ] {
        let said = String::from_utf8(desk_with_script(body).gresim("run site.toml --trace jobs.txt").stderr).unwrap();
        assert!(said.contains("rules.lua:2") && said.contains(cause), "{body}: {said}");
    }
}

#[test]
fn a_recorded_job_gets_only_what_a_changed_script_does_differently() {
    let script = |more: &str| format!("function slurm_job_submit(job) job.cpus_per_task = 2 * job.min_cpus {more} end");
    let desk = Desk::new();
    desk.write(
        "slurm.conf",
        "JobSubmitPlugins=lua\nNodeName=n CPUs=16 RealMemory=9000\nPartitionName=p Nodes=n Default=YES",
    );
    desk.write("job_submit.lua", script("")).write("new.lua", script("job.time_limit = 1"));
    desk.write(
        "sacct.txt",
        "JobID|JobName|User|Submit|Start|End|Timelimit|State|AllocTRES|NodeList
        1|j|a|2026-01-05T10:00:00|2026-01-05T10:00:00|2026-01-05T10:30:00|01:00:00|COMPLETED|cpu=4,mem=100M,node=1|n",
    );
    for (flags, outcome) in [("", "completed"), ("--set job_submit=new.lua", "timeout")] {
        let job = &desk.run(&format!("--slurm . --trace sacct.txt --no-report {flags}"))["j"];
        assert_eq!((number(job, "cpus"), job["outcome"].as_str()), (4, outcome));
    }
}

#[test]
fn a_step_waits_for_the_node_that_it_names() {
    let desk = Desk::new();
    desk.write("site.toml", "DefMemPerCPU = 100\nnodes.n = { count = 2, cores = 8, memory = '8G' }")
        .write("jobs.txt", "0 a 100 -J j -N2 -c2");
    desk.write("steps.txt", "j one 0 30 -n1 -c2 -w n2\nj two 5 30 -n1 -c2 -w n2").run("site.toml --trace jobs.txt");
    let steps = crate::support::read_rows(&desk.path("out/steps.csv"));
    assert!(steps.iter().all(|step| step["node"] == "n2"));
    assert_eq!(number(&steps[1], "start") - number(&steps[0], "start"), 30);
}

#[test]
fn validate_finds_an_epilog_in_the_gaps_between_jobs() {
    let date = |second: i64| format!("2026-01-05T{:02}:{:02}:{:02}", second / 3600, second / 60 % 60, second % 60);
    let row = |job: i64| {
        format!(
            "{job}|a|{}|{}|{}|00:05:00|COMPLETED|cpu=4,mem=100M,node=1|n\n",
            date(0),
            date(job * 145),
            date(job * 145 + 100)
        )
    };
    let desk = Desk::new();
    desk.write("slurm.conf", "NodeName=n CPUs=4 RealMemory=9000\nPartitionName=p Nodes=n Default=YES");
    desk.write(
        "sacct.txt",
        format!(
            "JobID|User|Submit|Start|End|Timelimit|State|AllocTRES|NodeList\n{}",
            (0..80).map(row).collect::<String>()
        ),
    );
    desk.succeed("validate --slurm . --trace sacct.txt --out out --no-report");
    assert!(desk.read("out/twin.toml").contains("45s"), "{}", desk.read("out/twin.toml"));
}

#[test]
fn each_component_of_a_heterogeneous_job_counts_towards_max_jobs() {
    let site = format!("{THREADS}qos.normal.MaxJobsPU = 2");
    let story = Story::play(&site, "0 a 300 -J first\n5 a 9 -J gpu --gres=gpu:1 : -J cpu -w t1");
    assert!(story.start("gpu") >= 300 && story.start("cpu") == story.start("gpu"));
}

/// As Slurm 22.05 did in a random case: two nodes would pass the limit, so the job starts when only one is free.
#[test]
fn a_job_with_a_range_of_nodes_can_start_on_the_fewest_under_a_limit() {
    let site = "nodes.m = { cores = 8, memory = '64G', cards = [{ model = 'l4', count = 4 }] }
qos.normal.GrpTRES = 'gres/gpu=5'\nqos.free.Priority = 0";
    let story = Story::play(site, "0 b 300 -J other -q free -w m1 --gres=gpu:4\n9 a 9 -J range -N1-2 --gres=gpu:3");
    assert!(story.start("range") < 15);
}

#[test]
fn options_of_power_saving_and_preemption_that_are_not_modelled_are_reported() {
    let desk = Desk::new();
    let site = "nodes.n = { count = 4, cores = 8, memory = '8G' }\nSuspendProgram = '/off'\nSuspendTime = 60\nResumeRate = 2
SuspendRate = 60\nSlurmctldParameters = 'enable_configless,max_powered_nodes=2'\nPreemptParameters = 'reclaim_licenses'";
    desk.write("site.toml", site).write("jobs.txt", "0 a 9 -J j");
    let warnings = desk.succeed("run site.toml --trace jobs.txt --out out").1;
    let is_reported = |name| warnings.contains(&format!("{name} is not modelled"));
    let names = ["ResumeRate", "max_powered_nodes", "reclaim_licenses", "SuspendRate", "enable_configless"];
    assert_eq!(names.map(is_reported), [true, true, true, false, false], "{warnings}");
}
