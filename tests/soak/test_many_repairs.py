"""Repairs last for weeks, so waiting for one must cost no worker, and must outlast Airflow itself."""

import time
from collections import Counter

import pytest

from pitstop_sandbox.demo.airflow import Airflow, connection
from pitstop_sandbox.demo.databases import postgres
from tests.conftest import ROOT
from tests.rig.faults import GPU
from tests.rig.real import Real
from tests.rig.scenarios import A4X, NEVER

pytestmark = [pytest.mark.soak, pytest.mark.airflow]
REPORT = "gke_report_faulty_host"
WAITING = 20


def test_twenty_repairs_wait_through_a_restart_without_blocking_the_next(rig, tmp_path):
    """Airflow has four worker slots here."""
    rig.load(GPU | {"name": "slow", "count": WAITING, "machine": A4X, "timing": {"repair": NEVER}}, GPU)
    slow = [f"slow-{number}" for number in range(WAITING)]
    with (
        postgres(tmp_path) as url,
        Airflow(tmp_path / "airflow", ROOT, env={"AIRFLOW__DATABASE__SQL_ALCHEMY_CONN": url}) as airflow,
    ):
        real = Real(airflow, None)
        real.configure(
            faults={"breaker": {"max_new": 30, "max_out": 30}},
            polling={"interval": "5s", "patrol_interval": "15s"},
        )
        real.rest = airflow.start({"sandbox": connection(rig.box)})
        real.until("the DAG", lambda: real.rest.call("GET", f"/dags/{REPORT}"))

        def report(node):
            rig.box.inject_fault(node, cured_by="report")
            return real.rest.trigger(REPORT, cluster="sandbox", node=node, reason="SDC", dry_run=False)

        def busy_tasks():
            time.sleep(2)
            states = ["scheduled", "queued", "running", "deferred", "up_for_retry"]
            found = real.rest.call("GET", f"/dags/{REPORT}/dagRuns/~/taskInstances", state=states, limit=100)
            return Counter((task["task_id"], task["state"]) for task in found["task_instances"])

        parked = {("await_same_host", "deferred"): WAITING}
        runs = [report(node) for node in slow]
        real.until("twenty waits", lambda: busy_tasks() == parked, patience=1200)
        real.rest = airflow.restart()

        assert real.record(report("gpu"))["result"] == "succeeded"
        real.until("the twenty alone", lambda: busy_tasks() == parked)
        assert rig.cordoned() == set(slow)
        for node in slow:
            rig.box.finish_repair(node)
        real.until("the repairs", lambda: not busy_tasks() and not rig.ledger().claims, patience=1200)
        assert [real.record(run)["result"] for run in runs] == ["succeeded"] * WAITING
    assert rig.box.referee.triggers == dict.fromkeys([*slow, "gpu"], 1)
    rig.assert_clean()
