"""When a job is stopped: after a checkpoint, after its end, or in a quiet hour."""

from datetime import timedelta

import pytest

from pitstop.model.reasons import Code
from tests.rig.scenarios import CLEAR, FAR, HOUR, PAIR, TRAIN

JOB = "/apis/batch/v1/namespaces/ml/jobs/train"
CHECKPOINTS = {"annotations": {"pitstop/last-checkpoint": "2026-01-01T00:00:00Z"}}
NONSENSE = {
    "pitstop/last-checkpoint": "<b>{{ step }}\n" * 5000,
    "pitstop/last-progress": "0001-01-01T00:00:00+23:59",
    "pitstop/expected-end": "9999-12-31T23:59:59-23:59",
}
BY_REQUESTS = {"activity": {"threshold": "80%"}}


def announced(rig):
    objects = [rig.box.kube.job("train"), *rig.pods("train")]
    return [each["metadata"].get("annotations", {}).get("pitstop/stop-by") is not None for each in objects]


def annotate(rig, key, moment):
    rig.box.kube.patch(JOB, {"metadata": {"annotations": {f"pitstop/{key}": moment.isoformat()}}})


@pytest.mark.parametrize("then", ["checkpoints", "stays silent", "gives a time in the future"])
@pytest.mark.soak
def test_a_stop_is_announced_and_follows_a_fresh_checkpoint_or_a_bounded_wait(rig, then):
    rig.load(PAIR, workloads=[TRAIN | CHECKPOINTS])
    run = rig.batch("gpu-0", "gpu-1").until_waiting("drain_nodes").poll()
    assert (announced(rig), rig.suspended("train")) == ([True] * 3, False)
    if then != "stays silent":
        annotate(rig, "last-checkpoint", rig.now() + timedelta(days=then != "checkpoints"))
    if then != "checkpoints":
        rig.advance(timedelta(minutes=29))
        assert not (run.poll() and rig.suspended("train"))
        rig.advance(timedelta(minutes=1))
    assert run.finish().state == "success"
    rig.await_pods("train", 2)
    assert (announced(rig), rig.box.referee.interruptions) == ([False] * 3, {"train": 1})
    rig.assert_clean()


@pytest.mark.soak
def test_an_announcement_is_withdrawn_with_its_batch(rig):
    rig.load(PAIR, workloads=[TRAIN | CHECKPOINTS])
    rig.batch("gpu-0", "gpu-1").until_waiting("drain_nodes").delete()
    rig.patrol()
    assert (announced(rig), rig.box.referee.interruptions) == ([False] * 3, {})


@pytest.mark.parametrize(
    ("written", "ignored"),
    [
        (CHECKPOINTS["annotations"], 0),
        (NONSENSE, 3),
        pytest.param(dict.fromkeys(NONSENSE, "8999-01-01T00:00:00Z"), 2, marks=pytest.mark.soak),
    ],
    ids=["times", "nonsense", "the far future"],
)
def test_a_last_call_waits_for_a_checkpoint_only_as_long_as_is_safe(rig, written, ignored):
    soon = {"maintenance": {"starts_in": 1700, "can_reschedule": False}}
    settings = {"maintenance": {"last_call_lead": "30m"}}
    rig.load(PAIR | soon, workloads=[TRAIN | {"annotations": written}], last_call=1800, settings=settings)
    (run,) = rig.patrol().children
    run.until_waiting("drain_nodes")
    rig.advance(timedelta(minutes=14))
    assert (run.through("drain_nodes").states["drain_nodes"], rig.suspended("train"), rig.alerts()) == (
        "success",
        True,
        [],
    )
    assert [reason for reason, _ in rig.alerts(namespace="ml")] == ["AnnotationIgnored"] * ignored


@pytest.mark.soak
def test_a_job_that_is_about_to_end_is_left_to_finish_behind_the_cordon(rig):
    rig.load(PAIR, workloads=[TRAIN])
    annotate(rig, "expected-end", rig.now() + 1.5 * HOUR)
    run = rig.batch("gpu-0", "gpu-1").until_waiting("drain_nodes")
    rig.advance(1.5 * HOUR)
    assert run.poll().waits_for is Code.JOB_FINISHING
    rig.box.kube.delete(JOB)
    assert "ended by itself" in run.finish().note("drain_nodes")
    assert (len(rig.box.maintained()), rig.box.referee.interruptions) == (2, {})


@pytest.mark.soak
def test_a_drain_waits_for_quiet_without_keeping_the_budget_and_waiting_jobs_count(rig):
    queued = {"name": "queued", "nodes": ["gpu-0", "gpu-1"], "waits": True}
    rig.load(
        PAIR,
        {"name": "idle"} | FAR,
        {"name": "free"} | CLEAR,
        workloads=[TRAIN, queued],
        budget=2,
        settings=BY_REQUESTS,
    )
    rig.scheduler.drive(lambda: [], lambda: len(rig.box.kube.pods()) == 4, "the waiting pods")
    busy, idle = rig.planned()
    assert busy.until_waiting("claim_budget").poll().waits_for is Code.NOT_QUIET
    assert (idle.finish().state, rig.box.maintained()) == ("success", {"idle"})
    rig.box.kube.delete(JOB.replace("train", "queued"))
    assert (busy.finish().state, len(rig.box.maintained())) == ("success", 3)


@pytest.mark.soak
def test_if_it_never_gets_quiet_the_batch_is_left_until_its_deadline_forbids_that(rig):
    rig.load(PAIR, workloads=[TRAIN], settings=BY_REQUESTS)
    (run,) = rig.planned()
    run.until_waiting("claim_budget")
    rig.advance(8 * HOUR)
    assert (run.finish().state, rig.box.maintained()) == ("success", set())
    rig.advance(39.5 * HOUR)
    assert (rig.night().finish().state, len(rig.box.maintained())) == ("success", 2)
