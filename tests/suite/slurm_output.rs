//! What gresim writes for Slurm. The expected commands and lines are those that real Slurm took in
//! `tests/oracle/apply-and-undo` and `tests/oracle/install-folder`.

use crate::support::{Desk, repository};

const SLURM_CONF: &str = "ClusterName=Lab\nAccountingStorageEnforce=limits,qos\nAccountingStorageTRES=gres/gpu
NodeName=n1 CPUs=8 RealMemory=9000 Gres=gpu:4\nPartitionName=gpu Nodes=n1 Default=YES\n";
const ACCOUNTS: &str = "Cluster - 'lab'\nParent - 'root'\nAccount - 'bio.x':MaxSubmitJobs=7:QOS='+low'\nAccount - 'a=b $(id)'\nAccount - 'set'
Parent - 'bio.x'\nUser - 'ann':Fairshare=2147483647\nUser - 'ann':Partition='gpu':MaxJobs=9\n";
const QOS: &str = "Name|GraceTime|PreemptMode|MaxTRESPU|MaxSubmitPA|MinPrioThres\nnormal|00:02:00|cluster|gres/gpu=6,mem=1.50T||5\nlow||||\n";

fn small_site() -> Desk {
    let desk = Desk::new();
    desk.write("site/slurm.conf", SLURM_CONF).write("site/accounts.cfg", ACCOUNTS).write("site/qos.txt", QOS);
    desk.write("jobs.txt", "0 ann 60 -G1\n9 ann 60 -G1\n");
    desk
}

fn commands(desk: &Desk, flags: &str, setting: &str) -> serde_json::Value {
    let setting = shlex::try_quote(setting).unwrap();
    desk.json(&format!("compare --slurm site --trace jobs.txt --runs 2 {flags} --vary {setting}"))["options"][1]["sacctmgr"][0].clone()
}

#[test]
fn each_command_changes_one_row_of_one_cluster_and_its_undo_restores_that() {
    let (desk, ann) = (small_site(), "user ann where cluster=lab account=bio.x");
    for (setting, row, apply, undo) in [
        (
            "qos.normal.MaxTRESPerUser=gres/gpu=2",
            "qos normal",
            "MaxTRESPerUser=mem=-1,gres/gpu=2",
            "MaxTRESPerUser=gres/gpu=6,mem=1572864",
        ),
        ("qos.normal.MaxSubmitPA=3", "qos normal", "MaxSubmitJobsPerAccount=3", "MaxSubmitJobsPerAccount=-1"),
        ("qos.normal.MinPrioThreshold=9", "qos normal", "MinPrioThresh=9", "MinPrioThresh=5"),
        ("qos.normal.GraceTime=00:00:30", "qos normal", "GraceTime=30", "GraceTime=120"),
        ("qos.normal.Preempt=low", "qos normal", "Preempt=low", "Preempt="),
        ("qos.low.PreemptMode=cancel", "qos low", "PreemptMode=cancel", "PreemptMode=cluster"),
        ("account.bio.x.MaxSubmit=UNLIMITED", "account bio.x where cluster=lab", "MaxSubmitJobs=-1", "MaxSubmitJobs=7"),
        ("account.a=b $(id).GrpJobs=2", "account 'name=a=b $(id)' where cluster=lab", "GrpJobs=2", "GrpJobs=-1"),
        ("account.set.MaxWall=90", "account name=set where cluster=lab", "MaxWall=01:30:00", "MaxWall=-1"),
        ("account.bio.x.user.ann.Share=4", &format!("{ann} partition="), "Fairshare=4", "Fairshare=parent"),
        ("account.bio.x.user.ann:gpu.MaxJobs=1", &format!("{ann} partition=gpu"), "MaxJobs=1", "MaxJobs=9"),
    ] {
        let expected = [apply, undo].map(|pair| format!("sacctmgr -i modify {row} set {pair}"));
        assert_eq!(commands(&desk, "", setting), serde_json::json!(expected));
    }
}

#[test]
fn the_undo_goes_back_to_the_sites_value_and_is_not_guessed() {
    let desk = small_site();
    let undo = &commands(&desk, "--set account.bio.x.MaxSubmitJobs=50", "account.bio.x.MaxSubmit=2")[1];
    assert!(undo.as_str().unwrap().ends_with("MaxSubmitJobs=7"), "{undo}");
    desk.write("site/accounts.cfg", ACCOUNTS.replace("'set'", "\"x,root\""));
    assert!(commands(&desk, "", "account.x,root.GrpJobs=1").is_null());
    std::fs::remove_file(desk.path("site/accounts.cfg")).unwrap();
    assert!(commands(&desk, "", "account.root.GrpJobs=1").is_null());
}

#[test]
fn a_partition_with_an_equals_sign_is_tuned_like_any_other() {
    let patch_for = |name: &str| {
        let desk = Desk::new();
        let case = repository().join("tests/oracle/tuned/before");
        desk.copy(&case, "site");
        for file in ["site/slurm.conf", "site/jobs.txt"] {
            desk.write(
                file,
                desk.read(file)
                    .replace("PartitionName=gpu ", &format!("PartitionName={name} "))
                    .replace("-p gpu ", &format!("-p {name} ")),
            );
        }
        desk.succeed("tune --slurm site --trace site/jobs.txt --out out");
        desk.read("out/slurm.conf.patch")
    };
    let patch = patch_for("a=b.c");
    assert!(patch.contains("+PartitionName=a=b.c ") && patch.replace("a=b.c", "gpu") == patch_for("gpu"), "{patch}");
}

#[test]
fn types_on_a_node_with_slices_get_the_names_that_slurmd_detects() {
    let desk = Desk::new();
    desk.copy(&repository().join("scenarios"), ".");
    let line = |flags: &str| {
        desk.json(&format!("convert lab.toml --out gres.conf {flags}"))["slurm_conf"].as_str().unwrap().to_owned()
    };
    // 97% of 1,536 GiB.
    assert!(
        line("").contains("RealMemory=1525678 Gres=gpu:nvidia_h200_nvl:7,gpu:nvidia_h200_nvl_1g.18gb:7"),
        "{}",
        line("")
    );
    assert!(line("--set slurm_version=22.05").contains("gpu:nvidia_h200_nvl_1g.16gb:7"));
    assert!(
        line("--set users.trainers.device=card --set nodes.big.cards.0.model=h100_sxm --set nodes.big.cards.0.shards_per_card=2")
            .contains("gpu:nvidia_h100_80gb_hbm3:7")
    );
    assert!(
        desk.read("gres.conf").contains("AutoDetect=nvml\nNodeName=big1 Name=shard Count=14 File=/dev/nvidia[0-6]\n"),
        "{}",
        desk.read("gres.conf")
    );
}
