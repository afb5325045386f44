# The fleet of `make demo-faults`. Pitstop's own settings for it are in faults-cluster-file.yaml.
version: 1.37.0-gke.3503000
budget: 5
timing: { shutdown: 2, down: 3, report_step: 4, repair: 10 }
nodes:
  - { name: a4, count: 9, pool: training, reservation: managed, repair: live_migration }
  - { name: dev, pool: dev, reservation: managed, repair: live_migration, taints: [{ key: dev }] }
  - { name: rack, count: 3, pool: rack, machine: a4x-highgpu-4g, sub_block: rack-a, reservation: all-capacity }
workloads:
  # The rank on a dead GPU exits, and the others crash with it. Each JobSet then restarts, and lacks a node.
  - &mortal { kind: JobSet, name: pretrain, nodes: [a4-0, a4-1, a4-2, a4-3], pinned: false, stops_in: 2,
      restarts: 3, on_dead_gpu: exits, peers_crash_after: 1 }
  - { <<: *mortal, name: finetune, nodes: [a4-4, a4-5] }
  - { kind: Job, name: buggy, nodes: [a4-6] }
