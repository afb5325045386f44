"""`pitstop pause`, the stop switch."""

import json

from pitstop.model.gke import PERFORM_MAINTENANCE
from pitstop.model.reasons import Code
from tests.rig.cluster_files import window
from tests.rig.commands import pitstop
from tests.rig.faults import GPU, reasons
from tests.rig.rig import sets_label
from tests.rig.scenarios import HOUR, NEVER, PAIR, TRAIN
from tests.rig.upgrades import MINOR, OLD, scopes


def audit(*filters):
    return json.loads(pitstop("audit", "--format", "json", *filters).stdout)


def test_while_paused_nothing_new_is_disrupted_and_work_under_way_ends_safely(rig):
    soon = {"name": "soon", "maintenance": {"starts_in": 100, "can_reschedule": False}}
    rig.load(
        PAIR,
        {"name": "begun"},
        {"name": "queued"},
        soon,
        GPU | {"name": "bad"},
        workloads=[TRAIN],
        offered=[MINOR],
    )
    drained, begun = (
        rig.batch("gpu-0", "gpu-1").through("drain_nodes"),
        rig.batch("begun").through("trigger_maintenance"),
    )
    queued = rig.batch("queued").through("open_batch")
    assert pitstop("pause", "--config", rig.file, "--reason", "an outage", "--by", "ada").exit_code == 0
    rig.box.inject_fault("bad", xid=79)

    assert [run.finish().state for run in (drained, begun, queued)] == ["success"] * 3
    assert Code.PAUSED in drained.codes
    assert "an outage" in drained.record["summary"]
    assert (rig.night().finish().children, rig.patrol().children, rig.box.maintained()) == ([], [], {"begun"})
    assert sorted(reasons(rig)) == ["FaultLeftAlone", "LastCallBlocked"]
    assert "paused" in rig.upgrade().finish().note("open_upgrade")
    rig.gate().finish()
    assert list(scopes(rig)) == ["pitstop-standing"]  # exclusions protect, so they go on
    assert "an outage" in pitstop("status", "--config", rig.file).stdout
    rig.assert_clean()

    assert "resumed" in pitstop("resume", "--config", rig.file, "--by", "grace").stdout
    assert rig.patrol().children
    assert [row["action"] for row in audit("--user", "grace")] == ["pitstop resume"]


def test_a_pause_can_expire_and_a_wrong_one_changes_nothing(rig):
    rig.load(PAIR)
    for wrong in (
        ["--reason", " "],
        ["--reason", "x", "--until", "soon"],
        ["--reason", "x", "--until", "2020-01-01"],
    ):
        assert pitstop("pause", "--config", rig.file, *wrong).exit_code == 2
    assert rig.writes() == []
    pitstop("pause", "--config", rig.file, "--reason", "x", "--until", "1h")
    assert rig.planned() == []
    rig.advance(HOUR)
    assert rig.planned()


def pause(rig, *more):
    assert pitstop("pause", "--config", rig.file, "--reason", "x", *more).exit_code == 0


def test_a_pause_ends_a_drain_that_waits(rig):
    rig.load(PAIR, workloads=[TRAIN | {"grace": NEVER, "stops_in": NEVER}])
    run = rig.batch("gpu-0", "gpu-1").until_waiting("drain_nodes")
    pause(rig)
    assert Code.PAUSED in run.finish().codes
    rig.assert_clean()


def test_a_pause_stops_the_labels_that_a_killed_task_had_yet_to_set(rig):
    rig.load(PAIR | {"version": OLD}, version=MINOR, offered=[MINOR])
    run = rig.upgrade().until_waiting("request_approval").answer("Approve").through("drain_pool")
    rig.kill(sets_label(PERFORM_MAINTENANCE), when="after")
    run.move()
    pause(rig)
    run.through("record_outcome")
    assert rig.box.referee.triggers == {"gpu-0": 1}
    rig.assert_clean()


def test_a_pause_that_ends_before_the_window_does_not_cost_the_night(rig):
    rig.load(PAIR, settings={"maintenance": {"windows": window(opens_in=2)}})
    pause(rig, "--until", "1h")
    run = rig.night().until_waiting("await_window")
    rig.advance(2 * HOUR)
    assert run.through("start_batches").children
