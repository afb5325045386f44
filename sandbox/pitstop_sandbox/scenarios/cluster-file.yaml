# The cluster file of a demo that has none of its own. Its window opens as the demo starts, and its hours are
# shortened to match the sandbox.
name: sandbox
project: sandbox-project
location: us-central1
mode: auto
max_unavailable: 5
max_oversized_batch: $oversized
connections:
  google: sandbox
maintenance:
  timezone: UTC
  windows:
    - { days: [mon, tue, wed, thu, fri, sat, sun], start: "$start", end: "$end" }
  horizon: 3d
  expected_duration: 5m
  last_call_lead: 2m
  drain_timeout: 2m
  restart_timeout: 3m
  verify_timeout: 1m
faults:
  booking_wait: 20s
reports:
  start_after: 5s
upgrades:
  standing: NO_MINOR_UPGRADES # narrower than the default, so that a hold has something to add
  soak: 5s
  node_duration: 1m
polling:
  interval: 1s
  patrol_interval: 10s
  compute_calls: 1000 # it looks sixty times as often as it would by default
