# The lab's queues. They ration only GPUs, and each may borrow whatever the others leave idle.
apiVersion: config.kueue.x-k8s.io/v1beta2
kind: Configuration
resources: { excludeResourcePrefixes: [cpu, memory] }
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata: { name: h200 }
spec:
  nodeLabels: { nvidia.com/gpu.product: NVIDIA-H200-NVL }
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata: { name: rtx }
spec:
  nodeLabels: { nvidia.com/gpu.product: NVIDIA-RTX-PRO-6000-Blackwell-Server-Edition-SHARED }
---
# The students have five H200 and the slices, and borrow the RTX cards between classes.
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata: { name: ml }
spec:
  cohortName: lab
  namespaceSelector: {}
  preemption: { reclaimWithinCohort: Any }
  resourceGroups:
  - coveredResources: [nvidia.com/gpu, nvidia.com/mig-1g.18gb, nvidia.com/gpu.shared]
    flavors:
    - name: h200
      resources:
      - { name: nvidia.com/gpu, nominalQuota: 5 }
      - { name: nvidia.com/mig-1g.18gb, nominalQuota: 7 }
      - { name: nvidia.com/gpu.shared, nominalQuota: 0 }
    - name: rtx
      resources:
      - { name: nvidia.com/gpu, nominalQuota: 0 }
      - { name: nvidia.com/mig-1g.18gb, nominalQuota: 0 }
      - { name: nvidia.com/gpu.shared, nominalQuota: 0 }
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata: { namespace: ml, name: ml }
spec: { clusterQueue: ml }
---
# The chemists need FP64, which only the H200 has.
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata: { name: chemistry }
spec:
  cohortName: lab
  namespaceSelector: {}
  preemption: { reclaimWithinCohort: Any }
  resourceGroups:
  - coveredResources: [nvidia.com/gpu, nvidia.com/mig-1g.18gb, nvidia.com/gpu.shared]
    flavors:
    - name: h200
      resources:
      - { name: nvidia.com/gpu, nominalQuota: 2 }
      - { name: nvidia.com/mig-1g.18gb, nominalQuota: 0 }
      - { name: nvidia.com/gpu.shared, nominalQuota: 0 }
    - name: rtx
      resources:
      - { name: nvidia.com/gpu, nominalQuota: 0 }
      - { name: nvidia.com/mig-1g.18gb, nominalQuota: 0 }
      - { name: nvidia.com/gpu.shared, nominalQuota: 0 }
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata: { namespace: chemistry, name: chemistry }
spec: { clusterQueue: chemistry }
---
# The course owns all 32 replicas, and takes them back when it meets.
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata: { name: teaching }
spec:
  cohortName: lab
  namespaceSelector: {}
  preemption: { reclaimWithinCohort: Any }
  resourceGroups:
  - coveredResources: [nvidia.com/gpu, nvidia.com/mig-1g.18gb, nvidia.com/gpu.shared]
    flavors:
    - name: h200
      resources:
      - { name: nvidia.com/gpu, nominalQuota: 0 }
      - { name: nvidia.com/mig-1g.18gb, nominalQuota: 0 }
      - { name: nvidia.com/gpu.shared, nominalQuota: 0 }
    - name: rtx
      resources:
      - { name: nvidia.com/gpu, nominalQuota: 0 }
      - { name: nvidia.com/mig-1g.18gb, nominalQuota: 0 }
      - { name: nvidia.com/gpu.shared, nominalQuota: 32 }
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata: { namespace: teaching, name: teaching }
spec: { clusterQueue: teaching }
