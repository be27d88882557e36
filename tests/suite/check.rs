//! `gresim check`. Each mistake is made in a site that has none, and then mended in some way other than undoing it.

use serde_json::Value;

use crate::support::Desk;

const SLURM_CONF: &str = "ClusterName=lab
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
AccountingStorageTRES=gres/gpu,gres/gpu:h200_nvl,gres/gpu:1g.18gb,gres/gpu:l4,gres/shard
AccountingStorageEnforce=limits,qos
EnforcePartLimits=ALL
PriorityType=priority/multifactor
PriorityWeightFairshare=10000
PriorityWeightAge=1000
PriorityDecayHalfLife=7-0
SchedulerParameters=bf_window=2880
NodeName=n1 Sockets=2 CoresPerSocket=16 RealMemory=256000 Gres=gpu:h200_nvl:4
NodeName=m1 Sockets=2 CoresPerSocket=16 RealMemory=256000
PartitionName=gpu Nodes=n1 Default=YES MaxTime=2-0 DefaultTime=60 QOS=gpus DefCpuPerGPU=4 DefMemPerCPU=8000 TRESBillingWeights=CPU=1,Mem=0.25G,GRES/gpu=100
";
const GRES_CONF: &str = "NodeName=n1 Name=gpu Type=h200_nvl File=/dev/nvidia[0-3] Cores=0-15\n";
const QOS: &str = "Name|Priority|Flags|MinTRES|MaxTRESPU|GrpTRESMins\nnormal|0|DenyOnLimit||gres/gpu=2|\ngpus|0|DenyOnLimit|gres/gpu=1||\n";
const ACCOUNTS: &str =
    "Cluster - 'lab':QOS='normal'\nParent - 'root'\nAccount - 'bio':Fairshare=1\nParent - 'bio'\nUser - 'ann'\n";

type Edits<'a> = &'a [(&'a str, &'a str)];

fn site_with(edits: Edits) -> Desk {
    let desk = Desk::new();
    let mut files = [
        ("slurm.conf", SLURM_CONF),
        ("gres.conf", GRES_CONF),
        ("qos.txt", QOS),
        ("accounts.cfg", ACCOUNTS),
        ("config.txt", "SLURM_VERSION = 25.05.1"),
    ]
    .map(|(name, text)| (name, text.to_owned()));
    for (old, new) in edits {
        let (_, text) =
            files.iter_mut().find(|(_, text)| text.contains(old)).unwrap_or_else(|| panic!("no file has {old}"));
        *text = text.replacen(old, new, 1);
    }
    files.iter().for_each(|(name, text)| _ = desk.write(name, text));
    desk
}

fn findings(desk: &Desk, code: &str, flags: &str) -> Vec<Value> {
    let all = desk.json(&format!("check --slurm . {flags}"));
    all["findings"].as_array().unwrap().iter().filter(|finding| finding["code"] == code).cloned().collect()
}

const SLICES: (&str, &str) = ("RealMemory=256000\n", "RealMemory=256000 Gres=gpu:1g.18gb:7\n");
const BOTH_NODES: (&str, &str) = ("Nodes=n1", "Nodes=n1,m1");
const SHARDS: (&str, &str) = ("h200_nvl:4", "h200_nvl:4,shard:16");
const SECOND_PARTITION: (&str, &str) = ("PartitionName=gpu", "PartitionName=more Nodes=m1 QOS=gpus\nPartitionName=gpu");

/// The code, where it is reported, the mistake, and further edits that mend it.
#[rustfmt::skip]
const MISTAKES: &[(&str, &str, Edits, Edits)] = &[
    ("L1", "slurm.conf:14", &[(",GRES/gpu=100", "")], &[("Mem=0.25G", "Mem=0.25G,GRES/gpu:h200_nvl=50")]),
    ("L1", "slurm.conf:14", &[("gpu=100", "gpu=2")], &[("CPU=1,Mem=0.25G", "CPU=0")]),
    ("L2", "slurm.conf:14", &[("Mem=0.25G", "Mem=0.25")], &[("Mem=0.25", "Mem=0.00025")]),
    ("L3", "slurm.conf:14", &[("GRES/gpu=100", "GRES/gpu:a100=100")], &[("gres/shard", "gres/gpu:a100")]),
    ("L4", "slurm.conf:14", &[("GRES/gpu=100", "GRES/gpu=100,GRES/gpu:h200_nvl=50")], &[("GRES/gpu=100", "GRES/gpu=0")]),
    ("L4", "slurm.conf:14", &[SLICES, BOTH_NODES, ("GRES/gpu=100", "GRES/gpu:h200_nvl=70")], &[("nvl=70", "nvl=70,GRES/gpu:1g.18gb=10")]),
    ("L4", "slurm.conf:14", &[SLICES, BOTH_NODES], &[("GRES/gpu=100", "GRES/gpu:h200_nvl=70,GRES/gpu:1g.18gb=10")]),
    ("L4", "slurm.conf:14", &[SHARDS], &[("GRES/gpu=100", "GRES/gpu=100,GRES/shard=25")]),
    ("L5", "slurm.conf:14", &[("CPU=1,Mem=0.25G,GRES/gpu=100", "CPU=0,GRES/gpu=0.8")], &[("0.8", "8")]),
    ("L6", "slurm.conf:5", &[("limits,qos", "associations,qos")], &[("associations", "safe")]),
    ("L7", "qos.txt:2", &[("gres/gpu=2", "gres/gpu:h200_nvl=2")], &[("nvl=2", "nvl=2,gres/gpu=4")]),
    ("L8", "qos.txt:2", &[("gres/gpu=1||", "gres/gpu=1|gres/gpu=4|")], &[("normal|0|", "normal|0|OverPartQOS,")]),
    ("L8", "accounts.cfg:3", &[("Fairshare=1\n", "GrpTRESMins=cpu=9\n"), ("gres/gpu=2|", "gres/gpu=2|cpu=99")], &[("cpu=9\n", "mem=9\n")]),
    ("L8", "slurm.conf:15", &[SECOND_PARTITION, ("gres/gpu=1||", "gres/gpu=1|gres/gpu=2|")], &[("m1 QOS=gpus", "m1")]),
    ("L8", "qos.txt:2", &[("GrpTRESMins", "MaxWall"), ("gres/gpu=2|", "gres/gpu=2|7-00:00:00")], &[("normal|0|", "normal|0|PartitionTimeLimit,")]),
    ("L8", "accounts.cfg:5", &[("Fairshare=1\n", "GrpJobs=2\n"), ("'ann'", "'ann':GrpJobs=8")], &[("GrpJobs=8", "GrpJobs=1")]),
    ("L11", "slurm.conf:11", &[("GrpTRESMins", "MaxWall"), ("gres/gpu=2|", "gres/gpu=2|7-00:00:00"), ("MaxTime=2-0 ", "")], &[("7-00:00:00", "1-00:00:00")]),
    ("L14", "slurm.conf:14", &[("PartitionName=gpu", "PartitionName=a Nodes=n1 MaxCPUsPerNode=16\nPartitionName=b Nodes=n1 MaxCPUsPerNode=16\nPartitionName=gpu")], &[("Node=16", "Node=8")]),
    ("L17", "gres.conf:1", &[("[0-3]", "[0-1,0-1]")], &[("0-1,0-1", "0-1,2-3")]),
    ("L9", "slurm.conf:7", &[("PriorityWeightFairshare=10000", ""), ("PriorityWeightAge=1000", "")], &[("multifactor", "basic")]),
    ("L9", "slurm.conf:9", &[("Age=1000", "Age=10"), ("share=10000", "share=500")], &[("Age=10", "Age=500")]),
    ("L9", "slurm.conf:8", &[("share=10000", "share=10000000")], &[("Age=1000", "Age=1000000")]),
    ("L9", "qos.txt:3", &[("gpus|0", "gpus|50")], &[("ClusterName=lab", "PriorityWeightQOS=5000")]),
    ("L10", "slurm.conf:10", &[("Life=7-0", "Life=0")], &[("ClusterName=lab", "PriorityUsageResetPeriod=MONTHLY")]),
    ("L10", "slurm.conf:10", &[("Life=7-0", "Life=4:00:00")], &[("MaxTime=2-0", "MaxTime=4:00:00")]),
    ("L10", "qos.txt:2", &[("gres/gpu=2|", "gres/gpu=2|gres/gpu=6000")], &[("normal|0|", "normal|0|NoDecay,")]),
    ("L11", "slurm.conf:11", &[("MaxTime=2-0", "MaxTime=3-0")], &[("2880", "4320")]),
    ("L12", "slurm.conf:14", &[(" DefaultTime=60", "")], &[("ClusterName=lab", "SchedulerType=sched/builtin")]),
    ("L12", "slurm.conf:14", &[("MaxTime=2-0", "MaxTime=INFINITE")], &[("INFINITE", "1-0")]),
    ("L13", "slurm.conf:14", &[(" DefMemPerCPU=8000", "")], &[("CR_Core_Memory", "CR_Core")]),
    ("L13", "slurm.conf:14", &[("DefCpuPerGPU=4", "DefCpuPerGPU=10"), ("CPU=8000", "CPU=1000")], &[("CoresPerSocket=16", "CoresPerSocket=20")]),
    ("L13", "slurm.conf:14", &[("DefMemPerCPU=8000", "DefMemPerGPU=65000")], &[("65000", "64000")]),
    ("L14", "slurm.conf:14", &[(" QOS=gpus", "")], &[("Default=YES", "Default=YES MaxCPUsPerNode=28")]),
    ("L15", "slurm.conf:6", &[("Limits=ALL", "Limits=NO")], &[("Limits=NO", "Limits=ANY")]),
    ("L15", "qos.txt:2", &[("normal|0|DenyOnLimit", "normal|0|"), ("gpus|0|DenyOnLimit", "gpus|0|")], &[("normal|0|", "normal|0|DenyOnLimit")]),
    ("L16", "slurm.conf:1", &[("ClusterName=lab", "PreemptMode=SUSPEND,GANG")], &[("Default=YES", "Default=YES PreemptMode=REQUEUE")]),
    ("L17", "slurm.conf:12", &[("[0-3]", "[0-2]")], &[("h200_nvl:4", "h200_nvl:3")]),
    ("L17", "slurm.conf:12", &[("Type=h200_nvl", "Type=l4")], &[("gpu:h200_nvl:4", "gpu:l4:4")]),
    ("L17", "gres.conf:1", &[("0-15", "32-47")], &[("Sockets=2", "Sockets=4")]),
    ("L17", "slurm.conf:13", &[SLICES], &[("NodeName=n1 Name", "AutoDetect=nvml\nNodeName=n1 Name")]),
    ("L18", "slurm.conf:13", &[("RealMemory=256000\n", "RealMemory=256000 Gres=gpu:h200_nvl_4g.71gb:2\n"),
        ("0-15\n", "0-15\nNodeName=m1 Name=gpu Type=h200_nvl_4g.71gb MultipleFiles=/dev/nvidia0,/dev/a\nNodeName=m1 Name=gpu Type=h200_nvl_4g.71gb MultipleFiles=/dev/nvidia0,/dev/b\n")],
        &[("nvidia0,/dev/b", "nvidia1,/dev/b")]),
    ("L19", "slurm.conf:1", &[("ClusterName=lab", "PriorityFlags=MAX_TRES_GRES"), ("25.05.1", "24.11.3")], &[("MAX_TRES_GRES", "MAX_TRES")]),
    ("L19", "slurm.conf:3", &[("CR_Core_Memory", "CR_Core_Memory,LL_SHARED_GRES"), ("25.05.1", "23.02.7")], &[("23.02.7", "23.11.1")]),
    ("L21", "qos.txt:2", &[SHARDS], &[("gres/gpu=2", "gres/gpu=2,gres/shard=8")]),
    ("L21", "qos.txt:2", &[SLICES, BOTH_NODES], &[("gres/gpu=2", "billing=200")]),
    ("L22", "slurm.conf:14", &[SLICES, BOTH_NODES], &[("Nodes=n1,m1", "Nodes=m1")]),
    ("L9", "slurm.conf:9", &[("Age=1000", "Age=200000")], &[("share=10000", "share=400000")]),
    ("L24", "slurm.conf:15", &[("PartitionName=gpu", "PartitionName=cpu Nodes=m1 Default=YES\nPartitionName=gpu")], &[("m1 Default=YES", "m1")]),
    ("L25", "slurm.conf:13", &[SLICES], &[BOTH_NODES]),
    ("L26", "slurm.conf:13", &[(" RealMemory=256000\n", "\n")], &[("NodeName=m1", "NodeName=m1 RealMemory=9000")]),
    ("L23", "slurm.conf:13", &[("RealMemory=256000\n", "RealMemory=256000 Gres=gpu:rtx_pro_6000_blackwell_workstation_edition_1g.24gb:4\n")], &[("workstation", "server")]),
];

#[test]
fn a_sound_site_has_no_finding_and_its_bills_follow_its_weights() {
    let desk = site_with(&[("ClusterName=lab", "ClusterName=lab\nTopologyPlugin=topology/tree")]);
    let all = desk.json("check --slurm . --strict");
    assert_eq!(all["findings"], serde_json::json!([]));
    assert_eq!(
        (&all["nodes"], &all["gpus"], &all["partitions"][0], &all["unsupported"][0]),
        (&2.into(), &4.into(), &"gpu".into(), &"TopologyPlugin".into())
    );
    let lists = |standing: &str, key: &str| all[standing].as_array().unwrap().contains(&key.into());
    assert!(lists("modelled", "DefCpuPerGPU") && lists("modelled", "MaxTRESPU") && lists("irrelevant", "ClusterName"));
    // Four cores, 32,000 MiB at 0.25 a GiB, and one GPU.
    assert_eq!(
        (&all["bills"][1]["request"], &all["bills"][1]["billing"]),
        (&"--gres=gpu:h200_nvl:1".into(), &(4.0 + 7.8125 + 100.0).into())
    );
}

#[test]
fn each_mistake_is_found_where_it_is_written_and_not_once_it_is_mended() {
    for &(code, place, mistake, mending) in MISTAKES {
        let found = findings(&site_with(mistake), code, "");
        let is_there =
            |finding: &Value| format!("{}:{}", finding["file"].as_str().unwrap(), finding["line"]).ends_with(place);
        assert!(found.iter().any(is_there), "{code} at {place} after {mistake:?}: {found:?}");
        let left = findings(&site_with(&[mistake, mending].concat()), code, "");
        assert!(left.is_empty(), "{code} after {mending:?}: {left:?}");
    }
}

#[test]
fn with_a_trace_a_finding_has_its_gpu_hours_and_two_more_mistakes_show() {
    let desk = site_with(&[SLICES, BOTH_NODES, ("gres/gpu=2", "")]);
    desk.write("jobs.txt", "0 ann 1800 --gres=gpu:1g.18gb:2 -t 60\n5 ann 3600 --gres=gpu:h200_nvl:3 -t 90\n20 ann 900 --gres=gpu:h200_nvl:4 -t 90\n20 ann 900 --gres=gpu:h200_nvl:4 -t 90\n");
    // Two sevenths of a card for half an hour.
    assert!((findings(&desk, "L18", "--trace jobs.txt")[0]["gpu_hours"].as_f64().unwrap() - 1.0 / 7.0).abs() < 1e-9);
    assert!(findings(&desk, "L18", "").is_empty());
    let with_depth = |depth| {
        findings(
            &desk,
            "L11",
            &format!("--trace jobs.txt --set SchedulerParameters=bf_window=2880,bf_max_job_test={depth}"),
        )
    };
    assert_eq!((with_depth(1)[0]["gpu_hours"].as_f64(), with_depth(2).len()), (Some(2.0), 0));
}

#[test]
fn findings_change_the_exit_code_only_under_strict_and_an_impossible_layout_is_one() {
    let desk = Desk::new();
    desk.write(
        "site.toml",
        "[nodes.n]\ncores = 8\nmemory = '8G'\ncards = [{ model = 'h200_nvl', mig = { '4g.71gb' = 1, '2g.35gb' = 2 } }]",
    );
    assert!(desk.succeed("check site.toml").0.contains("L18 site.toml:4"));
    assert!(desk.refuse("check site.toml --strict").contains("findings"));
}

#[test]
fn repeats_are_merged_the_serious_come_first_and_what_does_not_apply_is_left_out() {
    let others = "PartitionName=a Nodes=n1 DefMemPerCPU=1\nPartitionName=b Nodes=n1 DefMemPerCPU=1\nPartitionName=gpu";
    let desk =
        site_with(&[("PartitionName=gpu", others), ("limits,qos", "qos"), ("gres/gpu=2", "gres/gpu:h200_nvl=2")]);
    let unbilled = findings(&desk, "L1", "");
    assert!(unbilled.len() == 1 && unbilled[0]["repeats"].as_array().unwrap().len() == 1);
    let first = &desk.json("check --slurm .")["findings"][0];
    // While limits are not enforced, it does not matter that one of them can be escaped.
    assert!(first["code"] == "L6" && first["severity"] == "error" && findings(&desk, "L7", "").is_empty());
    desk.write("jobs.txt", "0 ann 600 -p a --gres=gpu:1\n");
    assert!(!findings(&desk, "L14", "").is_empty() && findings(&desk, "L14", "--trace jobs.txt").is_empty());
    let slices_apart = site_with(&[
        SLICES,
        ("PartitionName=gpu", "PartitionName=mig Nodes=m1 TRESBillingWeights=GRES/gpu=14\nPartitionName=gpu"),
    ]);
    assert!(findings(&slices_apart, "L4", "").is_empty());
}
