# Seed 104: partial, pods ready, two flavors.
---
{"apiVersion": "v1", "kind": "Node", "metadata": {"name": "n0", "labels": {"pool": "fast", "example.com/rack": "a", "kubernetes.io/hostname": "n0"}}, "status": {"allocatable": {"cpu": "24", "memory": "96Gi", "pods": "110", "nvidia.com/gpu": "4"}}}
---
{"apiVersion": "v1", "kind": "Node", "metadata": {"name": "n1", "labels": {"pool": "slow", "example.com/rack": "a", "kubernetes.io/hostname": "n1"}}, "status": {"allocatable": {"cpu": "32", "memory": "200Gi", "pods": "110", "nvidia.com/gpu": "4"}}}
---
{"apiVersion": "v1", "kind": "Node", "metadata": {"name": "n2", "labels": {"pool": "fast", "example.com/rack": "a", "kubernetes.io/hostname": "n2"}}, "status": {"allocatable": {"cpu": "64", "memory": "128Gi", "pods": "110", "nvidia.com/gpu": "4"}}}
---
{"apiVersion": "kueue.x-k8s.io/v1beta2", "kind": "ResourceFlavor", "metadata": {"name": "fast"}, "spec": {"nodeLabels": {"pool": "fast"}}}
---
{"apiVersion": "kueue.x-k8s.io/v1beta2", "kind": "ResourceFlavor", "metadata": {"name": "slow"}, "spec": {"nodeLabels": {"pool": "slow"}}}
---
{"apiVersion": "kueue.x-k8s.io/v1beta2", "kind": "WorkloadPriorityClass", "metadata": {"name": "low"}, "value": 0}
---
{"apiVersion": "kueue.x-k8s.io/v1beta2", "kind": "WorkloadPriorityClass", "metadata": {"name": "middle"}, "value": 50}
---
{"apiVersion": "kueue.x-k8s.io/v1beta2", "kind": "WorkloadPriorityClass", "metadata": {"name": "high"}, "value": 100}
---
{"apiVersion": "kueue.x-k8s.io/v1beta2", "kind": "ClusterQueue", "metadata": {"name": "bio"}, "spec": {"cohortName": "all", "namespaceSelector": {}, "queueingStrategy": "BestEffortFIFO", "resourceGroups": [{"coveredResources": ["nvidia.com/gpu"], "flavors": [{"name": "fast", "resources": [{"name": "nvidia.com/gpu", "nominalQuota": 6}]}, {"name": "slow", "resources": [{"name": "nvidia.com/gpu", "nominalQuota": 3}]}]}], "preemption": {"withinClusterQueue": "LowerPriority", "reclaimWithinCohort": "LowerPriority"}}}
---
{"apiVersion": "kueue.x-k8s.io/v1beta2", "kind": "LocalQueue", "metadata": {"name": "gpus", "namespace": "bio"}, "spec": {"clusterQueue": "bio", "fairSharing": {"weight": 3}}}
---
{"apiVersion": "config.kueue.x-k8s.io/v1beta2", "kind": "Configuration", "resources": {"excludeResourcePrefixes": ["cpu", "memory"]}, "waitForPodsReady": {"timeout": "19s", "requeuingStrategy": {"backoffBaseSeconds": 8, "backoffLimitCount": 2}}}
