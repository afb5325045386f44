"""Other people's cordons and taints, and what comes between the drain and the trigger."""

import pytest

from pitstop.model.gke import PERFORM_MAINTENANCE
from pitstop.model.reasons import Code
from tests.rig.rig import is_node_patch, sets_label
from tests.rig.scenarios import A4X, PAIR


def test_a_persons_cordon_and_taint_remain(rig):
    rig.load({"name": "gpu", "cordoned": True, "taints": [{"key": "example.com/debugging"}]})
    assert rig.batch("gpu").finish().state == "success"
    assert rig.box.maintained() == {"gpu"}
    assert "example.com/debugging" in rig.taints("gpu")
    rig.assert_clean(cordoned=["gpu"])


def test_a_cordon_that_a_person_renews_in_mid_batch_remains(rig):
    rig.load({"name": "gpu"})
    run = rig.batch("gpu").through("verify_health")
    rig.box.kube.patch_node("gpu", {"spec": {"unschedulable": None}})
    rig.box.kube.patch_node("gpu", {"spec": {"unschedulable": True}})
    assert run.finish().state == "success"
    assert rig.cordoned() == {"gpu"}


@pytest.mark.parametrize("machine", ["a4-highgpu-8g", A4X])
@pytest.mark.parametrize("cordoned_again", [False, True])
def test_an_uncordon_after_the_drain_ends_the_run(rig, machine, cordoned_again):
    rig.load(PAIR | {"machine": machine, "sub_block": "rack"})
    run = rig.batch("gpu-0", "gpu-1").through("drain_nodes")
    rig.box.kube.patch_node("gpu-1", {"spec": {"unschedulable": None}})
    rig.box.add_workload({"name": "late", "nodes": ["gpu-1"]})
    if cordoned_again:
        rig.box.kube.patch_node("gpu-1", {"spec": {"unschedulable": True}})
    run.finish()

    assert run.tasks("failed") == ["trigger_maintenance", "record_outcome"]
    assert not rig.box.referee.triggers
    assert len(rig.pods("late")) == 1
    rig.assert_clean(cordoned=["gpu-1"] if cordoned_again else [])


def test_an_uncordon_between_the_last_read_and_the_label_ends_the_run(rig):
    rig.load({"name": "gpu"})

    def uncordon(_):
        rig.box.kube.patch_node("gpu", {"spec": {"unschedulable": None}})

    rig.box.intercept(sets_label(PERFORM_MAINTENANCE), before=uncordon)
    assert rig.batch("gpu").finish().state == "failed"
    assert not rig.box.referee.triggers
    rig.assert_clean()


def test_a_pod_that_slips_in_after_the_drain_ends_the_run(rig):
    rig.load({"name": "gpu"})
    run = rig.batch("gpu").through("drain_nodes")
    spec = {"nodeName": "gpu", "containers": [{"name": "main", "image": "none"}]}
    rig.box.kube.create("/api/v1/namespaces/default/pods", {"metadata": {"name": "late"}, "spec": spec})
    assert Code.NOT_DRAINED in run.finish().codes
    assert "default/late" in run.record["summary"]
    rig.box.kube.delete("/api/v1/namespaces/default/pods", gracePeriodSeconds=0)
    rig.assert_clean()


def test_a_taint_added_between_our_read_and_our_write_survives(rig):
    rig.load({"name": "gpu"})
    added = []

    def taint(_):
        added.append(f"example.com/{len(added)}")
        taints = [
            *rig.node("gpu")["spec"].get("taints", ()),
            {"key": added[-1], "effect": "PreferNoSchedule"},
        ]
        rig.box.kube.patch_node("gpu", {"spec": {"taints": taints}})

    def first_try(request):
        earlier = [each for each in rig.writes() if is_node_patch(each) and each is not request]
        return is_node_patch(request) and (not earlier or earlier[-1].status == 200)

    rig.box.intercept(first_try, before=taint, times=None)
    assert rig.batch("gpu").finish().state == "success"
    assert len(added) == 3  # cordon, trigger, release
    assert rig.taints("gpu") >= set(added)
    rig.assert_clean()
