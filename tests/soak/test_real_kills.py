"""SIGKILL for each part of a real Airflow on Postgres, and what people do to runs in its UI."""

import threading

import psutil
import pytest

from pitstop.model.reasons import Code
from pitstop_sandbox import wait_for
from pitstop_sandbox.demo.airflow import Airflow, connection
from pitstop_sandbox.demo.databases import postgres
from pitstop_sandbox.demo.rest import run_path
from tests.conftest import ROOT
from tests.rig.real import BATCH, Real
from tests.rig.scenarios import DAY, LINGERING, NEVER, PAIR, TRAIN

pytestmark = [pytest.mark.soak, pytest.mark.airflow]
# Airflow takes five minutes to notice a death by default.
WATCHFUL = {
    "AIRFLOW__SCHEDULER__TASK_INSTANCE_HEARTBEAT_TIMEOUT": "40",
    "AIRFLOW__SCHEDULER__ORPHANED_TASKS_CHECK_INTERVAL": "10",
}
SLOW = {"grace": NEVER, "stops_in": NEVER}


@pytest.fixture(scope="module")
def real(sandbox, tmp_path_factory):
    sandbox.load({})
    folder = tmp_path_factory.mktemp("kills")
    with (
        postgres(folder) as url,
        Airflow(
            folder / "airflow", ROOT, env=WATCHFUL | {"AIRFLOW__DATABASE__SQL_ALCHEMY_CONN": url}
        ) as airflow,
    ):
        real = Real(airflow, None)
        real.configure()
        real.rest = airflow.start({"sandbox": connection(sandbox)})
        real.until("the DAG", lambda: real.rest.call("GET", f"/dags/{BATCH}"))
        yield real


def let_pods_end(rig):
    rig.box.kube.delete("/api/v1/namespaces/ml/pods", gracePeriodSeconds=0)


def clear(real, run, *tasks):
    body = {"dag_run_id": run["dag_run_id"], "task_ids": tasks, "include_downstream": True}
    real.rest.call(
        "POST", f"/dags/{BATCH}/clearTaskInstances", body | {"dry_run": False, "only_failed": False}
    )


@pytest.mark.parametrize("victim", ["worker", "scheduler", "triggerer", "kube-apiserver"])
def test_a_kill_in_mid_drain_and_another_in_mid_wait(real, rig, victim):
    rig.load(PAIR, workloads=[TRAIN | SLOW], timing=LINGERING)
    processes, kills, lock = real.airflow.processes, [], threading.Lock()

    def kill(task):
        if victim == "kube-apiserver":
            rig.box.restart_api_server()
        elif victim == "worker":
            pid = real.rest.call("GET", f"{run_path(run)}/taskInstances/{task}")["pid"]
            ours = psutil.Process(processes.pid("scheduler")).children(recursive=True)
            (running,) = [each for each in ours if each.pid == pid]
            running.parent().kill()  # the executor's worker, whose death takes the task with it
        else:
            with lock:
                processes.restart(victim)
        kills.append(task)

    def kill_while_running(task):
        return lambda _: task not in kills and real.state(run, task) == "running" and kill(task)

    def until(what, found):
        def checked():
            with lock:
                return real.airflow.check() or found()

        return wait_for(checked, 400, what)

    runs_tasks = victim in {"worker", "scheduler"}
    if runs_tasks:
        rig.box.intercept(
            lambda each: each.is_write and "/jobs/" in each.path,
            after=kill_while_running("drain_nodes"),
            times=None,  # the patrol writes to the job too
        )
        rig.box.intercept(
            lambda each: "/instances/" in each.path, before=kill_while_running("await_restart"), times=None
        )
    run = real.start("gpu-0", "gpu-1")
    for task, go_on in (
        ("drain_nodes", lambda: let_pods_end(rig)),
        ("await_restart", lambda: rig.end_maintenance("gpu-0", "gpu-1")),
    ):
        until(task, lambda task=task: real.state(run, task) == "deferred")
        if not runs_tasks:
            kill(task)
        go_on()
    until("the release", lambda: not rig.ledger().claims)
    assert (real.record(run)["summary"], kills) == (
        "Maintained gpu-0, gpu-1",
        ["drain_nodes", "await_restart"],
    )
    assert (rig.box.referee.triggers, rig.box.referee.interruptions) == (
        {"gpu-0": 1, "gpu-1": 1},
        {"train": 1},
    )
    rig.assert_clean()


def test_clearing_a_run_in_mid_drain_in_mid_wait_and_long_after_it_has_ended(real, rig):
    rig.load(PAIR, workloads=[TRAIN | SLOW], timing=LINGERING)
    run = real.start("gpu-0", "gpu-1")
    for task in ("drain_nodes", "await_restart"):
        real.reach(run, task, "deferred")
        clear(real, run, "open_batch")
        real.reach(run, task, "deferred")
        if task == "drain_nodes":
            let_pods_end(rig)
    rig.end_maintenance("gpu-0", "gpu-1")
    assert real.record(run)["summary"] == "Maintained gpu-0, gpu-1"

    rig.box.kube.delete("/api/v1/namespaces/pitstop/configmaps/history")
    for name in ("gpu-0", "gpu-1"):
        rig.box.schedule_maintenance(name, 30 * DAY)
    clear(real, run, "open_batch")
    assert Code.ALREADY_RAN in {task["code"] for task in real.record(run)["tasks"]}
    assert (rig.box.referee.triggers, rig.box.referee.interruptions) == (
        {"gpu-0": 1, "gpu-1": 1},
        {"train": 1},
    )
    rig.assert_clean()


def test_runs_that_are_marked_or_deleted_in_mid_wait_are_seen_through(real, rig):
    rig.load({"name": "gpu", "count": 3}, timing=LINGERING)
    names = [f"gpu-{number}" for number in range(3)]
    runs = [real.start(name) for name in names]
    for run, state in zip(runs, ("failed", "success", "success"), strict=True):
        real.reach(run, "await_restart", "deferred")
        real.rest.call("PATCH", run_path(run), {"state": state})
    real.rest.call("DELETE", run_path(runs[-1]))
    real.until("the patrol", lambda: [each.adoptions for each in rig.ledger().live] == [1] * 3, patience=300)
    assert rig.cordoned() == set(names)
    rig.end_maintenance(*names)
    real.until("the new runs", lambda: not rig.ledger().claims, patience=400)
    assert [each.status for each in rig.history().outcomes] == ["done"] * 3
    assert rig.box.referee.triggers == dict.fromkeys(names, 1)
    rig.assert_clean()
