//! `gresim snapshot` against stand-ins for Slurm's commands. tests/oracle/take-snapshot runs it against real Slurm.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use crate::support::Desk;

/// One script under four names, which notes how it was called.
const SLURM: &str = r#"#!/bin/sh
echo "${0##*/} $*" >> calls
case "${0##*/} $*" in
"scontrol show config") printf 'ClusterName = lab\nJobCompPass = hunter2\nSlurmUser = zorro(64)\nPrivateData = jobs\nSLURM_VERSION = 24.05.1\n' ;;
*"show nodes") echo 'NodeName=n1 CPUTot=4 Gres=gpu:2 RealMemory=99 State=IDLE Partitions=genomics AvailableFeatures=old,zorro_lab Comment=pw=hunter2 Reason=ask zorro [zorro@2026-01-01]' ;;
*"show partitions") echo 'PartitionName=genomics AllowAccounts=genomics Default=YES QoS=N/A Nodes=n1' ;;
*"show associations"*) printf 'Cluster|Account|User|Par Name|Share|MaxWall\nlab|root|||1|\nlab|genomics|zorro||1|\nlab|genomics||root|7|1-00:00:00\n' ;;
*"show qos") printf 'Name|Priority\nnormal|0\n' ;;
"sacct -a"*) printf 'JobID;JobName;User;Account;Partition;Submit;Start;End;State;AllocTRES;Constraints;SubmitLine;TRESUsageInTot
1;secret|plan;zorro;genomics;genomics;1000;1000;2000;CANCELLED by 4242;cpu=1,gres/gpu=1;zorro_lab|old;sbatch -p genomics --mail-user zorro@example.org --nice=5 /home/zorro/a.sh
--more;
1.0;secret;;genomics;;1000;1000;2000;COMPLETED;cpu=1;;srun secret;cpu=00:01:00,gres/gpuutil=50\n' | tr ';' '\037' ;;
sshare*) echo 'sshare: error: not running a supported priority plugin' >&2; exit 1 ;;
esac
"#;

fn login_node() -> Desk {
    let mut desk = Desk::new();
    desk.write("bin/slurm", SLURM);
    fs::set_permissions(desk.path("bin/slurm"), fs::Permissions::from_mode(0o755)).unwrap();
    for name in ["scontrol", "sacctmgr", "sacct", "sshare"] {
        std::os::unix::fs::symlink("slurm", desk.path("bin").join(name)).unwrap();
    }
    let (path, home) = (format!("{}:/usr/bin:/bin", desk.path("bin").display()), desk.path("home"));
    desk.set("PATH", path).set("HOME", home);
    desk
}

fn all_text(desk: &Desk, folder: &str) -> String {
    fs::read_dir(desk.path(folder)).unwrap().map(|entry| fs::read_to_string(entry.unwrap().path()).unwrap()).collect()
}

#[test]
fn it_runs_only_the_reading_commands_that_it_prints_and_keeps_only_what_a_twin_needs() {
    let desk = login_node();
    let script = desk.succeed("snapshot --print").0;
    assert!(!desk.path("calls").exists());
    let warnings = desk.succeed("snapshot --out site").1;
    assert!(warnings.contains("supported priority plugin") && warnings.contains("PrivateData=jobs"), "{warnings}");
    let without_times = |calls: &str| calls.replace(|digit: char| digit.is_ascii_digit(), "");
    let calls = desk.read("calls");
    assert!(
        calls.lines().all(|call| call.contains(" show ") || call.starts_with("sacct -a") || call.starts_with("sshare")),
        "{calls}"
    );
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
fn pseudonyms_hide_every_name_and_follow_the_key() {
    let desk = login_node();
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
    assert_eq!(
        fs::metadata(desk.path("home/.config/gresim/pseudonyms.key")).unwrap().permissions().mode() & 0o777,
        0o600
    );
}

#[test]
fn it_never_writes_over_a_sites_own_files_and_says_when_slurm_is_missing() {
    let mut desk = login_node();
    assert!(desk.write("etc/gres.conf", "mine").refuse("snapshot --out etc").contains("gresim did not write it"));
    assert!(
        desk.set("PATH", "nowhere").refuse("snapshot --out site").contains("login node") && !desk.path("site").exists()
    );
}
