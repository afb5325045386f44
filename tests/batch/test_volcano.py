"""Volcano's jobs, which a Command aborts and resumes."""

import pytest

from pitstop.clients.kubernetes import volcano
from pitstop.model.reasons import Code
from pitstop_sandbox import wait_for
from pitstop_sandbox.cluster.kube import collection
from pitstop_sandbox.cluster.objects import volcano_phase
from tests.rig.scenarios import PAIR, TRAIN

JOB = TRAIN | {"kind": "VolcanoJob"}
COMMANDS = collection("Command", "ml")


def job(rig):
    return rig.box.kube.get(f"{collection('VolcanoJob', 'ml')}/train")


def test_it_is_aborted_once_and_resumed_once(rig):
    rig.load(PAIR, workloads=[JOB])
    run = rig.batch("gpu-0", "gpu-1").through("drain_nodes")
    assert volcano_phase(job(rig)) in {"Aborting", "Aborted"}
    assert run.finish().state == "success"
    rig.await_pods("train", 2)
    assert (job(rig)["status"]["retryCount"], rig.box.referee.interruptions) == (1, {"train": 1})
    rig.assert_clean()


def test_one_that_a_resume_would_fail_keeps_its_nodes(rig):
    rig.load(PAIR, workloads=[JOB | {"max_retry": 1}])
    plan = rig.night().finish().record["plan"]
    assert ({each["code"] for each in plan["skipped"]}, rig.box.maintained()) == (
        {Code.CANNOT_SUSPEND},
        set(),
    )
    rig.assert_clean()


@pytest.mark.soak
def test_one_that_its_owner_has_aborted_is_not_resumed(rig):
    rig.load(PAIR, workloads=[JOB])
    run = rig.batch("gpu-0", "gpu-1").through("cordon_nodes")
    command = {"apiVersion": "bus.volcano.sh/v1alpha1", "kind": "Command", "metadata": {"name": "mine"}}
    rig.box.kube.create(COMMANDS, command | {"action": "AbortJob", "target": {"name": "train"}})
    wait_for(lambda: volcano_phase(job(rig)) in {"Aborting", "Aborted"}, 30, "the abort")
    assert (run.finish().state, volcano_phase(job(rig))) == ("success", "Aborted")
    rig.assert_clean()


@pytest.mark.soak
def test_a_command_that_volcano_does_not_take_is_withdrawn(rig, monkeypatch):
    monkeypatch.setattr(volcano, "PATIENCE", 0.2)
    rig.load(PAIR, workloads=[JOB])
    rig.box.intercept(
        lambda request: request.method == "POST" and request.path == COMMANDS,
        before=lambda request: setattr(
            request, "data", request.data.replace(b'"name": "train"', b'"name": "x"')
        ),
        times=None,
    )
    assert (rig.batch("gpu-0", "gpu-1").finish().state, rig.box.kube.list(COMMANDS)) == ("failed", [])
    assert (volcano_phase(job(rig)), rig.cordoned(), rig.ledger().claims) == ("Running", set(), {})


@pytest.mark.soak
def test_a_second_abort_whose_task_dies_is_still_undone(rig):
    rig.load(PAIR, workloads=[JOB | {"max_retry": 9}])
    rig.night().finish()
    rig.await_pods("train", 2)
    rig.box.referee.expect_other_work()
    rig.box.schedule_maintenance("gpu-0", 86400)
    died = rig.kill(lambda request: request.path.endswith("/commands"), when="after")
    run = rig.batch("gpu-0").finish()
    rig.await_pods("train", 2)
    assert (died.is_set(), run.state) == (True, "success")
