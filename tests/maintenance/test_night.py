"""A night's batches together: the budget, the order, failures, and the record."""

import pytest

from pitstop.model.gke import PERFORM_MAINTENANCE, SCHEDULED_TIME
from pitstop.model.reasons import Code
from tests.rig.faults import BATCH
from tests.rig.rig import is_eviction, sets_label
from tests.rig.scenarios import CLEAR, DAY, FAR, NEVER, PAIR, TRAIN, serve


def one_each(number, kind="Job"):
    return [{"kind": kind, "name": f"job-{n}", "nodes": [f"gpu-{n}"]} for n in range(number)]


def test_a_job_is_suspended_once_for_all_its_due_nodes_and_the_record_says_so(rig):
    rig.load(PAIR, {"name": "other"} | CLEAR, workloads=[TRAIN | {"nodes": ["gpu-0", "gpu-1", "other"]}])
    boot_id = rig.node("gpu-0")["status"]["nodeInfo"]["bootID"]
    night = rig.night().finish()
    (run,) = night.children

    assert run.tasks("success") == BATCH
    assert run.run_id.startswith("sandbox__maintenance__train__")
    assert rig.box.referee.interruptions == {"train": 1}
    rig.await_pods("train", 3)
    rig.assert_clean()
    (batch,) = run.record["batches"]
    assert night.record["batches"] == [batch]
    assert batch["claim"]["stopped"] == {"Job/ml/train": "paused"}
    assert batch["claim"]["origin"]["user"] == "ada"
    assert batch["claim"]["members"]["gpu-0"]["boot_id"] == boot_id != batch["nodes"]["gpu-0"]["boot_id"]
    assert len(run.record["cluster_file_sha256"]) == 64


def test_a_quiet_night_is_green(rig):
    rig.load(PAIR | FAR, workloads=[TRAIN])
    night = rig.night().finish()
    assert night.state == "success"
    assert night.record["summary"] == "A quiet night: nothing needed starting; 2 left alone"


def test_batches_share_one_budget_with_nodes_that_are_down(rig):
    settings = {"maintenance": {"expected_duration": "1h"}}
    down = {"name": "down", "ready": False} | CLEAR
    rig.load({"name": "gpu", "count": 3}, down, budget=3, workloads=one_each(3), settings=settings)
    assert rig.night().finish().state == "success"
    assert len(rig.box.maintained()) == 3
    assert rig.box.referee.peak_out == 3
    rig.assert_clean()


def test_a_node_that_goes_down_after_the_claim_stops_the_cordon(rig):
    rig.load({"name": "gpu"}, {"name": "other"} | CLEAR, budget=1)
    run = rig.batch("gpu").through("check_drainable")
    rig.box.set_ready("other", False)
    assert Code.OVER_BUDGET in run.finish().codes
    rig.assert_clean()


def test_room_is_kept_for_the_most_urgent_batch(rig):
    settings = {"maintenance": {"expected_duration": "1h"}}
    urgent = PAIR | {"maintenance": {"starts_in": DAY}}
    rig.load(urgent, {"name": "idle"} | FAR, budget=2, workloads=[TRAIN], settings=settings)
    big, small = rig.planned()
    small.until_waiting("claim_budget").poll()
    assert (small.waits_for, big.run_id in small.notes[-1]) == (Code.MORE_URGENT, True)
    assert (big.finish().state, small.finish().state) == ("success", "success")


@pytest.mark.parametrize("allowance", [0, 2])
def test_an_oversized_batch_needs_approval_unless_it_is_allowed(rig, allowance):
    rig.load(
        PAIR, budget=1, allowed_oversize=2, workloads=[TRAIN], settings={"max_oversized_batch": allowance}
    )
    (run,) = rig.planned()
    if not allowance:
        run.until_waiting("request_approval")
        assert "exceed the budget of 1" in run.question.body
        run.answer("Approve")
    assert run.finish().record["summary"] == "Maintained gpu-0, gpu-1"
    rig.assert_clean()


def test_repeated_failures_stop_further_batches_until_a_person_succeeds(rig):
    settings = {"maintenance": {"expected_duration": "1h"}}
    services = [serve(f"gpu-{n}", name=f"serve-{n}") for n in range(4)]
    rig.load({"name": "gpu", "count": 4}, budget=1, workloads=services, settings=settings)
    rig.box.intercept(is_eviction, status=403, times=None)
    night = rig.night().finish()
    assert night.state == "failed"
    assert (
        sorted(run.record["batches"][0]["status"] for run in night.children)
        == ["failed"] * 2 + ["stood_down"] * 2
    )

    rig.box.clear_intercepts()
    assert rig.night().finish().code("queue_batches") == Code.TOO_MANY_FAILURES
    assert rig.batch("gpu-0").finish().state == "success"
    later = rig.night().finish()
    assert later.state == "success"
    assert all(run.run_id.endswith("__2") for run in later.children)
    assert len(rig.box.maintained()) == 4


def test_a_deleted_batch_makes_the_night_red(rig):
    rig.load({"name": "gpu"})
    night = rig.night().through("start_batches")
    night.children[0].delete()
    assert night.finish().state == "failed"
    assert "its run is gone" in night.record["problems"][0]


@pytest.mark.soak
def test_clearing_finished_runs_disrupts_nothing_again(rig):
    rig.load(PAIR, workloads=[TRAIN], timing={"label_lingers": NEVER})
    night = rig.night().finish()
    by_hand = rig.batch("gpu-0", dry_run=True).finish()
    for name in ("gpu-0", "gpu-1"):
        rig.box.schedule_maintenance(name, 30 * DAY)
    rig.await_pods("train", 2)
    before = len(rig.writes())
    for task in BATCH:
        night.children[0].clear(task).finish()
    by_hand.clear("open_batch").finish()
    assert len(rig.writes()) == before


def test_a_task_marked_successful_by_hand_cannot_skip_the_drain(rig):
    rig.load(PAIR, workloads=[TRAIN])
    run = rig.batch("gpu-0", "gpu-1").through("cordon_nodes")
    run.states["drain_nodes"] = "success"
    assert Code.STEP_PASSED_OVER in run.finish().codes
    assert not rig.box.referee.triggers
    rig.assert_clean()


def test_an_event_that_is_called_off_in_mid_drain_triggers_nothing(rig):
    rig.load({"name": "gpu"})
    run = rig.batch("gpu").through("drain_nodes")
    rig.box.cancel_maintenance("gpu")
    assert Code.NO_MAINTENANCE in run.finish().codes
    assert not list(filter(sets_label(PERFORM_MAINTENANCE), rig.writes()))
    rig.assert_clean()


@pytest.mark.soak
def test_a_lingering_label_causes_no_second_drain(rig):
    rig.load(PAIR, workloads=[TRAIN], timing={"label_lingers": NEVER})
    rig.night().finish()
    rig.await_pods("train", 2)
    assert SCHEDULED_TIME in rig.node("gpu-0")["metadata"]["labels"]

    again = rig.night().finish()
    assert again.children == rig.patrol().children == []
    assert again.record["plan"]["skipped"][0]["code"] == Code.STALE_LABEL
    assert rig.batch("gpu-0").finish().tasks("failed") == ["open_batch", "record_outcome"]
    assert rig.box.referee.interruptions == {"train": 1}
    rig.assert_clean()
