# As `kubectl get nodes -o yaml` prints them, cut to what counts.
apiVersion: v1
kind: List
items:
- apiVersion: v1
  kind: Node
  metadata:
    name: gpu-1
    labels: { nvidia.com/gpu.product: NVIDIA-H200-NVL }
  status:
    allocatable: { cpu: "64", memory: 512Gi, nvidia.com/gpu: "4", pods: "110" }
- apiVersion: v1
  kind: Node
  metadata:
    name: gpu-2
    labels: { nvidia.com/gpu.product: NVIDIA-H200-NVL }
  status:
    allocatable: { cpu: "64", memory: 512Gi, nvidia.com/gpu: "4", pods: "110" }
