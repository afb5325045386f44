"""When Pitstop cannot see or act, it says so, and goes on with the rest."""

import json
from datetime import timedelta

import pytest
from airflow.sdk.observability import stats

from pitstop.model.reasons import Code
from tests.rig.cluster_files import window
from tests.rig.commands import pitstop
from tests.rig.faults import GPU, incident
from tests.rig.pager import PAGED
from tests.rig.scenarios import CLEAR, HOUR, PAIR, TPU, TRAIN

MINUTE = timedelta(minutes=1)
IMMINENT = {"maintenance": {"starts_in": 100, "can_reschedule": False}}
BREAKS = {
    "a wrong value": lambda text: text.replace("mode: auto", "mode: yolo"),
    "bad YAML": lambda text: text.replace("timezone: UTC", "timezone: [UTC"),
    "its channels": lambda text: text.replace("type: webhook", "type: pigeon"),
    "its name": lambda text: text.replace("name: sandbox", "nmae: sandbox"),
}


def watchdog(rig):
    return rig.scheduler.start("gke_watchdog", scheduled=True).finish()


def waiting_patrol(rig):
    run = rig.scheduler.start("gke_patrol__sandbox", scheduled=True, due_at=rig.now() - timedelta(seconds=1))
    return run.until_waiting("await_work")


def break_file(rig, how):
    rig.file.write_text(BREAKS[how](rig.file.read_text()))


def test_without_compute_engine_faults_are_cordoned_last_calls_made_and_people_told(rig, pager):
    rig.load(
        PAIR | IMMINENT, GPU | {"name": "bad"}, GPU | {"name": "logged"}, workloads=[TRAIN], settings=PAGED
    )
    rig.box.inject_fault("bad", xid=79, shows_in=["condition"])
    rig.box.inject_fault("logged", xid=79, shows_in=["log"])
    rig.box.intercept(lambda request: "/compute/" in request.path, status=403, times=None)
    patrol = rig.patrol()
    assert (patrol.state, rig.cordoned(), pager.reasons) == ("failed", {"bad", "logged"}, ["PatrolFailing"])
    (last_call,) = [run for run in patrol.children if "last_call" in run.run_id]
    last_call.through("trigger_maintenance")
    assert rig.suspended("train")

    rig.box.clear_intercepts()
    assert last_call.until_waiting("await_restart").poll().states["await_restart"] == "deferred"
    for name in ("gpu-0", "gpu-1"):
        rig.box.schedule_maintenance(name, 0, can_reschedule=False)
    assert (last_call.finish().state, rig.box.referee.verdict()) == ("success", [])


@pytest.mark.parametrize(
    "broken", ["/v1/projects/sandbox-project/locations", "/apis/batch", "/configmaps/faults"]
)
def test_each_duty_goes_on_with_what_it_can_see(rig, pager, broken):
    rig.load({"name": "gpu"} | CLEAR, {"name": "soon"} | CLEAR, settings=PAGED)
    rig.patrol()
    rig.forget_clients()
    rig.box.inject_fault("gpu", xid=79)
    rig.box.schedule_maintenance("soon", 100, can_reschedule=False)
    rig.box.intercept(
        lambda request: broken in request.path, status=503 if "/v1/p" in broken else 403, times=None
    )
    kinds = {run.run_id.split("__")[1] for run in rig.patrol().children}
    assert kinds == ({"last_call"} if "faults" in broken else {"last_call", "triage"})
    assert set(pager.reasons) == (set() if "/v1/p" in broken else {"PatrolFailing"})


def test_a_patrol_that_cannot_reach_its_cluster_says_so_at_once_and_then_hourly(rig, pager):
    rig.load(PAIR | CLEAR, settings=PAGED)
    run = waiting_patrol(rig)
    rig.box.intercept(lambda request: request.api == "kubernetes", status=403, times=None)
    assert (run.finish().state, pager.reasons) == ("failed", ["PatrolFailing"])
    run = waiting_patrol(rig).poll()
    assert run.state == "running"  # it does not spin
    rig.advance(HOUR)
    assert (run.finish().state, pager.reasons) == ("failed", ["PatrolFailing"] * 2)


def test_the_watchdog_alerts_on_a_stalled_patrol_and_exports_its_last_good_scan(rig, pager, monkeypatch):
    gauges = {}
    monkeypatch.setattr(stats, "gauge", gauges.__setitem__)
    rig.load(PAIR | CLEAR, settings=PAGED)
    run, began = waiting_patrol(rig), rig.now()
    rig.advance(4 * MINUTE)
    run.poll(1)
    rig.advance(4 * MINUTE)
    assert watchdog(rig).state == "success"
    rig.advance(2 * MINUTE)
    assert ([watchdog(rig).state, watchdog(rig).state], pager.reasons) == (["failed"] * 2, ["PatrolStalled"])
    assert 235 < gauges["pitstop.last_scan.sandbox"] - began.timestamp() < 300

    rig.file.unlink()
    assert (watchdog(rig).state, rig.variables) == ("success", {})


def test_a_patrol_that_never_started_is_stalled_too(rig, pager):
    rig.load(settings=PAGED)
    watchdog(rig)
    rig.advance(8 * MINUTE)
    assert (watchdog(rig).state, pager.reasons) == ("failed", ["PatrolStalled"])


@pytest.mark.parametrize("how", BREAKS)
def test_a_broken_cluster_file_raises_an_alert(rig, pager, how):
    rig.load(PAIR | CLEAR, settings=PAGED)
    rig.patrol()
    break_file(rig, how)
    assert ([watchdog(rig).state, watchdog(rig).state], pager.reasons) == (
        ["failed"] * 2,
        ["ClusterFileBroken"],
    )
    assert "sandbox.yaml" in pager.message("ClusterFileBroken")


@pytest.mark.parametrize("how", BREAKS)
def test_under_the_last_valid_file_only_planned_work_stops(rig, pager, how):
    others = [{"name": "held"}, {"name": "idle"}, {"name": "bad"} | CLEAR]
    rig.load(PAIR | IMMINENT, *others, workloads=[TRAIN], settings=PAGED, budget=5)
    rig.batch("held").through("cordon_nodes").delete()
    break_file(rig, how)
    rig.box.inject_fault("bad", xid=48)
    runs = {run.run_id.split("__")[1]: run for run in rig.patrol().children}
    assert (runs.keys(), pager.reasons) == ({"last_call", "triage"}, ["ClusterFileBroken"])
    runs["last_call"].through("drain_nodes")
    assert (rig.suspended("train"), rig.cordoned()) == (True, {"gpu-0", "gpu-1", "bad"})
    assert Code.FILE_UNUSABLE in rig.batch("idle").finish().codes & rig.night().finish().codes


def test_a_batch_whose_run_died_is_seen_through_under_the_last_valid_file(rig):
    rig.load({"name": "gpu"})
    rig.batch("gpu").through("await_restart").delete()
    break_file(rig, "bad YAML")
    rig.patrol().finish()
    rig.assert_clean()


def test_a_folder_of_cluster_files_that_has_gone_raises_an_alert(rig, pager, monkeypatch):
    rig.load(settings=PAGED)
    watchdog(rig)
    monkeypatch.setenv("PITSTOP_CLUSTERS", str(rig.file.parent / "unmounted"))
    assert (watchdog(rig).state, pager.reasons) == ("failed", ["ClusterFileBroken"])


def test_the_morning_report_names_what_is_still_open(rig, pager):
    def report():
        rig.scheduler.start("gke_nightly_maintenance__sandbox", scheduled=True).finish()
        return pager.alerts[-1]["message"]

    rig.load(PAIR | CLEAR, workloads=[TRAIN], settings=PAGED | {"maintenance": {"windows": window(-0.1)}})
    quiet = report()
    incident(rig, "gpu-0", xid=79).until_waiting("await_booking")
    assert (pager.reasons[-1], "Job/ml/train" in quiet) == ("JobNotRestarted", False)
    assert ("Job/ml/train" in report(), pager.reasons[-1]) == (True, "MorningReport")


def test_an_alert_is_not_repeated_while_the_history_cannot_be_written(rig, pager):
    rig.load(TPU, settings=PAGED)
    rig.box.intercept(
        lambda request: request.is_write and "/configmaps" in request.path, status=403, times=None
    )
    rig.patrol(), rig.patrol()
    assert pager.reasons.count("NodesNotManaged") == 1


@pytest.mark.parametrize("how", BREAKS)
def test_pause_works_while_the_file_is_broken_unless_the_cluster_is_in_doubt(rig, how):
    rig.load()
    break_file(rig, how)
    result = pitstop("pause", "--config", rig.file, "--reason", "an outage")
    assert (result.exit_code, bool(rig.ledger().stop_switch)) == (
        (2, False) if how == "its name" else (0, True)
    )


def test_any_failed_run_raises_one_alert(rig, pager):
    rig.load(PAIR, settings=PAGED)
    run = rig.batch("absent").finish().clear("record_outcome").finish()
    assert (run.run_id in pager.message("RunFailed"), "absent" in pager.message("RunFailed")) == (True, True)


def test_an_audit_record_that_cannot_be_stored_raises_an_alert(rig, pager, monkeypatch):
    rig.load(PAIR, settings=PAGED)
    monkeypatch.setenv("AIRFLOW__PITSTOP__AUDIT_PATH", str(rig.file))
    with pytest.raises(NotADirectoryError):
        rig.batch("gpu-0", dry_run=True).finish()
    assert pager.reasons == ["RunFailed"]


@pytest.mark.parametrize("sender", ["patrol", "watchdog"])
def test_an_alert_that_no_channel_took_is_sent_again_until_one_does(rig, pager, sender):
    again = rig.patrol if sender == "patrol" else lambda: watchdog(rig)
    rig.load(PAIR | CLEAR, settings=PAGED)
    pager.works = False
    rig.batch("absent").finish()
    again()
    pager.works = True
    again(), again()
    assert pager.reasons == ["RunFailed"]
    assert "127.0.0.1" not in json.dumps(rig.variables)
