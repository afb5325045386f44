"""The machine types that a scenario may use."""

import re
from dataclasses import dataclass


@dataclass(frozen=True)
class Machine:
    gpus: int = 0
    accelerator: str = ""
    shares_nvlink_domain: bool = False
    tpus: int = 0
    starts_alone: bool = True  # its maintenance can be started early although it is in no multi-host slice
    reportable_tpu: bool = False

    @property
    def accelerators(self) -> int:
        return self.gpus or self.tpus

    @property
    def accelerated(self) -> bool:
        return bool(self.accelerators)


_ACCELERATED = {
    "tpu7x-standard-4t": Machine(accelerator="tpu7x", tpus=4, reportable_tpu=True),
    **{
        f"ct6e-standard-{chips}t": Machine(
            accelerator="tpu-v6e-slice", tpus=chips, starts_alone=False, reportable_tpu=True
        )
        for chips in (1, 4, 8)
    },
    "ct5p-hightpu-4t": Machine(accelerator="tpu-v5p-slice", tpus=4),
    **{
        f"ct5lp-hightpu-{chips}t": Machine(accelerator="tpu-v5-lite-podslice", tpus=chips, starts_alone=False)
        for chips in (1, 4, 8)
    },
    "ct4p-hightpu-4t": Machine(accelerator="tpu-v4-podslice", tpus=4),
    "a5x-highgpu-4g-metal": Machine(4, "nvidia-vr200", shares_nvlink_domain=True),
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
