"""The replay's servers and jobs in the model's types, as Pitstop would read them from a cluster."""

from collections.abc import Iterable
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from benchmarks.fault_replay import delays
from benchmarks.fault_replay.cluster import Job
from benchmarks.fault_replay.signs import Sign, Way
from pitstop.model import gke
from pitstop.model.fleet import Fleet
from pitstop.model.nodes import Condition, Node, Vm
from pitstop.model.workloads import Controller, Pod, Ref
from pitstop.rules.faults.detectors import Evidence, LogLine
from pitstop.rules.policy import Policy

POOL, RESERVATION = "training", "replay"
_GPUS = 8
_EPOCH = datetime(2024, 1, 1, tzinfo=UTC)
_BOOTED = _EPOCH - timedelta(days=1)


def clock(seconds: float) -> datetime:
    return _EPOCH + timedelta(seconds=seconds)


def healthy(name: str, version: str) -> Node:
    return Node(
        name,
        uid=name,
        version=version,
        labels={gke.MACHINE_TYPE: "a3-ultragpu-8g", gke.NODE_POOL: POOL},
        ready_since=_BOOTED,
        gpu_capacity=_GPUS,
        gpus=_GPUS,
        vm=Vm("RUNNING", started_at=_BOOTED, host=name, reservation=RESERVATION),
    )


def evidence(node: Node, sign: Sign, since: datetime, policy: Policy, now: datetime) -> Evidence:
    """What a node that was healthy shows of a fault that began at `since`."""
    down = replace(node, ready=False, not_ready_since=since + timedelta(seconds=delays.SILENCE_TO_NOT_READY))
    match sign.way:
        case Way.DEVICE_PLUGIN:
            return Evidence(replace(node, xids=(sign.xid,)), policy, now)
        case Way.LOG_LINE:
            line = LogLine(since, f"NVRM: Xid (PCI:0000:04:00): {sign.xid}, pid=1")
            return Evidence(node, policy, now, lines=[line])
        case Way.MONITOR:
            condition = Condition(sign.condition, "", since.isoformat())
            return Evidence(replace(node, conditions=(condition,)), policy, now)
        case Way.SILENCE:
            return Evidence(down, policy, now)
        case Way.HOST_ERROR:
            vm = node.vm and replace(node.vm, status="REPAIRING")
            return Evidence(replace(down, vm=vm), policy, now, host_errors=[since])


def fleet(nodes: Iterable[Node], job: Job | None) -> Fleet:
    by_name = {node.name: node for node in nodes}
    if job is None:
        return Fleet(by_name)
    ref = Ref("Job", "replay", job.name)
    pods = tuple(Pod("replay", name, name, owner=ref, gpus=_GPUS) for name in sorted(job.servers))
    return Fleet(by_name, pods, {ref: Controller(ref, parallelism=job.size)})
