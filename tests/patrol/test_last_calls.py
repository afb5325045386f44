"""Last calls: stopping a job in good order just before Compute Engine would kill it."""

import pytest

from pitstop.patrol import batches
from pitstop_sandbox import wait_for
from tests.rig.cluster_files import window
from tests.rig.scenarios import PAIR, PROTECTED, TRAIN, serve

CLOSED = {"windows": window(opens_in=5)}
IMMINENT = {"maintenance": {"starts_in": 100, "can_reschedule": False}}


def begin_now(rig, *nodes):
    for name in nodes:
        rig.box.schedule_maintenance(name, 0, can_reschedule=False)


def test_a_last_call_overrides_window_budget_and_protection_and_triggers_nothing(rig):
    train = TRAIN | {"annotations": PROTECTED}
    rig.load(PAIR | IMMINENT, budget=1, workloads=[train], settings={"maintenance": CLOSED})
    (run,) = rig.patrol().children
    run.until_waiting("await_restart")
    assert rig.suspended("train")
    assert rig.patrol().children == []

    begin_now(rig, "gpu-0", "gpu-1")
    assert run.finish().record["summary"] == "Maintained gpu-0, gpu-1"
    assert not rig.box.referee.triggers
    rig.await_pods("train", 2)
    rig.assert_clean()


@pytest.mark.soak
def test_when_there_are_too_many_runs_to_start_at_once_the_last_calls_go_first(rig, monkeypatch):
    monkeypatch.setattr(batches, "MAX_BATCHES", 1)
    rig.load(PAIR | IMMINENT, {"name": "idle", "pool": "idle"}, workloads=[TRAIN])
    rig.configure(maintenance={"idle_nodes": "any_time"})
    started = [[run.conf["nodes"] for run in rig.patrol().children] for _ in range(2)]
    assert started == [[["gpu-0", "gpu-1"]], [["idle"]]]


def test_a_last_call_for_an_event_that_is_postponed_lets_go(rig):
    rig.load(PAIR | IMMINENT, workloads=[TRAIN], settings={"maintenance": CLOSED})
    (run,) = rig.patrol().children
    run.until_waiting("await_restart")
    for name in ("gpu-0", "gpu-1"):
        rig.box.schedule_maintenance(name, 86400)
    assert "postponed" in run.finish().record["summary"]
    rig.assert_clean()


def test_a_last_call_never_overrides_a_disruption_budget_and_alerts_once(rig):
    workloads = [serve("gpu-0", pdb={"minAvailable": 1}), TRAIN | {"gpus": 1}]
    rig.load(PAIR | IMMINENT, workloads=workloads)
    (run,) = rig.patrol().children
    run.until_waiting("drain_nodes").clear("drain_nodes").until_waiting("drain_nodes")
    assert [reason for reason, _ in rig.alerts()] == ["LastCallBlocked"]
    assert (len(rig.pods("serve")), rig.suspended("train")) == (1, True)

    begin_now(rig, "gpu-0", "gpu-1")
    assert "the last call was blocked" in run.finish().record["summary"]
    assert run.state == "failed"
    assert {violation.rule for violation in rig.box.referee.verdict()} == {"pods-killed"}


def test_last_calls_have_a_mode_of_their_own(rig):
    rig.load(PAIR | IMMINENT, workloads=[TRAIN], settings={"modes": {"last_calls": "dry_run"}})
    assert rig.patrol().children == rig.patrol().children == []
    assert [reason for reason, _ in rig.alerts()] == ["LastCallBlocked"]

    rig.configure(modes={"last_calls": "approve"})
    (run,) = rig.patrol().children
    run.until_waiting("request_approval")
    assert not rig.cordoned()
    run.answer("Reject").finish()
    assert rig.patrol().children == []


def test_with_no_last_call_the_event_kills_the_job(rig):
    rig.load(PAIR | IMMINENT, workloads=[TRAIN])
    begin_now(rig, "gpu-0")
    wait_for(rig.box.maintained)
    assert {each.rule for each in rig.box.referee.verdict(settled=False)} == {"pods-killed", "job-failed"}
