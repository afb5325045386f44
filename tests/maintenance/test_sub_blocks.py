"""A4X and A4X Max go down a sub-block at a time, and never by label."""

import pytest

from pitstop.model.gke import PERFORM_MAINTENANCE
from pitstop.model.reasons import Code
from tests.rig.rig import sets_label
from tests.rig.scenarios import CLEAR, PROTECTED, RACK

NAMES = ("rack-0", "rack-1", "rack-2")


def is_call(request):
    return request.path.endswith("/performMaintenance")


@pytest.mark.parametrize(
    ("machine", "listed"),
    [
        ("a4x-highgpu-4g", []),
        pytest.param("a4x-maxgpu-4g-metal", [], marks=pytest.mark.soak),
        pytest.param("a4-highgpu-8g", ["a4-highgpu-8g"], marks=pytest.mark.soak),
    ],
)
def test_one_call_maintains_the_whole_drained_sub_block(rig, machine, listed):
    rack = RACK | {"machine": machine}
    no_event = rack | CLEAR | {"name": "rack-3", "count": None}
    settings = {"maintenance": {"sub_block_machine_types": listed}}
    rig.load(rack, no_event, workloads=[{"name": "train", "nodes": ["rack-3"]}], settings=settings)
    night = rig.night().finish()

    assert night.state == "success"
    assert night.record["plan"]["batches"][0]["nodes"] == [*NAMES, "rack-3"]
    assert len(list(filter(is_call, rig.writes()))) == 1
    assert not list(filter(sets_label(PERFORM_MAINTENANCE), rig.writes()))
    rig.assert_clean()


@pytest.mark.parametrize(
    ("scenario", "reason"),
    [
        ({"sub_blocks": {"rack-a": {"foreign_vms": 1}}}, "holds 4 VMs, only 3 of them ours"),
        ({"workloads": [{"name": "eval", "nodes": ["rack-1"], "annotations": PROTECTED}]}, "rack-1 cannot"),
        ({"settings": {"nodes": {"exclude": {"kubernetes.io/hostname": "rack-2"}}}}, "rack-2 cannot"),
    ],
)
def test_one_member_that_cannot_go_keeps_them_all(rig, scenario, reason):
    rig.load(RACK, **scenario)
    night = rig.night().finish()
    assert night.children == []
    assert reason in night.record["plan"]["skipped"][0]["reason"]


def test_a_sub_block_that_cannot_be_read_is_left(rig):
    rig.load(RACK)
    rig.box.intercept(lambda request: "/reservationSubBlocks/" in request.path, status=403, times=None)
    assert rig.night().finish().record["plan"]["skipped"][0]["code"] == Code.SUB_BLOCK_UNKNOWN


def test_a_member_that_is_down_counts_as_drained(rig):
    rig.load(RACK, workloads=[{"kind": "Deployment", "name": "serve", "nodes": ["rack-2"]}])
    rig.box.set_ready("rack-2", False)
    assert rig.night().finish().state == "success"
    assert rig.box.maintained() == set(NAMES)


def test_a_lost_reply_repeats_the_request_id(rig):
    rig.load(RACK)
    rig.box.intercept(is_call, status=503, forward=True)
    assert rig.batch(*NAMES).finish().state == "success"
    first, second = filter(is_call, rig.writes())
    assert first.query["requestId"] == second.query["requestId"]
    rig.assert_clean()


def test_a_refused_call_is_undone_and_names_the_permission(rig):
    rig.load(RACK)
    rig.box.intercept(is_call, status=403)
    run = rig.batch(*NAMES).finish()
    assert run.state == "failed"
    assert "compute.reservationSubBlocks.performMaintenance" in run.record["summary"]
    rig.assert_clean()
