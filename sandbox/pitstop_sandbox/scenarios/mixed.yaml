# GPU training, serving, two TPU slices and Slurm, with maintenance pending in every pool.
version: 1.35.6-gke.1300000
offered: [1.35.8-gke.1100000]
budget: 8
pools:
  train: { budget: 2 }
  serve: { budget: 1 }
  slurm: { budget: 2 }
  tpu-a: { renames: true }
nodes:
  - { name: train, count: 2, pool: train, maintenance: { starts_in: 172800 } }
  - { name: serve, count: 2, pool: serve, maintenance: { starts_in: 172800 } }
  - { name: serve-spare, pool: serve }
  - { name: slurm, count: 2, pool: slurm, maintenance: { starts_in: 432000 } }
  - { name: tpu-a, count: 4, pool: tpu-a, machine: ct6e-standard-4t, tpu_topology: 4x4, maintenance: { starts_in: 172800 } }
  - { name: tpu-b, count: 4, pool: tpu-b, machine: ct6e-standard-4t, tpu_topology: 4x4 }
workloads:
  - { kind: MPIJob, name: pretrain, nodes: [train-0, train-1], pinned: false, pool: train }
  - { kind: Deployment, name: chat, nodes: [serve-0, serve-1], pinned: false, pool: serve, min_ready: 1, pdb: { minAvailable: 1 } }
  - { kind: NodeSet, name: slurmd, nodes: [slurm-0, slurm-1], slurm_jobs: { slurm-0: 3600 } }
  - { kind: Job, name: embed, nodes: [tpu-a-0, tpu-a-1, tpu-a-2, tpu-a-3], pinned: false, pool: tpu-a }
