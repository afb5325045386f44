# The template of the Job that Pitstop runs on each node before it returns the node to service.
# Set the image, apply this, and put `health_check: {cron_job: gpu-health}` in the cluster file.
# Pitstop sets the node and the time limit. Exit code 0 means healthy.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: gpu-health
  namespace: pitstop
spec:
  suspend: true # it is only a template, and never runs on this schedule
  schedule: "@yearly"
  jobTemplate:
    spec:
      template:
        spec:
          restartPolicy: Never
          automountServiceAccountToken: false
          tolerations:
            - operator: Exists
          containers:
            - name: check
              image: YOUR_DCGM_IMAGE
              # For NCCL instead, use an image with nccl-tests and: [all_reduce_perf, -b, 1G, -e, 1G, -g, "8"]
              command: [sh, -c, 'nv-hostengine && exec "$0" "$@"', dcgmi, diag, --run, "2"]
              resources:
                limits:
                  nvidia.com/gpu: 8 # 4 on A4X
