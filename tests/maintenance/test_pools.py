"""A policy for each pool, as runs keep to it."""

import pytest

from pitstop.model.reasons import Code
from tests.rig.cluster_files import window
from tests.rig.faults import incident, reasons
from tests.rig.scenarios import CLEAR, FAR, HOUR, LINGERING, serve

A, B = {"name": "a", "pool": "a"}, {"name": "b", "pool": "b"}
NIGHT = "gke_nightly_maintenance__sandbox"


def taken(night):
    return sorted(name for run in night.children for name in run.conf["nodes"])


def test_each_pool_goes_in_its_own_window_by_night_by_patrol_and_by_form(rig):
    rig.load(A, B, settings={"pools": {"b": {"windows": window(13, 6)}}})
    night = rig.night().finish()
    assert [(each["node"], each["code"]) for each in night.record["plan"]["skipped"]] == [
        ("b", Code.POOL_WINDOW)
    ]
    assert (rig.patrol().children, rig.batch("b").finish().code("open_batch")) == ([], Code.WINDOW_NOT_OPEN)
    rig.advance(14 * HOUR)
    rig.box.schedule_maintenance("a", 3 * 86400)
    assert (taken(rig.patrol().finish()), rig.box.maintained()) == (["b"], {"a", "b"})
    rig.assert_clean()


def test_a_batch_must_start_before_its_own_window_closes(rig):
    rig.load(A, B, settings={"pools": {"b": {"windows": window(-1, 6)}}})
    runs = rig.planned()
    rig.advance(2 * HOUR)
    assert {run.conf["nodes"][0]: run.finish().ending for run in runs} == {"a": "Done", "b": "Stood down"}


def test_a_pools_budget_holds_its_own_batches_and_no_others(rig):
    settings = {"pools": {"a": {"max_unavailable": 1}}, "maintenance": {"expected_duration": "2h"}}
    rig.load(
        A | {"count": 3}, B | FAR, budget=2, pools={"a": {"budget": 1}}, settings=settings, timing=LINGERING
    )
    first, second, third, other = sorted(rig.planned(), key=lambda run: run.conf["nodes"])
    first.through("claim_budget")
    assert {run.until_waiting("claim_budget").poll().waits_for for run in (second, third)} == {
        Code.OVER_BUDGET
    }
    other.through("cordon_nodes")
    assert ("b" in rig.cordoned(), rig.box.referee.verdict(False)) == (True, [])


def test_a_pool_in_dry_run_is_left_alone_in_every_way(rig):
    rig.load(A, B | {"count": 2}, settings={"pools": {"b": {"mode": "dry_run"}}})
    rig.box.inject_fault("b-1", xid=48)
    assert (rig.patrol().finish().record["problems"], rig.triage("b-1").finish().code("open_triage")) == (
        [],
        Code.DRY_RUN,
    )
    for run in list(rig.scheduler.runs.values()):
        run.finish()
    rig.night().finish()
    assert [each.path for each in rig.writes() if "/nodes/b-" in each.path] == []
    assert (rig.box.maintained(), reasons(rig)) == ({"a"}, ["FaultLeftAlone"])


def test_a_pool_that_is_put_in_dry_run_has_its_batch_undone(rig):
    rig.load(B)
    run = rig.batch("b").through("drain_nodes")
    rig.configure(pools={"b": {"mode": "dry_run"}})
    assert (run.finish().ending, rig.box.referee.triggers) == ("Stood down", {})
    rig.assert_clean()


@pytest.mark.soak
def test_pools_in_approve_are_asked_for_ahead_and_hold_up_none_in_auto(rig):
    settings = {"maintenance": {"windows": window(6, 8)}, "pools": {"b": {"mode": "approve"}}}
    rig.load(A, B, settings=settings)
    asking = rig.scheduler.start(NIGHT, scheduled=True).until_waiting("request_approval")
    assert ("`b`" in asking.question.body, "`a`" in asking.question.body) == (True, False)
    rig.advance(6 * HOUR)
    assert taken(rig.scheduler.start(NIGHT, scheduled=True).finish()) == ["a"]
    assert rig.patrol().children == []
    assert (taken(asking.answer("Approve").finish()), rig.box.maintained()) == (["b"], {"a", "b"})
    rig.assert_clean()


@pytest.mark.soak
def test_a_pools_mode_holds_for_its_faults_too(rig):
    rig.load(
        A | CLEAR,
        B | CLEAR,
        settings={"modes": {"quarantine": "approve"}, "pools": {"b": {"modes": {"quarantine": "auto"}}}},
    )
    incident(rig, "a", xid=48).until_waiting("request_approval")
    incident(rig, "b", xid=48).through("quarantine_node")
    assert rig.cordoned() == {"b"}


def test_a_service_keeps_its_floor_of_ready_replicas_with_no_disruption_budget(rig):
    service = serve("a-0", "a-1", "a-2", gpus=8, min_ready=2)
    rig.load(
        A | {"count": 3},
        workloads=[service],
        settings={"pools": {"a": {"min_ready_replicas": "60%"}}},
        timing=LINGERING,
    )
    first, second = rig.batch("a-0").through("claim_budget"), rig.batch("a-1").until_waiting("claim_budget")
    assert second.poll().waits_for == Code.REPLICA_FLOOR
    first.through("trigger_maintenance")
    assert (second.poll().waits_for, rig.cordoned()) == (Code.REPLICA_FLOOR, {"a-0"})
    rig.end_maintenance("a-0")
    first.finish()
    second.through("trigger_maintenance")
    assert (rig.box.referee.interruptions, rig.box.referee.verdict(False)) == ({"serve": 2}, [])


def test_a_replica_that_fails_after_the_claim_holds_the_eviction_back(rig):
    service = serve("a-0", "a-1", gpus=8, min_ready=1)
    rig.load(A | {"count": 2}, workloads=[service], settings={"pools": {"a": {"min_ready_replicas": 1}}})
    run = rig.batch("a-0").through("cordon_nodes")
    rig.box.inject_fault("a-1", down="not_ready")
    assert run.until_waiting("drain_nodes").poll().waits_for == Code.REPLICA_FLOOR
    assert rig.box.referee.verdict(False) == []


@pytest.mark.soak
def test_a_pools_mode_holds_for_what_a_person_asks_of_its_nodes(rig):
    rig.load(A, B, settings={"pools": {"a": {"mode": "dry_run"}, "b": {"mode": "approve"}}})
    assert rig.request("hold", "a").finish().code("open_request") == Code.DRY_RUN
    rig.request("hold", "b").until_waiting("request_approval")
    assert [rig.annotation(name, "hold") for name in "ab"] == [None, None]
