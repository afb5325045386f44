# The fleet of `make demo-training`, which adds the job. Pitstop's own settings are in training-cluster-file.yaml.
version: 1.37.0-gke.3503000
budget: 3
timing: { shutdown: 2, down: 5 }
nodes:
  - { name: a4, count: 5, pool: training }
