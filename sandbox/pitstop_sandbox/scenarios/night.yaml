# The demo's fleet. Pitstop's own settings for it are in cluster-file.yaml.
version: 1.37.0-gke.3503000 # the first on which a reboot is safe
offered: [1.37.1-gke.1200000]
budget: 5
allowed_oversize: 6
timing: { label_removed: 1, shutdown: 4, down: 4, ongoing_lingers: 3, label_lingers: 3600, report_step: 4, repair: 15 }
queues: { research: 40 }
nodes:
  - { name: train, count: 2, pool: training, maintenance: { starts_in: 172800 } } # two days
  - { name: train-2, pool: training }
  - { name: train-3, pool: training }
  - { name: spare, count: 2, pool: training }
  - { name: lab, pool: lab }
  - { name: serve-0, pool: serving, machine: a3-highgpu-8g, maintenance: { starts_in: 180000 } }
  - { name: serve-1, pool: serving, machine: a3-highgpu-8g }
  - { name: idle, count: 3, maintenance: { starts_in: 2592000 } } # thirty days
  - { name: parked, cordoned: true, maintenance: { starts_in: 2678400 } } # by a person
  - { name: protected, maintenance: { starts_in: 172800 } }
  - { name: busy, maintenance: { starts_in: 5184000 } } # sixty days
  - { name: rack, count: 6, pool: rack, machine: a4x-highgpu-4g, sub_block: rack-a, maintenance: { starts_in: 3456000 } }
  - { name: dra-0, pool: dra, dra: true, maintenance: { starts_in: 2592000 } }
  - { name: dra-1, pool: dra, dra: true, maintenance: { starts_in: 5184000 } }
  - { name: tpu, count: 2, pool: tpu, machine: ct6e-standard-4t, maintenance: { starts_in: 259200 } }
  - { name: system, pool: system, machine: e2-standard-4 }
workloads:
  - kind: Job
    name: pretrain
    nodes: [train-0, train-1, train-2, train-3]
    pinned: false
    pool: training
    queue: research
    stops_in: 3
    shared_memory: true
  - { kind: Deployment, name: inference, nodes: [serve-0, serve-1], gpus: 4, pdb: { minAvailable: 1 } }
  - { kind: Job, name: final-eval, nodes: [protected], annotations: { pitstop/do-not-disturb: "true" } }
  - { kind: Job, name: fine-tune, nodes: [busy] }
  - { kind: Job, name: distil, nodes: [dra-1] }
  - { kind: Job, name: embed, nodes: [tpu-0, tpu-1] }
  - { kind: Deployment, name: kube-dns, namespace: kube-system, nodes: [idle-0, system], gpus: 0, pinned: false }
  - { kind: Deployment, name: konnectivity-agent, namespace: kube-system, nodes: [idle-1], gpus: 0, pinned: false }
  - { kind: DaemonSet, name: gpu-driver }
