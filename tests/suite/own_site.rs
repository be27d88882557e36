//! What a history shows about the site that it ran on, and how a what-if differs from that site.

use crate::support::{Desk, number};

const CONF: &str = "SelectType=select/cons_tres\nGresTypes=gpu\nAccountingStorageTRES=gres/gpu\nDefMemPerCPU=100
AccountingStorageEnforce=limits,safe\nNodeName=n1 CPUs=8 RealMemory=8000 Gres=gpu:h200_nvl:4
PartitionName=gpu Nodes=n1 Default=YES MaxTime=04:00:00\n";
const HEADER: &str = "JobID|JobName|User|Account|Partition|Submit|Start|End|Timelimit|State|AllocTRES|NodeList\n";

/// A job of one GPU that started at once, on 2 March.
fn row(id: u32, name: &str, [start, end]: [u32; 2], limit_hours: u32) -> String {
    let [start, end] = [start, end].map(|hour| format!("2026-03-02T{hour:02}:00:00"));
    let held = "cpu=1,gres/gpu=1,mem=100M,node=1";
    format!("{id}|{name}|ada|lab|gpu|{start}|{start}|{end}|{limit_hours:02}:00:00|COMPLETED|{held}|n1\n")
}

fn site(rows: &[String]) -> Desk {
    let desk = Desk::new();
    desk.write("slurm.conf", CONF).write("sacct.txt", format!("{HEADER}{}", rows.concat()));
    desk
}

#[test]
fn a_limit_that_an_admin_raised_is_let_pass_and_one_that_a_what_if_lowers_is_not() {
    let desk = site(&[row(1, "extended", [0, 9], 10), row(2, "plain", [1, 3], 3)]);
    let jobs = desk.run("--slurm .");
    assert_eq!(number(&jobs["extended"], "end") - number(&jobs["extended"], "start"), 9 * 3600);
    assert_eq!(jobs["plain"]["outcome"], "completed");
    assert_eq!(desk.run("--slurm . --set partition.gpu.MaxTime=01:00:00")["plain"]["start"], "");
}

#[test]
fn jobs_before_a_warm_start_count_against_a_budget() {
    // Four hours of the five are spent, so a job of up to two more cannot be sure to finish.
    let desk = site(&[row(1, "earlier", [0, 4], 4), row(2, "later", [7, 8], 2)]);
    let start = |minutes: u32| {
        let budget = format!(
            "PriorityDecayHalfLife = '0'\nPriorityUsageResetPeriod = 'YEARLY'\naccount.lab.GrpTRESMins = 'gres/gpu={minutes}'"
        );
        desk.write("budget.toml", budget).run("budget.toml --slurm . --trace sacct.txt --from 2026-03-02T06:00")["later"]["start"].clone()
    };
    assert_eq!(start(300), "1798761600", "it waits for the reset on 1 January 2027");
    assert!(start(400).starts_with("17724348"), "it starts when it is submitted");
}

#[test]
fn a_node_that_was_only_powered_down_is_no_outage() {
    let queued = row(2, "second", [5, 6], 2).replacen("T05", "T03", 1);
    let desk = site(&[row(1, "first", [0, 1], 2), queued]);
    let wait = |state: &str| {
        let event = format!("NodeName|Start|End|State\nn1|2026-03-02T02:00:00|2026-03-02T04:00:00|{state}\n");
        let jobs = desk.write("events.txt", event).run("--slurm .");
        number(&jobs["second"], "start") - number(&jobs["second"], "submit")
    };
    assert!(wait("IDLE~") < 60);
    assert!((3600..3700).contains(&wait("DOWN")));
}

#[test]
fn a_gpu_type_is_matched_by_its_words_and_check_says_how() {
    for (name, model) in [("nvidia_h100_nvl", "h100_nvl"), ("NVIDIA-L40", "l40"), ("l40s", "l40s"), ("b200", "b200")] {
        let found = Desk::new().write("slurm.conf", CONF.replace("h200_nvl", name)).json("check --slurm .");
        assert_eq!(found["cards"][0]["model"], model, "{name}");
    }
}
