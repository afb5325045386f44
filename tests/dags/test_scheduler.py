"""What only a real scheduler, triggerer and API server can show."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta

import pytest
import yaml

from pitstop_sandbox import SandboxError
from pitstop_sandbox.demo.airflow import Airflow, connection
from pitstop_sandbox.demo.rest import run_path
from tests.conftest import ROOT
from tests.rig.cluster_files import cluster_file
from tests.rig.real import BATCH, Real
from tests.rig.scenarios import NEVER, PAIR, TRAIN

pytestmark = [pytest.mark.soak, pytest.mark.airflow]


@pytest.fixture(scope="module")
def stack(sandbox, tmp_path_factory):
    sandbox.load({})
    quick = {
        "AIRFLOW__DAG_PROCESSOR__MIN_FILE_PROCESS_INTERVAL": "10",
        "AIRFLOW__SCHEDULER__TRIGGER_TIMEOUT_CHECK_INTERVAL": "2",
    }
    with Airflow(tmp_path_factory.mktemp("airflow"), ROOT, env=quick) as airflow:
        real = Real(airflow, None)
        real.configure()
        real.rest = airflow.start({"sandbox": connection(sandbox)})
        real.until(
            "the DAGs",
            lambda: real.rest.call("GET", f"/dags/{BATCH}") and real.rest.runs("gke_patrol__sandbox"),
        )
        yield real


@pytest.fixture
def real(stack):
    stack.configure()
    return stack


def test_the_form_refuses_an_unknown_cluster_and_a_missing_reason(real):
    for wrong in ({"cluster": "elsewhere"}, {"reason": ""}):
        with pytest.raises(SandboxError, match="400"):
            real.start("gpu", **wrong)


def test_a_person_approves_or_rejects_and_no_answer_means_no(real, rig):
    rig.load({"name": "gpu", "count": 3})
    real.configure(mode="approve")
    approved, rejected = real.start("gpu-0"), real.start("gpu-1")
    assert r"\{\{ 7\*7 \}\}" in real.answer(approved, "Approve")["body"]
    real.answer(rejected, "Reject")
    # Such a run has two hours to start, so one that was due nearly that long ago is soon out of time.
    due = (rig.now() - timedelta(hours=2, seconds=-25)).isoformat()
    conf = approved["conf"] | {"nodes": ["gpu-2"]}
    ignored = real.rest.call(
        "POST", f"/dags/{BATCH}/dagRuns", {"logical_date": None, "run_after": due, "conf": conf}
    )

    records = [real.record(run) for run in (approved, rejected, ignored)]
    decisions = [record["batches"][0]["claim"]["decision"] for record in records]
    assert [(each["approved"], each["by"]) for each in decisions] == [
        (True, "admin"),
        (False, "admin"),
        (False, None),
    ]
    assert {(each["result"], each["run"]["user"], each["run"]["reason"]) for each in records} == {
        ("succeeded", "admin", "{{ 7*7 }}")
    }
    assert rig.box.maintained() == {"gpu-0"}
    rig.assert_clean()


def test_a_yes_from_somebody_who_is_no_approver_is_asked_for_again_in_the_same_try(real, rig):
    rig.load({"name": "gpu"})
    real.configure(mode="approve", approvals={"approvers": ["grace"]})
    run = real.start("gpu")
    task = f"{run_path(run)}/taskInstances/request_approval"
    for times in (1, 2):
        real.await_question(run, times)
        real.rest.answer(run, "Approve")
    real.await_question(run, 3)
    assert real.rest.call("GET", task)["try_number"] == 1
    real.answer(run, "Reject")
    assert (real.record(run)["result"], rig.box.maintained()) == ("succeeded", set())


def test_a_burst_of_runs_is_taken_and_a_waiting_tasks_log_is_whole(real, rig):
    rig.load({"name": "gpu"}, timing={"down": NEVER})
    waiting = real.start("gpu")
    real.reach(waiting, "await_restart", "deferred")
    log = real.rest.call("GET", f"{run_path(waiting)}/taskInstances/await_restart/logs/1")
    assert log["content"]
    assert "served logs" not in str(log)

    with ThreadPoolExecutor(12) as pool:
        runs = list(pool.map(lambda _: real.start("gpu", dry_run=True), range(12)))
    assert len({run["dag_run_id"] for run in runs}) == 12
    for run in (waiting, *runs):
        real.rest.call("PATCH", run_path(run), {"state": "success"})


def test_the_watchdog_hears_from_a_patrol_that_waits_in_the_triggerer(real, rig):
    rig.load({"name": "gpu", "maintenance": None})
    path, began = "/variables/pitstop.heartbeat.sandbox", rig.now()

    def scanned():
        beat = json.loads((real.rest.call("GET", path) or {"value": "{}"})["value"])
        return beat.get("scanned_at") and datetime.fromisoformat(beat["scanned_at"]) > began

    real.until("a scan", scanned)
    run = real.rest.trigger("gke_watchdog")
    real.until("the watchdog", lambda: real.state(run, "check_patrols") in {"success", "failed"})
    assert real.state(run, "check_patrols") == "success"


def test_the_patrol_settles_runs_that_are_marked_failed_or_deleted_in_mid_drain(real, rig):
    jobs = [{"name": f"job-{n}", "nodes": [f"gpu-{n}"], "grace": NEVER, "stops_in": NEVER} for n in range(2)]
    rig.load(PAIR, workloads=jobs)
    failed, deleted = real.start("gpu-0"), real.start("gpu-1")
    for run in (failed, deleted):
        real.reach(run, "drain_nodes", "deferred")
    assert rig.cordoned() == {"gpu-0", "gpu-1"}
    real.rest.call("PATCH", run_path(failed), {"state": "failed"})
    # Airflow refuses to delete a running run, so a person first marks it as anything else.
    real.rest.call("PATCH", run_path(deleted), {"state": "success"})
    time.sleep(1.5)  # Airflow's scheduler exits if a run goes from under the loop that is looking at it
    real.rest.call("DELETE", run_path(deleted))

    real.until("the patrol", lambda: not rig.ledger().claims)
    assert [outcome.status for outcome in rig.history().outcomes] == ["abandoned"] * 2
    rig.box.kube.delete("/api/v1/namespaces/ml/pods", gracePeriodSeconds=0)
    real.until("the patrol to see both jobs run again", lambda: not rig.ledger().moves)
    rig.assert_clean()


def test_a_file_that_breaks_in_mid_drain_is_an_import_error_and_the_drain_goes_on(real, rig):
    rig.load(PAIR, workloads=[TRAIN | {"grace": NEVER, "stops_in": NEVER}])
    (real.airflow.clusters / "other.yaml").write_text(
        yaml.safe_dump(cluster_file(name="other", connections=None))
    )
    run = real.start("gpu-0", "gpu-1")
    real.reach(run, "drain_nodes", "deferred")
    real.configure(mode="yolo")
    (error,) = real.until("the import error", lambda: real.rest.call("GET", "/importErrors")["import_errors"])
    assert "sandbox.yaml" in error["stack_trace"]
    form = real.rest.call("GET", f"/dags/{BATCH}/details")["params"]
    assert form["cluster"]["schema"]["enum"] == ["other", "sandbox"]
    rig.box.kube.delete("/api/v1/namespaces/ml/pods", gracePeriodSeconds=0)
    assert real.record(run)["summary"] == "Maintained gpu-0, gpu-1"
    for dag_id in ("gke_nightly_maintenance__other", "gke_patrol__sandbox"):
        assert not real.rest.call("GET", f"/dags/{dag_id}")["is_stale"]
    rig.assert_clean()
