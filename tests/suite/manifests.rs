//! Kubernetes objects from a short notation. JSON is YAML too.

use serde_json::{Value, json};

pub fn object(kind: &str, name: &str, spec: Value) -> Value {
    json!({ "apiVersion": "kueue.x-k8s.io/v1beta2", "kind": kind, "metadata": { "name": name }, "spec": spec })
}

pub fn configuration(mut settings: Value) -> Value {
    settings["apiVersion"] = "config.kueue.x-k8s.io/v1beta2".into();
    settings["kind"] = "Configuration".into();
    settings
}

pub fn fair_sharing() -> Value {
    json!({ "preemptionStrategies": ["LessThanOrEqualToFinalShare", "LessThanInitialShare"] })
}

pub fn node(name: &str, labels: Value, allocatable: Value) -> Value {
    json!({ "apiVersion": "v1", "kind": "Node", "metadata": { "name": name, "labels": labels }, "status": { "allocatable": allocatable } })
}

pub fn priority_class(value: i64) -> Value {
    json!({ "apiVersion": "kueue.x-k8s.io/v1beta2", "kind": "WorkloadPriorityClass", "metadata": { "name": format!("p{value}") }, "value": value })
}

/// A ClusterQueue that lets everyone in, and a LocalQueue of the same name.
pub fn queue(name: &str, mut spec: Value) -> [Value; 2] {
    spec["namespaceSelector"] = json!({});
    [object("ClusterQueue", name, spec), object("LocalQueue", name, json!({ "clusterQueue": name }))]
}

/// One group of one resource, with a quota for each flavor.
pub fn groups(resource: &str, quotas: &[(&str, Value)]) -> Value {
    let flavor = |(name, quota): &(&str, Value)| {
        let mut quota = quota.clone();
        quota["name"] = resource.into();
        json!({ "name": name, "resources": [quota] })
    };
    json!([{ "coveredResources": [resource], "flavors": quotas.iter().map(flavor).collect::<Vec<_>>() }])
}

pub fn job(name: &str, queue: &str, [submit, run_time]: [i64; 2], limits: Value) -> Value {
    json!({
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {
            "name": name,
            "labels": { "kueue.x-k8s.io/queue-name": queue },
            "annotations": { "gresim/submit": submit.to_string(), "gresim/runtime": run_time.to_string() },
        },
        "spec": { "template": { "spec": { "containers": [{ "name": "main", "resources": { "limits": limits } }] } } },
    })
}

pub fn with_priority(mut job: Value, value: i64) -> Value {
    job["metadata"]["labels"]["kueue.x-k8s.io/priority-class"] = format!("p{value}").into();
    job
}

pub fn file(objects: &[Value]) -> String {
    objects.iter().map(|object| format!("---\n{object}\n")).collect()
}
