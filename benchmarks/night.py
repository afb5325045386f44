"""A whole night of the shipped DAGs on the sandbox, under the tests' miniature scheduler, at two sizes."""

import multiprocessing
import os
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pytest
import yaml

from pitstop_sandbox import Sandbox, loopback
from pitstop_sandbox.demo.airflow import settings

ROOT = Path(__file__).parents[1]
DUE = 50  # one node in so many: about twice a night's share of a fleet that is maintained every 90 days
JOB_WIDTH = 10  # one due node in two is in such a job


def night(size: int) -> dict[str, float]:
    """In a process of its own, whose memory includes the simulator's."""
    with tempfile.TemporaryDirectory() as name, pytest.MonkeyPatch.context() as patch:
        folder = Path(name)
        os.environ.update(settings(folder, ROOT), AIRFLOW__LOGGING__LOGGING_LEVEL="ERROR")
        loopback.guard()
        from airflow.dag_processing.dagbag import DagBag

        from benchmarks.inputs import peak_megabytes
        from tests.rig.cluster_files import cluster_file
        from tests.rig.rig import Rig

        (folder / "clusters").mkdir()
        (folder / "clusters/sandbox.yaml").write_text(yaml.safe_dump(cluster_file()))
        dags, jobs = DagBag(ROOT / "dags").dags, -(-size // DUE // 2 // JOB_WIDTH)
        with Sandbox(folder / "cluster", ROOT / "include/rbac/operator.yaml") as box:
            rig = Rig(box, dags, folder, patch)
            rig.scheduler.patience = 3600
            due = [f"due-{number}" for number in range(size // DUE)]
            rig.load(
                {"name": "due", "count": len(due)},
                {"name": "rest", "count": size - len(due), "maintenance": None},
                budget=size // 5,
                workloads=[
                    {"name": f"job-{n}", "nodes": due[n * JOB_WIDTH :][: min(JOB_WIDTH, len(due) // 2)]}
                    for n in range(jobs)
                ],
                settings={"polling": {"interval": "5s"}, "workloads": {"spare_wait": "0s"}},
            )
            began, runs = time.monotonic(), rig.night().finish().family
            assert ({run.state for run in runs}, box.maintained()) == ({"success"}, set(due)), runs
            return {
                "batches": len(runs) - 1,
                "Airflow tasks": sum(len(run.tasks("success")) for run in runs),
                "calls": len(box.requests),
                "MB moved": sum(each.reply_bytes + len(each.data) for each in box.requests) / 1e6,
                "MB of memory": peak_megabytes(),
                "seconds": time.monotonic() - began,
            }


if __name__ == "__main__":
    found = []
    for size in map(int, sys.argv[1:] or (500, 5000)):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            found.append(pool.submit(night, size).result())
        print(
            f"{size:,} nodes:",
            ", ".join(f"{value:,.0f} {what}" for what, value in found[-1].items()),
            flush=True,
        )
    print("Growth:", ", ".join(f"{what} {found[-1][what] / value:.1f}" for what, value in found[0].items()))
