//! A twin edited in a line: what that does to the simulation, and the patch and commands that do it to the site.

use crate::support::Desk;

const SLURM_CONF: &str = "ClusterName=t\nSelectType=select/cons_tres\nGresTypes=gpu\nAccountingStorageTRES=gres/gpu\nDefMemPerCPU=1000\n\
    NodeName=g[1-3] CPUs=32 RealMemory=256000 Gres=gpu:h200:4\n\
    PartitionName=gpu Nodes=g[1-3] Default=YES MaxTime=2-0 TRESBillingWeights=GRES/gpu=140\n";
const GRES_CONF: &str = "NodeName=g[1-3] Name=gpu Type=h200 File=/dev/nvidia[0-3]\n";
const NEW_NODE: &str = "nodes.new = { cores = 32, memory = '256G', cards = [{ model = 'h200_sxm', count = 4 }] }";

fn twin(edit: &str) -> Desk {
    let (desk, jobs) =
        (Desk::new(), (0..60).map(|job| format!("{job} u{} 3600 -J j{job} -t 1440 --gres=gpu:h200:1\n", job % 3)));
    desk.write("site/slurm.conf", SLURM_CONF)
        .write("site/gres.conf", GRES_CONF)
        .write("jobs.txt", jobs.collect::<String>());
    desk.write("edit.toml", edit);
    desk
}

const ON_SITE: &str = "--slurm site --trace jobs.txt";

fn jobs_on(desk: &Desk, node: &str) -> usize {
    desk.run(&format!("edit.toml {ON_SITE}")).values().filter(|job| job["nodes"] == node).count()
}

#[test]
fn new_nodes_join_the_partition_with_their_cards_or_are_refused_with_the_choices() {
    let desk = twin(NEW_NODE);
    assert!(jobs_on(&desk, "new1") >= 12);
    desk.write("site/slurm.conf", format!("{SLURM_CONF}PartitionName=long Nodes=g1\n"));
    assert!(desk.refuse(&format!("run edit.toml {ON_SITE}")).contains("could join: gpu, long"));
    desk.write("edit.toml", NEW_NODE.replace("cores", "partition = 'gpu', cores"));
    assert!(jobs_on(&desk, "new1") >= 12);
    let of_other_cards = twin(&NEW_NODE.replace("h200_sxm", "l40s"));
    assert!(of_other_cards.refuse(&format!("compare edit.toml {ON_SITE} --runs 2")).contains("other GPU types"));
}

#[test]
fn retired_nodes_get_no_work_and_divided_ones_get_the_jobs_that_they_carried() {
    assert_eq!(jobs_on(&twin("retire = 'g[2-3]'"), "g1"), 60);
    assert!(twin("retire = 'g4'").refuse(&format!("run edit.toml {ON_SITE}")).contains("g4"));
    // A third of the cards are divided, so about a third of the jobs move.
    assert!((10..30).contains(&jobs_on(&twin("divide.g3 = 'mig:1g.18gb'"), "g3")));
}

#[test]
#[cfg(unix)]
fn each_patch_gives_the_site_that_was_simulated_and_is_undone_exactly() {
    let partition = "PreemptType = 'preempt/partition_prio'\nPreemptMode = 'REQUEUE'\npartition.scavenger = { Nodes = 'g[1-2]', PriorityTier = 0 }";
    for edit in [NEW_NODE, "divide.g3 = 'mig:1g.18gb'", "divide.'g[1-3]' = 'shards:4'", partition] {
        let desk = twin(edit);
        desk.succeed(&format!("compare edit.toml {ON_SITE} --runs 2 --out out"));
        let simulated = desk.json(&format!("check edit.toml {ON_SITE}"));
        let patch = |flags: &[&str]| {
            let done = desk
                .program("patch".as_ref())
                .args(["-d", "site", "-p1", "-i", "../out/option-1.patch"])
                .args(flags)
                .output()
                .unwrap();
            assert!(done.status.success(), "{edit}");
        };
        patch(&[]);
        let patched = desk.json("check --slurm site");
        for key in ["nodes", "gpu_types", "shares", "partition_sizes"] {
            assert_eq!(patched[key], simulated[key], "{edit}\n{}", desk.read("site/slurm.conf"));
        }
        assert!(
            patched["findings"].as_array().unwrap().iter().all(|finding| finding["severity"] != "error"),
            "{}",
            patched["findings"]
        );
        patch(&["-R"]);
        assert_eq!([desk.read("site/slurm.conf"), desk.read("site/gres.conf")], [SLURM_CONF, GRES_CONF]);
    }
}

#[test]
fn a_new_qos_a_retirement_and_a_maintenance_come_with_commands_and_their_undo() {
    let desk = twin("retire = 'g3'\nqos.low.Priority = 5\nmaintenance = [{ from = '1h', lasts = '90m' }]");
    desk.succeed(&format!("compare edit.toml {ON_SITE} --runs 2 --out out"));
    let (apply, undo) = (desk.read("out/option-1.sh"), desk.read("out/option-1-undo.sh"));
    assert!(
        ["add qos name=low", "modify qos low set Priority=5", "NodeName=g3 State=DRAIN", "Duration=90 Nodes=ALL"]
            .iter()
            .all(|words| apply.contains(words)),
        "{apply}"
    );
    assert!(
        ["delete qos name=low", "State=RESUME", "delete ReservationName"].iter().all(|words| undo.contains(words)),
        "{undo}"
    );
}

#[test]
fn gpus_that_drain_before_maintenance_count_as_reserved() {
    let desk = twin("maintenance = [{ from = '20h', lasts = '1h' }]");
    let (text, _) = desk.succeed(&format!("run edit.toml {ON_SITE} --out out"));
    // No job's day fits before the window, so twelve cards stand idle for 20 hours. Then five rounds of jobs follow.
    let drained = desk.summary()["gpu_hours"]["draining"].as_f64().unwrap();
    assert!(
        (drained - 240.0).abs() < 1.0 && text.replace('\n', " ").contains("back to normal 4 h"),
        "{drained}: {text}"
    );
}

#[test]
fn compare_takes_two_folders_counts_preempted_hours_and_refuses_a_limit_that_is_ignored() {
    let desk = twin("");
    desk.write("less/slurm.conf", SLURM_CONF.replace("Nodes=g[1-3]", "Nodes=g1")).write("less/gres.conf", GRES_CONF);
    assert!(
        desk.json("compare site less --trace jobs.txt --runs 2 --out out")["options"][1]["wait_mean_change"]["mean"]
            .as_f64()
            > Some(3600.0)
    );
    assert!(desk.refuse(&format!("compare {ON_SITE} --vary qos.normal.MaxJobsPU=1")).contains("no effect"));

    // Twelve cards are taken from a scavenger after an hour.
    desk.write("site/slurm.conf", format!("{SLURM_CONF}PartitionName=low Nodes=g[1-3] PriorityTier=0\n"));
    desk.write("jobs.txt", "0 ann 9000 -p low -N3 --gres=gpu:4\n3600 bob 600 -N3 --gres=gpu:4\n");
    let found = desk.json(&format!("compare {ON_SITE} --set PreemptType=preempt/partition_prio --set PreemptMode=REQUEUE --vary partition.low.PreemptMode=OFF --runs 2 --out out"));
    let lost = |option: usize| found["options"][option]["gpu_hours"]["lost_to_preemption"]["mean"].as_f64().unwrap();
    assert!((lost(0) - 12.0).abs() < 0.5 && lost(1) == 0.0, "{found:#}");
}
