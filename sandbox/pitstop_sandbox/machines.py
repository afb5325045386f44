"""The machine types that a scenario may use."""

import re
from dataclasses import dataclass


@dataclass(frozen=True)
class Machine:
    gpus: int = 0
    accelerator: str = ""
    shares_nvlink_domain: bool = False
    tpus: int = 0

    @property
    def accelerated(self) -> bool:
        return bool(self.gpus or self.tpus)


_ACCELERATED = {
    "ct6e-standard-4t": Machine(accelerator="tpu-v6e-slice", tpus=4),
    "a4x-maxgpu-4g-metal": Machine(4, "nvidia-gb300", shares_nvlink_domain=True),
    "a4x-highgpu-4g": Machine(4, "nvidia-gb200", shares_nvlink_domain=True),
    "a4-highgpu-8g": Machine(8, "nvidia-b200"),
    "a3-ultragpu-8g": Machine(8, "nvidia-h200-141gb"),
    "a3-megagpu-8g": Machine(8, "nvidia-h100-mega-80gb"),
    "a3-highgpu-8g": Machine(8, "nvidia-h100-80gb"),
    "a3-edgegpu-8g": Machine(8, "nvidia-h100-80gb"),
}


def machine(name: str) -> Machine:
    if name in _ACCELERATED:
        return _ACCELERATED[name]
    if re.fullmatch(r"[cent]\d[ad]?-(standard|highmem|highcpu)-\d+", name):
        return Machine()
    raise ValueError(
        f"unknown machine type {name}: use a CPU type such as e2-standard-4, or {', '.join(_ACCELERATED)}"
    )
