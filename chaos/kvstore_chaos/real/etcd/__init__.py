"""Real etcd under the same workload and checker: a control for the harness itself."""
