"""Multi-instance GPUs, time-sharing and MPS, under which one GPU counts as several of `nvidia.com/gpu`."""

from collections.abc import Mapping

from pitstop.model import gke
from pitstop.model.machine_families import accelerators_of

# How many partitions of each size one GPU holds. Where there are two figures, it depends on the memory.
_PARTITIONS = {"1g": (4, 7), "2g": (2, 3), "3g": (2,), "4g": (1,), "7g": (1,)}


def units_per_gpu(labels: Mapping[str, str], capacity: int) -> int:
    """`capacity` is the node's, which may lack a GPU or more."""
    text = labels.get(gke.SHARED_CLIENTS, "")
    clients = max(1, int(text)) if text.isdecimal() and len(text) < 4 else 1
    choices = _PARTITIONS.get(labels.get(gke.PARTITION_SIZE, "").partition(".")[0], (1,))
    gpus = accelerators_of(labels.get(gke.MACHINE_TYPE, ""))
    if gpus:
        fitting = [each for each in choices if capacity <= gpus * each * clients]
        return clients * min(fitting, default=choices[-1])
    return clients * max((each for each in choices if capacity % (each * clients) == 0), default=1)
