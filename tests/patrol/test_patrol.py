"""The patrol: abandoned claims, leftovers, idle nodes and last calls."""

from datetime import timedelta

import pytest

from pitstop_sandbox import wait_for
from tests.rig.cluster_files import window
from tests.rig.scenarios import CLEAR, FAR, HOUR, NEVER, PAIR, PROTECTED, TRAIN, serve

LEDGER = "/api/v1/namespaces/pitstop/configmaps/ledger"
CLOSED = {"windows": window(opens_in=5)}
IMMINENT = {"maintenance": {"starts_in": 100, "can_reschedule": False}}


def begin_now(rig, *nodes):
    for name in nodes:
        rig.box.schedule_maintenance(name, 0, can_reschedule=False)


def test_a_quiet_patrol_rests_reads_no_pods_and_ends_green(rig):
    rig.load(PAIR | CLEAR, workloads=[TRAIN], settings={"polling": {"patrol_interval": "1m"}})
    run = rig.scheduler.start("gke_patrol__sandbox", scheduled=True).until_waiting("await_work").poll()
    assert rig.box.requests == []
    rig.advance(timedelta(minutes=2))
    assert run.poll().notes == ["Resting between runs", "All quiet so far"]
    rig.advance(HOUR)
    assert run.finish().state == "success"
    assert not [request for request in rig.box.requests if request.is_write or "pods" in request.path]


def test_neither_time_nor_silence_makes_a_claim_abandoned(rig):
    rig.load({"name": "gpu"})
    run = rig.batch("gpu").through("cordon_nodes")
    rig.advance(5 * HOUR)
    rig.patrol()
    rig.patrol()
    assert [reason for reason, _ in rig.alerts()] == ["BatchOverdue"]

    run.delete()
    rig.scheduler.answers = False
    rig.patrol()
    assert rig.cordoned() == {"gpu"}
    rig.scheduler.answers = True
    rig.patrol()
    rig.assert_clean()


def test_a_triggered_batch_is_carried_on_to_verification_in_any_mode(rig):
    rig.load(PAIR, workloads=[TRAIN], timing={"down": 2})
    rig.batch("gpu-0", "gpu-1").through("trigger_maintenance").delete()
    rig.configure(mode="dry_run")
    (heir,) = rig.patrol().children
    assert rig.cordoned() == {"gpu-0", "gpu-1"}

    assert heir.finish().record["summary"] == "Maintained gpu-0, gpu-1"
    assert rig.box.referee.triggers == {"gpu-0": 1, "gpu-1": 1}
    rig.assert_clean()


def test_a_run_that_wakes_after_losing_its_claim_changes_nothing(rig):
    rig.load({"name": "gpu"})
    run = rig.batch("gpu").through("drain_nodes")
    run.marked = "failed"
    rig.patrol()
    before = len(rig.writes())
    assert run.clear("trigger_maintenance").finish().state == "failed"
    assert len(rig.writes()) == before


def test_marks_that_outlive_the_ledger_are_undone_or_quarantined(rig):
    rig.load(
        PAIR, {"name": "begun"}, workloads=[TRAIN], timing={"down": NEVER}, settings={"maintenance": CLOSED}
    )
    rig.batch("gpu-0", "gpu-1", override_window=True).through("drain_nodes")
    rig.batch("begun", override_window=True).through("trigger_maintenance")
    rig.box.kube.delete(LEDGER)
    rig.patrol()
    assert "ledger lost its claim" in rig.mark("begun", "quarantine")["reason"]
    rig.assert_clean(cordoned=["begun"])


@pytest.mark.parametrize(
    ("maintenance", "caught"),
    [
        ({}, True),
        (CLOSED, False),
        (CLOSED | {"idle_nodes": "any_time"}, True),
        (CLOSED | {"idle_nodes": "any_time", "blackouts": "today"}, False),
    ],
)
def test_idle_nodes_are_caught_when_the_file_allows(rig, maintenance, caught):
    if "blackouts" in maintenance:
        days = {"from": f"{rig.now():%F}", "to": f"{rig.now() + 24 * HOUR:%F}"}
        maintenance = maintenance | {"blackouts": [days]}
    rig.load(PAIR, {"name": "idle"} | FAR, workloads=[TRAIN], settings={"maintenance": maintenance})
    rig.patrol().finish()
    assert rig.box.maintained() == ({"idle"} if caught else set())
    rig.assert_clean()


def test_a_failed_batch_is_not_tried_again_before_its_back_off_ends(rig):
    rig.load({"name": "idle"} | FAR)
    rig.box.intercept(lambda request: request.method == "PATCH", status=403)
    (first,) = rig.patrol().finish().children
    assert first.state == "failed"
    assert rig.patrol().children == []
    rig.advance(1.1 * HOUR)
    (second,) = rig.patrol().finish().children
    assert (second.state, second.run_id) == ("success", first.run_id.removesuffix("1") + "2")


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
    assert {violation.rule for violation in rig.box.referee.verdict()} == {"pods-killed", "job-failed"}
