"""Runs that wait: for a worker, for days, or without a triggerer."""

from datetime import timedelta

import pytest

from tests.rig.cluster_files import window
from tests.rig.scenarios import HOUR, LINGERING, PAIR, TRAIN
from tests.rig.upgrades import day


@pytest.mark.parametrize(
    ("before", "after", "taken"),
    [
        ({}, {"maintenance": {"blackouts": [{"from": day(0), "to": day(1)}]}}, 0),
        ({}, {"maintenance": {"windows": window(opens_in=15, hours=5)}}, 0),
        ({}, {"nodes": {"exclude": {"kubernetes.io/hostname": "gpu-0"}}}, 3),
        ({}, {"max_unavailable": 1}, 1),
        ({"max_unavailable": 2}, {"max_unavailable": 4}, 2),
    ],
    ids=["a blackout", "another window", "a selector", "a smaller budget", "a larger budget"],
)
def test_a_waiting_night_follows_the_stricter_of_its_file_then_and_now(rig, before, after, taken):
    rig.load({"name": "gpu", "count": 4}, settings={"maintenance": {"windows": window(opens_in=2)}} | before)
    night = rig.night().until_waiting("await_window")
    rig.configure(**after)
    rig.advance(2.1 * HOUR)
    night.through("start_batches") if taken else night.poll(10)
    assert max([0, *(len(run.conf["nodes"]) for run in night.children)]) == taken


@pytest.mark.parametrize(
    "change",
    [{"maintenance": {"blackouts": [{"from": day(-1), "to": day(1)}]}}, {"max_unavailable": 1}],
    ids=["a blackout", "a smaller budget"],
)
def test_a_batch_that_waits_for_its_approval_follows_the_stricter_file(rig, change):
    rig.load(PAIR, settings={"mode": "approve"})
    run = rig.batch("gpu-0", "gpu-1").until_waiting("request_approval")
    rig.configure(**change)
    assert (run.answer("Approve").finish().state, rig.box.maintained()) == ("success", set())


def test_an_oversized_batch_whose_allowance_is_withdrawn_stands_down(rig):
    rig.load(PAIR, workloads=[TRAIN], budget=1, settings={"max_oversized_batch": 2})
    run = rig.batch("gpu-0", "gpu-1").through("open_batch")
    rig.configure(max_oversized_batch=0)
    assert (run.finish().state, rig.box.maintained()) == ("success", set())


def test_a_queued_claim_stays_for_as_long_as_its_run_has_yet_to_be_started(rig):
    rig.load(PAIR)
    night = rig.night().through("queue_batches")
    rig.advance(timedelta(minutes=30))
    rig.patrol()
    (claim,) = rig.ledger().claims.values()
    assert claim.origin.run.run_id == night.run_id

    (run,) = night.through("start_batches").children
    run.delete()
    rig.patrol()
    assert claim.id not in rig.ledger().claims


def test_a_rescheduled_wait_spends_no_retry_on_an_outage(rig, monkeypatch):
    rig.load({"name": "gpu"}, timing=LINGERING)
    run = rig.batch("gpu").through("resume_jobs_that_fit")
    monkeypatch.setattr(run.dag.get_task("await_restart"), "deferrable", False)
    monkeypatch.setattr("tenacity.wait_random_exponential.__call__", lambda *_: 0)
    rig.box.intercept(lambda request: "/compute/" in request.path, status=503, times=None)
    assert (run.poll(8).states["await_restart"], run.retries) == (None, 0)
    rig.box.clear_intercepts()
    rig.end_maintenance("gpu")
    assert run.finish().state == "success"
