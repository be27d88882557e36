# Two teams in one cohort. Each owns four GPUs, borrows the other's, and takes its own back.
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata: { name: h200 }
spec:
  nodeLabels: { nvidia.com/gpu.product: NVIDIA-H200-NVL }
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata: { name: vision }
spec:
  cohortName: lab
  namespaceSelector: {}
  preemption: { reclaimWithinCohort: Any }
  resourceGroups:
  - coveredResources: [cpu, nvidia.com/gpu]
    flavors:
    - name: h200
      resources:
      - { name: cpu, nominalQuota: 64 }
      - { name: nvidia.com/gpu, nominalQuota: 4 }
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata: { namespace: vision, name: gpus }
spec: { clusterQueue: vision }
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata: { name: speech }
spec:
  cohortName: lab
  namespaceSelector: {}
  preemption: { reclaimWithinCohort: Any }
  resourceGroups:
  - coveredResources: [cpu, nvidia.com/gpu]
    flavors:
    - name: h200
      resources:
      - { name: cpu, nominalQuota: 64 }
      - { name: nvidia.com/gpu, nominalQuota: 4 }
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata: { namespace: speech, name: gpus }
spec: { clusterQueue: speech }
