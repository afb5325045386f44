# The cluster file of `make demo-faults`. Every timing that a job waits on has its default.
name: sandbox
project: sandbox-project
location: us-central1
mode: auto
max_unavailable: 5
connections:
  google: sandbox
maintenance:
  timezone: UTC
  windows:
    - { days: [mon, tue, wed, thu, fri, sat, sun], start: "$start", end: "$end" }
faults:
  standbys: { training: 2 }
  conditions: { GpuSdc: report }
  breaker: { max_new: 4, max_out: 4 } # four of its thirteen nodes break
polling:
  interval: 5s # for the hosts' repairs. A job's restart goes by drain_interval, which is no shorter.
