"""The sensor and its trigger, and the order in which tasks get a worker."""

import asyncio
import gc
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from types import SimpleNamespace

import pytest
from airflow.sdk import DAG
from airflow.sdk.exceptions import AirflowFailException
from airflow.serialization.serialized_objects import DagSerialization

from pitstop.airflow import hooks
from pitstop.airflow.clients import AirflowClients
from pitstop.airflow.waiting import CheckTrigger, Wait
from pitstop.model.fleet import without_collections
from pitstop.runtime.context import Progress, utc_now
from tests.conftest import ROOT
from tests.rig.fleets import settings
from tests.rig.scenarios import LINGERING


def trigger(check, cluster="sandbox"):
    ctx = {"file": {"data": {"name": cluster}}, "run": {"ref": {"dag_id": "a_dag"}}}
    return CheckTrigger(check, ctx, {}, 0, (utc_now() + timedelta(days=1)).isoformat())


async def first_event(waiting):
    return (await asyncio.wait_for(anext(waiting.run()), 60)).payload


def test_a_check_that_the_triggerer_cannot_import_fails_its_task():
    def check(ctx):
        pass

    check.__module__, check.__qualname__ = "a_teams_package", "check"
    event = asyncio.run(first_event(trigger("a_teams_package:check")))
    wait = Wait(task_id="wait", step=check)
    with pytest.raises(AirflowFailException, match="a_teams_package"):
        wait.execute({"task": wait, "ti": SimpleNamespace(xcom_push=lambda *_: None)}, event)


def test_a_wait_goes_on_if_its_check_was_renamed_while_it_was_deferred(rig):
    rig.load({"name": "gpu"}, timing=LINGERING)
    run = rig.batch("gpu").until_waiting("await_restart")
    event = asyncio.run(first_event(trigger("pitstop.batch.verify:restart_can_move")))
    run._execute(run.dag.get_task("await_restart"), "execute", event=event)
    assert (event["status"], run.states["await_restart"]) == ("unimportable", "deferred")
    rig.end_maintenance("gpu")
    assert run.finish().state == "success"


def test_one_that_no_triggerer_could_import_never_defers(rig):
    with DAG("team", params={"cluster": "sandbox"}) as dag:
        Wait(task_id="wait", step=lambda ctx: Progress("Not yet", ctx.now() + timedelta(days=1)))
    dag.fileloc = str(ROOT / "dags/team.py")
    rig.configure()
    rig.scheduler.dags = {"team": dag}
    assert rig.scheduler.start("team").poll(1).state == "failed"


def test_a_slow_cluster_takes_no_thread_from_another(monkeypatch):
    released = threading.Event()

    def ask(self, until):
        assert self.site["file"]["data"]["name"] == "quick" or released.wait(60)
        return Progress("Done")

    async def race():
        slow = [asyncio.create_task(first_event(trigger("os:getcwd", "slow"))) for _ in range(20)]
        await asyncio.sleep(0.2)
        await first_event(trigger("os:getcwd", "quick"))
        assert not any(each.done() for each in slow)
        released.set()
        await asyncio.gather(*slow)

    monkeypatch.setattr(CheckTrigger, "ask", ask)
    asyncio.run(race())


def test_nor_does_it_hold_a_lock_that_another_needs(monkeypatch):
    both = threading.Barrier(2, timeout=30)
    monkeypatch.setattr(hooks.BaseHook, "get_connection", lambda _: both.wait() / 0)
    with ThreadPoolExecutor(2) as pool:
        reads = [pool.submit(lambda: AirflowClients(settings()).compute) for _ in range(2)]
    assert [type(each.exception()) for each in reads] == [ZeroDivisionError] * 2


def test_overlapping_bulk_reads_leave_the_garbage_collector_on(monkeypatch):
    first, is_enabled = without_collections(), gc.isenabled
    first.__enter__()
    # The first ends just after the second has seen the collector off.
    monkeypatch.setattr(gc, "isenabled", lambda: (is_enabled(), first.__exit__(None, None, None))[0])
    try:
        with without_collections():
            pass
        assert is_enabled()
    finally:
        gc.enable()


def test_the_patrol_quarantine_and_clean_up_go_before_new_work(dags):
    def weights(dag_id, run_id):
        stored = DagSerialization.from_dict(DagSerialization.to_dict(dags[dag_id]))
        return {
            task.task_id: task.weight_rule.get_weight(
                SimpleNamespace(task=task, dag_id=dag_id, run_id=run_id)
            )
            for task in stored.tasks
        }

    planned = weights("gke_host_maintenance", "sandbox__maintenance__train__1234abcd__1")
    urgent = [
        *weights("gke_patrol__sandbox", "scheduled__1").values(),
        *weights("gke_triage_gpu_fault", "manual__1").values(),
    ]
    assert (
        min(urgent)
        > planned["release_nodes"]
        == planned["hand_back"]
        > planned["drain_nodes"]
        > planned["open_batch"]
    )
