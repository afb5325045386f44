"""Slurm, and other work that drains itself once its node is cordoned."""

import pytest

from pitstop.model.reasons import Code
from tests.rig.cluster_files import window
from tests.rig.faults import REBOOTS_SAFELY, incident, reasons
from tests.rig.rig import is_eviction, is_node_patch
from tests.rig.scenarios import CLEAR, DAY, FAR, HOUR, PAIR, TRAIN, slurm

NODE = {"name": "gpu-0"}
BUSY = slurm("gpu-0", gpu_0=DAY)


def evictions(rig):
    return list(filter(is_eviction, rig.writes()))


@pytest.mark.soak
def test_an_idle_slurm_node_is_idle_and_a_busy_one_with_time_is_left(rig):
    rig.load(PAIR | FAR, workloads=[slurm("gpu-0", "gpu-1", gpu_1=DAY)])
    night = rig.night().finish()
    assert [(each["node"], each["code"]) for each in night.record["plan"]["skipped"]] == [
        ("gpu-1", Code.BUSY)
    ]
    assert (rig.box.maintained(), rig.box.referee.interruptions) == ({"gpu-0"}, {})
    rig.await_pods("slurmd", 2)
    rig.assert_clean()


def test_a_busy_node_is_cordoned_until_its_job_ends_and_then_maintained_in_a_window(rig):
    rig.load(NODE, workloads=[BUSY], settings={"activity": {"threshold": "1%"}})
    night = rig.night().through("start_batches")
    (run,) = night.children
    run.until_waiting("drain_nodes")
    rig.advance(14 * HOUR)  # long past the drain's usual time limit, and between two windows
    assert (run.poll().waits_for, rig.cordoned()) == (Code.DRAINING_ITSELF, {"gpu-0"})
    assert (night.through("record_night").record["problems"], rig.patrol().children, reasons(rig)) == (
        [],
        [],
        [],
    )
    rig.box.run_slurm_job("gpu-0", 0)
    assert (run.poll().waits_for, evictions(rig)) == (Code.WINDOW_NOT_OPEN, [])
    rig.advance(10 * HOUR)
    assert (run.finish().ending, rig.box.maintained(), rig.box.referee.interruptions) == (
        "Done",
        {"gpu-0"},
        {},
    )
    rig.assert_clean()


def test_an_idle_node_that_gets_a_job_as_it_is_cordoned_is_given_back(rig):
    rig.load(PAIR | FAR, workloads=[slurm("gpu-0", "gpu-1")])
    run = rig.batch("gpu-0", "gpu-1").through("cordon_nodes")
    rig.box.intercept(
        lambda request: request.method == "PUT" and b"draining" in request.data,
        before=lambda _: rig.box.run_slurm_job("gpu-1", DAY),
    )
    assert (run.finish().ending, rig.box.maintained(), rig.box.referee.interruptions) == (
        "Done",
        {"gpu-0"},
        {},
    )
    rig.assert_clean()


def test_an_idle_pod_is_not_evicted_before_it_is_drained(rig, monkeypatch):
    monkeypatch.setattr("pitstop_sandbox.simulator.slurm.is_cordoned", lambda node: False)  # it never notices
    rig.load(NODE, workloads=[slurm("gpu-0")])
    run = rig.batch("gpu-0").until_waiting("drain_nodes").poll()
    assert (run.waits_for, evictions(rig)) == (Code.DRAINING_ITSELF, [])
    rig.advance(2 * HOUR)
    assert run.finish().code("drain_nodes") == Code.OUT_OF_TIME
    rig.assert_clean()


def test_a_job_that_outlasts_the_deadline_is_foretold_and_raises_an_alert(rig):
    rig.load(NODE, workloads=[slurm("gpu-0", gpu_0=3 * DAY)])
    night = rig.night().through("start_batches")
    at_risk = night.xcoms["plan_night", "plan"]["forecast"]["at_risk"]
    assert [each["code"] for each in at_risk] == [Code.DRAINING_ITSELF]
    run = night.children[0].until_waiting("drain_nodes")
    rig.advance(48 * HOUR - HOUR / 40)
    run.poll(6)
    assert ([each.kind for each in rig.ledger().live], reasons(rig)) == (["last_call"], ["LastCallBlocked"])


@pytest.mark.soak
def test_an_idle_slurm_node_is_no_spare(rig):
    job = TRAIN | {"pinned": False}
    rig.load({"name": "gpu-0"}, {"name": "gpu-1"} | CLEAR, {"name": "s"} | CLEAR, workloads=[job, slurm("s")])
    run = rig.batch("gpu-0").finish()
    assert (
        run.state,
        [each for each in filter(is_node_patch, rig.writes()) if each.path.endswith("/s")],
    ) == ("success", [])


@pytest.mark.soak
def test_a_faulty_slurm_node_is_rebooted_once_slurm_has_drained_it(rig):
    rig.load(
        NODE | CLEAR,
        workloads=[BUSY],
        version=REBOOTS_SAFELY,
        settings={"maintenance": {"windows": window(3, 1)}},
    )
    triage = incident(rig, "gpu-0", xid=48)
    (reboot,) = triage.through("start_remedy").children
    reboot.until_waiting("drain_nodes")
    rig.advance(2 * HOUR)
    assert (reboot.poll().state, evictions(rig), reasons(rig)) == ("running", [], [])
    rig.box.run_slurm_job("gpu-0", 0)
    assert {run.state for run in triage.finish().family} == {"success"}
    rig.assert_clean()
