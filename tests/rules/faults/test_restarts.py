"""Which jobs a fault restarts, on which spares; and which nodes stand by."""

from dataclasses import replace
from datetime import timedelta

import pytest

from pitstop.model import gke
from pitstop.model.annotations import PROBATION_TAINT, NodeHold, Quarantine
from pitstop.model.selectors import Requirement, Selector
from pitstop.rules.faults import restarts, set_aside
from pitstop.rules.faults.set_aside import STANDBY
from pitstop.rules.moves import causes
from pitstop.rules.moves.spares import Spares, offer
from tests.rig.fleets import MONDAY_NIGHT, fleet, node, settings
from tests.rig.scenarios import HOUR

POLICY = settings().policy
FAULTY, WELL = node("bad", cordoned=True), node("well")
JOB = {"train": ["bad", "well"]}
ELSEWHERE = Selector((Requirement("zone", "In", ("b",)),))


def tainted(name, key, effect="NoSchedule"):
    return node(name, taint_specs=({"key": key, "effect": effect},))


def spares(*others, jobs=JOB, held=(), well=WELL, **controller):
    cluster = fleet(FAULTY, well, *others, jobs=jobs, size=2, **controller)
    room, offered = Spares(cluster, POLICY), offer(cluster, held, (), POLICY, MONDAY_NIGHT, urgent=True)
    moves = (
        causes.move_of(cluster, each, ["bad"], POLICY, MONDAY_NIGHT)
        for each in restarts.affected(cluster, "bad", POLICY)
    )
    return [room.take(move, (), offered).spares or None for move in moves]


@pytest.mark.parametrize(
    ("other", "changes"),
    [
        (node("x", cordoned=True), {}),
        (node("x", ready=False), {}),
        (node("x", gpus=7), {}),
        (node("x", due_in=0.001), {}),
        (node("x", labels={gke.NODE_POOL: "another"}), {}),
        (tainted("x", "team"), {}),
        (tainted("x", PROBATION_TAINT), {}),
        (tainted("x", "pitstop/reserved"), {}),
        (node("x", hold=NodeHold(by="ada", reason="", at=MONDAY_NIGHT, until=MONDAY_NIGHT + HOUR)), {}),
        (node("x"), {"held": ["x"]}),
        (node("x"), {"jobs": JOB | {"other": ["x"]}}),
        (node("x"), {"placement": (ELSEWHERE,)}),
        (node("x", labels={gke.SUB_BLOCK_ID: "another"}), {"topology": (gke.SUB_BLOCK_ID,)}),
        (node("x"), {"well": node("well", cordoned=True)}),  # so the job needs two
    ],
)
def test_what_is_no_spare(other, changes):
    assert spares(other, **changes) == [None]


def test_a_clean_free_node_goes_before_a_standby_and_that_before_one_with_maintenance_pending():
    others = [node("a", due_in=30), tainted("b", STANDBY["key"]), tainted("c", "team", "PreferNoSchedule")]
    assert [spares(*others[:number]) for number in (3, 2, 1)] == [[("c",)], [("b",)], [("a",)]]


def test_two_jobs_do_not_get_the_same_gpus():
    assert spares(jobs={"one": ["bad"], "two": ["bad"]}) == [("well",), None]


@pytest.mark.parametrize(
    ("pod", "faulty", "struck"),
    [
        ({}, {}, True),
        ({"gpus": 0}, {}, False),
        ({"gpus": 0}, {"ready": False}, True),
        ({"ends_by": MONDAY_NIGHT}, {}, False),
    ],
)
def test_a_fault_strikes_the_pods_that_use_its_gpus_and_an_outage_all(pod, faulty, struck):
    cluster = fleet(node("bad", **faulty), jobs={"train": ["bad"]})
    cluster = replace(cluster, pods=tuple(replace(each, **pod) for each in cluster.pods))
    assert bool(restarts.affected(cluster, "bad", settings().policy)) is struck


def standby(name, **fields):
    return node(name, taint_specs=(STANDBY,), **fields)


@pytest.mark.parametrize(
    ("nodes", "changes"),
    [
        ([node("a", due_in=30), node("b"), node("busy")], {"b": True}),
        ([node("a", due_in=1), node("busy"), node("held")], {}),
        ([standby("a"), standby("b")], {"b": False}),
        ([standby("a", ready=False), node("b")], {"a": False, "b": True}),
        ([standby("a", labels={gke.NODE_POOL: "another"})], {"a": False}),
    ],
)
def test_each_pool_keeps_its_number_of_idle_maintained_nodes(nodes, changes):
    policy = replace(POLICY, standbys={"": 1})
    assert (
        set_aside.standby_changes(nodes, ["held"], lambda: {"a", "b", "held"}, len, policy, MONDAY_NIGHT)
        == changes
    )


@pytest.mark.parametrize(("missed", "hours", "changes"), [(0, 1, {}), (1, 0, {}), (1, 1, {"b": False})])
def test_a_standby_is_let_go_for_a_faulty_node_whose_pods_wait_for_room(missed, hours, changes):
    faulty = node(
        "bad", cordoned=True, quarantine=Quarantine(claim="a", at=MONDAY_NIGHT - hours * HOUR, reason="")
    )
    nodes, policy = [faulty, standby("a"), standby("b")], replace(POLICY, standbys={"": 2})
    assert set_aside.standby_changes(nodes, ["bad"], set, lambda _: missed, policy, MONDAY_NIGHT) == changes


def test_a_job_that_spans_two_pools_may_have_its_spare_in_either():
    other = {"labels": {gke.NODE_POOL: "another"}}
    assert spares(node("x", **other), well=node("well", **other)) == [("x",)]


def test_no_node_counts_as_idle_while_a_job_of_its_pool_is_stopping():
    cluster = fleet(node("a"), node("b"), jobs={"train": ["a"]})
    stopping = replace(cluster, pods=(replace(cluster.pods[0], ends_by=MONDAY_NIGHT),))
    assert (set_aside.idle_nodes(cluster), set_aside.idle_nodes(stopping)) == ({"b"}, set())


@pytest.mark.parametrize(
    ("seconds_left", "duration", "over"),
    [(1, timedelta(days=1), False), (0, timedelta(days=1), True), (1, None, True)],
)
def test_a_probation_ends_with_its_time_or_with_its_setting(seconds_left, duration, over):
    taint = {"key": PROBATION_TAINT, "value": f"{MONDAY_NIGHT.timestamp() + seconds_left:.0f}"}
    policy = replace(POLICY, probation=duration)
    assert set_aside.probation_is_over(node("a", taint_specs=(taint,)), policy, MONDAY_NIGHT) is over
