# Two small jobs land on different nodes, so `wide` has quota and no node. Later `owner` reclaims from `extra`.
apiVersion: batch/v1
kind: Job
metadata:
  name: small-a
  namespace: vision
  labels: { kueue.x-k8s.io/queue-name: gpus }
  annotations: { gresim/submit: "0", gresim/runtime: "1200" }
spec:
  parallelism: 1
  template:
    spec:
      containers:
      - { name: main, resources: { limits: { cpu: 8, nvidia.com/gpu: 1 } } }
---
apiVersion: batch/v1
kind: Job
metadata:
  name: small-b
  namespace: vision
  labels: { kueue.x-k8s.io/queue-name: gpus }
  annotations: { gresim/submit: "0", gresim/runtime: "7200" }
spec:
  parallelism: 1
  template:
    spec:
      containers:
      - { name: main, resources: { limits: { cpu: 8, nvidia.com/gpu: 1 } } }
---
apiVersion: batch/v1
kind: Job
metadata:
  name: wide
  namespace: speech
  labels: { kueue.x-k8s.io/queue-name: gpus }
  annotations: { gresim/submit: "60", gresim/runtime: "3600" }
spec:
  parallelism: 1
  template:
    spec:
      containers:
      - { name: main, resources: { limits: { cpu: 8, nvidia.com/gpu: 4 } } }
---
apiVersion: batch/v1
kind: Job
metadata:
  name: extra
  namespace: vision
  labels: { kueue.x-k8s.io/queue-name: gpus }
  annotations: { gresim/submit: "5000", gresim/runtime: "7200" }
spec:
  parallelism: 3
  template:
    spec:
      containers:
      - { name: main, resources: { limits: { cpu: 8, nvidia.com/gpu: 2 } } }
---
apiVersion: batch/v1
kind: Job
metadata:
  name: owner
  namespace: speech
  labels: { kueue.x-k8s.io/queue-name: gpus }
  annotations: { gresim/submit: "6000", gresim/runtime: "1800" }
spec:
  parallelism: 2
  template:
    spec:
      containers:
      - { name: main, resources: { limits: { cpu: 8, nvidia.com/gpu: 1 } } }
