# Seed 119: fair sharing, pods ready.
---
{"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "j0", "namespace": "bio", "labels": {"kueue.x-k8s.io/queue-name": "gpus", "kueue.x-k8s.io/priority-class": "high"}, "annotations": {"gresim/submit": "0", "gresim/runtime": "17"}}, "spec": {"template": {"spec": {"containers": [{"name": "main", "resources": {"limits": {"cpu": 2, "memory": "8Gi", "nvidia.com/gpu": 4}}}]}}, "parallelism": 1}}
---
{"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "j1", "namespace": "bio", "labels": {"kueue.x-k8s.io/queue-name": "gpus", "kueue.x-k8s.io/priority-class": "middle"}, "annotations": {"gresim/submit": "7", "gresim/runtime": "30"}}, "spec": {"template": {"spec": {"containers": [{"name": "main", "resources": {"limits": {"cpu": 2, "memory": "8Gi", "nvidia.com/gpu": 2}}}]}}, "parallelism": 2}}
---
{"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "j2", "namespace": "bio", "labels": {"kueue.x-k8s.io/queue-name": "gpus", "kueue.x-k8s.io/priority-class": "low"}, "annotations": {"gresim/submit": "14", "gresim/runtime": "21"}}, "spec": {"template": {"spec": {"containers": [{"name": "main", "resources": {"limits": {"cpu": 7, "memory": "30Gi", "nvidia.com/gpu": 2}}}]}}, "parallelism": 2}}
---
{"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "j3", "namespace": "bio", "labels": {"kueue.x-k8s.io/queue-name": "gpus", "kueue.x-k8s.io/priority-class": "middle"}, "annotations": {"gresim/submit": "21", "gresim/runtime": "37"}}, "spec": {"template": {"spec": {"containers": [{"name": "main", "resources": {"limits": {"cpu": 2, "memory": "30Gi", "nvidia.com/gpu": 2}}}]}}, "parallelism": 1}}
---
{"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "j4", "namespace": "bio", "labels": {"kueue.x-k8s.io/queue-name": "gpus", "kueue.x-k8s.io/priority-class": "high"}, "annotations": {"gresim/submit": "28", "gresim/runtime": "50"}}, "spec": {"template": {"spec": {"containers": [{"name": "main", "resources": {"limits": {"cpu": 7, "memory": "20Gi", "nvidia.com/gpu": 2}}}]}}, "parallelism": 2}}
---
{"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "j5", "namespace": "bio", "labels": {"kueue.x-k8s.io/queue-name": "gpus", "kueue.x-k8s.io/priority-class": "middle"}, "annotations": {"gresim/submit": "35", "gresim/runtime": "41"}}, "spec": {"template": {"spec": {"containers": [{"name": "main", "resources": {"limits": {"cpu": 4, "memory": "30Gi", "nvidia.com/gpu": 2}}}]}}, "parallelism": 1}}
---
{"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "j6", "namespace": "bio", "labels": {"kueue.x-k8s.io/queue-name": "gpus", "kueue.x-k8s.io/priority-class": "middle"}, "annotations": {"gresim/submit": "42", "gresim/runtime": "19"}}, "spec": {"template": {"spec": {"containers": [{"name": "main", "resources": {"limits": {"cpu": 4, "memory": "20Gi", "nvidia.com/gpu": 1}}}]}}, "parallelism": 1}}
---
{"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "j7", "namespace": "bio", "labels": {"kueue.x-k8s.io/queue-name": "gpus", "kueue.x-k8s.io/priority-class": "middle"}, "annotations": {"gresim/submit": "49", "gresim/runtime": "37"}}, "spec": {"template": {"spec": {"containers": [{"name": "main", "resources": {"limits": {"cpu": 7, "memory": "30Gi", "nvidia.com/gpu": 2}}}]}}, "parallelism": 1}}
---
{"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "j8", "namespace": "bio", "labels": {"kueue.x-k8s.io/queue-name": "gpus", "kueue.x-k8s.io/priority-class": "middle"}, "annotations": {"gresim/submit": "56", "gresim/runtime": "58"}}, "spec": {"template": {"spec": {"containers": [{"name": "main", "resources": {"limits": {"cpu": 4, "memory": "30Gi", "nvidia.com/gpu": 2}}}]}}, "parallelism": 1}}
