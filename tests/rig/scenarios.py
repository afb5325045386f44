"""Parts that many sandbox scenarios are made of."""

from datetime import timedelta

NEVER = 3600  # seconds: longer than any test
DAY = 86400
HOUR = timedelta(hours=1)
A4X = "a4x-highgpu-4g"

FAR = {"maintenance": {"starts_in": 30 * DAY}}
CLEAR = {"maintenance": None}
PAIR = {"name": "gpu", "count": 2}
RACK = {"name": "rack", "count": 3, "machine": A4X, "sub_block": "rack-a"}
TPU = {"name": "tpu", "count": 2, "pool": "tpu", "machine": "ct6e-standard-4t"}
EMBED = {"name": "embed", "nodes": ["tpu-0", "tpu-1"], "pinned": False, "pool": "tpu"}
TPUS_IN_AUTO = {"pools": {"tpu*": {"mode": "auto"}}}
ALL_CAPACITY = {"ct6e-standard-4t": {"mode": "ALL_CAPACITY"}}
TRAIN = {"name": "train", "nodes": ["gpu-0", "gpu-1"]}
LINGERING = {"ongoing_lingers": NEVER}
GKES_OWN = {"kind": "DaemonSet", "name": "agent", "namespace": "kube-system"}
PROTECTED = {"pitstop/do-not-disturb": "true"}


def serve(*nodes, **more):
    """Its replicas are pinned, and so never have room elsewhere. Its owner accepts that."""
    agreed = {"annotations": {"pitstop/safe-to-stop": "true"}}
    return {"kind": "Deployment", "name": "serve", "nodes": list(nodes), "gpus": 1} | agreed | more


def slurm(*nodes, **busy):
    """`busy` gives the seconds for which the job on a node runs, with _ for - in its name."""
    jobs = {name.replace("_", "-"): seconds for name, seconds in busy.items()}
    return {"kind": "NodeSet", "name": "slurmd", "nodes": list(nodes), "slurm_jobs": jobs}
