# The fleet of `make demo-upgrade`. Pitstop's own settings for it are in cluster-file.yaml.
version: 1.35.6-gke.1300000
offered: [1.36.4-gke.1100000]
budget: 5
allowed_oversize: 6
timing: { operation: 2, shutdown: 2, down: 3 }
pools:
  training: { renames: true }
nodes:
  - { name: canary, pool: evaluation }
  - { name: train, count: 6, pool: training }
workloads:
  - { kind: Job, name: final-eval, nodes: [canary], annotations: { pitstop/do-not-disturb: "true" } }
  - { kind: Job, name: pretrain, nodes: [train-0, train-1, train-2, train-3], pinned: false, stops_in: 2 }
