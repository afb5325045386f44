"""A reservation's unused hosts are maintained ahead of need."""

import pytest

from tests.rig.scenarios import FAR

ON = {"maintenance": {"unused_hosts": True}}
TRAIN = {"name": "train", "nodes": ["gpu"]}


def load(rig, settings, due=2):
    reservations = {"gpu-reservation": {"unused_hosts_due": due}}
    rig.load({"name": "gpu"} | FAR, workloads=[TRAIN], reservations=reservations, settings=settings)


def test_they_go_once_and_no_vm_goes_with_them(rig):
    load(rig, ON)
    rig.box.intercept(lambda request: request.path.endswith("/performMaintenance"), status=504, forward=True)
    assert [rig.night().finish().state for _ in range(2)] == ["success"] * 2
    assert (rig.box.cloud.unused_maintained, rig.box.maintained()) == ({"gpu-reservation": 1}, set())
    rig.assert_clean()


@pytest.mark.parametrize(("settings", "due"), [({}, 2), (ON, 0), (ON | {"mode": "dry_run"}, 2)])
def test_nothing_is_called_unasked_or_for_nothing(rig, settings, due):
    load(rig, settings, due)
    assert (rig.night().finish().state, rig.box.cloud.unused_maintained) == ("success", {})


def test_they_are_left_while_a_vm_of_ours_may_need_one(rig):
    load(rig, ON)
    rig.box.inject_fault("gpu", down="host_error")
    assert (rig.night().finish().state, rig.box.cloud.unused_maintained) == ("success", {})
