"""The breaker, which stops a storm of faults from emptying the cluster."""

from datetime import timedelta

import pytest

from pitstop.model.reasons import Code
from tests.rig.faults import (
    GPU,
    incident,
    reasons,
)
from tests.rig.scenarios import HOUR


def test_a_storm_trips_the_breaker_which_latches_until_a_person_resets_it(rig):
    rig.load(GPU | {"count": 10})
    for number in range(8):
        rig.box.inject_fault(f"gpu-{number}", xid=119)
    assert (rig.patrol().children, rig.patrol().children) == ([], [])
    rig.advance(24 * HOUR)
    assert (rig.patrol().children, rig.cordoned(), reasons(rig)) == ([], set(), ["BreakerTripped"])
    assert "breaker" in rig.report("gpu-0").finish().note("open_report")

    assert rig.recover("reset_breaker", dry_run=True).finish().code("reset_breaker") == Code.DRY_RUN
    reset = rig.recover("reset_breaker", reason="The driver was rolled back").finish()
    reset.assert_path(["open_recovery", "reset_breaker", "release_node", "record_outcome"])
    assert rig.patrol().children == []
    incident(rig, "gpu-9", xid=79)
    assert rig.cordoned() == {"gpu-9"}


@pytest.mark.parametrize("gap", [timedelta(), 2 * HOUR], ids=["too fast", "too many"])
@pytest.mark.soak
def test_a_storm_that_builds_slowly_is_capped_as_well(rig, gap):
    rig.load(GPU | {"count": 5}, settings={"faults": {"breaker": {"max_out": 3 if gap else 5}}})
    for number in range(5):
        rig.box.inject_fault(f"gpu-{number}", xid=48)
        rig.patrol().finish()
        rig.advance(gap)
    assert (len(rig.cordoned()), reasons(rig).count("BreakerTripped")) == (3, 1)


def test_a_fault_that_is_logged_while_the_breaker_is_tripped_is_taken_up_after_the_reset(rig):
    rig.load(GPU | {"count": 2}, settings={"faults": {"breaker": {"max_new": 1}}})
    rig.box.inject_fault("gpu-0", xid=95)
    rig.box.inject_fault("gpu-1", lost_gpus=1)
    rig.patrol()
    rig.box.inject_fault("gpu-1")
    rig.advance(8 * HOUR)
    rig.recover("reset_breaker").finish()
    assert [run.conf["node"] for run in rig.patrol().children] == ["gpu-0"]
