"""The rules for TPU slices, Slurm and single pools are broken on purpose."""

import pytest

from pitstop_sandbox import wait_for
from tests.rig.scenarios import TPU
from tests.sandbox.actor import NEVER, await_maintenance, broken, load
from tests.sandbox.test_referee import gke


def test_one_host_of_a_slice_is_triggered_while_another_serves(box):
    actor = load(box, TPU, timing={"shutdown": NEVER})
    actor.cordon("tpu-0")
    actor.trigger("tpu-0")
    assert broken(box) == {(2, "not-cordoned")}


def test_a_label_that_a_single_host_tpu_ignores(box):
    actor = load(box, {"name": "a", "machine": "ct6e-standard-4t", "tpu_topology": "2x2"})
    actor.cordon("a")
    actor.trigger("a")
    assert broken(box) == {(2, "label-ignored")}


def test_a_slice_that_is_released_in_part(box):
    actor = load(box, TPU)
    actor.cordon("tpu-0", "tpu-1")
    actor.trigger("tpu-0")
    await_maintenance(box, "tpu-0", "tpu-1")
    actor.cordon("tpu-0")  # GKE has recreated it
    box.inject_fault("tpu-1", lost_gpus=1)
    actor.uncordon("tpu-0")
    assert broken(box) == {(7, "slice-in-part")}


def test_a_slurm_node_that_is_evicted_undrained(box):
    load(box, {"name": "a"}, workloads=[{"kind": "NodeSet", "name": "slurmd", "nodes": ["a"]}]).evict("a")
    assert broken(box) == {(3, "slurm-not-drained")}


def test_an_eviction_below_the_floor(box):
    chat = {"kind": "Deployment", "name": "chat", "nodes": ["n-0", "n-1"], "min_ready": 1}
    actor = load(box, {"name": "n", "count": 2}, workloads=[chat])
    actor.cordon("n-0", "n-1")
    actor.evict("n-0")
    assert broken(box) == set()
    actor.evict("n-1")
    assert broken(box) == {(3, "below-floor")}


def test_a_pools_own_budget(box):
    actor = load(box, {"name": "n", "count": 2}, {"name": "other", "pool": "b"}, pools={"gpu": {"budget": 1}})
    actor.cordon("n-0", "other")
    assert broken(box) == set()
    actor.cordon("n-1")
    assert broken(box) == {(4, "over-budget")}


@pytest.mark.parametrize(("theirs", "fouls"), [(True, {(5, "foreign-exclusion")}), (False, set())])
def test_a_pools_exclusion_is_switched_off(box, theirs, fouls):
    actor = load(box, {"name": "a"}, pools={"gpu": {"excluded": theirs}})
    for on in [False] if theirs else [True, False]:
        body = {"maintenancePolicy": {"exclusionUntilEndOfSupport": {"enabled": on}}}
        assert gke(actor, "PUT", "/nodePools/gpu", body) == 200
        wait_for(lambda on=on: bool(box.cloud.excluded_pools) == on, 30, "GKE's operation")
    assert broken(box) == fouls
