"""Each gate of an upgrade, closed alone."""

from dataclasses import replace
from datetime import timedelta

import pytest

from pitstop.model import gke
from pitstop.model.clusters import Cluster, ClusterName, ClusterOperation, Exclusion, Offer, Pool, Scope
from pitstop.model.fleet import Fleet
from pitstop.model.runs import RunRef
from pitstop.model.selectors import Selector
from pitstop.model.versions import Version
from pitstop.model.workloads import Controller, DisruptionBudget, Pod, Ref
from pitstop.rules.upgrades import gates, rollouts
from pitstop.rules.upgrades.exclusions import Want
from pitstop.state.claims import Origin
from pitstop.state.ledger import Ledger, StopSwitch
from pitstop.state.upgrades import Rollout, UpgradeState
from tests.rig.fleets import MONDAY_NIGHT, node, settings
from tests.rig.upgrades import MINOR, OLD, PATCH

NOW, DAY = MONDAY_NIGHT, timedelta(days=1)
RUN = RunRef(dag_id="gke_upgrade_cluster", run_id="manual__1")
A4X_MAX = "a4x-maxgpu-4g-metal"
BEHIND = {"control_plane": MINOR}
SERVE = Ref("Deployment", "ml", "serve")
IN_TURNS = {
    "others": [node("twin", version=OLD, labels={gke.NODE_POOL: "small"})],
    "pods": tuple(Pod("ml", name, name, uid=name, owner=SERVE, gpus=1) for name in ("small", "twin")),
    "budgets": (DisruptionBudget("ml", "serve", Selector(()), allowed=1),),
}


def cpu_pool(**budget):
    return {
        "member": {"gpu_capacity": 0, "gpus": 0},
        "pods": (Pod("ml", "web", "small", owner=SERVE),),
        "budgets": (DisruptionBudget("ml", "serve", Selector(()), allowed=0, **budget),),
    }


def situation(
    target=MINOR,
    control_plane=OLD,
    nodes=OLD,
    offered=None,
    labels=None,
    others=(),
    pods=(),
    budgets=(),
    member=None,
    pool=None,
    cluster=None,
    rollout=None,
    **changes,
):
    """One pool of one idle node, on its way to `target`."""
    policy, now = settings(budget=1).policy, changes.pop("now", NOW)
    member = node("small", version=nodes, labels={gke.NODE_POOL: "small"} | (labels or {}), **member or {})
    fleet = Fleet({each.name: each for each in (member, *others)}, pods, {SERVE: Controller(SERVE)}, budgets)
    pools = {"small": replace(Pool("small", Version.of(nodes), max_unavailable=1), **pool or {})}
    found = Cluster(Version.of(control_plane), pools=pools, **cluster or {})
    plan = Rollout(
        target=target,
        pools=("small",),
        canary=None,
        origin=Origin(run=RUN),
        began=NOW,
        expires=NOW + DAY,
        owner=RUN,
        **rollout or {},
    )
    versions = frozenset({Version.of(offered or target)})
    case = gates.Situation(
        rollout=plan,
        steps=rollouts.steps_left(plan, found, fleet, policy, now),
        state=UpgradeState(),
        name=ClusterName("ours", "us-central1", "prod"),
        cluster=found,
        offer=Offer(versions, versions, None),
        operations=[],
        wants=[],
        bad_versions=gates.KNOWN_BAD,
        fleet=fleet,
        ledger=Ledger(),
        policy=policy,
        window=policy.calendar.window_at(now),
        now=now,
    )
    return replace(case, **changes)


def closed(**changes):
    return {each.gate: each.closed for each in gates.judge(situation(**changes)) if each.closed}


def freeze(scope, start=NOW - DAY):
    return [Want("pitstop-freeze", scope, start, start + 2 * DAY, "a freeze")]


def theirs(scope):
    return {"exclusions": {"theirs": Exclusion(scope, NOW - DAY, NOW + DAY)}}


def rolling_back(error):
    return {
        "target": OLD,
        "control_plane": MINOR,
        "nodes": MINOR,
        "rollout": {"rollback": True, "downgrades": ("small",)},
        "operations": [ClusterOperation("last", "UPGRADE_NODES", "small", done=True, error=error)],
    }


@pytest.mark.parametrize(
    ("gate", "cause", "changes"),
    [
        ("valid target", "does not offer", {"target": "1.36.9-gke.1", "offered": MINOR}),
        ("valid target", "after one that finished, downgrade", rolling_back(error=None)),
        ("supported pools", "Autopilot cluster", {"cluster": {"autopilot": True}}),
        ("supported pools", "TPU pool", {"pool": {"machine_type": "ct6e-standard-4t"}}),
        ("one minor at a time", "must go to 1.36 first", {"target": "1.37.1-gke.1"}),
        ("version skew", "more than 2 minors behind", {"nodes": "1.33.1-gke.1"}),
        ("emulated version", "emulates 1.35", BEHIND | {"cluster": {"emulated_minor": (1, 35)}}),
        ("bad versions", "A4X Max", {"target": "1.36.4-gke.1057999", "pool": {"machine_type": A4X_MAX}}),
        ("surge settings", "maxSurge 1", {"pool": {"max_surge": 1}}),
        ("surge settings", "BLUE_GREEN", {"pool": {"strategy": "BLUE_GREEN"}}),
        (
            "surge settings",
            "--cluster=prod --location=us-central1 --project=ours",
            {"pool": {"max_surge": 1}},
        ),
        ("surge settings", "--max-unavailable-upgrade=1`", IN_TURNS | {"pool": {"max_unavailable": 2}}),
        ("workloads", "PodDisruptionBudget", cpu_pool(at_full_health=True)),
        ("freezes and holds", "a freeze forbids", {"wants": freeze(Scope.NO_MINOR_UPGRADES)}),
        ("freezes and holds", "somebody's exclusion", {"cluster": theirs(Scope.NO_UPGRADES)}),
        (
            "stop switch",
            "ada has paused",
            {"ledger": Ledger(stop_switch=StopSwitch(by="ada", reason="an outage", at=NOW))},
        ),
        ("window", "next window opens", {"now": NOW - timedelta(hours=1)}),
        ("window", "closes sooner", {"now": NOW + timedelta(hours=7, minutes=59)}),
        ("window", "blacked out", {"window": None}),
        (
            "other operations",
            "RESIZE_CLUSTER",
            {"operations": [ClusterOperation("theirs", "RESIZE_CLUSTER", None, done=False)]},
        ),
        ("host maintenance and repairs", "in repair", {"labels": {gke.FAULT_BEHAVIOR: "XID"}}),
        (
            "host maintenance and repairs",
            "under way",
            BEHIND | {"labels": {gke.ACTIVE_MAINTENANCE: "ONGOING"}},
        ),
        ("budget", "the budget is 1 node", BEHIND | {"others": [node("down", ready=False)]}),
        ("workloads", "no controller", BEHIND | {"pods": (Pod("ml", "bare", "small", gpus=8),)}),
    ],
)
def test_one_cause_closes_one_gate(gate, cause, changes):
    found = closed(**changes)
    assert list(found) == [gate]
    assert cause in found[gate]


@pytest.mark.parametrize(
    "changes",
    [
        {},
        BEHIND,
        IN_TURNS,
        cpu_pool(at_full_health=False),
        {"pool": {"strategy": "SHORT_LIVED", "max_unavailable": 0}},
        {"target": OLD, "offered": MINOR, "control_plane": PATCH, "rollout": {"to_recreate": ("small",)}},
        rolling_back(error="it failed"),
        {"nodes": "1.34.1-gke.1"},
        {"target": "1.36.4-gke.1057999"},
        {"target": "1.36.4-gke.1058000", "pool": {"machine_type": A4X_MAX}},
        {"target": PATCH, "wants": freeze(Scope.NO_MINOR_UPGRADES)},
        {"wants": freeze(Scope.NO_UPGRADES, start=NOW + DAY)},
        {"cluster": theirs(Scope.NO_MINOR_OR_NODE_UPGRADES)},
        {"labels": {gke.FAULT_BEHAVIOR: "XID"}, "rollout": {"waive_repairs": True}},
    ],
)
def test_what_stops_just_short_of_a_cause_leaves_every_gate_open(changes):
    assert closed(**changes) == {}
