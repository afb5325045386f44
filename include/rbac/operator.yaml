# All that Pitstop may do in a cluster. It cannot delete a pod or a node.
# The subject is the Google service account of its Airflow connection:
#   sed s/PROJECT_ID/my-project/ operator.yaml | kubectl apply -f -
apiVersion: v1
kind: Namespace
metadata:
  name: pitstop
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: pitstop
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch, patch]
  - apiGroups: [""]
    resources: [events]
    verbs: [list, watch, create] # to see XIDError, and to tell a job's owner in the job's namespace
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch, patch] # to ask for a checkpoint, and to let a resumed job onto the nodes kept for it
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  # To know where maintenance or a report would wipe a bound Local SSD.
  - apiGroups: [""]
    resources: [persistentvolumes]
    verbs: [list]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list]
  # The workloads that Pitstop stops. Written by `make docs`
  - {apiGroups: [batch], resources: [jobs], verbs: [get, list, patch]}
  - {apiGroups: [jobset.x-k8s.io], resources: [jobsets], verbs: [get, list, patch]}
  - {apiGroups: [trainer.kubeflow.org], resources: [trainjobs], verbs: [get, list, patch]}
  - {apiGroups: [kubeflow.org], resources: [pytorchjobs], verbs: [get, list, patch]}
  - {apiGroups: [kubeflow.org], resources: [mpijobs], verbs: [get, list, patch]}
  - {apiGroups: [batch.volcano.sh], resources: [jobs], verbs: [get, list, patch]}
  - {apiGroups: [slinky.slurm.net], resources: [nodesets], verbs: [list]}
  - {apiGroups: [ray.io], resources: [rayjobs], verbs: [get, list, patch]}
  - {apiGroups: [ray.io], resources: [rayclusters], verbs: [get, list, patch]}
  - {apiGroups: [ray.io], resources: [rayservices], verbs: [list]}
  - {apiGroups: [leaderworkerset.x-k8s.io], resources: [leaderworkersets], verbs: [list]}
  - {apiGroups: [apps], resources: [deployments], verbs: [list]}
  - {apiGroups: [apps], resources: [replicasets], verbs: [list]}
  - {apiGroups: [apps], resources: [statefulsets], verbs: [list]}
  - {apiGroups: [kueue.x-k8s.io], resources: [workloads], verbs: [get, list, patch]}
  - {apiGroups: [kueue.x-k8s.io], resources: [clusterqueues], verbs: [get, list, patch]}
  # End of what `make docs` wrote
  - apiGroups: [bus.volcano.sh] # to abort and resume a Volcano job
    resources: [commands]
    verbs: [create, delete]
  - apiGroups: [resource.k8s.io] # to count the GPUs of DRA nodes
    resources: [resourceslices, resourceclaims]
    verbs: [list]
  - apiGroups: [""] # for `pitstop doctor`
    resources: [configmaps]
    resourceNames: [gke-disruption-handling]
    verbs: [get]
  # Add a rule here for each kind under workloads.kinds in the cluster file.
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: pitstop
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: pitstop
subjects:
  - apiGroup: rbac.authorization.k8s.io
    kind: User
    name: pitstop@PROJECT_ID.iam.gserviceaccount.com
---
# Pitstop keeps its state in ConfigMaps.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: pitstop
  namespace: pitstop
rules:
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, create, update, deletecollection] # the last for the old pages of a large ledger
  # These two rules are needed only for health checks. They let Pitstop run pods in this namespace.
  - apiGroups: [batch]
    resources: [cronjobs]
    verbs: [get]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: pitstop
  namespace: pitstop
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: pitstop
subjects:
  - apiGroup: rbac.authorization.k8s.io
    kind: User
    name: pitstop@PROJECT_ID.iam.gserviceaccount.com
