"""What a job's owner is told."""

from datetime import datetime

import pytest

from tests.rig.cluster_files import window
from tests.rig.commands import pitstop
from tests.rig.scenarios import DAY, PAIR, TRAIN, serve

NEXT_STOP = "pitstop/next-stop"
TONIGHT = {"maintenance": {"windows": window(opens_in=3)}}


def next_stop(found):
    return found["metadata"].get("annotations", {}).get(NEXT_STOP)


def events(rig, namespace="ml"):
    return [reason for reason, _ in rig.alerts("Normal", namespace)]


@pytest.mark.soak
def test_a_workload_bears_its_next_stop_for_as_long_as_that_is_planned(rig):
    far = {"name": "far", "maintenance": {"starts_in": 60 * DAY}}
    jobs = [TRAIN, serve("web"), {"name": "later", "nodes": ["far"]}]
    rig.load(PAIR, {"name": "web"}, far, workloads=jobs, settings=TONIGHT)

    def stops():
        rig.patrol()
        return [
            next_stop(each)
            for each in (rig.box.kube.job("train"), *rig.pods("serve"), rig.box.kube.job("later"))
        ]

    first = stops()
    start = rig.night(dry_run=True).finish().record["plan"]["window"]["start"]
    assert (first, stops(), events(rig)) == ([start, start, None], first, ["JobStopPlanned"] * 2)
    rig.request("postpone", "gpu-0").finish()
    assert datetime.fromisoformat(stops()[0]) > datetime.fromisoformat(start)
    pitstop("pause", "--config", rig.file, "--reason", "a test")
    assert stops() == [None] * 3


def test_it_is_withdrawn_when_google_calls_the_last_event_off(rig):
    rig.load({"name": "gpu"}, workloads=[TRAIN | {"nodes": ["gpu"]}], settings=TONIGHT)
    rig.patrol()
    assert next_stop(rig.box.kube.job("train"))
    rig.box.cancel_maintenance("gpu")
    rig.patrol()
    assert (next_stop(rig.box.kube.job("train")), rig.history().next_stops_set) == (None, False)


def test_in_dry_run_no_workload_is_told(rig):
    rig.load(PAIR, workloads=[TRAIN], settings=TONIGHT | {"mode": "dry_run", "modes": {"quarantine": "auto"}})
    rig.patrol()
    assert (next_stop(rig.box.kube.job("train")), events(rig)) == (None, [])


@pytest.mark.soak
def test_its_own_channel_hears_of_the_stop_and_no_other_does(rig, pager):
    channels = [{"namespaces": ["ml"]}, {"namespaces": ["vision"]}, {}]
    alerts = [{"type": "webhook", "connection": "pager"} | each for each in channels]
    rig.load(PAIR, workloads=[TRAIN], settings={"alerts": alerts})
    rig.batch("gpu-0", "gpu-1").finish()
    told = ["JobStopping", "JobExpectedBack", "JobResumed"]
    assert (pager.reasons, sorted(events(rig))) == (told, sorted(told))
    assert {each["namespaces"] for each in pager.alerts} == {"ml"}


def test_an_alert_about_a_job_reaches_its_team_and_the_person_on_call(rig, pager):
    channels = [
        {"namespaces": ["ml"], "only": ["ResumeFailed"]},
        {"namespaces": ["vision"]},
        {"only": ["ResumeFailed"]},
    ]
    alerts = [{"type": "webhook", "connection": "pager"} | each for each in channels]
    rig.load(PAIR, workloads=[TRAIN], settings={"alerts": alerts})
    run = rig.batch("gpu-0", "gpu-1").through("drain_nodes")
    rig.box.intercept(lambda request: request.is_write and "/jobs/" in request.path, status=403, times=None)
    run.finish()
    assert pager.reasons == ["ResumeFailed"] * 2
