# Seed 9: pod priority, pods ready, usage.
---
{"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "j0", "namespace": "bio-b", "labels": {"kueue.x-k8s.io/queue-name": "gpus"}, "annotations": {"gresim/submit": "0", "gresim/runtime": "22"}}, "spec": {"template": {"spec": {"containers": [{"name": "main", "resources": {"limits": {"cpu": 7, "memory": "8Gi", "nvidia.com/gpu": 4}}}], "priorityClassName": "pod-middle"}}, "parallelism": 1}}
---
{"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "j1", "namespace": "bio-a", "labels": {"kueue.x-k8s.io/queue-name": "gpus"}, "annotations": {"gresim/submit": "7", "gresim/runtime": "29"}}, "spec": {"template": {"spec": {"containers": [{"name": "main", "resources": {"limits": {"cpu": 4, "memory": "20Gi", "nvidia.com/gpu": 1}}}], "priorityClassName": "pod-high"}}, "parallelism": 2}}
---
{"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "j2", "namespace": "bio-a", "labels": {"kueue.x-k8s.io/queue-name": "gpus"}, "annotations": {"gresim/submit": "14", "gresim/runtime": "25"}}, "spec": {"template": {"spec": {"containers": [{"name": "main", "resources": {"limits": {"cpu": 2, "memory": "20Gi", "nvidia.com/gpu": 4}}}], "priorityClassName": "pod-low"}}, "parallelism": 2}}
---
{"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "j3", "namespace": "bio-a", "labels": {"kueue.x-k8s.io/queue-name": "gpus"}, "annotations": {"gresim/submit": "21", "gresim/runtime": "24"}}, "spec": {"template": {"spec": {"containers": [{"name": "main", "resources": {"limits": {"cpu": 7, "memory": "8Gi", "nvidia.com/gpu": 1}}}], "priorityClassName": "pod-high"}}, "parallelism": 2}}
---
{"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "j4", "namespace": "bio-a", "labels": {"kueue.x-k8s.io/queue-name": "gpus"}, "annotations": {"gresim/submit": "28", "gresim/runtime": "25"}}, "spec": {"template": {"spec": {"containers": [{"name": "main", "resources": {"limits": {"cpu": 4, "memory": "8Gi", "nvidia.com/gpu": 1}}}], "priorityClassName": "pod-high"}}, "parallelism": 1}}
---
{"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "j5", "namespace": "bio-a", "labels": {"kueue.x-k8s.io/queue-name": "gpus"}, "annotations": {"gresim/submit": "35", "gresim/runtime": "51"}}, "spec": {"template": {"spec": {"containers": [{"name": "main", "resources": {"limits": {"cpu": 2, "memory": "30Gi", "nvidia.com/gpu": 2}}}], "priorityClassName": "pod-low"}}, "parallelism": 3}}
---
{"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "j6", "namespace": "bio-b", "labels": {"kueue.x-k8s.io/queue-name": "gpus"}, "annotations": {"gresim/submit": "42", "gresim/runtime": "54"}}, "spec": {"template": {"spec": {"containers": [{"name": "main", "resources": {"limits": {"cpu": 4, "memory": "8Gi", "nvidia.com/gpu": 1}}}], "priorityClassName": "pod-low"}}, "parallelism": 1}}
---
{"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "j7", "namespace": "bio-a", "labels": {"kueue.x-k8s.io/queue-name": "gpus"}, "annotations": {"gresim/submit": "49", "gresim/runtime": "34"}}, "spec": {"template": {"spec": {"containers": [{"name": "main", "resources": {"limits": {"cpu": 7, "memory": "8Gi", "nvidia.com/gpu": 1}}}], "priorityClassName": "pod-high"}}, "parallelism": 3}}
---
{"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "j8", "namespace": "bio-a", "labels": {"kueue.x-k8s.io/queue-name": "gpus"}, "annotations": {"gresim/submit": "56", "gresim/runtime": "24"}}, "spec": {"template": {"spec": {"containers": [{"name": "main", "resources": {"limits": {"cpu": 7, "memory": "30Gi", "nvidia.com/gpu": 1}}}], "priorityClassName": "pod-high"}}, "parallelism": 1}}
