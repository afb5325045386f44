"""Situations that have caught out other tools that drain nodes."""

from datetime import timedelta

import pytest

from pitstop.clients.kubernetes import api
from pitstop.model.gke import PERFORM_MAINTENANCE, SCHEDULED_TIME
from pitstop_sandbox import wait_for
from tests.rig.rig import is_eviction, is_node_patch, sets_label
from tests.rig.sampling import soak
from tests.rig.scenarios import A4X, FAR, HOUR, LINGERING, NEVER, PAIR, PROTECTED, TRAIN, serve

PDB = "/apis/policy/v1/namespaces/ml/poddisruptionbudgets/serve"


def test_01_a_budget_that_never_relents_stops_the_drain_at_its_deadline(rig):
    rig.load(PAIR, workloads=[serve("gpu-0", pdb={"minAvailable": 1}), TRAIN | {"gpus": 1}])
    (pod,) = rig.pods("serve")
    run = rig.batch("gpu-0", "gpu-1").until_waiting("drain_nodes").poll()
    assert run.states["drain_nodes"] == "deferred"
    rig.advance(HOUR)
    run.finish()

    assert run.state == "failed"
    assert (
        f"PodDisruptionBudget ml/serve does not allow pod ml/{pod['metadata']['name']}"
        in run.record["summary"]
    )
    assert not rig.box.referee.triggers
    assert not rig.box.referee.interruptions  # the job was not paused for nothing
    rig.assert_clean()


def test_01_a_budget_that_relents_on_the_third_try_lets_the_batch_complete(rig):
    rig.load({"name": "gpu"}, workloads=[serve("gpu")])
    rig.box.intercept(is_eviction, status=429, times=2)
    assert rig.batch("gpu").finish().state == "success"
    assert [request.status for request in rig.writes() if is_eviction(request)] == [429, 429, 201]
    assert rig.box.maintained() == {"gpu"}
    rig.assert_clean()


def test_01_a_real_budget_is_waited_out(rig):
    rig.load({"name": "gpu"}, workloads=[serve("gpu", pdb={"minAvailable": 1})])
    run = rig.batch("gpu").until_waiting("drain_nodes")
    rig.box.kube.patch(PDB, {"spec": {"minAvailable": 0}})
    assert run.finish().state == "success"
    assert rig.box.maintained() == {"gpu"}


def test_01_a_job_under_a_budget_is_not_suspended_round_it(rig):
    rig.load(PAIR, workloads=[TRAIN | {"pdb": {"minAvailable": 1}}])
    night = rig.night().finish()
    assert night.children == []
    assert "PodDisruptionBudget ml/train allows 1" in night.record["plan"]["skipped"][0]["reason"]
    rig.assert_clean()


@pytest.mark.parametrize("where", ["annotations", "pod_annotations"])
@pytest.mark.parametrize("noticed", ["in the plan", "after the plan"])
def test_02_a_protected_node_is_skipped_before_any_cordon(rig, where, noticed):
    evaluation = {"name": "eval", "nodes": ["gpu-0"], where: PROTECTED}
    rig.load({"name": "gpu", "count": 3}, workloads=[evaluation] if noticed == "in the plan" else [])
    run = rig.batch("gpu-0", "gpu-1", "gpu-2").through("claim_budget")
    if noticed == "after the plan":
        rig.box.add_workload(evaluation)
    run.finish()

    assert run.state == "success"
    assert rig.box.maintained() == {"gpu-1", "gpu-2"}
    assert not [request for request in rig.writes() if request.path.endswith("/gpu-0")]
    assert "gpu-0" in run.record["summary"]
    assert ("do-not-disturb" if noticed == "in the plan" else "no longer idle") in run.record["summary"]
    rig.assert_clean()


def test_03_a_new_pod_of_the_same_name_is_not_evicted(rig):
    spare = {"name": "spare", "maintenance": None}
    rig.load({"name": "gpu"}, spare, workloads=[serve("gpu", kind="StatefulSet", pinned=False)])
    (old,) = rig.pods("serve")

    def move_the_pod(_):
        rig.box.kube.delete(f"/api/v1/namespaces/ml/pods/{old['metadata']['name']}")
        wait_for(lambda: [pod["spec"]["nodeName"] for pod in rig.pods("serve")] == ["spare"])

    rig.box.intercept(is_eviction, status=429)
    rig.box.intercept(
        lambda r: is_eviction(r) and any(each.status == 429 for each in rig.writes()), before=move_the_pod
    )
    assert rig.batch("gpu").finish().state == "success"

    evictions = [request for request in rig.writes() if is_eviction(request)]
    assert [request.status for request in evictions] == [429, 409]
    (new,) = rig.pods("serve")
    assert new["metadata"]["name"] == old["metadata"]["name"]
    assert not rig.box.referee.interruptions
    rig.assert_clean()


@pytest.mark.parametrize("kind", ["Job", "Deployment"])
def test_04_a_pod_gets_its_whole_grace_period(rig, kind):
    slow = {"kind": kind, "name": "slow", "nodes": ["gpu"], "grace": 7200, "stops_in": NEVER}
    rig.load({"name": "gpu"}, workloads=[slow])
    run = rig.batch("gpu").until_waiting("drain_nodes")
    (pod,) = wait_for(lambda: [p for p in rig.box.kube.pods("gpu") if "deletionTimestamp" in p["metadata"]])
    rig.advance(timedelta(minutes=90))  # past drain_timeout, but within the grace period
    run.poll()

    assert pod["metadata"]["deletionGracePeriodSeconds"] == 7200
    assert run.states["drain_nodes"] == "deferred"
    assert not rig.box.referee.triggers
    rig.box.kube.delete(f"/api/v1/namespaces/ml/pods/{pod['metadata']['name']}", gracePeriodSeconds=0)
    assert run.finish().state == "success"
    rig.assert_clean()


def test_05_what_keeps_a_node_busy(rig):
    rig.load(
        {"name": "quiet"},
        {"name": "bare"},
        {"name": "shm"},
        workloads=[
            {"kind": "DaemonSet", "name": "driver"},
            {"kind": "MirrorPod", "name": "proxy", "nodes": ["quiet"], "gpus": 0},
            {"kind": "FinishedPod", "name": "done", "nodes": ["quiet"]},
            {"kind": "Pod", "name": "notebook", "nodes": ["bare"]},
            {"name": "train", "nodes": ["shm"], "shared_memory": True},
        ],
    )
    plan = rig.night().finish().record["plan"]
    assert {batch["nodes"][0]: batch["workloads"] for batch in plan["batches"]} == {
        "quiet": [],
        "shm": ["Job/ml/train"],
    }
    assert "ml/notebook has no controller" in plan["skipped"][0]["reason"]
    assert rig.box.maintained() == {"quiet", "shm"}

    rig.configure(maintenance={"bare_pods": "evict"})
    rig.night().finish()
    assert "bare" in rig.box.maintained()
    rig.assert_clean()


def test_06_a_job_that_lands_before_the_cordon_keeps_its_node(rig):
    rig.load(PAIR | FAR)
    (run,) = rig.planned()
    run.through("check_drainable")
    rig.box.add_workload({"name": "late", "nodes": ["gpu-0"]})
    run.finish()

    assert run.state == "success"
    assert "gpu-0: it is no longer idle: Job/ml/late" in run.record["summary"]
    assert rig.box.maintained() == {"gpu-1"}
    assert not rig.box.referee.interruptions
    rig.assert_clean()


def test_07_a_persons_cordon_and_taint_remain(rig):
    rig.load({"name": "gpu", "cordoned": True, "taints": [{"key": "example.com/debugging"}]})
    assert rig.batch("gpu").finish().state == "success"
    assert rig.box.maintained() == {"gpu"}
    assert "example.com/debugging" in rig.taints("gpu")
    rig.assert_clean(cordoned=["gpu"])


def test_07_so_does_a_cordon_that_a_person_renews_in_mid_batch(rig):
    rig.load({"name": "gpu"})
    run = rig.batch("gpu").through("verify_health")
    rig.box.kube.patch_node("gpu", {"spec": {"unschedulable": None}})
    rig.box.kube.patch_node("gpu", {"spec": {"unschedulable": True}})
    assert run.finish().state == "success"
    assert rig.cordoned() == {"gpu"}


@pytest.mark.parametrize("machine", ["a4-highgpu-8g", A4X])
@pytest.mark.parametrize("cordoned_again", [False, True])
def test_08_an_uncordon_after_the_drain_ends_the_run(rig, machine, cordoned_again):
    rig.load(PAIR | {"machine": machine, "sub_block": "rack"})
    run = rig.batch("gpu-0", "gpu-1").through("drain_nodes")
    rig.box.kube.patch_node("gpu-1", {"spec": {"unschedulable": None}})
    rig.box.add_workload({"name": "late", "nodes": ["gpu-1"]})
    if cordoned_again:
        rig.box.kube.patch_node("gpu-1", {"spec": {"unschedulable": True}})
    run.finish()

    assert run.tasks("failed") == ["trigger_maintenance", "record_outcome"]
    assert not rig.box.referee.triggers
    assert len(rig.pods("late")) == 1
    rig.assert_clean(cordoned=["gpu-1"] if cordoned_again else [])


def test_08_so_does_one_between_the_last_read_and_the_label(rig):
    rig.load({"name": "gpu"})

    def uncordon(_):
        rig.box.kube.patch_node("gpu", {"spec": {"unschedulable": None}})

    rig.box.intercept(sets_label(PERFORM_MAINTENANCE), before=uncordon)
    assert rig.batch("gpu").finish().state == "failed"
    assert not rig.box.referee.triggers
    rig.assert_clean()


def test_08_a_pod_that_slips_in_after_the_drain_ends_the_run(rig):
    rig.load({"name": "gpu"})
    run = rig.batch("gpu").through("drain_nodes")
    spec = {"nodeName": "gpu", "containers": [{"name": "main", "image": "none"}]}
    rig.box.kube.create("/api/v1/namespaces/default/pods", {"metadata": {"name": "late"}, "spec": spec})
    assert "not drained: default/late" in run.finish().record["summary"]
    rig.box.kube.delete("/api/v1/namespaces/default/pods", gracePeriodSeconds=0)
    rig.assert_clean()


def test_09_a_taint_added_between_our_read_and_our_write_survives(rig):
    rig.load({"name": "gpu"})
    added = []

    def taint(_):
        added.append(f"example.com/{len(added)}")
        taints = [
            *rig.node("gpu")["spec"].get("taints", ()),
            {"key": added[-1], "effect": "PreferNoSchedule"},
        ]
        rig.box.kube.patch_node("gpu", {"spec": {"taints": taints}})

    def first_try(request):
        earlier = [each for each in rig.writes() if is_node_patch(each) and each is not request]
        return is_node_patch(request) and (not earlier or earlier[-1].status == 200)

    rig.box.intercept(first_try, before=taint, times=None)
    assert rig.batch("gpu").finish().state == "success"
    assert len(added) == 3  # cordon, trigger, release
    assert rig.taints("gpu") >= set(added)
    rig.assert_clean()


@pytest.mark.parametrize("fate", ["delete_node", "replace_node"])
@pytest.mark.parametrize(
    "after",
    ["open_batch", "check_drainable", "cordon_nodes", "drain_nodes", "trigger_maintenance", "verify_health"],
)
def test_10_a_node_that_vanishes_in_any_phase_ends_in_a_final_outcome(rig, fate, after):
    rig.load(PAIR, workloads=[{"name": "train", "nodes": ["gpu-0"]}])
    run = rig.batch("gpu-0", "gpu-1").through(after)
    triggers = rig.box.referee.triggers["gpu-1"]
    getattr(rig.box, fate)("gpu-1")
    run.finish()

    (outcome,) = rig.history().outcomes
    assert {name: each.result for name, each in outcome.nodes.items()} == {
        "gpu-0": "maintained",
        "gpu-1": "gone",
    }
    assert run.state == ("failed" if triggers else "success")
    assert rig.box.referee.triggers["gpu-1"] == triggers
    assert not rig.suspended("train")
    rig.assert_clean()


def test_10_a_paused_job_resumes_although_all_its_nodes_are_gone(rig):
    rig.load(PAIR, workloads=[TRAIN])
    run = rig.batch("gpu-0", "gpu-1").through("drain_nodes")
    rig.box.delete_node("gpu-0")
    rig.box.replace_node("gpu-1")
    run.finish()
    assert not rig.suspended("train")
    assert PERFORM_MAINTENANCE not in rig.node("gpu-1")["metadata"]["labels"]
    rig.assert_clean()


@pytest.mark.parametrize(
    ("machine", "when"),
    [("a4-highgpu-8g", "after"), (A4X, "before"), *soak(("a4-highgpu-8g", "before"), (A4X, "after"))],
)
def test_11_a_task_killed_at_every_write_carries_on_without_xcom(rig, machine, when):
    rig.load(
        PAIR | {"machine": machine, "sub_block": "rack"}, workloads=[TRAIN | {"gpus": 1}, serve("gpu-0")]
    )
    run = rig.batch("gpu-0", "gpu-1")
    struck = []

    def is_change(request):
        return request.is_write and not request.path.endswith("/events")

    def new_write(request):
        """Having died before a write, the task is let past it on its next try."""
        changes = list(filter(is_change, rig.writes()))
        if not is_change(request) or (when == "before" and struck and changes[-2] is struck[-1]):
            return False
        struck.append(request)
        return True

    died = rig.kill(new_write, when=when)

    def over():
        nonlocal died
        if died.is_set():
            run.forget()
            died = rig.kill(new_write, when=when)
        return run.state != "running"

    rig.scheduler.drive(lambda: [run], over, "the run")
    assert run.state == "success"
    assert len(struck) >= 15
    assert [reason for reason, _ in rig.alerts("Normal")].count("Triggered") == 2
    assert rig.box.referee.triggers == {"gpu-0": 1, "gpu-1": 1}
    assert rig.box.referee.interruptions == {"train": 1, "serve": 1}
    rig.assert_clean()


@pytest.mark.parametrize(
    ("comes_back", "complaint"),
    [
        ("ready_throughout", None),
        ("old_boot_id", "has not restarted"),
        ("missing_gpu", "7 of 8 GPUs"),
        ("not_ready", "not Ready"),
        ("never", "REPAIRING"),
    ],
)
def test_12_only_a_new_boot_with_every_gpu_is_complete(rig, comes_back, complaint):
    rig.load({"name": "gpu", "comes_back": comes_back}, workloads=[{"name": "train", "nodes": ["gpu"]}])
    run = rig.batch("gpu").through("resume_jobs_that_fit")
    if complaint:
        wait_for(lambda: comes_back == "never" or rig.box.maintained())
        wait_for(lambda: run.poll() and complaint in "".join(run.notes[-1:]), 30, complaint)
        rig.advance(9 * HOUR)
    run.finish()

    assert run.state == ("failed" if complaint else "success")
    assert not rig.suspended("train")
    rig.assert_clean(cordoned=["gpu"] if complaint else [])
    if complaint:
        assert complaint in rig.mark("gpu", "quarantine")["reason"]
        assert [reason for reason, _ in rig.alerts()] == ["NodeQuarantined"]


def test_12_a_restarted_vm_whose_node_shows_the_old_boot_id_is_not_back(rig):
    rig.load({"name": "gpu", "comes_back": "old_boot_id"})
    run = rig.batch("gpu").through("resume_jobs_that_fit")
    wait_for(rig.box.maintained)
    rig.box.cloud.vm("gpu").started_at = rig.now().timestamp()
    run.through("await_restart").until_waiting("verify_health")
    rig.advance(9 * HOUR)
    assert run.finish().state == "failed"
    assert "old boot ID" in rig.mark("gpu", "quarantine")["reason"]


def test_12_a_node_that_is_still_ready_after_the_trigger_is_not_taken_for_done(rig):
    rig.load({"name": "gpu"}, timing={"shutdown": NEVER})
    run = rig.batch("gpu").until_waiting("await_restart")
    wait_for(lambda: PERFORM_MAINTENANCE not in rig.node("gpu")["metadata"]["labels"])
    assert run.poll().states["await_restart"] == "deferred"
    assert rig.cordoned() == {"gpu"}


@pytest.mark.parametrize("wait_for_ongoing", [True, False])
def test_12_a_lingering_ongoing_holds_the_node_unless_told_otherwise(rig, wait_for_ongoing):
    settings = {"maintenance": {"wait_for_ongoing": wait_for_ongoing}}
    rig.load({"name": "gpu"}, timing={"ongoing_lingers": NEVER}, settings=settings)
    run = rig.batch("gpu").through("trigger_maintenance")
    wait_for(rig.box.maintained)
    wait_for(lambda: run.poll().state == "success" or "second shutdown" in "".join(run.notes))
    assert rig.cordoned() == ({"gpu"} if wait_for_ongoing else set())


def test_13_a_lingering_label_causes_no_second_drain(rig):
    rig.load(PAIR, workloads=[TRAIN], timing={"label_lingers": NEVER})
    rig.night().finish()
    rig.await_pods("train", 2)
    assert SCHEDULED_TIME in rig.node("gpu-0")["metadata"]["labels"]

    again = rig.night().finish()
    assert again.children == rig.patrol().children == []
    assert "label is stale" in again.record["plan"]["skipped"][0]["reason"]
    assert rig.batch("gpu-0").finish().tasks("failed") == ["open_batch", "record_outcome"]
    assert rig.box.referee.interruptions == {"train": 1}
    rig.assert_clean()


def test_14_a_failed_drain_is_red_although_the_clean_up_succeeds(rig):
    rig.load({"name": "gpu"}, workloads=[serve("gpu")])
    rig.box.intercept(is_eviction, status=403, times=None)
    night = rig.night().finish()
    (run,) = night.children

    assert run.tasks("failed") == ["drain_nodes", "record_outcome"]
    assert run.states["release_nodes"] == "success"
    assert (run.state, night.state) == ("failed", "failed")
    assert "403" in night.record["problems"][0]
    rig.assert_clean()


@pytest.mark.parametrize("fate", ["failed", "success", "deleted"])
def test_15_the_patrol_undoes_a_run_that_ended_in_mid_drain(rig, fate):
    rig.load(PAIR, workloads=[TRAIN | {"stops_in": 1}])
    run = rig.batch("gpu-0", "gpu-1").until_waiting("drain_nodes")
    assert rig.suspended("train")
    if fate == "deleted":
        run.delete()
    run.marked = fate

    assert rig.patrol().record["batches"][0]["status"] == "abandoned"
    assert not rig.box.referee.triggers
    rig.await_pods("train", 2)
    rig.assert_clean()


@pytest.mark.parametrize("status", [401, 403])
@pytest.mark.parametrize("api", ["kubernetes", "google"])
def test_16_a_refusal_during_a_wait_is_never_read_as_gone(rig, api, status):
    rig.load({"name": "gpu"}, timing=LINGERING)
    run = rig.batch("gpu").until_waiting("await_restart")
    rig.box.intercept(lambda r: r.api == api and r.path != "/token", status=status, times=None)
    run.poll(1)
    assert run.states["await_restart"] == "deferred"
    assert run.notes[-1].startswith("Cannot tell, so the wait goes on")

    rig.box.clear_intercepts()
    rig.end_maintenance("gpu")
    assert run.finish().record["summary"] == "Maintained gpu"
    rig.assert_clean()


def test_16_a_token_that_expires_during_a_wait_is_renewed(rig):
    rig.load({"name": "gpu"}, timing=LINGERING)
    run = rig.batch("gpu").until_waiting("await_restart")
    rig.box.expire_tokens()
    rig.end_maintenance("gpu")
    assert run.finish().state == "success"
    assert any(request.status == 401 for request in rig.box.requests)
    assert not any("Cannot tell" in note for note in run.notes)


@pytest.mark.parametrize("times", [1, None])
def test_17_an_expired_list_is_read_again_and_never_used_in_part(rig, monkeypatch, times):
    monkeypatch.setattr(api, "PAGE_SIZE", 1)
    jobs = [{"name": f"job-{n}", "nodes": [f"gpu-{n}"]} for n in range(2)]
    rig.load({"name": "gpu", "count": 3} | FAR, workloads=jobs)
    rig.box.intercept(lambda r: r.path == "/api/v1/pods" and "continue" in r.query, status=410, times=times)
    night = rig.night().finish()

    assert rig.box.maintained() == ({"gpu-2"} if times else set())
    assert night.state == ("success" if times else "failed")
    assert not rig.box.referee.interruptions


@pytest.mark.parametrize("after", ["open_batch", "claim_budget", "cordon_nodes", "drain_nodes"])
def test_18_a_batch_task_that_runs_after_the_window_starts_nothing(rig, after):
    rig.load(PAIR, workloads=[TRAIN])
    (run,) = rig.planned()
    run.through(after)
    rig.advance(12 * HOUR)
    run.finish()

    assert run.state == "success"
    assert run.record["batches"][0]["status"] == "stood_down"
    assert not rig.box.referee.triggers
    assert rig.box.referee.interruptions["train"] == (after == "drain_nodes")
    rig.assert_clean()


@pytest.mark.parametrize("hours_late", [12, 24])
def test_18_a_late_night_does_not_slip_into_the_next_window(rig, hours_late):
    rig.load({"name": "gpu"})
    night = rig.night().through("await_window")
    rig.advance(hours_late * HOUR)
    assert night.finish().state == "success"
    assert "window closed" in night.note("queue_batches")
    assert rig.writes() == []
