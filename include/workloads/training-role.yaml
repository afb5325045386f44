# Lets the jobs of one namespace tell Pitstop of their checkpoints and progress, by annotating their own pods.
# RBAC cannot narrow that to a pod's own annotations, so bind it only to accounts that run one team's jobs.
apiVersion: v1
kind: ServiceAccount
metadata: { name: training, namespace: ml }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: { name: pitstop-training, namespace: ml }
rules:
  - { apiGroups: [""], resources: [pods], verbs: [patch] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: { name: pitstop-training, namespace: ml }
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: pitstop-training }
subjects:
  - { kind: ServiceAccount, name: training, namespace: ml }
