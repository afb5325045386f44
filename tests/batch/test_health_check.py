"""The health check that every flow can run before it gives a node back."""

from pitstop.model.reasons import Code
from tests.rig.faults import (
    HEALTH_CHECK,
    install_health_check,
)
from tests.rig.scenarios import HOUR, NEVER, PAIR


def checks(rig):
    return rig.box.kube.list("/apis/batch/v1/namespaces/pitstop/jobs")


def test_the_health_check_keeps_back_a_node_that_only_looks_well(rig):
    rig.load(PAIR, settings=HEALTH_CHECK)
    install_health_check(rig)
    rig.box.inject_fault("gpu-1", cured_by="report")
    run = rig.batch("gpu-0", "gpu-1").finish()
    assert run.tasks("failed") == ["verify_health", "record_outcome"]
    assert sorted(job["spec"]["template"]["spec"]["nodeName"] for job in checks(rig)) == ["gpu-0", "gpu-1"]
    assert rig.annotation("gpu-1", "quarantine")["code"] == Code.UNFIT
    assert rig.recover("return_to_service", "gpu-1").finish().tasks("failed") == [
        "verify_health",
        "record_outcome",
    ]
    rig.assert_clean(cordoned=["gpu-1"])

    assert "passed its health check" in rig.report("gpu-1").finish().note("verify_health")
    assert len(checks(rig)) == 4
    rig.assert_clean()


def test_a_health_check_that_never_ends_is_no_evidence(rig):
    rig.load({"name": "gpu"}, settings=HEALTH_CHECK, timing={"health_check": NEVER})
    install_health_check(rig)
    run = rig.batch("gpu").until_waiting("verify_health")
    rig.advance(HOUR)
    assert (run.finish().state, rig.cordoned()) == ("failed", {"gpu"})


def test_nodes_that_stop_waiting_for_a_straggler_are_checked_first(rig):
    rig.load({"name": "quick"}, {"name": "slow", "comes_back": "never"}, settings=HEALTH_CHECK)
    install_health_check(rig)
    run = rig.batch("quick", "slow").until_waiting("await_restart")
    rig.advance(5 * HOUR)
    rig.scheduler.drive(lambda: [run], lambda: rig.cordoned() == {"slow"}, "the release")
    assert len(checks(rig)) == 1


def test_a_missing_health_check_stops_maintenance_before_any_cordon(rig):
    rig.load({"name": "gpu"}, settings=HEALTH_CHECK)
    assert rig.batch("gpu").finish().code("check_drainable") == Code.NOT_FOUND
    assert rig.box.maintained() == set()
    rig.assert_clean()
