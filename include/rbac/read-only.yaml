# Enough for Pitstop in dry_run mode, which changes nothing.
# The subject is the Google service account of its Airflow connection:
#   sed s/PROJECT_ID/my-project/ read-only.yaml | kubectl apply -f -
apiVersion: v1
kind: Namespace
metadata:
  name: pitstop
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: pitstop-reader
rules:
  - apiGroups: [""]
    resources: [nodes, pods]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [events]
    verbs: [list, watch]
  # To know where maintenance or a report would wipe a bound Local SSD.
  - apiGroups: [""]
    resources: [persistentvolumes]
    verbs: [list]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list]
  # The workloads that Pitstop stops. Written by `make docs`
  - {apiGroups: [batch], resources: [jobs], verbs: [get, list]}
  - {apiGroups: [jobset.x-k8s.io], resources: [jobsets], verbs: [get, list]}
  - {apiGroups: [trainer.kubeflow.org], resources: [trainjobs], verbs: [get, list]}
  - {apiGroups: [kubeflow.org], resources: [pytorchjobs], verbs: [get, list]}
  - {apiGroups: [kubeflow.org], resources: [mpijobs], verbs: [get, list]}
  - {apiGroups: [batch.volcano.sh], resources: [jobs], verbs: [get, list]}
  - {apiGroups: [slinky.slurm.net], resources: [nodesets], verbs: [list]}
  - {apiGroups: [ray.io], resources: [rayjobs], verbs: [get, list]}
  - {apiGroups: [ray.io], resources: [rayclusters], verbs: [get, list]}
  - {apiGroups: [ray.io], resources: [rayservices], verbs: [list]}
  - {apiGroups: [leaderworkerset.x-k8s.io], resources: [leaderworkersets], verbs: [list]}
  - {apiGroups: [apps], resources: [deployments], verbs: [list]}
  - {apiGroups: [apps], resources: [replicasets], verbs: [list]}
  - {apiGroups: [apps], resources: [statefulsets], verbs: [list]}
  - {apiGroups: [kueue.x-k8s.io], resources: [workloads], verbs: [get, list]}
  - {apiGroups: [kueue.x-k8s.io], resources: [clusterqueues], verbs: [get, list]}
  # End of what `make docs` wrote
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
  name: pitstop-reader
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: pitstop-reader
subjects:
  - apiGroup: rbac.authorization.k8s.io
    kind: User
    name: pitstop-reader@PROJECT_ID.iam.gserviceaccount.com
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: pitstop-reader
  namespace: pitstop
rules:
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: pitstop-reader
  namespace: pitstop
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: pitstop-reader
subjects:
  - apiGroup: rbac.authorization.k8s.io
    kind: User
    name: pitstop-reader@PROJECT_ID.iam.gserviceaccount.com
