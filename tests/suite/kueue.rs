//! Kueue beyond single cycles: nodes, the GPU Operator's resources, manifests, lints and studies.

use serde_json::{Value, json};

use crate::manifests::*;
use crate::support::{Desk, Row, number, repository};

const GPU: &str = "nvidia.com/gpu";

fn one_queue(resource: &str, quota: i64, flavor: Value) -> Vec<Value> {
    let queue = queue("q", json!({ "resourceGroups": groups(resource, &[("f", json!({ "nominalQuota": quota }))]) }));
    [&queue[..], &[object("ResourceFlavor", "f", flavor)]].concat()
}

/// Two jobs of two GPUs come to two nodes of four, and then one of four.
fn scattered(flavor: Value, more: &[Value]) -> Desk {
    let nodes = ["a", "b"].map(|name| node(name, json!({ "pool": "gpu" }), json!({ "cpu": 16, GPU: 4 })));
    let jobs = [("x", 0, 5000, 2), ("y", 0, 9000, 2), ("wide", 10, 100, 4)];
    let jobs =
        jobs.map(|(name, submit, run_time, gpus)| job(name, "q", [submit, run_time], json!({ "cpu": 1, GPU: gpus })));
    let spare_cpus = configuration(json!({ "resources": { "excludeResourcePrefixes": ["cpu"] } }));
    let desk = Desk::new();
    desk.write("k.yaml", file(&[&one_queue(GPU, 8, flavor), &nodes[..], &jobs, &[spare_cpus], more].concat()));
    desk
}

fn waits(row: &Row) -> [i64; 3] {
    ["start", "wait_for_quota", "wait_for_nodes"].map(|column| number(row, column))
}

#[test]
fn an_admitted_job_hangs_while_gpus_are_scattered_and_backs_off_by_the_defaults() {
    let desk = scattered(json!({}), &[]);
    // Admitted at 10, 1870 and 3790, with 30 minutes for its pods each time and 60 s and then 120 s between.
    // It keeps its quota for a second after each timeout.
    assert_eq!(waits(&desk.run("--kueue k.yaml")["wide"]), [5000, 178, 4812]);
    assert_eq!(desk.summary()["kueue"]["evictions"], json!({ "PodsReadyTimeout": 2 }));
    let story = desk.succeed("explain out wide").0;
    assert!(story.contains("scattered") && story.contains("nvidia.com/gpu=2 in place of nvidia.com/gpu=4"), "{story}");
    assert_eq!(waits(&desk.run("--kueue k.yaml --set kueue.waitForPodsReady.enable=false")["wide"]), [5000, 0, 4990]);
    let given_up = desk.run("--kueue k.yaml --set kueue.waitForPodsReady.requeuingStrategy.backoffLimitCount=1");
    assert_eq!([&given_up["wide"]["outcome"], &given_up["wide"]["reason"]], ["pending", "RequeueLimit"]);
    assert_eq!(waits(&desk.run("--kueue k.yaml --set kueue.node_scoring=MostAllocated")["wide"]), [10, 0, 0]);
    assert_eq!(desk.json("check --kueue k.yaml")["findings"][0]["code"], "L20");
}

#[test]
fn a_topology_packs_pods_and_admits_only_what_has_nodes() {
    let topology = object("Topology", "hosts", json!({ "levels": [{ "nodeLabel": "kubernetes.io/hostname" }] }));
    let mut pair = job("pair", "q", [20, 50], json!({ GPU: 1 }));
    pair["spec"]["parallelism"] = 2.into();
    pair["spec"]["template"]["metadata"] =
        json!({ "annotations": { "kueue.x-k8s.io/podset-required-topology": "kubernetes.io/hostname" } });
    let desk = scattered(json!({ "nodeLabels": { "pool": "gpu" }, "topologyName": "hosts" }), &[topology, pair]);
    let jobs = desk.run("--kueue k.yaml --set ClusterQueue.q.f.nvidia.com/gpu.nominalQuota=20");
    // Pods start a second after their admission, and a parked workload is tried again two seconds after an end.
    assert_eq!([waits(&jobs["wide"]), waits(&jobs["pair"])], [[11, 0, 1], [114, 93, 1]]);
    assert_eq!([&jobs["x"]["gpus"], &jobs["y"]["gpus"], &jobs["pair"]["gpus"]], ["a:0,1", "a:2,3", "b:0,1"]);
    assert_eq!(desk.json("check --kueue k.yaml")["findings"], json!([]));
}

#[test]
fn a_pod_that_no_node_can_take_does_not_keep_the_run_going() {
    let desk = scattered(
        json!({}),
        &[job("huge", "q", [0, 10], json!({ GPU: 5 })), job("lost", "nowhere", [0, 10], json!({}))],
    );
    let jobs = desk.run("--kueue k.yaml");
    assert_eq!(["huge", "lost", "wide"].map(|name| &jobs[name]["outcome"]), ["pending", "pending", "completed"]);
    assert_eq!([&jobs["huge"]["reason"], &jobs["lost"]["reason"]], ["Unschedulable", "NoLocalQueue"]);
    let findings = desk.json("check --kueue k.yaml")["findings"].clone();
    assert_eq!(findings.as_array().unwrap().iter().filter(|own| own["code"] == "K4").count(), 2);
}

#[test]
fn strict_fifo_blocks_behind_its_head_and_best_effort_does_not() {
    let jobs = [("first", 0, 3), ("large", 1, 4), ("small", 2, 1)]
        .map(|(name, at, cpus)| job(name, "q", [at, 100], json!({ "cpu": cpus })));
    let desk = Desk::new();
    desk.write(
        "k.yaml",
        file(&[&one_queue("cpu", 4, json!({})), &jobs[..], &[node("n", json!({}), json!({ "cpu": 64 }))]].concat()),
    );
    let starts = |strategy: &str| {
        let jobs = desk.run(&format!("--kueue k.yaml --set ClusterQueue.q.queueingStrategy={strategy}"));
        ["large", "small"].map(|name| number(&jobs[name], "start"))
    };
    assert_eq!([starts("BestEffortFIFO"), starts("StrictFIFO")], [[104, 2], [101, 202]]);
}

#[test]
fn the_gpu_operators_resources_seat_as_many_pods_as_it_advertises() {
    let product = |name: &str| json!({ "nvidia.com/gpu.product": name });
    let sliced = json!({ "nvidia.com/gpu.product": "NVIDIA-H200-NVL-SHARED", "nvidia.com/gpu.replicas": "4" });
    for (resource, labels, count, devices, cards) in [
        (GPU, product("NVIDIA-H200-NVL"), 2, 2, 2),
        (GPU, product("NVIDIA-H200-NVL-MIG-1g.18gb"), 14, 14, 2),
        ("nvidia.com/mig-1g.18gb", product("NVIDIA-H200-NVL"), 7, 7, 1),
        (GPU, sliced.clone(), 8, 2, 2),
        ("nvidia.com/gpu.shared", sliced, 8, 2, 2),
    ] {
        let jobs = (0..=count).map(|place| job(&format!("j{place:02}"), "q", [0, 100], json!({ resource: 1 })));
        let objects = [
            one_queue(resource, 99, json!({})),
            vec![node("n", labels, json!({ "cpu": 1, resource: count }))],
            jobs.collect(),
        ];
        let desk = Desk::new();
        let jobs = desk.write("k.yaml", file(&objects.concat())).run("--kueue k.yaml");
        assert_eq!(jobs.values().filter(|row| row["start"] == "0").count(), count, "{resource}");
        let hardware = &desk.summary()["hardware"];
        assert_eq!([&hardware["schedulable_devices"], &hardware["installed_cards"]], [devices, cards], "{resource}");
    }
}

#[test]
fn a_trace_runs_by_account_on_a_scenarios_nodes_with_dependencies_and_throttles() {
    let desk = Desk::new();
    desk.write(
        "k.yaml",
        file(&one_queue(GPU, 4, json!({ "nodeLabels": { "nvidia.com/gpu.product": "NVIDIA-H200-NVL" } }))),
    );
    let nodes = |name: &str, model: &str| {
        format!("[nodes.{name}]\ncores = 8\nmemory = '64G'\ncards = [{{ model = '{model}', count = 4 }}]\n")
    };
    desk.write("s.toml", format!("kueue = 'k.yaml'\n{}{}", nodes("a", "l40s"), nodes("b", "h200_nvl")));
    let list = "0 ann 100 -J one -A any --gres=gpu:1\n0 ann 10 -J after --gres=gpu:1 -d afterok:1\n0 bob 30 -J t --gres=gpu:1 -a 0-2%2\n";
    let jobs = desk.write("jobs.txt", list).run("s.toml --trace jobs.txt");
    assert_eq!(["one", "after", "t_1", "t_2"].map(|name| number(&jobs[name], "start")), [0, 100, 0, 30]);
    assert!(jobs.values().all(|row| row["account"] == "q" && row["nodes"] == "b1"), "{jobs:?}");
}

#[test]
fn check_refuses_what_kueue_would_with_the_line() {
    let desk = Desk::new();
    let head = "apiVersion: kueue.x-k8s.io/v1beta2\nkind: ClusterQueue\nmetadata: {name: q}\nspec:\n";
    let quota = |rest: &str| {
        format!(
            "resourceGroups: [{{coveredResources: [cpu], flavors: [{{name: f, resources: [{{name: cpu, {rest}}}]}}]}}]"
        )
    };
    for (spec, cause) in [
        (quota("nominalQuota: -1"), "negative"),
        (quota("nominalQuota: 1, borrowingLimit: 1"), "no cohort"),
        (quota("nominalQuota: 1, lendingLimit: 2") + "\n  cohortName: c", "above nominalQuota"),
        (quota("nominalQuota: 1").replace("[cpu]", "[cpu, cpu]"), "twice"),
        (quota("nominalQuota: 1").replace("[cpu]", "[cpu, memory]"), "no quota for it"),
        ("preemption: {borrowWithinCohort: {policy: LowerPriority}}".into(), "reclaimWithinCohort is Never"),
        ("flavorFungibility: {preference: PreemptionOverBorrowing}".into(), "TryNextFlavor"),
        ("flavorFungibility: {whenCanBorrow: Borrow}".into(), "MayStopSearch"),
        ("cohort: c".into(), "cohortName"),
        ("queuingStrategy: StrictFIFO".into(), "queueingStrategy"),
    ] {
        let message = desk.write("k.yaml", format!("{head}  {spec}\n")).refuse("check --kueue k.yaml");
        assert!(message.contains("k.yaml:5: ") && message.contains(cause), "{spec}: {message}");
    }
    let circle = [("a", "b"), ("b", "a")].map(|(name, parent)| object("Cohort", name, json!({ "parentName": parent })));
    assert!(desk.write("k.yaml", file(&circle)).refuse("check --kueue k.yaml").contains("each other's parents"));
    desk.write("k.yaml", format!("{}  cohort: c\n  admissionChecks: [budget]\n", head.replace("v1beta2", "v1beta1")));
    assert_eq!(desk.json("check --kueue k.yaml")["unsupported"], json!(["admissionChecks"]));
}

#[test]
fn the_lab_has_the_same_draws_under_both_schedulers_and_its_quotas_can_be_swept() {
    let desk = Desk::new();
    desk.copy(&repository().join("scenarios"), "scenarios");
    let drawn = |name: &str| {
        desk.succeed(&format!("generate scenarios/{name}.toml --set duration=4w --out {name}.csv"));
        desk.read(&format!("{name}.csv"))
    };
    assert!(drawn("lab") == drawn("kueue"));
    assert_eq!(desk.json("check scenarios/kueue.toml")["findings"], json!([]));
    let key = "ClusterQueue.chemistry.h200.nvidia.com/gpu.borrowingLimit";
    desk.succeed(&format!("sweep scenarios/kueue.toml --set duration=4w --runs 2 --vary {key}=0..5:5 --out out"));
    let points = desk.rows("sweep.csv");
    assert!(points.len() == 2 && points[0].values().skip(1).ne(points[1].values().skip(1)), "{points:?}");
}

#[test]
fn quota_lent_is_quota_borrowed() {
    let desk = Desk::new();
    desk.copy(&repository().join("traces/kueue"), "k").run("--kueue k");
    let queues = desk.summary()["kueue"]["queues"].clone();
    let gpus = |queue: usize, what: &str| queues[queue]["quotas"][1][what].as_f64().unwrap();
    // `extra` takes vision to 7 GPUs of its 4 from 5,000 s until a second after its eviction at 6,000 s.
    // It takes it to 6 from two seconds after an end at 7,200 s to its own end at 14,402 s.
    let borrowed = (3.0 * 1001.0 + 2.0 * 7200.0) / 14_402.0;
    assert!((gpus(0, "borrowed") - borrowed).abs() < 1e-9 && (gpus(1, "lent") - borrowed).abs() < 1e-9, "{queues:#}");
    assert!((queues[0]["card_hours_lost_to_preemption"].as_f64().unwrap() - 6.0 * 1000.0 / 3600.0).abs() < 1e-9);
}

#[test]
fn jobs_exported_from_a_cluster_run_with_their_own_times_and_kubernetes_sums() {
    let mut failed = job("failed", "q", [0, 0], json!({ "cpu": 1 }));
    failed["metadata"]["annotations"] = json!({});
    failed["metadata"]["creationTimestamp"] = "2026-01-01T00:00:00Z".into();
    let condition = json!({ "type": "Failed", "status": "True", "lastTransitionTime": "2026-01-01T01:10:00Z" });
    failed["status"] = json!({ "startTime": "2026-01-01T00:10:00Z", "conditions": [condition] });
    let mut added = job("added", "q", [600, 5], json!({ "cpu": 1 }));
    let container = |cpus: i64| json!({ "resources": { "requests": { "cpu": cpus } }, "restartPolicy": (cpus == 2).then_some("Always") });
    let larger = json!({ "matchExpressions": [{ "key": "memory", "operator": "Gt", "values": ["40"] }] });
    let pod = &mut added["spec"]["template"]["spec"];
    pod["initContainers"] = json!([container(2), container(4)]);
    pod["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]["nodeSelectorTerms"] =
        json!([larger]);
    let nodes =
        [("a", "40"), ("b", "141")].map(|(name, memory)| node(name, json!({ "memory": memory }), json!({ "cpu": 8 })));
    let desk = Desk::new();
    let jobs = desk
        .write("k.yaml", file(&[&one_queue("cpu", 9, json!({})), &nodes[..], &[failed, added]].concat()))
        .run("--kueue k.yaml");
    let after_midnight = |name: &str, column| number(&jobs[name], column) - 1_767_225_600;
    assert_eq!([after_midnight("failed", "end"), after_midnight("added", "start")], [3600, 600]);
    assert_eq!([&jobs["failed"]["outcome"], &jobs["added"]["nodes"], &jobs["added"]["cpus"]], ["failed", "b", "6"]);
    assert!(
        desk.write("k.yaml", desk.read("k.yaml").replace("gresim/submit", "gresim/sumbit"))
            .refuse("run --kueue k.yaml")
            .contains("gresim/submit")
    );
}

#[test]
fn a_held_queue_still_lends_and_an_account_without_a_queue_gets_none() {
    let desk = Desk::new();
    desk.copy(&repository().join("traces/kueue"), "k");
    desk.write(
        "jobs.txt",
        "0 ann 60 -J six -A vision -p unknown -N 2 --gres=gpu:3\n0 bob 60 -J lost -A other --gres=gpu:1\n",
    );
    let jobs = desk.run("--kueue k --trace jobs.txt --set ClusterQueue.speech.stopPolicy=Hold");
    assert_eq!([&jobs["six"]["outcome"], &jobs["lost"]["reason"]], ["completed", "NoLocalQueue"]);
}

#[test]
fn size_lets_quotas_grow_with_the_nodes_that_it_buys() {
    let desk = Desk::new();
    desk.succeed("init");
    desk.write("k.yaml", file(&one_queue(GPU, 1, json!({}))));
    let scenario = "extends = 'cluster.toml'\nduration = '2w'\nruns = 2\nusers.students.options = ''\noffer.rtx.layouts = 'whole'\n";
    desk.write("s.toml", format!("{scenario}kueue = 'k.yaml'\n"));
    desk.succeed("size s.toml --out out");
    let script = desk.read("out/quotas.sh");
    let patch: Value = shlex::split(&script).unwrap().last().unwrap().parse().unwrap();
    let gpus: u32 = patch["spec"]["resourceGroups"][0]["flavors"][0]["resources"][0]["nominalQuota"]
        .as_str()
        .unwrap()
        .parse()
        .unwrap();
    assert!(gpus >= 8 && gpus.is_multiple_of(4), "{script}");
}

/// One queue with this much quota of each resource, on one node that has it all.
fn site_with(resources: &[(&str, &str)], labels: Value) -> Vec<Value> {
    let quotas: Vec<_> =
        resources.iter().map(|(name, amount)| json!({ "name": name, "nominalQuota": amount })).collect();
    let names: Vec<_> = resources.iter().map(|(name, _)| name).collect();
    let groups = json!([{ "coveredResources": names, "flavors": [{ "name": "f", "resources": quotas }] }]);
    let spec = json!({ "resourceGroups": groups, "preemption": { "withinClusterQueue": "LowerPriority" } });
    let mut allocatable = json!({ "cpu": 64 });
    resources.iter().for_each(|&(name, amount)| allocatable[name] = amount.into());
    [&queue("q", spec)[..], &[object("ResourceFlavor", "f", json!({})), node("n", labels, allocatable)]].concat()
}

fn desk_with(objects: &[Value]) -> Desk {
    let desk = Desk::new();
    desk.write("k.yaml", file(objects));
    desk
}

#[test]
fn cards_are_counted_from_each_vendors_and_clouds_labels() {
    let gke = |name: &str| format!("cloud.google.com/gke-{name}");
    let shared = json!({ gke("accelerator"): "nvidia-l4", gke("gpu-sharing-strategy"): "time-sharing", gke("max-shared-clients-per-gpu"): "4" });
    let sliced = json!({ gke("accelerator"): "nvidia-tesla-a100", gke("gpu-partition-size"): "3g.20gb" });
    let h100 = |count: Option<&str>| json!({ "nvidia.com/gpu.product": "NVIDIA-H100-80GB-HBM3", "nvidia.com/gpu.count": count });
    for (resource, count, labels, cards) in [
        (GPU, "8", shared, 2.0),
        (GPU, "8", sliced, 4.0),
        ("amd.com/gpu", "8", json!({ "amd.com/gpu.product-name": "AMD_Instinct_MI300X_OAM" }), 8.0),
        ("nvidia.com/mig-3g.40gb", "8", h100(None), 4.0),
        ("nvidia.com/mig-3g.40gb", "8", h100(Some("8")), 8.0),
    ] {
        let mut objects = site_with(&[(resource, count)], labels);
        objects[3]["spec"] = json!({ "taints": [{ "key": resource, "value": "present", "effect": "NoSchedule" }] });
        let desk = desk_with(&[objects, vec![job("all", "q", [0, 3600], json!({ resource: count }))]].concat());
        assert_eq!(desk.run("--kueue k.yaml")["all"]["outcome"], "completed", "{resource}");
        let hardware = &desk.summary()["hardware"];
        let figures = ["installed_cards", "card_hours_allocated"].map(|key| hardware[key].as_f64().unwrap());
        assert!(figures.iter().all(|figure| (figure - cards).abs() < 1e-6), "{resource}: {figures:?}");
    }
}

#[test]
fn a_pods_own_resources_count_and_execution_time_adds_up_over_admissions() {
    let mut low = job("low", "q", [0, 3000], json!({ "cpu": 1 }));
    low["spec"]["template"]["spec"]["resources"] = json!({ "requests": { "cpu": 12 } });
    low["metadata"]["labels"]["kueue.x-k8s.io/max-exec-time-seconds"] = "3600".into();
    let high = with_priority(job("high", "q", [2000, 1000], json!({ "cpu": 12 })), 1);
    let jobs = desk_with(&[site_with(&[("cpu", "16")], json!({})), vec![low, high, priority_class(1)]].concat())
        .run("--kueue k.yaml");
    // It holds quota until 2001, and again from two seconds after `high` ends at 3001.
    assert_eq!((jobs["low"]["outcome"].as_str(), number(&jobs["low"], "end")), ("timeout", 3003 + 3600 - 2001));
}

#[test]
fn a_job_without_a_queue_is_held_where_the_configuration_or_openshift_says_so() {
    let mut stray = job("stray", "", [0, 10], json!({ "cpu": 1 }));
    stray["metadata"]["labels"] = json!({});
    let config = json!({ "config": { "workloadManagement": { "labelPolicy": "None" } } });
    let openshift = json!({ "apiVersion": "kueue.openshift.io/v1", "kind": "Kueue", "metadata": { "name": "cluster" }, "spec": config });
    let unlabelled = json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": { "name": "default" } });
    for (more, outcome) in [
        (vec![], "completed"),
        (vec![configuration(json!({ "manageJobsWithoutQueueName": true }))], "pending"),
        (vec![openshift.clone()], "pending"),
        (vec![openshift, unlabelled], "completed"),
    ] {
        let desk = desk_with(&[site_with(&[("cpu", "4")], json!({})), vec![stray.clone()], more.clone()].concat());
        assert_eq!(desk.run("--kueue k.yaml")["stray"]["outcome"], outcome, "{more:?}");
    }
}

#[test]
fn each_pod_set_of_a_workload_gets_its_own_flavor() {
    let quotas =
        |cpus: u32, gpus: u32| json!([{ "name": "cpu", "nominalQuota": cpus }, { "name": GPU, "nominalQuota": gpus }]);
    let flavors =
        json!([{ "name": "plain", "resources": quotas(2, 0) }, { "name": "gpus", "resources": quotas(8, 4) }]);
    let pod_set = |count: u32, limits: Value| json!({ "count": count, "template": job("", "", [0, 0], limits)["spec"]["template"] });
    let pod_sets = [pod_set(1, json!({ "cpu": 2 })), pod_set(2, json!({ "cpu": 4, GPU: 2 }))];
    let mut workload =
        object("Workload", "pytorchjob-train-1a2b3", json!({ "queueName": "q", "priority": 0, "podSets": pod_sets }));
    workload["metadata"]["annotations"] = json!({ "gresim/runtime": "60" });
    workload["metadata"]["ownerReferences"] = json!([{ "kind": "PyTorchJob", "name": "train" }]);
    let mut objects =
        queue("q", json!({ "resourceGroups": [{ "coveredResources": ["cpu", GPU], "flavors": flavors }] })).to_vec();
    objects.extend(
        ["plain", "gpus"].map(|name| object("ResourceFlavor", name, json!({ "nodeLabels": { "pool": name } }))),
    );
    objects.extend(
        [("plain", 0), ("gpus", 4)]
            .map(|(name, gpus)| node(name, json!({ "pool": name }), json!({ "cpu": 8, GPU: gpus }))),
    );
    let row = desk_with(&[objects, vec![workload]].concat()).run("--kueue k.yaml").remove("train").unwrap();
    assert_eq!([&row["start"], &row["flavors"], &row["nodes"], &row["cpus"]], ["0", "plain,gpus", "gpus,plain", "10"]);
}

/// Both teams always have work waiting, and `lean` asks for a tenth of the memory. By default usage is bytes, so it
/// gets ten times the GPUs.
#[test]
fn tune_finds_that_usage_should_count_gpus_and_not_bytes() {
    let mut objects = site_with(&[("memory", "4000Gi"), (GPU, "22")], json!({}));
    objects[0]["spec"]["admissionScope"] = json!({ "admissionMode": "UsageBasedAdmissionFairSharing" });
    objects[1] = object("LocalQueue", "lean", json!({ "clusterQueue": "q" }));
    objects.push(object("LocalQueue", "fat", json!({ "clusterQueue": "q" })));
    objects.push(configuration(json!({ "admissionFairSharing": { "usageHalfLifeTime": "6h" } })));
    let line = |number: i64| {
        let (team, memory) = [("lean", 10), ("fat", 100)][number as usize % 2];
        format!("{} {team} {} -A {team} --gres=gpu:1 --mem={memory}G\n", number * 90, 3000 + number * 37 % 1200)
    };
    let desk = desk_with(&objects);
    desk.write("jobs.txt", (0..2000).map(line).collect::<String>());
    let answer = desk.json("tune --kueue k.yaml --trace jobs.txt --runs 2 --out out");
    assert!(answer["share_error"]["present"]["mean"].as_f64() > Some(0.15), "{answer}");
    assert!(desk.read("out/configuration.yaml").contains(r#""memory":0.0"#), "{answer}");
    desk.succeed("sweep --kueue k.yaml --trace jobs.txt --runs 1 --vary admissionFairSharing.usageHalfLifeTime=1h --vary admissionFairSharing.usageHalfLifeTime=1d");
}
