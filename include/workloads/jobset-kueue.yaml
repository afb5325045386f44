# A training job that Pitstop can suspend at little cost: a JobSet under Kueue.
apiVersion: jobset.x-k8s.io/v1alpha2
kind: JobSet
metadata:
  name: pretrain
  namespace: ml
  labels:
    kueue.x-k8s.io/queue-name: training
  annotations:
    pitstop/expected-end: "2027-02-01T00:00:00Z" # Pitstop lets it finish if it can
    pitstop/last-checkpoint: never # any value asks Pitstop to announce a stop, and to wait for a checkpoint
spec:
  failurePolicy:
    maxRestarts: 10
  replicatedJobs:
    - name: workers
      template:
        spec:
          parallelism: 2
          completions: 2
          completionMode: Indexed
          backoffLimit: 0
          template:
            metadata:
              labels:
                app.kubernetes.io/name: pretrain
            spec:
              serviceAccountName: pretrain
              restartPolicy: Never
              terminationGracePeriodSeconds: 300
              tolerations:
                - { key: nvidia.com/gpu, operator: Exists }
              # From `pitstop affinity --after 2027-02-01T00:00:00Z`: no maintenance before the job's end.
              affinity:
                nodeAffinity:
                  requiredDuringSchedulingIgnoredDuringExecution:
                    nodeSelectorTerms:
                      - matchExpressions:
                          - { key: cloud.google.com/scheduled-maintenance-time, operator: DoesNotExist }
                      - matchExpressions:
                          - { key: cloud.google.com/scheduled-maintenance-time, operator: Gt, values: ["1801440000"] }
              containers:
                - name: train
                  image: YOUR_TRAINING_IMAGE
                  resources:
                    limits:
                      nvidia.com/gpu: 8
---
# For the recipe in docs/workloads.md: the job reads and annotates itself, and nothing else.
apiVersion: v1
kind: ServiceAccount
metadata: { name: pretrain, namespace: ml }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: { name: pretrain, namespace: ml }
rules:
  - { apiGroups: [jobset.x-k8s.io], resources: [jobsets], resourceNames: [pretrain], verbs: [get, patch] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: { name: pretrain, namespace: ml }
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: pretrain }
subjects:
  - { kind: ServiceAccount, name: pretrain, namespace: ml }
