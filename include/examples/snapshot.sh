#!/bin/sh
# Prints all that `pitstop plan --snapshot` needs of the cluster in kubectl's current context. It only reads.
# Name any kinds that your cluster file declares, as in: snapshot.sh tfjobs.kubeflow.org > snapshot.json
set -eu

wanted=$(printf '%s\n' "$@" && cat <<'LIST'
nodes
pods
persistentvolumes
poddisruptionbudgets.policy
resourceslices.resource.k8s.io
resourceclaims.resource.k8s.io
# Written by `make docs`
jobs.batch
jobsets.jobset.x-k8s.io
trainjobs.trainer.kubeflow.org
pytorchjobs.kubeflow.org
mpijobs.kubeflow.org
jobs.batch.volcano.sh
nodesets.slinky.slurm.net
rayjobs.ray.io
rayclusters.ray.io
rayservices.ray.io
leaderworkersets.leaderworkerset.x-k8s.io
deployments.apps
replicasets.apps
statefulsets.apps
workloads.kueue.x-k8s.io
clusterqueues.kueue.x-k8s.io
# End of what `make docs` wrote
LIST
)

# kubectl refuses a list that names a resource which the cluster does not serve.
served=$(kubectl api-resources --output name | grep -Fx "$wanted" | paste -sd, -)
kubectl get "$served" --all-namespaces --output json
