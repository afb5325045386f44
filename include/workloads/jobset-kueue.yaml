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
              serviceAccountName: training # from training-role.yaml
              restartPolicy: Never
              terminationGracePeriodSeconds: 300
              tolerations:
                - { key: nvidia.com/gpu, operator: Exists }
              # From `pitstop affinity --after 2027-02-01T00:00:00Z`: if it can, no maintenance before the job's end.
              affinity:
                nodeAffinity:
                  preferredDuringSchedulingIgnoredDuringExecution:
                    - weight: 100
                      preference:
                        matchExpressions:
                          - { key: cloud.google.com/scheduled-maintenance-time, operator: DoesNotExist }
                    - weight: 100
                      preference:
                        matchExpressions:
                          - { key: cloud.google.com/scheduled-maintenance-time, operator: Gt, values: ["1801440000"] }
              containers:
                - name: train
                  image: YOUR_TRAINING_IMAGE # with pitstop-training installed
                  resources:
                    limits:
                      nvidia.com/gpu: 8
                  volumeMounts:
                    - { name: pitstop, mountPath: /etc/pitstop }
              volumes:
                - name: pitstop
                  downwardAPI:
                    items:
                      - { path: stop-by, fieldRef: { fieldPath: "metadata.annotations['pitstop/stop-by']" } }
                      - { path: name, fieldRef: { fieldPath: metadata.name } }
                      - { path: uid, fieldRef: { fieldPath: metadata.uid } }
