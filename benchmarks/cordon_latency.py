"""The time from a fault's signal to its node's cordon, on a real scheduler with the default polling.

    python benchmarks/cordon_latency.py

Every other fault comes just after the last cordon, which is the worst moment: the patrol has to finish its
round first. The rest come a seeded 0 to 40 s later.
"""

import random
import statistics
import tempfile
import time
from functools import partial
from pathlib import Path

import yaml

from pitstop_sandbox import Sandbox, wait_for
from pitstop_sandbox.demo.airflow import Airflow, connection

ROOT = Path(__file__).parent.parent
FAULTS = 10
TARGET = 60
CLUSTER = {
    "name": "sandbox",
    "project": "sandbox-project",
    "location": "us-central1",
    "modes": {"quarantine": "auto"},
    "connections": {"google": "sandbox"},
    "maintenance": {"timezone": "UTC", "windows": [{"days": "sun", "start": "22:00", "end": "06:00"}]},
    "faults": {"breaker": {"max_new": FAULTS, "max_out": FAULTS}},
}


def is_cordoned(box: Sandbox, node: str) -> bool:
    return bool(box.kube.node(node)["spec"].get("unschedulable"))


def main() -> None:
    chance, delays = random.Random(1), []
    with (
        tempfile.TemporaryDirectory() as folder,
        Airflow(Path(folder, "airflow"), ROOT) as airflow,
        Sandbox(Path(folder, "cluster"), rbac=ROOT / "include/rbac/operator.yaml") as box,
    ):
        box.load({"nodes": [{"name": "gpu", "count": 100}]})
        (airflow.clusters / "sandbox.yaml").write_text(yaml.safe_dump(CLUSTER))
        rest = airflow.start({"sandbox": connection(box)})
        wait_for(lambda: rest.runs("gke_patrol__sandbox"), 240, "the patrol")
        for number in range(FAULTS):
            time.sleep(chance.uniform(0, 40) if number % 2 == 0 else 0)
            node, source = f"gpu-{number}", chance.choice(["log", "condition"])
            began = time.monotonic()
            box.inject_fault(node, xid=79, shows_in=[source])
            wait_for(partial(is_cordoned, box, node), 10 * TARGET, "the cordon")
            delays.append(time.monotonic() - began)
            print(f"{node}, by {source}: {delays[-1]:.0f} s", flush=True)
    median, worst = statistics.median(delays), max(delays)
    print(
        f"Median {median:.0f} s; worst {worst:.0f} s, which is {worst / TARGET:.2f} of the {TARGET} s allowed"
    )


if __name__ == "__main__":
    main()
