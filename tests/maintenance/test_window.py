"""Nothing starts once the window has closed."""

import pytest

from pitstop.model.reasons import Code
from tests.rig.scenarios import HOUR, PAIR, TRAIN


@pytest.mark.parametrize("after", ["open_batch", "claim_budget", "cordon_nodes", "drain_nodes"])
def test_a_batch_task_that_runs_after_the_window_starts_nothing(rig, after):
    rig.load(PAIR, workloads=[TRAIN])
    (run,) = rig.planned()
    run.through(after)
    rig.advance(12 * HOUR)
    run.finish()

    assert run.state == "success"
    assert run.record["batches"][0]["status"] == "stood_down"
    assert not rig.box.referee.triggers
    assert rig.box.referee.interruptions["train"] == (after == "drain_nodes")
    rig.assert_clean()


@pytest.mark.parametrize("hours_late", [12, 24])
def test_a_late_night_does_not_slip_into_the_next_window(rig, hours_late):
    rig.load({"name": "gpu"})
    night = rig.night().through("await_window")
    rig.advance(hours_late * HOUR)
    assert night.finish().state == "success"
    assert night.code("queue_batches") == Code.WINDOW_CLOSED
    assert rig.writes() == []
