# Seed 119: fair sharing, pods ready.
---
{"apiVersion": "v1", "kind": "Node", "metadata": {"name": "n0", "labels": {"pool": "main", "example.com/rack": "a", "kubernetes.io/hostname": "n0"}}, "status": {"allocatable": {"cpu": "40", "memory": "320Gi", "pods": "110", "nvidia.com/gpu": "2"}}}
---
{"apiVersion": "v1", "kind": "Node", "metadata": {"name": "n1", "labels": {"pool": "main", "example.com/rack": "a", "kubernetes.io/hostname": "n1"}}, "status": {"allocatable": {"cpu": "64", "memory": "128Gi", "pods": "110", "nvidia.com/gpu": "4"}}}
---
{"apiVersion": "v1", "kind": "Node", "metadata": {"name": "n2", "labels": {"pool": "main", "example.com/rack": "a", "kubernetes.io/hostname": "n2"}}, "status": {"allocatable": {"cpu": "32", "memory": "200Gi", "pods": "110", "nvidia.com/gpu": "4"}}}
---
{"apiVersion": "kueue.x-k8s.io/v1beta2", "kind": "ResourceFlavor", "metadata": {"name": "main"}, "spec": {"nodeLabels": {"pool": "main"}}}
---
{"apiVersion": "kueue.x-k8s.io/v1beta2", "kind": "WorkloadPriorityClass", "metadata": {"name": "low"}, "value": 0}
---
{"apiVersion": "kueue.x-k8s.io/v1beta2", "kind": "WorkloadPriorityClass", "metadata": {"name": "middle"}, "value": 50}
---
{"apiVersion": "kueue.x-k8s.io/v1beta2", "kind": "WorkloadPriorityClass", "metadata": {"name": "high"}, "value": 100}
---
{"apiVersion": "kueue.x-k8s.io/v1beta2", "kind": "ClusterQueue", "metadata": {"name": "bio"}, "spec": {"cohortName": "all", "namespaceSelector": {}, "queueingStrategy": "BestEffortFIFO", "resourceGroups": [{"coveredResources": ["nvidia.com/gpu"], "flavors": [{"name": "main", "resources": [{"name": "nvidia.com/gpu", "nominalQuota": 10}]}]}], "preemption": {"withinClusterQueue": "LowerPriority", "reclaimWithinCohort": "Any"}}}
---
{"apiVersion": "kueue.x-k8s.io/v1beta2", "kind": "LocalQueue", "metadata": {"name": "gpus", "namespace": "bio"}, "spec": {"clusterQueue": "bio", "fairSharing": {"weight": 3}}}
---
{"apiVersion": "config.kueue.x-k8s.io/v1beta2", "kind": "Configuration", "resources": {"excludeResourcePrefixes": ["cpu", "memory"]}, "fairSharing": {"preemptionStrategies": ["LessThanOrEqualToFinalShare", "LessThanInitialShare"]}, "waitForPodsReady": {"timeout": "19s", "requeuingStrategy": {"backoffBaseSeconds": 8, "backoffLimitCount": 2}}}
