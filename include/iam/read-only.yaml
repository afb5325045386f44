# gcloud iam roles create pitstopReader --project=PROJECT_ID --file=read-only.yaml
title: Pitstop reader
description: Enough for Pitstop in dry_run mode
stage: GA
includedPermissions:
  - container.clusters.get # the control plane's address, versions and the maintenance policy
  - container.clusters.connect # the DNS endpoint
  - container.clusters.list # the versions on offer
  - container.operations.get # following a change to the cluster
  - container.operations.list # what GKE is busy with
  - compute.instances.get # proof of a restart
  - compute.instances.list # pending maintenance
  - compute.reservations.get # a reservation's mode and scheduling, which are otherwise inferred
  - compute.reservationBlocks.list # finding a sub-block that its VMs do not name
  - compute.reservationSubBlocks.list # finding a sub-block that its VMs do not name
  - compute.reservationSubBlocks.get # checking that an A4X sub-block holds only this cluster's VMs
  - logging.logEntries.list # Xid lines, host errors and stragglers
  - monitoring.timeSeries.list # predicted failures, and activity from Google's managed Prometheus
