"""What the library for training jobs adds to a step, for two ranks on gloo.

    python -m benchmarks.training_step

It starts itself again on the Python that `make demo-training` uses. Each step sleeps, and then both ranks
meet in an all-reduce, as they do over their gradients.
"""

import os
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

_RUNS = {0.001: 2000, 0.1: 50, 1.0: 10}  # by the seconds that a step takes, how many there are


def measure(rank: int, port: int, folder: str) -> None:
    import torch
    from torch import distributed

    from pitstop_training import Job

    listener = socket.create_server(("127.0.0.1", port)).detach() if rank == 0 else None
    store = distributed.TCPStore("127.0.0.1", port, 2, rank == 0, master_listen_fd=listener)
    distributed.init_process_group("gloo", store=store, rank=rank, world_size=2)
    rows = ["| A step takes | The call, on average | Ratio |", "|---|---|---|"]
    for seconds, steps in _RUNS.items():
        job, calls = Job(rank=1, pod_info=folder), 0.0
        job.stop_requested()  # which makes its group
        began = time.perf_counter()
        for _ in range(steps):
            time.sleep(seconds)
            distributed.all_reduce(torch.zeros(1))
            before = time.perf_counter()
            job.stop_requested()
            calls += time.perf_counter() - before
        rows.append(
            f"| {seconds:g} s | {1000 * calls / steps:.3f} ms | {calls / (time.perf_counter() - began):.4f} |"
        )
    print(*rows if rank == 0 else (), sep="\n")
    distributed.destroy_process_group()


def main() -> None:
    from pitstop_sandbox.cluster.binaries import find_python
    from pitstop_sandbox.demo.training import PYTORCH
    from pitstop_sandbox.processes import LOOPBACK, free_port

    python, port = find_python("pytorch", PYTORCH), str(free_port())
    env = {"PYTHONPATH": str(Path(__file__).parents[1] / "training"), "GLOO_SOCKET_IFNAME": "lo"}
    env |= {"KUBERNETES_SERVICE_HOST": LOOPBACK, "OMP_NUM_THREADS": "1", "PATH": os.defpath}
    with tempfile.TemporaryDirectory() as folder:
        command = ["timeout", "--signal=KILL", "120", str(python), __file__]
        ranks = [subprocess.Popen([*command, rank, port, folder], env=env) for rank in "01"]
        sys.exit(max(abs(each.wait()) for each in ranks))


if __name__ == "__main__":
    if sys.argv[1:]:
        measure(int(sys.argv[1]), int(sys.argv[2]), sys.argv[3])
    else:
        main()
