# The template of a check between two nodes: an NCCL all-reduce between a repaired node and a healthy peer.
# Set the image, add what your machine type needs for its GPU network, apply this, and put this in the cluster file:
#   health_check: {checks: [{cron_job: gpu-pair, nodes: 2, min_bandwidth: 300}]}
# Take the floor from a run between two good nodes. Pitstop makes one Job on each node, and sets NODE_RANK and
# MASTER_ADDR. The Job on the checked node leaves its bus bandwidth, in GB/s, as its termination message.
apiVersion: v1
kind: Service
metadata:
  name: gpu-pair
  namespace: pitstop
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app: gpu-pair}
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: gpu-pair
  namespace: pitstop
spec:
  suspend: true # it is only a template, and never runs on this schedule
  schedule: "@yearly"
  jobTemplate:
    spec:
      template:
        metadata:
          labels: {app: gpu-pair}
        spec:
          subdomain: gpu-pair # the Service above
          restartPolicy: Never
          automountServiceAccountToken: false
          tolerations:
            - operator: Exists
          volumes:
            - {name: shm, emptyDir: {medium: Memory}}
          containers:
            - name: check
              image: YOUR_PYTORCH_IMAGE
              command:
                - torchrun
                - --nnodes=2
                - --nproc-per-node=gpu
                - --node-rank=$(NODE_RANK)
                - --master-addr=$(MASTER_ADDR)
                - --no-python
                - python
                - -c
                - |
                  import os, time, torch, torch.distributed as dist
                  torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
                  dist.init_process_group("nccl")
                  ranks, data = dist.get_world_size(), torch.zeros(2**30, device="cuda")
                  for rounds in (5, 20):  # the first few only warm up
                      began = time.perf_counter()
                      for _ in range(rounds):
                          dist.all_reduce(data)
                      torch.cuda.synchronize()
                  rate = data.nbytes * rounds / (time.perf_counter() - began) / 1e9
                  if dist.get_rank() == 0:
                      with open("/dev/termination-log", "w") as message:
                          message.write(f"{rate * 2 * (ranks - 1) / ranks:.1f}")
                  dist.destroy_process_group()
              volumeMounts:
                - {name: shm, mountPath: /dev/shm}
              resources:
                limits:
                  nvidia.com/gpu: 8 # 4 on A4X
