"""A move that has two causes, or whose kind needs more than a suspension."""

from datetime import timedelta

import pytest

from pitstop.model.reasons import Code
from pitstop_sandbox import wait_for
from pitstop_sandbox.cluster.kube import collection
from tests.rig.commands import pitstop
from tests.rig.faults import GPU, REBOOTS_SAFELY, ROAMING, incident, reasons
from tests.rig.scenarios import CLEAR, NEVER, PAIR

NODES = [{"name": "gpu-0"}, *({"name": f"gpu-{number}"} | CLEAR for number in (1, 2))]
TRAIN = {"name": "train", "nodes": ["gpu-0", "gpu-1", "gpu-2"], "pinned": False}


def end_job(rig, name, node):
    rig.box.kube.delete(f"{collection('Job', 'ml')}/{name}")
    wait_for(lambda: not rig.box.kube.pods(node), 30, f"{name} to end")


@pytest.mark.parametrize("free", [1, pytest.param(2, marks=pytest.mark.soak)])
def test_a_fault_joins_the_gathering_so_the_job_stops_once_for_both_or_gathering_goes_on(rig, free):
    shorts = [{"name": f"short-{number}", "nodes": [f"spare-{number}"]} for number in (0, 1)]
    rig.load(*NODES, {"name": "spare", "count": 2} | CLEAR, workloads=[*shorts, TRAIN | {"stops_in": 0.5}])
    batch = rig.batch("gpu-0").until_waiting("gather_spares")
    for number in range(free):
        end_job(rig, f"short-{number}", f"spare-{number}")
    triage = incident(rig, "gpu-1", xid=79).until_waiting("restart_jobs")
    assert batch.poll().states["gather_spares"] == "deferred"
    triage.until_waiting("await_booking")
    if free == 1:
        rig.scheduler.drive(lambda: [batch], lambda: batch.waits_for is Code.AWAITING_SPARES, "gathering")
        assert (rig.nodes_of("train"), rig.box.referee.interruptions) == (
            {"gpu-0", "gpu-2", "spare-0"},
            {"train": 1},
        )
        end_job(rig, "short-1", "spare-1")
    assert (batch.finish().state, rig.box.maintained()) == ("success", {"gpu-0"})
    wait_for(lambda: rig.nodes_of("train") == {"gpu-2", "spare-0", "spare-1"}, 30, "the job")
    assert (rig.box.referee.interruptions, rig.alerts(), rig.box.referee.verdict(False)) == (
        {"train": 3 - free},
        [],
        [],
    )


def test_an_mpi_job_is_resumed_only_when_every_worker_has_room(rig):
    workloads = [{"name": "other", "nodes": ["gpu-2"]}, ROAMING | {"kind": "MPIJob"}]
    rig.load(GPU | {"count": 3}, workloads=workloads, timing={"report_step": NEVER})
    rig.report("gpu-0").through("report_host")
    rig.advance(timedelta(minutes=15))
    rig.patrol()
    assert (rig.pods("train"), reasons(rig), rig.marks()) == ([], ["JobNotRunning"], {"gpu-0"})
    end_job(rig, "other", "gpu-2")
    rig.patrol()
    wait_for(lambda: rig.box.referee.trains("train"), 30, "the job")


def test_a_train_job_that_cannot_be_suspended_is_found_out_before_any_cordon(rig):
    rig.load(PAIR, workloads=[ROAMING | {"kind": "TrainJob"}])
    rig.box.intercept(
        lambda request: request.is_write and "/trainjobs/" in request.path, status=403, times=None
    )
    assert rig.batch("gpu-0", "gpu-1").finish().code("check_drainable") == Code.CANNOT_SUSPEND
    assert [
        each.path for each in rig.writes() if "/nodes/" in each.path and "unschedulable" in each.body["spec"]
    ] == []


@pytest.mark.parametrize("kind", ["RayService", pytest.param("RayCluster", marks=pytest.mark.soak)])
def test_a_ray_worker_on_a_dead_gpu_is_evicted_and_its_cluster_runs_on(rig, kind):
    rig.load(GPU | {"count": 3}, workloads=[ROAMING | {"kind": kind}])
    incident(rig, "gpu-0", xid=79).until_waiting("await_booking")
    assert (rig.nodes_of("train"), rig.box.referee.interruptions, rig.alerts()) == (
        {"gpu-1", "gpu-2"},
        {"train": 1},
        [],
    )


@pytest.mark.soak
def test_a_group_on_a_dead_gpu_loses_one_pod_and_its_controller_does_the_rest(rig):
    rig.load(GPU | {"count": 3}, workloads=[ROAMING | {"kind": "LeaderWorkerSet"}])
    wait_for(
        lambda: any(pod["metadata"]["labels"].get("whole") == "true" for pod in rig.pods("train")),
        30,
        "its group",
    )
    incident(rig, "gpu-0", xid=79).until_waiting("await_booking")
    assert (rig.nodes_of("train"), rig.box.referee.interruptions, rig.alerts()) == (
        {"gpu-1", "gpu-2"},
        {"train": 1},
        [],
    )


@pytest.mark.parametrize("stopped_after", ["quarantine_node", "record_outcome"])
def test_a_repair_that_the_stop_switch_interrupts_carries_on_once_that_is_lifted(rig, stopped_after):
    rig.load(GPU, version=REBOOTS_SAFELY)
    run = incident(rig, xid=48).through(stopped_after)
    pitstop("pause", "--config", rig.file, "--reason", "a test")
    run.finish(), rig.patrol().finish()
    assert rig.box.cloud.vm("gpu").fault
    pitstop("resume", "--config", rig.file)
    rig.patrol().finish()
    assert rig.box.cloud.vm("gpu").fault is None
    rig.assert_clean()


@pytest.mark.soak
def test_a_fault_that_is_called_off_leaves_the_batch_its_own_wait_for_a_checkpoint(rig):
    job = ROAMING | {"annotations": {"pitstop/last-checkpoint": "never"}}
    rig.load(
        {"name": "gpu-0"},
        *({"name": name} | CLEAR for name in ("gpu-1", "spare-0", "spare-1")),
        workloads=[job],
    )
    rig.batch("gpu-0").through("gather_spares")
    triage = incident(rig, "gpu-1", xid=63).until_waiting("restart_jobs")
    assert [move.waits_for for move in rig.ledger().moves.values()] == ["checkpoint"]
    rig.box.kube.patch_node("gpu-1", {"spec": {"unschedulable": None}})
    triage.through("restart_jobs")
    assert [(move.step, move.stop_by) for move in rig.ledger().moves.values()] == [("finding_room", None)]
