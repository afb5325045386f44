"""How much Pitstop asks of Google, and what it does when Google says that it is too much."""

import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from datetime import timedelta
from multiprocessing import get_context

import pytest

from pitstop.clients.errors import RateLimited
from pitstop.clients.google import quota
from pitstop.clients.scratch import Scratch
from pitstop_sandbox.api.quotas import refusal
from tests.rig.scenarios import CLEAR, LINGERING, PAIR


def to(service):
    return lambda request: {"compute": "/compute/", "logging": "/v2/entries"}[service] in request.path


def calls(rig, service):
    return list(filter(to(service), rig.box.requests))


def test_computes_rate_limit_is_waited_out_and_spends_no_retry(rig):
    rig.load({"name": "gpu"})
    run = rig.batch("gpu").through("resume_jobs_that_fit")
    rig.box.requests.clear()
    rig.box.intercept(to("compute"), rewrite=lambda *_: refusal("compute"), times=None)
    run.until_waiting("await_restart")
    assert len(calls(rig, "compute")) == 1
    assert run.poll(10).states["await_restart"] == "deferred"
    rig.box.clear_intercepts()
    assert (run.finish().state, run.retries) == ("success", 0)
    rig.assert_clean()


def test_a_step_that_meets_the_rate_limit_is_tried_again(rig):
    rig.load({"name": "gpu"})
    rig.box.intercept(to("compute"), rewrite=lambda *_: refusal("compute"))
    assert (rig.batch("gpu").finish().state, rig.box.maintained()) == ("success", {"gpu"})


@pytest.mark.soak
def test_waiting_runs_share_their_reads_of_compute(rig):
    names = [f"gpu-{n}" for n in range(4)]
    rig.load(
        {"name": "gpu", "count": 4},
        timing=LINGERING,
        settings={"polling": {"interval": "1h", "patrol_interval": "1h"}},
    )
    runs = [rig.batch(name).until_waiting("await_restart") for name in names]
    rig.box.requests.clear()
    for run in runs:
        run.poll(3)
    assert (len(calls(rig, "compute")), calls(rig, "logging")) == (1, [])


@pytest.mark.soak
def test_runs_keep_to_their_share_of_logging_and_leave_the_patrol_its_part(rig):
    names = [f"gpu-{n}" for n in range(4)]
    settings = {"polling": {"logging_calls": 3}}
    rig.load({"name": "gpu", "count": 4}, {"name": "bad"} | CLEAR, settings=settings)
    runs = [rig.batch(name).through("await_restart") for name in names]
    for run in runs:
        run.poll(2)
    assert len(calls(rig, "logging")) == 2
    assert not any(rig.annotation(name, "quarantine") for name in names)
    rig.box.inject_fault("bad", xid=48, shows_in=["log"])
    rig.scheduler.start("gke_patrol__sandbox").mark_success("await_work").through("fence_faulty_nodes")
    assert (bool(rig.annotation("bad", "quarantine")), len(calls(rig, "logging"))) == (True, 3)


def test_processes_count_their_calls_together(tmp_path):
    with ProcessPoolExecutor(3, get_context("spawn")) as pool:
        allowed = list(pool.map(Scratch(tmp_path / "db").count_call, [{"logging": 20}] * 60))
    assert sum(allowed) == 20


def test_a_share_is_for_one_project_and_comes_back_after_a_minute(tmp_path, monkeypatch):
    def spent(project):
        share, number = quota.Share(Scratch(tmp_path / "db"), project, {"logging": 30}), 0
        with suppress(RateLimited):
            for number in range(100):  # noqa: B007
                share.spend("logging")
        return number

    assert [spent("one"), spent("one"), spent("other")] == [20, 0, 20]
    with quota.as_patrol():
        assert [spent("one"), spent("third")] == [10, 20]
    assert spent("third") == 10
    later = time.time() + 61
    monkeypatch.setattr(time, "time", lambda: later)
    assert spent("one") == 20


@pytest.mark.parametrize("size", [2, 60])
def test_only_the_needed_fields_of_the_needed_vms_are_read(rig, size):
    system = {"name": "system", "count": 5, "machine": "e2-standard-4"}
    rig.load(PAIR | CLEAR | {"count": size}, system | CLEAR)
    rig.scheduler.start("gke_patrol__sandbox").through("await_work")
    assert 200 * size < sum(each.reply_bytes for each in calls(rig, "compute")) < 1000 * size + 500


def test_a_patrol_that_has_used_up_its_calls_raises_an_alert_only_if_that_lasts(rig):
    rig.load({"name": "gpu"} | CLEAR, settings={"polling": {"logging_calls": 3}})
    rig.patrol(), rig.patrol()
    assert rig.alerts() == []
    run = rig.scheduler.start("gke_patrol__sandbox", due_at=rig.now() - timedelta(minutes=2))
    run.through("record_round")
    assert [reason for reason, _ in rig.alerts()] == ["LogsUnreadable"]
