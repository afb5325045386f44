"""How the ranks of a job agree, through whichever framework the program has set up. It imports none."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Sequence
from typing import Any

Agree = Callable[[Sequence[int]], Sequence[int]]
_RANK_VARIABLES = ("RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "JOB_COMPLETION_INDEX")


def agreement() -> Agree:
    """Every rank must call this at the same point."""
    if distributed := _torch_distributed():
        return _through_torch(distributed)
    return _through_jax if _jax_distributed() else list


def rank() -> int:
    if distributed := _torch_distributed():
        return int(distributed.get_rank())
    if jax := _jax_distributed():
        return int(jax.process_index())
    values = (os.environ.get(name, "") for name in _RANK_VARIABLES)
    return next((int(value) for value in values if value.isdecimal()), 0)


def _torch_distributed() -> Any:
    module = sys.modules.get("torch.distributed")
    return module if module and module.is_available() and module.is_initialized() else None


def _jax_distributed() -> Any:
    jax = sys.modules.get("jax")
    return jax if jax and jax.distributed.is_initialized() else None


def _through_torch(distributed: Any) -> Agree:
    """On the CPU and in a group of its own, so that it neither waits for a GPU nor meets a gradient."""
    torch, group = sys.modules["torch"], distributed.new_group(backend="gloo")

    def agree(numbers: Sequence[int]) -> Sequence[int]:
        tensor = torch.tensor(numbers, dtype=torch.int64, device="cpu")
        distributed.all_reduce(tensor, distributed.ReduceOp.MAX, group)
        return list(tensor.tolist())

    return agree


def _through_jax(numbers: Sequence[int]) -> Sequence[int]:
    import numpy
    from jax.experimental.multihost_utils import process_allgather

    return list(process_allgather(numpy.array(numbers, numpy.int32)).max(axis=0).tolist())
