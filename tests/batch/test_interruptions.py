"""A batch ends cleanly although its nodes vanish, its tasks die, or an API refuses it."""

import pytest

from pitstop.model.gke import PERFORM_MAINTENANCE
from pitstop.model.reasons import Code
from tests.rig.scenarios import A4X, LINGERING, PAIR, TRAIN, serve


@pytest.mark.parametrize(
    ("after", "fate"),
    [
        ("open_batch", "delete_node"),
        pytest.param("open_batch", "replace_node", marks=pytest.mark.soak),
        pytest.param("check_drainable", "delete_node", marks=pytest.mark.soak),
        pytest.param("check_drainable", "replace_node", marks=pytest.mark.soak),
        pytest.param("cordon_nodes", "delete_node", marks=pytest.mark.soak),
        pytest.param("cordon_nodes", "replace_node", marks=pytest.mark.soak),
        pytest.param("drain_nodes", "delete_node", marks=pytest.mark.soak),
        ("drain_nodes", "replace_node"),
        ("trigger_maintenance", "delete_node"),
        pytest.param("trigger_maintenance", "replace_node", marks=pytest.mark.soak),
        pytest.param("verify_health", "delete_node", marks=pytest.mark.soak),
        pytest.param("verify_health", "replace_node", marks=pytest.mark.soak),
    ],
)
def test_a_node_that_vanishes_in_any_phase_ends_in_a_final_outcome(rig, fate, after):
    rig.load(PAIR, workloads=[{"name": "train", "nodes": ["gpu-0"]}])
    run = rig.batch("gpu-0", "gpu-1").through(after)
    triggers = rig.box.referee.triggers["gpu-1"]
    getattr(rig.box, fate)("gpu-1")
    run.finish()

    (outcome,) = rig.history().outcomes
    assert {name: each.result for name, each in outcome.nodes.items()} == {
        "gpu-0": "maintained",
        "gpu-1": "gone",
    }
    assert run.state == ("failed" if triggers else "success")
    assert rig.box.referee.triggers["gpu-1"] == triggers
    assert not rig.suspended("train")
    rig.assert_clean()


def test_a_suspended_job_resumes_although_all_its_nodes_are_gone(rig):
    rig.load(PAIR, workloads=[TRAIN])
    run = rig.batch("gpu-0", "gpu-1").through("drain_nodes")
    rig.box.delete_node("gpu-0")
    rig.box.replace_node("gpu-1")
    run.finish()
    assert not rig.suspended("train")
    assert PERFORM_MAINTENANCE not in rig.node("gpu-1")["metadata"]["labels"]
    rig.assert_clean()


@pytest.mark.parametrize("when", ["before", "after"])
@pytest.mark.parametrize("machine", ["a4-highgpu-8g", A4X])
@pytest.mark.soak
def test_a_task_killed_at_every_write_carries_on_without_xcom(rig, machine, when):
    rig.load(
        PAIR | {"machine": machine, "sub_block": "rack"}, workloads=[TRAIN | {"gpus": 1}, serve("gpu-0")]
    )
    run = rig.batch("gpu-0", "gpu-1")
    struck = []

    def is_change(request):
        return request.is_write and not request.path.endswith("/events")

    def new_write(request):
        """Having died before a write, the task is let past it on its next try."""
        changes = list(filter(is_change, rig.writes()))
        if not is_change(request) or (when == "before" and struck and changes[-2] is struck[-1]):
            return False
        struck.append(request)
        return True

    died = rig.kill(new_write, when=when)

    def over():
        nonlocal died
        if died.is_set():
            run.forget()
            died = rig.kill(new_write, when=when)
        return run.state != "running"

    rig.scheduler.drive(lambda: [run], over, "the run")
    assert run.state == "success"
    assert len(struck) >= 15
    assert [reason for reason, _ in rig.alerts("Normal")].count("Triggered") == 2
    assert rig.box.referee.triggers == {"gpu-0": 1, "gpu-1": 1}
    assert rig.box.referee.interruptions == {"train": 1, "serve": 1}
    rig.patrol()  # a task that dies just as a move ends leaves its taints to the patrol
    rig.assert_clean()


@pytest.mark.parametrize("status", [401, pytest.param(403, marks=pytest.mark.soak)])
@pytest.mark.parametrize("api", ["kubernetes", "google"])
def test_a_refusal_during_a_wait_is_never_read_as_gone(rig, api, status):
    rig.load({"name": "gpu"}, timing=LINGERING)
    run = rig.batch("gpu").until_waiting("await_restart")
    rig.box.intercept(lambda r: r.api == api and r.path != "/token", status=status, times=None)
    run.poll(1)
    assert run.states["await_restart"] == "deferred"
    assert run.waits_for is Code.CANNOT_TELL

    rig.box.clear_intercepts()
    rig.end_maintenance("gpu")
    assert run.finish().record["summary"] == "Maintained gpu"
    rig.assert_clean()


def test_a_token_that_expires_during_a_wait_is_renewed(rig):
    rig.load({"name": "gpu"}, timing=LINGERING)
    run = rig.batch("gpu").until_waiting("await_restart")
    rig.box.expire_tokens()
    rig.end_maintenance("gpu")
    assert run.finish().state == "success"
    assert any(request.status == 401 for request in rig.box.requests)
    assert Code.CANNOT_TELL not in run.waiting_codes
