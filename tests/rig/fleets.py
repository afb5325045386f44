"""Fleets and policies in the model's types, for tests of decisions alone."""

import json
from datetime import UTC, datetime, timedelta

from benchmarks import big_fleet
from pitstop.config.settings import Settings
from pitstop.model import annotations, gke
from pitstop.model.fleet import Fleet
from pitstop.model.nodes import MaintenanceEvent, Node
from pitstop.model.workloads import Controller, Pod, Ref
from pitstop.rules.planning.planner import plan_window
from tests.rig.cluster_files import EVERY_DAY, cluster_file

MONDAY_NIGHT = datetime(2027, 1, 11, 22, tzinfo=UTC)
ANNOTATIONS = {each.KEY: each for each in vars(annotations).values() if hasattr(each, "KEY")}


def settings(budget=4, **maintenance):
    nightly = {"windows": [{"days": EVERY_DAY, "start": "22:00", "end": "06:00"}], "last_call_lead": "30m"}
    return Settings.model_validate(
        cluster_file(max_unavailable=str(budget), maintenance=nightly | maintenance)
    )


def node(name, due_in=None, rack=None, can_reschedule=True, **fields):
    """`due_in` is in days from MONDAY_NIGHT."""
    labels = {gke.MACHINE_TYPE: "a4x-highgpu-4g", gke.SUB_BLOCK_ID: rack} if rack else {}
    event = (
        None
        if due_in is None
        else MaintenanceEvent(MONDAY_NIGHT + timedelta(days=due_in), can_reschedule=can_reschedule)
    )
    return Node(
        **{"name": name, "labels": labels, "gpu_capacity": 8, "gpus": 8, "labelled_event": event} | fields
    )


def fleet(*nodes, jobs=None, kind="Job", **controller):
    """`jobs` maps each workload's name to its nodes."""
    refs = {Ref(kind, "ml", name): names for name, names in (jobs or {}).items()}
    pods = [
        Pod("ml", f"{ref.name}-{name}", name, owner=ref, gpus=8)
        for ref, names in refs.items()
        for name in names
    ]
    return Fleet(
        {each.name: each for each in nodes}, tuple(pods), {ref: Controller(ref, **controller) for ref in refs}
    )


def plan(cluster, rules=None, at=MONDAY_NIGHT):
    policy = (rules or settings()).policy
    return plan_window(cluster, policy, policy.calendar.window_at(at), at)


def taken(result):
    return [list(batch.nodes) for batch in result.batches]


def large_snapshot(folder, size):
    """As kubectl writes it, with maintenance pending on every node."""
    kinds = {
        ("v1", "Node"): map(big_fleet.node, range(size), big_fleet.deadlines(size)),
        ("batch/v1", "Job"): big_fleet.jobs(size),
        ("v1", "Pod"): big_fleet.pods(size),
    }
    items = [each | {"apiVersion": api, "kind": kind} for (api, kind), some in kinds.items() for each in some]
    (path := folder / "snapshot.json").write_text(json.dumps({"kind": "List", "items": items}))
    return path
