"""Promise 1: nothing happens that the mode, or a person, has not allowed."""

import json
from functools import reduce

import pytest

from pitstop.model.reasons import Code
from pitstop.state.history import MAX_NOTICES, History
from tests.patrol.test_watch import context
from tests.rig.cluster_files import window
from tests.rig.scenarios import FAR, HOUR, PAIR, TRAIN, serve

APPROVE = {"mode": "approve"}


def test_dry_run_plans_with_the_read_only_role_and_starts_nothing(rig, monkeypatch):
    monkeypatch.setenv("AIRFLOW_CONN_READER", json.dumps(rig.box.kubernetes_connection(read_only=True)))
    soon = {"name": "soon", "maintenance": {"starts_in": 100}}
    settings = {"mode": "dry_run", "connections": {"kubernetes": "reader"}}
    rig.load(PAIR, {"name": "idle"} | FAR, soon, workloads=[TRAIN, serve("soon")], settings=settings)
    rig.box.referee.read_only = True
    night, batch, patrol = rig.night().finish(), rig.batch("gpu-0", "gpu-1").finish(), rig.patrol()

    assert [run.state for run in (night, batch, patrol)] == ["success"] * 3
    assert night.children == patrol.children == []
    assert "Job/ml/train" in json.dumps(night.record["plan"]["batches"])
    assert Code.DRY_RUN in batch.codes
    assert "gpu-0, gpu-1" in batch.record["summary"]
    assert "dry run, so left: soon (last call" in patrol.record["summary"]
    assert rig.writes() == []


def test_the_forms_dry_run_is_on_by_default_and_beats_auto(rig):
    rig.load(PAIR)
    night = rig.scheduler.start("gke_nightly_maintenance__sandbox").finish()
    batch = rig.scheduler.start(
        "gke_host_maintenance", cluster="sandbox", nodes=["gpu-0"], reason="x"
    ).finish()
    assert Code.DRY_RUN in night.codes
    assert Code.DRY_RUN in batch.codes
    assert rig.writes() == []


def test_a_scheduled_night_ignores_the_forms_defaults(rig):
    rig.load(PAIR)
    night = rig.scheduler.start("gke_nightly_maintenance__sandbox", scheduled=True, due_at=rig.now() - HOUR)
    assert night.finish().record["summary"] == "Maintained 2 of 2 nodes in 1 batch; 0 left alone"


def test_one_approval_ahead_of_the_window_covers_the_night(rig):
    rig.load(PAIR, {"name": "idle"} | FAR, workloads=[TRAIN], settings=APPROVE)
    rig.configure(maintenance={"windows": window(opens_in=6)})
    night = rig.scheduler.start("gke_nightly_maintenance__sandbox", scheduled=True)
    night.until_waiting("request_approval")
    assert all(name in night.question.body for name in ("`gpu-0`", "`gpu-1`", "`idle`", "`Job/ml/train`"))
    assert 17 * HOUR < night.question.timeout <= 18 * HOUR  # until the window closes

    night.answer("Approve").until_waiting("await_window")
    assert (rig.cordoned(), rig.ledger().claims) == (set(), {})
    rig.advance(6 * HOUR)
    night.finish()

    assert rig.box.maintained() == {"gpu-0", "gpu-1", "idle"}
    assert [run.states["request_approval"] for run in night.children] == ["skipped"] * 2
    assert [batch["claim"]["decision"]["by"] for batch in night.record["batches"]] == ["grace"] * 2
    rig.assert_clean()


@pytest.mark.parametrize(("user", "said"), [("grace", "Rejected by grace"), (None, "Nobody answered")])
@pytest.mark.parametrize("dag", ["night", "batch"])
def test_a_no_or_no_answer_changes_nothing(rig, dag, user, said):
    rig.load({"name": "gpu"}, settings=APPROVE)
    run = (rig.night() if dag == "night" else rig.batch("gpu")).until_waiting("request_approval")
    assert rig.ledger().live == []
    run.answer("Reject", user).finish()

    assert run.state == "success"
    assert said.lower() in run.record["summary"].lower()
    assert not [request for request in rig.writes() if "configmaps" not in request.path]
    rig.assert_clean()


@pytest.mark.parametrize("dag", ["night", "batch"])
def test_marking_the_approval_successful_is_not_an_approval(rig, dag):
    rig.load({"name": "gpu"}, settings=APPROVE)
    run = (rig.night() if dag == "night" else rig.batch("gpu")).until_waiting("request_approval")
    run.states["request_approval"] = "success"
    if dag == "night":
        (child,) = run.through("start_batches").children
        child.until_waiting("request_approval")
    else:
        assert Code.NOT_APPROVED in run.finish().codes
    assert not rig.cordoned()


@pytest.mark.parametrize("dag", ["night", "batch"])
def test_an_approval_is_void_once_a_workload_is_added(rig, dag):
    rig.load(PAIR, workloads=[TRAIN | {"gpus": 1}], settings=APPROVE)
    run = (rig.night() if dag == "night" else rig.batch("gpu-0", "gpu-1")).until_waiting("request_approval")
    rig.box.add_workload(serve("gpu-1"))
    run.answer("Approve").finish()

    assert all(each in json.dumps(run.record) for each in (Code.APPROVAL_VOID, "Deployment/ml/serve"))
    assert not rig.box.referee.interruptions
    rig.assert_clean()


def test_a_node_that_falls_due_after_the_approval_is_left(rig):
    rig.load({"name": "old"}, {"name": "new", "maintenance": None}, settings=APPROVE)
    night = rig.night().until_waiting("request_approval")
    rig.box.schedule_maintenance("new", 86400)
    night.answer("Approve").finish()
    assert rig.box.maintained() == {"old"}
    assert [(each["node"], each["code"]) for each in night.record["plan"]["skipped"]] == [
        ("new", Code.APPROVAL_VOID)
    ]


def test_a_quiet_night_asks_nobody(rig):
    rig.load({"name": "gpu", "maintenance": None}, settings=APPROVE)
    night = rig.night().finish()
    assert (night.state, night.question) == ("success", None)


def test_a_form_cannot_pose_as_a_planned_batch(rig):
    rig.load({"name": "gpu"}, settings=APPROVE)
    run = rig.batch("gpu", planned_by="gke_nightly_maintenance__sandbox/x").finish()
    assert run.states["open_batch"] == "skipped"
    assert rig.writes() == []


@pytest.mark.parametrize("after", ["open_batch", "cordon_nodes", "drain_nodes", "trigger_maintenance"])
def test_switching_to_dry_run_undoes_a_batch_unless_it_has_triggered(rig, after):
    rig.load(PAIR, workloads=[TRAIN])
    run = rig.batch("gpu-0", "gpu-1").through(after)
    rig.configure(mode="dry_run")
    assert run.finish().state == "success"
    assert bool(rig.box.maintained()) == (after == "trigger_maintenance")
    rig.assert_clean()


def test_a_broken_file_starts_nothing_new_and_lets_a_drain_finish(rig):
    rig.load(PAIR, {"name": "idle"} | FAR, workloads=[TRAIN])
    first, second = rig.planned()
    first.through("cordon_nodes")
    second.through("open_batch")
    rig.file.write_text("name: [")

    assert first.finish().record["summary"] == "Maintained gpu-0, gpu-1"
    assert Code.FILE_UNUSABLE in second.finish().codes
    rig.assert_clean()


def test_outside_the_window_a_batch_needs_a_recorded_override(rig):
    rig.load({"name": "gpu"}, settings={"maintenance": {"windows": window(opens_in=3)}})
    refused = rig.batch("gpu").finish()
    assert refused.state == "failed"
    assert "override_window" in refused.note("open_batch")
    assert rig.night(override_window=True).finish().state == "failed"  # it gave no reason
    assert rig.writes() == []

    record = rig.batch("gpu", override_window=True, reason="ticket 41").finish().record
    origin = record["batches"][0]["claim"]["origin"]
    assert (origin["user"], origin["reason"], origin["window_overridden"]) == ("ada", "ticket 41", True)
    assert rig.box.maintained() == {"gpu"}


def test_a_batch_that_ties_in_unnamed_nodes_asks_first(rig):
    rig.load(PAIR, workloads=[TRAIN])
    run = rig.batch("gpu-0", reason="*{{ 7*7 }}* <b>x</b>").until_waiting("request_approval")
    assert "`gpu-1`" in run.question.body
    assert r"\*\{\{ 7\*7 \}\}\* \<b\>x\<\/b\>" in run.question.body
    assert run.answer("Approve").finish().record["summary"] == "Maintained gpu-0, gpu-1"


def test_names_may_be_pasted_and_a_wrong_one_gets_a_suggestion(rig):
    rig.load(PAIR)
    assert "gpu-1" in rig.batch("gpu-0", "gpu1").finish().note("open_batch")
    assert rig.writes() == []
    assert (
        rig.batch("node/gpu-0, gpu-1 ", "", "gpu-0").finish().record["summary"] == "Maintained gpu-0, gpu-1"
    )


def test_a_question_is_never_asked_again_about_other_work(rig):
    """Airflow would go on showing the first."""
    rig.load({"name": "gpu"}, {"name": "late", "maintenance": None}, settings={"mode": "approve"})
    run = rig.night().until_waiting("request_approval")
    rig.box.schedule_maintenance("late", 86400)
    run.clear("plan_night").finish()
    assert (run.state, run.code("request_approval")) == ("failed", Code.APPROVAL_VOID)


def test_no_number_of_alerts_makes_a_run_forget_what_it_asked(rig):
    rig.load({"name": "gpu"}, {"name": "late", "maintenance": None}, settings=APPROVE)
    run = rig.night().until_waiting("request_approval")
    run.clear("request_approval").until_waiting("request_approval")  # the same work may be asked for again
    alerts = [f"alert:{number}" for number in range(MAX_NOTICES)]
    context(rig).history.update(lambda history: reduce(History.noting, alerts, history))
    rig.box.schedule_maintenance("late", 86400)
    assert (run.clear("plan_night").finish().state, run.code("request_approval")) == (
        "failed",
        Code.APPROVAL_VOID,
    )


def test_a_cleared_run_does_not_ask_where_airflow_may_have_forgotten_its_question(rig, monkeypatch):
    monkeypatch.setenv("AIRFLOW__STATE_STORE__CLEAR_ON_SUCCESS", "True")
    rig.load({"name": "gpu"}, {"name": "late", "maintenance": None}, settings=APPROVE)
    run = rig.night().until_waiting("request_approval").answer("Reject")
    rig.box.schedule_maintenance("late", 86400)
    run.clear("plan_night").through("request_approval")
    assert run.code("request_approval") == Code.APPROVAL_VOID


def test_an_approval_covers_the_plan_that_was_shown_although_the_night_is_planned_again(rig):
    rig.load({"name": "gpu"}, {"name": "late", "maintenance": None}, settings={"mode": "approve"})
    run = rig.night().until_waiting("request_approval").answer("Approve")
    rig.box.schedule_maintenance("late", 86400)
    run.clear("plan_night", downstream=False).finish()
    assert rig.box.maintained() == {"gpu"}


def test_clearing_the_approval_of_a_batch_under_way_leaves_its_record_alone(rig):
    rig.load({"name": "gpu"}, settings={"mode": "approve"})
    run = rig.batch("gpu").until_waiting("request_approval").answer("Approve").through("trigger_maintenance")
    run.clear("request_approval", downstream=False).until_waiting("request_approval").answer("Reject", None)
    assert [(claim.approved, claim.ending) for claim in rig.ledger().live] == [(True, None)]
