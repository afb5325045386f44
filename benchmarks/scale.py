"""Inventory and plan on a real API server against `kubectl get`, and how planning grows with the fleet."""

import multiprocessing
import re
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from benchmarks import big_fleet, direct
from pitstop.clients.kubernetes import objects, workload_objects
from pitstop.model.fleet import Fleet
from pitstop.model.workload_kinds import KNOWN
from pitstop.rules.planning.planner import plan_window
from pitstop.rules.planning.plans import Plan
from pitstop.runtime import inventory
from pitstop_sandbox.api.listener import Listener
from pitstop_sandbox.api.traffic import Reply
from pitstop_sandbox.cluster.control_plane import ControlPlane
from pitstop_sandbox.cluster.kube import NODES, Kube, collection
from pitstop_sandbox.processes import Processes

SIZE = 5000
REPEATS = 3
FILE = direct.cluster_file()


def plan(fleet: Fleet) -> Plan:
    policy, now = FILE.settings.policy, datetime.now(UTC)
    window = policy.calendar.window_at(now)
    assert window is not None
    return plan_window(fleet, policy, window, now, look_ahead=True)


def read_and_plan(kubeconfig: Path, google_url: str) -> tuple[float, float, int]:
    """In a process of its own. Returns seconds, peak megabytes, and the nodes that the plan accounts for."""
    clients = direct.clients(FILE, kubeconfig, google_url)
    began = time.monotonic()
    found = plan(inventory.read_all(clients, FILE.settings.policy))
    seconds, peak = (
        time.monotonic() - began,
        re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0],
    )
    return seconds, int(peak) / 1024, len(found.skipped) + sum(len(batch.nodes) for batch in found.batches)


def fill(kube: Kube, deadlines: list[datetime]) -> None:
    kube.create("/api/v1/namespaces", {"metadata": {"name": "ml"}})
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(partial(kube.create, NODES), map(big_fleet.node, range(SIZE), deadlines)))
        list(pool.map(partial(kube.create, collection("Job", "ml")), big_fleet.jobs(SIZE)))
        list(pool.map(partial(kube.create, collection("Pod", "ml")), big_fleet.pods(SIZE)))


def against_kubectl() -> None:
    deadlines = big_fleet.deadlines(SIZE)
    vms = list(map(big_fleet.vm, range(SIZE), deadlines))
    pages = {
        str(at): Reply.of({"items": vms[at : at + 500], "nextPageToken": str(at + 500) * (at + 500 < SIZE)})
        for at in range(0, SIZE, 500)
    }
    with (
        tempfile.TemporaryDirectory() as folder,
        Processes(Path(folder), grace=0) as processes,
        closing(
            Listener("google", "google", lambda request: pages[request.query.get("pageToken", "0")])
        ) as google,
    ):
        plane = ControlPlane(Path(folder), processes)
        plane.start_api_server()
        plane.await_api_server(kube := plane.client())
        fill(kube, deadlines)
        ours, theirs = [], []
        for _ in range(REPEATS):
            theirs.append(direct.kubectl(plane.admin_kubeconfig, "get", "nodes,pods", "-A", "-o", "json"))
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                ours.append(
                    pool.submit(
                        read_and_plan, plane.admin_kubeconfig, f"http://127.0.0.1:{google.port}"
                    ).result()
                )
    seconds, baseline = statistics.median(each[0] for each in ours), statistics.median(theirs)
    print(
        f"Inventory and plan of {ours[0][2]:,} nodes: {seconds:.1f} s, {max(each[1] for each in ours):.0f} MB"
    )
    print(f"kubectl get: {baseline:.1f} s. Ratio: {seconds / baseline:.2f}", flush=True)


def planning_time(size: int) -> float:
    nodes = {
        each.name: each
        for each in map(objects.node, map(big_fleet.node, range(size), big_fleet.deadlines(size)))
    }
    pods = tuple(filter(None, map(workload_objects.pod, big_fleet.pods(size))))
    jobs = {
        each.ref: each
        for each in (workload_objects.controller(job, "Job", KNOWN) for job in big_fleet.jobs(size))
    }
    times = []
    for _ in range(REPEATS):
        began = time.monotonic()
        plan(Fleet(nodes, pods, jobs))
        times.append(time.monotonic() - began)
    return statistics.median(times)


if __name__ == "__main__":
    small, large = planning_time(6_500), planning_time(65_000)
    print(
        f"Planning: {small:.2f} s for 6,500 nodes, {large:.2f} s for 65,000. Ratio: {large / small:.1f}",
        flush=True,
    )
    against_kubectl()
