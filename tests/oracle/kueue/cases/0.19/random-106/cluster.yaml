# Seed 106: limits, two flavors, usage.
---
{"apiVersion": "v1", "kind": "Node", "metadata": {"name": "n0", "labels": {"pool": "fast", "example.com/rack": "a", "kubernetes.io/hostname": "n0"}}, "status": {"allocatable": {"cpu": "64", "memory": "128Gi", "pods": "110", "nvidia.com/gpu": "4"}}}
---
{"apiVersion": "v1", "kind": "Node", "metadata": {"name": "n1", "labels": {"pool": "slow", "example.com/rack": "a", "kubernetes.io/hostname": "n1"}}, "status": {"allocatable": {"cpu": "96", "memory": "512Gi", "pods": "110", "nvidia.com/gpu": "2"}}}
---
{"apiVersion": "v1", "kind": "Node", "metadata": {"name": "n2", "labels": {"pool": "fast", "example.com/rack": "a", "kubernetes.io/hostname": "n2"}}, "status": {"allocatable": {"cpu": "40", "memory": "320Gi", "pods": "110", "nvidia.com/gpu": "4"}}}
---
{"apiVersion": "v1", "kind": "Node", "metadata": {"name": "n3", "labels": {"pool": "slow", "example.com/rack": "b", "kubernetes.io/hostname": "n3"}}, "status": {"allocatable": {"cpu": "32", "memory": "200Gi", "pods": "110", "nvidia.com/gpu": "4"}}}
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
{"apiVersion": "kueue.x-k8s.io/v1beta2", "kind": "ClusterQueue", "metadata": {"name": "bio"}, "spec": {"cohortName": "all", "namespaceSelector": {}, "queueingStrategy": "StrictFIFO", "resourceGroups": [{"coveredResources": ["nvidia.com/gpu"], "flavors": [{"name": "fast", "resources": [{"name": "nvidia.com/gpu", "nominalQuota": 4}]}, {"name": "slow", "resources": [{"name": "nvidia.com/gpu", "nominalQuota": 3}]}]}], "preemption": {"withinClusterQueue": "LowerPriority", "reclaimWithinCohort": "Never"}, "admissionScope": {"admissionMode": "UsageBasedAdmissionFairSharing"}}}
---
{"apiVersion": "kueue.x-k8s.io/v1beta2", "kind": "LocalQueue", "metadata": {"name": "gpus", "namespace": "bio-a"}, "spec": {"clusterQueue": "bio", "fairSharing": {"weight": 1}}}
---
{"apiVersion": "kueue.x-k8s.io/v1beta2", "kind": "LocalQueue", "metadata": {"name": "gpus", "namespace": "bio-b"}, "spec": {"clusterQueue": "bio", "fairSharing": {"weight": 1}}}
---
{"apiVersion": "kueue.x-k8s.io/v1beta2", "kind": "ClusterQueue", "metadata": {"name": "geo"}, "spec": {"cohortName": "all", "namespaceSelector": {}, "queueingStrategy": "BestEffortFIFO", "resourceGroups": [{"coveredResources": ["nvidia.com/gpu"], "flavors": [{"name": "fast", "resources": [{"name": "nvidia.com/gpu", "nominalQuota": 4}]}, {"name": "slow", "resources": [{"name": "nvidia.com/gpu", "nominalQuota": 3}]}]}], "preemption": {"withinClusterQueue": "LowerPriority", "reclaimWithinCohort": "LowerPriority"}, "admissionScope": {"admissionMode": "UsageBasedAdmissionFairSharing"}}}
---
{"apiVersion": "kueue.x-k8s.io/v1beta2", "kind": "LocalQueue", "metadata": {"name": "geo-a", "namespace": "geo-a"}, "spec": {"clusterQueue": "geo", "fairSharing": {"weight": 1}}}
---
{"apiVersion": "kueue.x-k8s.io/v1beta2", "kind": "LocalQueue", "metadata": {"name": "geo-b", "namespace": "geo-b"}, "spec": {"clusterQueue": "geo", "fairSharing": {"weight": 1}}}
---
{"apiVersion": "config.kueue.x-k8s.io/v1beta2", "kind": "Configuration", "resources": {"excludeResourcePrefixes": ["cpu", "memory"]}, "admissionFairSharing": {"usageHalfLifeTime": "40s", "usageSamplingInterval": "4s"}}
