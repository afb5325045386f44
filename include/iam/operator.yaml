# gcloud iam roles create pitstop --project=PROJECT_ID --file=operator.yaml
title: Pitstop
description: All that Pitstop needs of Google Cloud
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
  - container.clusters.update # exclusions, upgrades, and cancelling one that is stuck
  - compute.instances.start # starting a VM after its repair
  - compute.instances.reset # faults.reset
  - compute.reservationBlocks.performMaintenance # maintenance.unused_hosts
  - compute.reservationSubBlocks.performMaintenance # maintenance of A4X
  - compute.reservationSubBlocks.reportFaulty # the report of a whole sub-block
  - compute.zoneOperations.get # why a call or a report failed
