"""gke_upgrade_cluster: its gates, its steps, and the ways in which they fail."""

from datetime import timedelta

import pytest

from pitstop.model.reasons import Code
from pitstop_sandbox import wait_for
from tests.rig.cluster_files import window
from tests.rig.faults import HEALTH_CHECK, incident, install_health_check, reasons
from tests.rig.scenarios import CLEAR, FAR, HOUR, NEVER, PROTECTED, RACK
from tests.rig.upgrades import (
    MINOR,
    NO_MINOR,
    NO_NODES,
    OLD,
    PATCH,
    exclusion,
    freeze,
    is_policy_write,
    is_pool_update,
    policy,
)

SMALL = {"name": "small", "pool": "small"} | CLEAR
BIG = {"name": "big", "count": 3, "pool": "big"} | CLEAR
SYSTEM = {"name": "system", "pool": "system", "machine": "e2-standard-4"} | CLEAR
TRAIN = {"name": "train", "nodes": ["big-0", "big-1", "big-2"]}
NO_SOAK = {"upgrades": {"soak": "0s"}}
STEP = [
    *("open_upgrade", "await_gates", "choose_step", "start_upgrade", "await_operation", "verify_health"),
    *("hand_back", "release_nodes", "judge_step", "soak_canary", "queue_next", "record_outcome"),
]
DRAINED = [
    "claim_pool",
    "check_drainable",
    "cordon_pool",
    "drain_pool",
    "trigger_maintenance",
    "await_maintenance",
]


def load(rig, *nodes, **scenario):
    return rig.load(*nodes, **{"offered": [MINOR, PATCH], "settings": NO_SOAK} | scenario)


def load_behind(rig, *nodes, **scenario):
    """The control plane is at the target already."""
    return load(rig, *(node | {"version": OLD} for node in nodes), version=MINOR, **scenario)


def approved(rig, **form):
    return rig.upgrade(**form).until_waiting("request_approval").answer("Approve")


def versions(rig):
    return {vm.name: vm.spec.version for vm in rig.box.cloud.vms.values()}


def test_control_plane_then_canary_then_soak_then_the_rest_with_each_job_stopped_once(rig):
    standing = policy(blueprint=exclusion(-9, None, NO_NODES))
    load(
        rig, SYSTEM, BIG, SMALL, workloads=[TRAIN], policy=standing, budget=2, allowed_oversize=3, settings={}
    )
    first = rig.upgrade().until_waiting("request_approval")
    body = first.question.body.replace("\\", "")
    assert (
        f"Pool big, from {OLD} to {MINOR}: about 1h. All 3 nodes go out together, which exceeds the "
        "budget of 2" in body
    )
    assert (rig.cordoned(), rig.ledger().claims) == (set(), {})

    (canary,) = first.answer("Approve").through("record_outcome").children
    first.assert_path([*STEP, "request_approval", "claim_turn", "start_next"])
    canary.until_waiting("soak_canary")
    assert (versions(rig)["small"], versions(rig)["big-0"], rig.cordoned()) == (MINOR, OLD, set())
    rig.advance(11 * HOUR)
    assert canary.poll().states["soak_canary"] == "deferred"
    rig.advance(HOUR)
    (big,) = canary.through("record_outcome").children
    assert big.until_waiting("await_gates").poll().waits_for is Code.GATE_CLOSED
    rig.advance(11.5 * HOUR)
    big.finish().assert_path([*STEP, *DRAINED, "start_next"])
    big.children[0].assert_path([*STEP, "claim_turn"])

    assert [(each.kind, each.pool) for each in rig.box.cloud.cluster_operations] == [
        ("UPGRADE_MASTER", None),
        *(("UPGRADE_NODES", pool) for pool in ("small", "big", "system")),
    ]
    assert (set(versions(rig).values()), rig.box.referee.interruptions) == ({MINOR}, {"train": 1})
    assert big.record["batches"][0]["claim"]["decision"]["by"] == "grace"
    assert not any(map(is_policy_write, rig.box.requests))
    assert rig.upgrade().finish().code("open_upgrade") == Code.NOTHING_TO_DO
    rig.assert_clean()


def under_maintenance(rig):
    rig.box.schedule_maintenance("small", 0)
    wait_for(lambda: rig.box.cloud.vm("small").in_maintenance, 30, "the maintenance")


PROTECTED_JOB = [{"name": "train", "nodes": ["small"], "annotations": PROTECTED}]
BEHIND = {"version": MINOR, "node": {"version": OLD}}
# One case for each thing that a gate has to read. tests/rules/upgrades/test_gates.py has the decisions.
CLOSED = {
    "valid target": {"form": {"target": "1.36.9-gke.1"}},
    "emulated version": BEHIND | {"emulated_version": "1.35"},
    "bad versions/the file": {"settings": {"upgrades": {"bad_versions": MINOR}}},
    "surge settings/maxSurge": {"pools": {"small": {"max_surge": 1}}},
    "surge settings/blue-green": {"pools": {"small": {"strategy": "BLUE_GREEN"}}},
    "freezes and holds/a freeze": {"settings": {"upgrades": {"freezes": [freeze(-1, 1, NO_MINOR)]}}},
    "freezes and holds/a hold": {
        "workloads": [{"name": "train", "nodes": ["small"], "labels": {"tier": "gold"}}],
        "settings": {"upgrades": {"holds": [{"labels": {"tier": "gold"}}]}},
    },
    "freezes and holds/somebody's": {"policy": policy(theirs=exclusion(-1, 2))},
    "other operations": {"then": lambda rig: rig.box.occupy_cluster(NEVER)},
    "host maintenance and repairs/maintenance": BEHIND
    | {"timing": {"down": NEVER}, "then": under_maintenance},
    "host maintenance and repairs/repair": BEHIND
    | {"then": lambda rig: rig.report("small").through("report_host"), "timing": {"repair": NEVER}},
    "budget": BEHIND | {"budget": 1, "then": lambda rig: rig.box.set_ready("big-0", False)},
    "workloads": BEHIND | {"workloads": [{"kind": "Pod", "name": "bare", "nodes": ["small"]}]},
}


@pytest.mark.parametrize("case", CLOSED)
def test_a_closed_gate_says_why_and_changes_nothing(rig, case):
    scenario = dict(CLOSED[case])
    node, form, then = (scenario.pop(key, {}) for key in ("node", "form", "then"))
    load(rig, SMALL | node, BIG, **scenario)
    if then:
        then(rig)
    rig.box.requests.clear()
    run = rig.upgrade(**form).finish()
    note = run.note("open_upgrade")
    assert (run.state, note.count(": closed"), rig.writes()) == ("failed", 1, []), note
    assert f"{case.partition('/')[0]}: closed" in note


@pytest.mark.soak
def test_a_freeze_on_minors_lets_a_patch_through_and_a_fixed_version_can_be_allowed(rig):
    settings = {
        "upgrades": {
            "freezes": [freeze(-1, 1, NO_MINOR)],
            "bad_versions": [{"from": OLD, "fixed": MINOR}],
            "good_versions": PATCH,
        }
    }
    load(rig, SMALL, settings=settings)
    approved(rig, target=PATCH).finish()
    assert versions(rig) == {"small": PATCH}


@pytest.mark.parametrize(
    ("form", "cause"),
    [
        ({"target": "latest"}, "not a whole GKE version"),
        ({"target": "1.35.1-gke.1"}, "never downgrades"),
        ({"pools": ["smal"]}, "did you mean small"),
        ({"action": "roll_back"}, "exactly one pool"),
        ({"action": "roll_back", "pools": ["small"]}, "nothing to do"),
        ({"dry_run": True}, "would ask for approval to take the control plane, then pool small"),
    ],
)
def test_a_wrong_form_or_a_dry_run_changes_nothing(rig, form, cause):
    load(rig, SMALL)
    assert (cause in rig.upgrade(**form).finish().note("open_upgrade"), rig.writes()) == (True, [])


@pytest.mark.parametrize("user", ["grace", None])
def test_even_in_auto_no_means_no(rig, user):
    load(rig, SMALL)
    run = rig.upgrade().until_waiting("request_approval")
    assert rig.upgrade().finish().code("open_upgrade") == Code.ROLLOUT_UNDER_WAY
    run.answer("Reject", user).finish().assert_path(
        ["open_upgrade", "request_approval", "release_nodes", "record_outcome"]
    )
    assert rig.box.cloud.cluster_operations == []


@pytest.mark.soak
def test_a_step_waits_for_its_window_and_for_a_freeze_that_came_after_the_approval(rig):
    load(rig, SMALL, settings={"maintenance": {"windows": window(opens_in=3)}})
    run = approved(rig).until_waiting("await_gates")
    rig.gate(
        action="add_freeze", name="late", first_day=freeze(0, 0)["from"], last_day=freeze(2, 2)["to"]
    ).finish()
    rig.advance(3.5 * HOUR)
    assert ("freeze late" in run.poll().notes[-1], rig.ledger().claims) == (True, {})
    rig.gate(action="lift_freeze", name="late").finish()
    assert (run.finish().state, versions(rig)) == ("success", {"small": MINOR})


def test_an_approval_lapses(rig):
    load(rig, SMALL, settings={"maintenance": {"windows": window(opens_in=3)}})
    run = approved(rig).until_waiting("await_gates")
    rig.advance(timedelta(days=14, hours=4))
    assert (run.finish().state, run.children, reasons(rig), versions(rig)) == (
        "failed",
        [],
        ["RolloutStopped"],
        {"small": OLD},
    )


@pytest.mark.soak
def test_in_approve_a_workload_that_the_approval_does_not_name_needs_another(rig):
    load_behind(rig, BIG, settings={"mode": "approve"})
    run = approved(rig)
    rig.box.add_workload(TRAIN)
    (again,) = run.through("record_outcome").children
    assert "train" in again.until_waiting("request_approval").question.body
    assert (again.answer("Approve").finish().state, versions(rig)["big-0"]) == ("success", MINOR)


@pytest.mark.parametrize(
    ("pool", "first"),
    [(BIG | FAR, True), (BIG | FAR, False), (RACK | FAR, True)],
    ids=["A4", "not asked", "A4X"],
)
@pytest.mark.soak
def test_pending_host_maintenance_can_be_done_in_the_same_suspension(rig, pool, first):
    names = [f"{pool['name']}-{n}" for n in range(3)]
    load_behind(rig, pool, workloads=[{"name": "train", "nodes": names}])
    run = rig.upgrade(maintenance_first=first).until_waiting("request_approval")
    assert "Host maintenance of 3 nodes" in run.question.body
    run.answer("Approve").finish().assert_path([*STEP, *DRAINED, "request_approval"])
    assert (rig.box.maintained(), rig.box.referee.interruptions) == (
        set(names if first else ()),
        {"train": 1},
    )
    assert set(versions(rig).values()) == {MINOR}
    rig.assert_clean()


@pytest.mark.soak
def test_new_nodes_are_found_by_their_pool_and_checked_before_the_job_resumes(rig):
    load_behind(
        rig,
        BIG,
        pools={"big": {"renames": True}},
        workloads=[TRAIN | {"pinned": False}],
        settings=HEALTH_CHECK,
    )
    install_health_check(rig)
    run = approved(rig).through("verify_health")
    assert (rig.cordoned(), rig.suspended("train")) == (set(versions(rig)), True)
    assert len(rig.box.kube.list("/apis/batch/v1/namespaces/pitstop/jobs")) == 3
    assert {each["result"] for each in run.finish().record["batches"][0]["nodes"].values()} == {"upgraded"}
    rig.await_pods("train", 3)
    rig.assert_clean()


def test_a_bad_canary_stops_the_rollout_and_can_be_downgraded(rig):
    load_behind(rig, SMALL, BIG, pools={"small": {"bad_node": {"xid": 119}}})
    run = approved(rig).finish()
    assert (run.tasks("failed"), run.children) == (["verify_health", "judge_step", "record_outcome"], [])
    assert f"target {OLD}, pool small" in run.note("judge_step")
    assert sorted(reasons(rig)) == ["NodeQuarantined", "RolloutStopped"]
    assert (
        approved(rig).finish().code("soak_canary") == Code.ROLLOUT_STOPPED
    )  # running it again is no way round
    assert approved(rig, waive_repairs=True).finish().code("soak_canary") == Code.ROLLOUT_STOPPED
    assert versions(rig)["big-0"] == OLD

    assert approved(rig, target=OLD, pools=["small"], waive_repairs=True).finish().state == "success"
    assert (versions(rig)["small"], rig.cordoned()) == (OLD, {"small"})  # its host is still under suspicion
    assert rig.recover("return_to_service", "small").finish().state == "success"
    rig.assert_clean()


def test_a_fault_during_the_soak_stops_the_rollout(rig):
    load_behind(rig, SMALL, BIG, settings={})
    run = approved(rig).until_waiting("soak_canary")
    incident(rig, "small", xid=79)
    assert (run.finish().states["soak_canary"], run.children) == ("failed", [])


@pytest.mark.parametrize(
    ("form", "version"), [({"action": "roll_back", "pools": ["big"]}, OLD), ({}, MINOR)], ids=["back", "on"]
)
@pytest.mark.soak
def test_done_with_an_error_has_failed_and_there_is_a_way_back_and_a_way_on(rig, form, version):
    load_behind(rig, BIG, pools={"big": {"fails_after": 1}}, workloads=[TRAIN])
    run = approved(rig).finish()
    assert (run.tasks("failed"), "roll_back" in run.note("judge_step")) == (
        ["judge_step", "record_outcome"],
        True,
    )
    assert sorted(versions(rig).values()) == [OLD, OLD, MINOR]
    rig.assert_clean()
    rig.await_pods("train", 3)
    assert (approved(rig, **form).finish().state, set(versions(rig).values())) == ("success", {version})
    assert (rig.cordoned(), rig.suspended("train")) == (set(), False)


@pytest.mark.soak
def test_a_person_may_waive_a_long_repair(rig):
    load_behind(rig, BIG, timing={"repair": NEVER})
    rig.report("big-0").until_waiting("await_spare_host")
    wait_for(lambda: rig.box.cloud.vm("big-0").status == "REPAIRING", 30, "the repair")
    assert approved(rig, waive_repairs=True).finish().state == "success"
    assert (set(versions(rig).values()), rig.cordoned()) == ({MINOR}, {"big-0"})


@pytest.mark.parametrize("mishap", ["before", "after", "lost reply"])
def test_the_call_is_made_once_whatever_happens_to_it(rig, mishap):
    load_behind(rig, BIG, workloads=[TRAIN])
    if mishap == "lost reply":
        rig.box.intercept(is_pool_update, status=503, forward=True)
    else:
        rig.kill(is_pool_update, when=mishap)
    run = approved(rig).finish()
    assert "GKE is taking" in run.note("start_upgrade")
    run.clear("open_upgrade").finish()
    assert (run.state, rig.box.referee.triggers, set(versions(rig).values())) == (
        "success",
        {"big": 1},
        {MINOR},
    )
    rig.assert_clean()


@pytest.mark.parametrize("change", ["freeze", "uncordon", "new node's work", "refusal"])
def test_the_last_look_can_still_call_it_off(rig, change):
    load_behind(rig, BIG, workloads=[TRAIN])
    run = approved(rig).through("await_maintenance")
    if change == "freeze":
        rig.configure(upgrades={"freezes": [freeze(-1, 1)]})
    elif change == "uncordon":
        rig.box.kube.patch_node("big-1", {"spec": {"unschedulable": None}})
    elif change == "refusal":
        rig.box.intercept(is_pool_update, status=403)
    else:
        rig.box.replace_node("big-1")
    run.through("record_outcome")
    assert (run.state, rig.box.cloud.cluster_operations) == (
        "failed" if change == "refusal" else "success",
        [],
    )
    rig.assert_clean()


@pytest.mark.soak
def test_a_busy_cluster_is_waited_out_with_the_pool_drained(rig):
    load_behind(rig, BIG)
    run = approved(rig).through("await_maintenance")
    theirs = rig.box.occupy_cluster(NEVER)
    run.until_waiting("start_upgrade")
    theirs.done = True
    assert (run.finish().state, set(versions(rig).values())) == ("success", {MINOR})


@pytest.mark.parametrize(
    ("task", "version"), [("drain_pool", OLD), ("trigger_maintenance", OLD), ("start_upgrade", MINOR)]
)
@pytest.mark.soak
def test_a_run_that_is_marked_failed_is_undone_or_seen_through_and_its_rollout_ends(rig, task, version):
    load_behind(rig, BIG | FAR, SYSTEM, workloads=[TRAIN], timing={"down": 1})
    approved(rig).through(task).marked = "failed"
    rig.patrol().finish()
    assert versions(rig) == dict.fromkeys(TRAIN["nodes"], version) | {"system": OLD}
    rig.assert_clean()


@pytest.mark.soak
def test_the_gate_can_propose_an_upgrade_once_nothing_holds_it(rig):
    load(rig, SMALL, workloads=PROTECTED_JOB, settings={"upgrades": {"propose": True}})
    assert rig.gate(scheduled=True).finish().children == []
    rig.box.kube.patch(
        "/apis/batch/v1/namespaces/ml/jobs/train", {"metadata": {"annotations": dict.fromkeys(PROTECTED)}}
    )
    (run,) = rig.gate(scheduled=True).through("record_gate").children
    run.until_waiting("request_approval")
    assert rig.gate(scheduled=True).finish().children == []
    assert (run.answer("Approve").finish().state, versions(rig)) == ("success", {"small": MINOR})
    rig.assert_clean()


def test_a_pool_that_somebody_took_further_meanwhile_is_not_taken_back(rig):
    load_behind(rig, SMALL, BIG)
    canary = approved(rig).through("soak_canary")
    rig.box.cloud.pool_versions["big"] = "1.36.9-gke.1"
    assert (canary.finish().note("queue_next"), canary.children) == (
        f"The rollout to {MINOR} is complete",
        [],
    )


def test_a_control_plane_whose_task_runs_after_the_window_is_not_upgraded(rig):
    load(rig, SMALL)
    run = approved(rig).through("claim_turn")
    rig.advance(12 * HOUR)
    assert (
        "window closed" in run.through("record_outcome").note("start_upgrade"),
        rig.box.cloud.cluster_operations,
    ) == (True, [])


@pytest.mark.soak
def test_a_waiting_rollout_notices_that_the_file_has_dropped_its_freeze(rig):
    load(rig, SMALL)
    run = approved(rig)
    rig.configure(upgrades={"freezes": [freeze(-1, 30)]})
    run.until_waiting("await_gates")
    rig.configure(upgrades={"freezes": []})
    rig.advance(HOUR)
    assert (run.finish().state, versions(rig)) == ("success", {"small": MINOR})
