"""When a node counts as back from its maintenance."""

import time

import pytest

from pitstop.model.gke import PERFORM_MAINTENANCE
from pitstop.model.reasons import Code
from pitstop_sandbox import wait_for
from tests.rig.scenarios import HOUR, NEVER


@pytest.mark.parametrize(
    ("comes_back", "complaint"),
    [
        ("ready_throughout", None),
        ("old_boot_id", "has not restarted"),
        ("missing_gpu", "7 of 8 GPUs"),
        ("not_ready", "not Ready"),
        ("never", "REPAIRING"),
    ],
)
def test_only_a_new_boot_with_every_gpu_is_complete(rig, comes_back, complaint):
    rig.load({"name": "gpu", "comes_back": comes_back}, workloads=[{"name": "train", "nodes": ["gpu"]}])
    run = rig.batch("gpu").through("resume_jobs_that_fit")
    if complaint:
        wait_for(lambda: comes_back == "never" or rig.box.maintained())
        wait_for(lambda: run.poll() and complaint in "".join(run.notes[-1:]), 30, complaint)
        rig.advance(9 * HOUR)
    run.finish()

    assert run.state == ("failed" if complaint else "success")
    assert not rig.suspended("train")
    rig.assert_clean(cordoned=["gpu"] if complaint else [])
    if complaint:
        assert complaint in rig.annotation("gpu", "quarantine")["reason"]
        assert [reason for reason, _ in rig.alerts()] == ["NodeQuarantined"]


def test_a_restarted_vm_whose_node_shows_the_old_boot_id_is_not_back(rig):
    rig.load({"name": "gpu", "comes_back": "old_boot_id"})
    run = rig.batch("gpu").through("resume_jobs_that_fit")
    wait_for(rig.box.maintained)
    rig.box.cloud.vm("gpu").started_at = rig.now().timestamp()
    run.through("await_restart").until_waiting("verify_health")
    rig.advance(9 * HOUR)
    assert run.finish().state == "failed"
    assert rig.annotation("gpu", "quarantine")["code"] == Code.NOT_RESTARTED


def test_a_node_that_is_still_ready_after_the_trigger_is_not_taken_for_done(rig):
    rig.load({"name": "gpu"}, timing={"shutdown": NEVER})
    run = rig.batch("gpu").until_waiting("await_restart")
    wait_for(lambda: PERFORM_MAINTENANCE not in rig.node("gpu")["metadata"]["labels"])
    assert run.poll().states["await_restart"] == "deferred"
    assert rig.cordoned() == {"gpu"}


@pytest.mark.parametrize("wait_for_ongoing", [True, False])
def test_a_lingering_ongoing_holds_the_node_unless_told_otherwise(rig, wait_for_ongoing):
    settings = {"maintenance": {"wait_for_ongoing": wait_for_ongoing}}
    rig.load({"name": "gpu"}, timing={"ongoing_lingers": NEVER}, settings=settings)
    run = rig.batch("gpu").through("trigger_maintenance")
    wait_for(rig.box.maintained)
    wait_for(lambda: run.poll().state == "success" or "second shutdown" in "".join(run.notes))
    assert rig.cordoned() == ({"gpu"} if wait_for_ongoing else set())


def is_log_query(request):
    return request.path.endswith("entries:list")


def test_a_logged_xid_keeps_its_node_out_however_long_the_batch_and_whatever_becomes_of_logging(rig):
    rig.load({"name": "gpu"})
    run = rig.batch("gpu").through("await_restart")
    rig.box.inject_fault("gpu", xid=95, shows_in=["log"])
    rig.box.intercept(is_log_query, status=503, times=None)
    run.until_waiting("verify_health")
    rig.box.clear_intercepts()
    rig.advance(2 * HOUR)
    run.through("verify_health")
    rig.box.intercept(is_log_query, status=403, times=None)
    assert "Xid 95" in run.finish().record["summary"]
    rig.assert_clean(cordoned=["gpu"])


def test_an_xid_event_keeps_its_node_out_without_any_log(rig):
    rig.load({"name": "gpu"})
    run = rig.batch("gpu").through("await_restart")
    time.sleep(1)  # an Event's time is in whole seconds, and must come after the trigger's
    rig.box.inject_fault("gpu", xid=95, shows_in=["event"])
    rig.box.intercept(is_log_query, status=503, times=None)
    assert run.finish().code("verify_health") == Code.UNFIT
    rig.assert_clean(cordoned=["gpu"])
