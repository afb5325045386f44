# gcloud iam roles create pitstopTpuReports --project=PROJECT_ID --file=tpu-reports.yaml
# Google asks this permission for the report of a TPU's host. It also allows other changes to any VM.
title: Pitstop's reports of TPU hosts
description: Optional, beside the role Pitstop
stage: GA
includedPermissions:
  - compute.instances.update
