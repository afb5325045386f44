"""Holding, postponing, releasing and rebooting one node."""

from datetime import datetime, timedelta

import pytest

from pitstop.model.reasons import Code
from pitstop.state.audit import AuditRecord
from pitstop.state.history import Result
from pitstop.status import outcomes
from pitstop.status.outcomes import RunOutcome
from tests.rig.faults import GPU, REBOOTS_SAFELY, incident
from tests.rig.scenarios import CLEAR, DAY, HOUR, PAIR, PROTECTED, TRAIN

IN_A_WEEK = {"name": "gpu", "maintenance": {"starts_in": 7 * DAY}}


def skipped(rig):
    plan = rig.night(dry_run=True).finish().record["plan"]
    return {each["node"]: each["code"] for each in plan["skipped"]}


def until(rig, key):
    return datetime.fromisoformat(rig.annotation("gpu", key)["until"])


def test_a_hold_keeps_planned_work_off_the_node_and_its_job_until_it_is_released(rig):
    rig.load(PAIR, workloads=[TRAIN])
    assert rig.request("hold", "gpu-1", until="4h", reason="debugging").finish().ending is RunOutcome.DONE
    hold = rig.annotation("gpu-1", "hold")
    assert (hold["by"], hold["reason"]) == ("ada", "debugging")
    assert skipped(rig) == dict.fromkeys(["gpu-0", "gpu-1"], Code.ON_HOLD)
    assert rig.batch("gpu-1").finish().ending is RunOutcome.REFUSED
    assert rig.request("hold", "gpu-1", user="linus").finish().ending is RunOutcome.REFUSED

    outcomes = [rig.request("release", "gpu-1").finish().ending for _ in range(2)]
    assert (outcomes, skipped(rig)) == ([RunOutcome.DONE, RunOutcome.NOTHING_TO_DO], {})
    rig.assert_clean()


def test_a_hold_lapses_and_does_not_stop_a_last_call(rig):
    rig.load({"name": "gpu"}, {"name": "soon"})
    for name in ("gpu", "soon"):
        rig.request("hold", name, until="1h").finish()
    rig.box.schedule_maintenance("soon", 100)
    assert [run.conf["nodes"] for run in rig.patrol().children if "last_call" in run.run_id] == [["soon"]]
    rig.advance(1.1 * HOUR)
    assert "gpu" not in skipped(rig)


@pytest.mark.parametrize("where", ["annotations", "labels"])
def test_do_not_disturb_on_a_node_is_a_hold(rig, where):
    rig.load({"name": "gpu"})
    rig.box.kube.patch_node("gpu", {"metadata": {where: PROTECTED}})
    assert skipped(rig) == {"gpu": Code.ON_HOLD}


@pytest.mark.parametrize(("action", "code"), [("hold", Code.ON_HOLD), ("postpone", Code.POSTPONED)])
def test_a_batch_that_is_queued_already_stands_down(rig, action, code):
    rig.load(PAIR | {"maintenance": {"starts_in": 2.9 * DAY}}, workloads=[TRAIN])
    (run,) = rig.planned()
    rig.request(action, "gpu-0").finish()
    assert (run.finish().ending, run.code("check_drainable")) == (RunOutcome.STOOD_DOWN, code)
    assert (rig.box.maintained(), rig.box.referee.interruptions) == (set(), {})
    rig.assert_clean()


def test_do_not_disturb_on_a_node_that_is_drained_already_stops_the_trigger(rig):
    rig.load(IN_A_WEEK)
    run = rig.batch("gpu").through("drain_nodes")
    rig.box.kube.patch_node("gpu", {"metadata": {"annotations": {"pitstop/do-not-disturb": "true"}}})
    assert (run.finish().ending, rig.box.referee.triggers) == (RunOutcome.STOOD_DOWN, {})
    rig.assert_clean()


@pytest.mark.parametrize("asked", ["60d", None])
def test_a_postponement_ends_with_the_last_window_before_the_deadline(rig, asked):
    rig.load(IN_A_WEEK)
    rig.request("postpone", "gpu", until=asked).finish()
    deadline = rig.now() + timedelta(days=7)
    assert deadline - timedelta(days=1) < until(rig, "postponed") < deadline
    assert (skipped(rig), rig.patrol().children) == ({"gpu": Code.POSTPONED}, [])
    rig.advance(until(rig, "postponed") - rig.now() + timedelta(minutes=1))
    assert skipped(rig) == {}


def test_a_postponement_gives_way_to_a_deadline_that_comes_closer(rig):
    rig.load(IN_A_WEEK)
    rig.request("postpone", "gpu").finish()
    rig.box.schedule_maintenance("gpu", 6 * 3600)
    assert skipped(rig) == {}
    assert rig.request("postpone", "gpu").finish().code("open_request") == Code.LAST_WINDOW


@pytest.mark.parametrize(
    "form",
    [
        {"until": "soon"},
        {"until": "31d"},
        {"until": "2020-01-01"},
        {"node": "gpv"},
        {"user": "mallory"},
        {"action": "reboot"},  # on a version where that is unsafe
        {"action": "release", "until": "1h"},
    ],
)
def test_a_wrong_request_is_refused_and_changes_nothing(rig, form):
    rig.load(IN_A_WEEK, settings={"operators": ["ada"]})
    run = rig.request(**{"action": "hold", "node": "gpu"} | form).finish()
    assert (run.state, run.ending, rig.writes()) == ("failed", RunOutcome.REFUSED, [])


@pytest.mark.parametrize(
    ("answer", "ending"), [("Reject", RunOutcome.REJECTED), ("Approve", RunOutcome.DONE)]
)
def test_in_approve_it_is_approved_first(rig, answer, ending):
    rig.load(IN_A_WEEK, settings={"mode": "approve"})
    run = rig.request("hold", "gpu").until_waiting("request_approval")
    assert rig.annotation("gpu", "hold") is None
    assert run.answer(answer).finish().ending is ending
    assert bool(rig.annotation("gpu", "hold")) == (ending is RunOutcome.DONE)


def test_marking_its_approval_successful_approves_nothing(rig):
    rig.load(IN_A_WEEK, settings={"mode": "approve"})
    rig.request("hold", "gpu").until_waiting("request_approval").mark_success("request_approval").finish()
    assert rig.annotation("gpu", "hold") is None


def test_a_reboot_stops_the_job_once_and_does_not_count_against_the_host(rig):
    rig.load(PAIR | CLEAR, workloads=[TRAIN], version=REBOOTS_SAFELY)
    run = rig.request("reboot", "gpu-0").through("start_reboot")
    rig.advance(timedelta(minutes=2))  # it has only just booted
    run.finish()
    rig.await_pods("train", 2)
    (outcome,) = rig.history().outcomes
    assert (outcome.named(Result.REBOOTED), rig.box.referee.interruptions) == (["gpu-0"], {"train": 1})
    assert outcomes.of_run(AuditRecord(**run.record)).heading != RunOutcome.DONE  # which its own run will say
    assert (rig.fault_history().treatments, rig.fault_history().incidents) == ({}, {})
    rig.assert_clean()


def test_a_reboot_returns_a_node_that_was_left_to_a_person(rig):
    rig.load(GPU, version=REBOOTS_SAFELY)
    incident(rig, xid=9999, cured_by="reboot").finish()
    run = rig.request("reboot", "gpu").through("start_reboot")
    rig.advance(timedelta(minutes=2))
    assert {each.state for each in run.finish().family} == {"success"}
    rig.assert_clean()
