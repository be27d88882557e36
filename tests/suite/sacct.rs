//! sacct's output in the forms in which it really arrives, and a warm start from it.

use std::collections::BTreeMap;

use crate::support::{Desk, Row, number};

const SITE: &str = "PriorityWeightFairshare=10000\nAccountingStorageTRES=gres/gpu\nDefMemPerCPU=1\nSchedulerParameters=batch_sched_delay=0
NodeName=n[1-2] CPUs=8 RealMemory=8000 Gres=gpu:l4:2\nPartitionName=p Nodes=ALL Default=YES TRESBillingWeights=GRES/gpu=1\n";
const FIELDS: &str = "JobID,JobName,User,Partition,Submit,Start,End,Timelimit,State,ReqTRES,AllocTRES,NodeList";
const ROWS: &str = "\
7|train|ann|p|2026-03-14T10:00:00|2026-03-14T10:00:00|2026-03-14T11:00:00|120|COMPLETED|cpu=2,gres/gpu=4,node=2|billing=4,cpu=2,gres/gpu:l4=4,gres/gpu=4,node=2|n[1,2]
7.0|python|||2026-03-14T10:00:00|2026-03-14T10:00:00|2026-03-14T11:00:00||COMPLETED||cpu=2,node=2|n[1,2]
8_1|sweep|bo|p|2026-03-14T10:30:00|2026-03-14T11:00:00|2026-03-14T11:10:00|30|FAILED|cpu=1,gres/gpu=1,node=1|billing=1,cpu=1,gres/gpu=1,node=1|n1
";
const TEN_O_CLOCK: i64 = 1_773_482_400;

fn site() -> Desk {
    let desk = Desk::new();
    desk.write("slurm.conf", SITE);
    desk
}

fn replay(text: &str, flags: &str) -> BTreeMap<String, Row> {
    site().write("sacct.txt", text).run(&format!("--slurm . {flags}"))
}

fn with_header(rows: &str) -> String {
    format!("{}\n{rows}", FIELDS.replace(',', "|"))
}

#[test]
fn every_form_of_an_export_gives_the_same_jobs() {
    let (clean, still_running) =
        (with_header(ROWS), ROWS.replace("2026-03-14T11:00:00|120|COMPLETED", "2026-03-14T10:40:00|120|RUNNING"));
    let pending =
        "8_[1%2]|sweep|bo|p|2026-03-14T10:30:00|Unknown|Unknown|30|PENDING|cpu=1,gres/gpu=1,node=1||None assigned\n";
    let tres = |cpus, gpus, nodes| serde_json::json!([{ "type": "cpu", "name": "", "count": cpus }, { "type": "gres", "name": "gpu", "count": gpus }, { "type": "node", "count": nodes }]);
    let job = |id, name, user, [submission, start, end]: [i64; 3], limit, state, tres: serde_json::Value| {
        let time = serde_json::json!({ "submission": TEN_O_CLOCK + submission, "eligible": TEN_O_CLOCK + submission, "start": TEN_O_CLOCK + start,
            "end": TEN_O_CLOCK + end, "elapsed": end - start, "limit": { "set": true, "infinite": false, "number": limit } });
        let array =
            serde_json::json!({ "job_id": if id == 9 { 8 } else { 0 }, "task_id": { "set": id == 9, "number": 1 } });
        serde_json::json!({ "job_id": id, "array": array, "name": name, "user": user, "partition": "p", "time": time,
            "state": { "current": [state] }, "tres": { "requested": tres, "allocated": tres } })
    };
    let jobs = [
        job(7, "train", "ann", [0, 0, 3600], 120, "COMPLETED", tres(2, 4, 2)),
        job(9, "sweep", "bo", [1800, 3600, 4200], 30, "FAILED", tres(1, 1, 1)),
    ];
    let expected = replay(&clean, "");
    assert_eq!(
        (expected["train"]["gpus"].as_str(), number(&expected["sweep_1"], "submit")),
        ("n1:0,1;n2:0,1", TEN_O_CLOCK + 1800)
    );
    assert_eq!(number(&expected["sweep_1"], "end") - number(&expected["sweep_1"], "start"), 600);
    for (form, text, flags) in [
        ("no header", ROWS.into(), format!("--fields {}", FIELDS.replace("JobName", "JobName%30"))),
        ("bare commas", clean.replace('|', ","), String::new()),
        ("two characters", clean.replace('|', "|#"), String::new()),
        (
            "a spreadsheet",
            clean.replace('|', ";").replace("2026-03-14T", "3/14/2026 ").replace("\n7.0", "\n7").replace('\n', "\r\n"),
            String::new(),
        ),
        ("local time", clean.replace("T11", "T12").replace("T10", "T11"), "--timezone europe/oslo".into()),
        ("overlapping exports", with_header(&format!("{still_running}{pending}")) + &clean, String::new()),
        ("JSON", serde_json::json!({ "meta": {}, "jobs": jobs }).to_string().repeat(2), String::new()),
    ] {
        assert_eq!(replay(&text, &flags), expected, "{form}");
    }
    assert!(site().write("sacct.txt", ROWS).refuse("run --slurm .").contains("--fields"));
}

#[test]
fn a_field_may_hold_a_line_break_and_an_hour_may_come_twice() {
    let text = "JobID|JobName|Submit|Start|End|AllocTRES\n1|two\nlines|2026-10-25T02:50:00|2026-10-25T02:55:00|2026-10-25T02:05:00|cpu=1\n";
    let job = &replay(text, "--timezone Europe/Oslo")["two lines"];
    assert_eq!((number(job, "submit"), number(job, "end") - number(job, "start")), (1_792_889_400, 600));
}

/// Ann has used the cluster for a day, and still holds the second node. Bo holds the first, and both have a job queued.
const WARM: &str = "JobID|JobName|User|Submit|Start|End|AllocTRES|NodeList
1|past|ann|100000|100000|186400|billing=4,cpu=2,gres/gpu=4,node=2|n[1-2]
2|running|ann|190000|195000|300000|billing=2,cpu=1,gres/gpu=2,node=1|n2
3|short|bo|199000|199000|201000|billing=2,cpu=1,gres/gpu=2,node=1|n1
4|anns|ann|199100|202000|203000|billing=2,cpu=1,gres/gpu=2,node=1|n1
5|bos|bo|199200|201000|202000|billing=2,cpu=1,gres/gpu=2,node=1|n1
6|new|bo|204000|204000|204100|billing=1,cpu=1,gres/gpu=1,node=1|n1
";

#[test]
fn a_warm_start_has_the_running_jobs_the_queue_and_the_usage_of_the_recording() {
    let desk = site();
    let jobs = desk.write("sacct.txt", WARM).run("--slurm . --from 200000 --priorities-at 200000");
    let start = |name: &str| (number(&jobs[name], "start"), jobs[name]["nodes"].as_str());
    assert_eq!(["running", "bos", "anns"].map(start), [(195_000, "n2"), (201_000, "n1"), (202_000, "n1")]);
    let summary = desk.summary();
    assert_eq!(
        (&summary["jobs"]["total"], &summary["wait_seconds"]["jobs"], &summary["trace_rows"]["used"]),
        (&5.into(), &1.into(), &5.into())
    );
    assert!(desk.read("out/report.html").contains("2 jobs running, 2 queued and past usage"));
    // The integral of each job's billing under a half-life of a week.
    let decayed = |rate: f64, from: f64, until: f64| {
        let kept = |time: f64| 0.5f64.powf((200_000.0 - time) / 604_800.0);
        rate * (kept(until) - kept(from)) * 604_800.0 / 2f64.ln()
    };
    let usage: f64 = desk.rows("shares.csv").iter().find(|row| row["user"] == "ann").unwrap()["usage"].parse().unwrap();
    assert!(
        (usage / (decayed(4.0, 100_000.0, 186_400.0) + decayed(2.0, 195_000.0, 200_000.0)) - 1.0).abs() < 0.003,
        "{usage}"
    );
    assert_eq!(desk.run("out/scenario.toml --reference"), jobs);
    assert_eq!(desk.run("--slurm . --from 200000 --policy easy")["running"]["start"], "195000");
}

#[test]
fn sshare_gives_the_usage_that_no_job_in_the_trace_explains() {
    let desk = site();
    desk.write("sshare.txt", "Account|User|RawUsage\nroot||9000000\n root|bo|9000000\n root|ann|0\n");
    assert_eq!(desk.write("sacct.txt", WARM).run("--slurm . --from 200000")["anns"]["start"], "201000");
    let jobs = desk
        .write(
            "jobs.txt",
            "0 cy 100 -J full -N 2 --gres=gpu:2\n1 bo 9 -J bos -N 2 --gres=gpu:2\n2 ann 9 -J anns -N 2 --gres=gpu:2",
        )
        .run("--slurm . --trace jobs.txt");
    assert!(number(&jobs["anns"], "start") < number(&jobs["bos"], "start"));
}

#[test]
fn the_beginning_of_an_export_is_told_from_its_first_end() {
    let job = |id: i64| format!("{id}|j{id}|bo|{0}|{0}|{1}|cpu=1\n", 500_000 + id * 100, 500_050 + id * 100);
    let text = format!(
        "JobID|JobName|User|Submit|Start|End|AllocTRES\n0|old|ann|100000|400000|600000|cpu=1\n{}",
        (1..300).map(job).collect::<String>()
    );
    assert_eq!(replay(&text, "")["old"]["start"], "400000");
}

#[test]
fn what_slurm_once_accepted_runs_although_the_rules_have_changed() {
    let desk = site();
    desk.write("accounts.cfg", "Cluster - 'c'\nParent - 'root'\nAccount - 'lab'\nParent - 'lab'\nUser - 'bo'\n");
    desk.write("sacct.txt", "JobID|JobName|User|Account|Submit|Start|End|Timelimit|AllocTRES\n1|long|left|lab|1000|1000|9000|600|cpu=1,gres/gpu=1\n2|new|left|lab|3000|3000|3100|5|cpu=1,mem=7.81G");
    let (jobs, warnings) = (
        desk.run("--slurm . --from 2000 --set AccountingStorageEnforce=limits --set partition.p.MaxTime=60"),
        desk.summary()["warnings"].to_string(),
    );
    assert_eq!([&jobs["long"]["outcome"], &jobs["new"]["outcome"]], ["completed"; 2]);
    assert!(warnings.contains("left in lab"), "{warnings}");
}

#[test]
fn sacct_alone_runs_on_nodes_as_large_as_their_jobs_ever_needed() {
    let rows = [
        ("1", 0, 0, 600, 3, "a1"),
        ("2", 0, 0, 300, 1, "a1"),
        ("3", 10, 300, 400, 1, "a1"),
        ("4", 20, 20, 50, 2, "b1"),
    ];
    let time = |seconds: i64| 1_767_225_600 + seconds;
    let rows = rows.map(|(id, submit, start, end, gpus, node)| {
        let (submit, start, end, partition) = (time(submit), time(start), time(end), &node[..1]);
        format!("{id}|j{id}|ann|{partition}|{submit}|{start}|{end}|20|COMPLETED|cpu=2,gres/gpu={gpus},mem=4G,node=1|{node}\n")
    });
    let desk = Desk::new();
    desk.write(
        "sacct.txt",
        format!(
            "JobID|JobName|User|Partition|Submit|Start|End|TimelimitRaw|State|AllocTRES|NodeList\n{}",
            rows.concat()
        ),
    );
    let jobs = desk.run("--trace sacct.txt");
    assert_eq!(desk.summary()["hardware"]["installed_cards"], 4 + 2);
    assert!(jobs["j3"]["start"] >= jobs["j2"]["end"] && jobs["j4"]["nodes"] == "b1", "{jobs:?}");
}
