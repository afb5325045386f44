"""The machine types that a scenario may use."""

import re
from dataclasses import dataclass


@dataclass(frozen=True)
class Machine:
    gpus: int = 0
    accelerator: str = ""
    shares_nvlink_domain: bool = False


_GPU_MACHINES = {
    "a4x-maxgpu-4g-metal": Machine(4, "nvidia-gb300", shares_nvlink_domain=True),
    "a4x-highgpu-4g": Machine(4, "nvidia-gb200", shares_nvlink_domain=True),
    "a4-highgpu-8g": Machine(8, "nvidia-b200"),
    "a3-ultragpu-8g": Machine(8, "nvidia-h200-141gb"),
    "a3-megagpu-8g": Machine(8, "nvidia-h100-mega-80gb"),
    "a3-highgpu-8g": Machine(8, "nvidia-h100-80gb"),
    "a3-edgegpu-8g": Machine(8, "nvidia-h100-80gb"),
}


def machine(name: str) -> Machine:
    if name in _GPU_MACHINES:
        return _GPU_MACHINES[name]
    if re.fullmatch(r"[cent]\d[ad]?-(standard|highmem|highcpu)-\d+", name):
        return Machine()
    raise ValueError(
        f"unknown machine type {name}: use a CPU type such as e2-standard-4, or {', '.join(_GPU_MACHINES)}"
    )
