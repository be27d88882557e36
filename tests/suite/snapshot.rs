//! `gresim snapshot` against stand-ins for Slurm's commands. tests/oracle/take-snapshot runs it against real Slurm.

use std::fs;

use crate::support::Desk;

const CONFIG: &str =
    "ClusterName = lab\nJobCompPass = hunter2\nAuthInfo = socket=/run/hunter2,cred_expire=30\nSlurmUser = slurm(64)
AccountingStorageType = accounting_storage/slurmdbd\nSLURM_VERSION = 24.05.1\n";
const JOBS: &str =
    "JobID;JobName;User;Account;Partition;Submit;Start;End;State;AllocTRES;Constraints;SubmitLine;TRESUsageInTot
1;secret|plan;zorro;genomics;genomics;1000;1000;2000;CANCELLED by 4242;cpu=1,gres/gpu=1;zorro_lab|old;\
sbatch -p genomics --mail-user zorro@example.org --nice=5 -x /home/zorro/bad /home/zorro/a.sh
--more;
1.0;secret;;genomics;;1000;1000;2000;COMPLETED;cpu=1;;srun secret;cpu=00:01:00,gres/gpuutil=50\n";

fn small_site() -> Desk {
    let desk = Desk::login_node();
    let node = "NodeName=n1 CPUTot=4 Gres=gpu:2 RealMemory=99 State=IDLE Partitions=genomics AvailableFeatures=old,zorro_lab \
        Comment=pw=hunter2 Reason=ask zorro [zorro@2026-01-01]\n";
    let associations = "Cluster|Account|User|Par Name|Share|MaxWall\nlab|root|||1|\nlab|genomics|zorro||1|\nlab|genomics||root|7|1-00:00:00\n";
    desk.answer("config", CONFIG).answer("nodes", node).answer("associations", associations).answer("jobs", JOBS);
    desk.answer("partitions", "PartitionName=genomics AllowAccounts=genomics Default=YES QoS=N/A Nodes=n1\n");
    desk.answer("qos", "Name|Priority\nnormal|0\n").answer("shares", "Account|User|RawUsage\ngenomics|zorro|5\n");
    desk
}

fn all_text(desk: &Desk, folder: &str) -> String {
    desk.files_in(folder).into_values().collect()
}

#[test]
fn it_runs_only_the_reading_commands_that_it_prints_and_keeps_only_what_a_twin_needs() {
    let desk = small_site();
    let script = desk.succeed("snapshot --print").0;
    assert!(!desk.path("calls").exists());
    assert_eq!(desk.succeed("snapshot --out site").1, "");
    let without_times = |calls: &str| calls.replace(|digit: char| digit.is_ascii_digit(), "");
    let calls = desk.read("calls");
    assert!(
        calls.lines().all(|call| call.contains(" show ") || call.starts_with("sacct -a") || call.starts_with("sshare")),
        "{calls}"
    );
    for column in ["MaxJobsAccruePU", "MaxJobsAccruePA", "GrpJobsAccrue", "LimitFactor", "MinPrioThresh"] {
        assert!(calls.lines().any(|call| call.contains("show qos") && call.contains(column)), "{column}");
    }
    desk.write("calls", "").program("bash".as_ref()).args(["-c", &script]).output().unwrap();
    assert_eq!(without_times(&desk.read("calls")), without_times(&format!("scontrol show config\n{calls}")));

    let text = all_text(&desk, "site");
    assert!(
        ["hunter2", "/home", "example.org", "4242", "ask", "srun"].iter().all(|private| !text.contains(private)),
        "{text}"
    );
    assert!(
        text.contains("|sbatch --partition=genomics --nice=5|") && text.contains("Account - 'genomics':Fairshare='7'"),
        "{text}"
    );
    let jobs = desk.run("--slurm site --from 1970-01-01");
    assert_eq!((jobs.len(), jobs["secret\u{a6}plan"]["gpus"].as_str()), (1, "n1:0"));
    assert!(desk.summary()["gpu_hours"]["busy"].as_f64() > Some(0.0));
}

#[test]
fn only_its_owner_can_read_a_snapshot_or_what_is_made_from_it() {
    let desk = small_site();
    desk.succeed("snapshot --out site");
    desk.run("--slurm site --from 1970-01-01");
    for folder in ["site", "out"] {
        assert_eq!(desk.mode_of(folder), 0o700);
        assert!(desk.files_in(folder).keys().all(|name| desk.mode_of(&format!("{folder}/{name}")) == 0o600));
    }
}

#[test]
fn pseudonyms_follow_the_key_which_is_kept_apart() {
    let desk = small_site();
    let user_under = |flags: &str| {
        desk.succeed(&format!("snapshot --out site --pseudonyms {flags}"));
        let text = all_text(&desk, "site");
        assert!(["zorro", "genomics", "secret"].iter().all(|name| !text.contains(name)), "{text}");
        let job = desk.run("--slurm site --from 1970-01-01").into_values().next().unwrap();
        assert_eq!(job["outcome"], "cancelled");
        job["user"].clone()
    };
    assert_eq!(user_under(""), user_under(""));
    assert_ne!(user_under(""), user_under("other.key"));
    assert_eq!(desk.mode_of("home/.config/gresim/pseudonyms.key"), 0o600);
    assert!(desk.refuse("snapshot --out site --pseudonyms site/key").contains("shared with the snapshot"));
}

#[test]
fn it_never_writes_over_a_sites_own_files_and_says_when_slurm_is_missing() {
    let mut desk = small_site();
    assert!(desk.write("etc/gres.conf", "mine").refuse("snapshot --out etc").contains("gresim did not write it"));
    assert!(
        desk.set("PATH", "nowhere").refuse("snapshot --out site").contains("login node") && !desk.path("site").exists()
    );
}

#[test]
fn whichever_command_fails_the_earlier_snapshot_stays_whole() {
    let desk = small_site();
    desk.succeed("snapshot --out site");
    let before = desk.files_in("site");
    let answers = "config nodes partitions reservations database-config associations qos-in-effect users qos events \
        past-reservations jobs shares";
    for failure in answers.split_whitespace().map(|answer| format!("{answer}.fails")) {
        desk.answer(&failure, "error: Connection refused");
        for flags in ["", "--allow-incomplete"] {
            let message = desk.refuse(&format!("snapshot --out site {flags}"));
            assert!(message.contains("Connection refused") && message.contains("incomplete"), "{message}");
        }
        assert!(desk.files_in("site") == before, "{failure}");
        fs::remove_file(desk.path("answers").join(failure)).unwrap();
    }
}

#[test]
fn private_data_in_slurmdbd_conf_stops_an_ordinary_user_and_not_an_operator() {
    let desk = small_site();
    desk.answer("database-config", "PrivateData = none\n\nSlurmDBD configuration:\nPrivateData = jobs,users\n");
    assert!(
        desk.answer("admin-level", "User|Admin\nzorro|None\n")
            .refuse("snapshot --out site")
            .contains("PrivateData=jobs,users")
    );
    assert!(desk.succeed("snapshot --out site --allow-incomplete").0.contains("It is incomplete."));
    assert!(desk.succeed("run --slurm site --from 1970-01-01").1.contains("this snapshot is incomplete"));
    assert_eq!(
        desk.answer("admin-level", "User|Admin\nzorro|Operator\n").json("snapshot --out site")["complete"],
        true
    );

    // slurm.conf's own PrivateData hides nothing from sacct.
    desk.answer("database-config", "PrivateData = jobs\n\nSlurmDBD configuration:\nPrivateData = none\n");
    desk.answer("config", &format!("{CONFIG}PrivateData = jobs,usage\n")).answer("admin-level", "");
    assert!(desk.succeed("snapshot --out site").1.contains("history alone") && !desk.path("site/sshare.txt").exists());
}

#[test]
fn under_max_query_time_range_shorter_spans_cover_the_whole_period() {
    let mut desk = small_site();
    desk.set("LONGEST_QUERY", (3 * 86_400).to_string()).succeed("snapshot --out site --days 28 --usage-days 5");
    let time = |text: &str| text.parse::<chrono::NaiveDateTime>().unwrap();
    let spans = desk.read("spans");
    let mut spans: Vec<_> =
        spans.lines().filter_map(|line| line.split_once(' ')).map(|(from, to)| (time(from), time(to))).collect();
    spans.sort();
    assert!(spans.windows(2).all(|pair| pair[0].1 == pair[1].0), "{spans:?}");
    assert_eq!(spans[spans.len() - 1].1 - spans[0].0, chrono::Duration::days(33));
}

#[test]
fn slurm_clusters_cannot_mix_two_clusters() {
    let mut desk = small_site();
    desk.answer("config-of-another-cluster", &CONFIG.replace("lab", "other"));
    assert!(desk.set("SLURM_CLUSTERS", "other").succeed("snapshot --out site").1.contains("cluster, lab"));
    assert!(!desk.read("calls").contains("other") && !desk.read("site/config.txt").contains("other"));
}

/// The two tables are as Slurm 22.05.8 printed them after `sacctmgr modify account genomics set QOS=+long,-short`.
#[test]
fn a_list_of_qos_that_changes_the_inherited_one_keeps_its_meaning() {
    let desk = small_site();
    let table = |of_account: &str, of_user: &str| {
        format!(
            "Cluster|Account|User|Par Name|QOS\nlab|root|||normal,short\nlab|genomics||root|{of_account}\nlab|genomics|zorro||{of_user}\n"
        )
    };
    desk.answer("associations", &table("long", "")).answer("qos-in-effect", &table("long,normal", "long,normal"));
    desk.succeed("snapshot --out site");
    assert!(
        desk.read("site/accounts.cfg")
            .ends_with("Account - 'genomics':QOS='+long,-short'\nParent - 'genomics'\nUser - 'zorro'\n")
    );
}

#[test]
fn settings_that_are_not_modelled_reach_their_warnings() {
    let desk = small_site();
    desk.answer("partitions", "PartitionName=genomics Default=YES Nodes=n1 ExclusiveTopo=YES Topology=zorro_rack\n");
    desk.succeed("snapshot --out site --pseudonyms");
    let warnings = desk.succeed("run --slurm site --from 1970-01-01").1;
    assert!(["ExclusiveTopo is", "Topology is"].iter().all(|key| warnings.contains(key)), "{warnings}");
}

#[test]
fn days_0_reads_only_the_queue_anew() {
    let desk = small_site();
    let job = |id: u32| {
        format!(
            "JobId={id} JobName=a plan UserId=zorro(4242) Account=genomics QOS=normal JobState=PENDING Reason=Resources \
            Dependency=(null) RunTime=00:00:00 TimeLimit=01:00:00 SubmitTime=2026-01-01T00:00:00 EligibleTime=2026-01-01T00:00:00 \
            Partition=genomics NumNodes=1 TRES=cpu=1,node=1 Priority=7 Command=/home/zorro/a.sh Comment=hunter2\n"
        )
    };
    desk.answer("jobs", &JOBS.replace(";1000;1000;2000;", ";1767000000;1767000000;1767001000;"));
    desk.answer("queue", &job(5)).succeed("snapshot --out site");
    let before = desk.files_in("site");
    desk.write("calls", "").answer("queue", &job(6)).succeed("snapshot --days 0 --out site");
    assert!(!desk.read("calls").contains("sacct"));
    let after = desk.files_in("site");
    assert!(before.keys().eq(after.keys()) && before["sacct.txt"] == after["sacct.txt"]);
    assert!(after["queue.txt"].contains("\n6|a plan|zorro|") && !after["queue.txt"].contains("\n5|"));
    assert!(["hunter2", "/home", "4242"].iter().all(|private| !after["queue.txt"].contains(private)));
    assert_eq!(desk.json("forecast --slurm site")["jobs"][0]["id"], "6");
    assert!(desk.refuse("snapshot --days 0 --pseudonyms --out site").contains("--pseudonyms"));
}
