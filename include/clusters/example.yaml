# yaml-language-server: $schema=../cluster.schema.json
# Copy this for each of your clusters. docs/cluster-files.md lists every key.
name: example
project: my-project
location: us-central1
mode: dry_run # then approve, then auto
max_unavailable: 10% # of the managed nodes, rounded down, at least 1; or a count

# The DAGs of a cluster with no connection are created paused, and refuse to run.
# connections:
#   google: pitstop_prod # the id of an Airflow connection of type Google Cloud

maintenance:
  timezone: America/Chicago
  windows: # a window belongs to the day on which it starts
    - { days: [mon, tue, wed, thu, fri], start: "22:00", end: "06:00" }
  horizon: 3d
  idle_nodes: in_window # or any_time

# A policy of their own for some node pools. TPU pools stay in dry_run until they have a mode.
# pools:
#   serve: { max_unavailable: 1, min_ready_replicas: 75% }
#   tpu-*: { mode: approve }
