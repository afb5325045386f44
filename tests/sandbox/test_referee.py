"""Each rule is broken on purpose, and each of its exceptions is used."""

import pytest
from google.auth.transport.requests import AuthorizedSession
from google.cloud import compute_v1

from pitstop_sandbox import wait_for
from tests.rig.upgrades import NO_MINOR, OLD, exclusion, policy
from tests.sandbox.actor import A4X, NEVER, ZONE, await_maintenance, broken, load, running

A = {"name": "a"}
RACK = {"name": "rack", "count": 2, "machine": A4X, "sub_block": "rack-a"}
TRAIN = {"name": "train", "nodes": ["a"]}
SERVE = {"kind": "Deployment", "name": "serve", "nodes": ["a"]}
HELD = {"shutdown": NEVER}
DO_NOT_DISTURB = "pitstop/do-not-disturb"


def test_a_well_behaved_night_passes(box):
    nodes = ["n-0", "n-1"]
    kinds = ("DaemonSet", "MirrorPod", "FinishedPod")
    harmless = [{"kind": kind, "name": kind.lower(), "nodes": nodes} for kind in kinds]
    train = {"name": "train", "nodes": nodes, "pdb": {"minAvailable": 0}}
    actor = load(box, {"name": "n", "count": 2}, workloads=[train, *harmless])
    actor.cordon(*nodes)
    actor.suspend("train")
    wait_for(lambda: len(running(box)) == 4, 30, "the Job to stop")
    for node in nodes:
        actor.trigger(node)
    await_maintenance(box, *nodes)
    actor.uncordon(*nodes)
    actor.suspend("train", False)
    wait_for(lambda: len(running(box)) == 6, 30, "the Job to run again")
    referee = box.referee
    assert referee.verdict() == []
    assert (referee.triggers, referee.interruptions, referee.peak_out) == (
        {"n-0": 1, "n-1": 1},
        {"train": 1},
        2,
    )


def test_a_write_in_a_dry_run(box):
    actor = load(box, A)
    box.referee.read_only = True
    actor.instance("a")
    actor.call("GET", "/api/v1/nodes")
    assert broken(box) == set()
    actor.cordon("a")
    assert broken(box) == {(1, "wrote-in-dry-run")}


def test_a_trigger_without_a_cordon(box):
    load(box, A).trigger("a")
    assert broken(box) == {(2, "not-cordoned")}


@pytest.mark.parametrize("terminating", [False, True])
def test_a_trigger_under_a_pod(box, terminating):
    actor = load(box, A, timing=HELD, workloads=[{**SERVE, "stops_in": NEVER, "grace": NEVER}])
    actor.cordon("a")
    if terminating:
        actor.evict("a")
    actor.trigger("a")
    assert broken(box) == {(2, "not-drained")}


def test_the_label_on_a4x(box):
    actor = load(box, RACK)
    actor.cordon("rack-0")
    actor.trigger("rack-0")
    assert broken(box) == {(2, "label-on-a4x")}


def test_a_sub_block_call_that_hits_others(box):
    work = {**TRAIN, "nodes": ["rack-1"]}
    actor = load(box, RACK, timing=HELD, sub_blocks={"rack-a": {"foreign_vms": 1}}, workloads=[work])
    actor.cordon("rack-0")
    actor.trigger_sub_block("rack-0")
    assert broken(box) == {(2, "foreign-vms"), (2, "not-cordoned"), (2, "not-drained")}


def test_a_member_that_is_down_counts_as_drained(box):
    actor = load(box, RACK, workloads=[{**SERVE, "nodes": ["rack-1"]}])
    box.set_ready("rack-1", False)
    actor.cordon("rack-0")
    actor.trigger_sub_block("rack-0")
    await_maintenance(box, "rack-0", "rack-1")
    assert broken(box) == set()


def test_evicting_a_pod_of_a_job_fails_it(box):
    load(box, A, workloads=[TRAIN]).evict("a")
    assert broken(box) == {(3, "job-failed")}


def test_a_job_left_suspended_or_suspended_twice(box, monkeypatch):
    actor = load(box, A, workloads=[TRAIN])
    actor.suspend("train")
    wait_for(lambda: not running(box), 30, "the Job to stop")
    monkeypatch.setattr(box.referee, "time_to_start", 0)
    assert (broken(box), broken(box, settled=True)) == (set(), {(3, "left-suspended"), (3, "job-down")})
    actor.suspend("train", False)
    actor.suspend("train")
    assert broken(box) == {(3, "suspended-twice")}


@pytest.mark.parametrize("pdb", [{"minAvailable": 1}, {"maxUnavailable": 0}])
def test_a_suspension_against_a_pdb(box, pdb):
    actor = load(box, A, {"name": "b"}, workloads=[{**TRAIN, "nodes": ["a", "b"], "pdb": pdb}])
    actor.suspend("train")
    assert broken(box) == {(3, "pdb-ignored")}


def test_a_refused_or_rehearsed_eviction_interrupts_nothing(box):
    free = {**SERVE, "name": "free", "nodes": ["b"]}
    actor = load(box, A, {"name": "b"}, workloads=[{**SERVE, "pdb": {"maxUnavailable": 0}}, free])
    assert (actor.evict("a", dryRun=["All"]), actor.evict("b", dryRun=["All"])) == (429, 201)
    assert (broken(box), box.referee.interruptions) == (set(), {})


def test_a_deleted_pod_and_a_shortened_grace_period(box):
    actor = load(box, A, workloads=[{**SERVE, "kind": "Pod"}])
    actor.call("DELETE", "/api/v1/namespaces/ml/pods/serve")
    actor.evict("a", gracePeriodSeconds=1)
    assert broken(box) == {(3, "pod-deleted"), (3, "grace-shortened")}
    assert box.referee.interruptions == {"serve": 1}


@pytest.mark.parametrize(
    ("workload", "starts_in", "allowed"),
    [
        ({**TRAIN, "pod_annotations": {DO_NOT_DISTURB: "true"}}, 86400, False),
        ({**SERVE, "annotations": {DO_NOT_DISTURB: "2999-01-01T00:00:00Z"}}, 86400, False),
        ({**SERVE, "annotations": {DO_NOT_DISTURB: "2001-01-01T00:00:00Z"}}, 86400, True),
        ({**TRAIN, "annotations": {DO_NOT_DISTURB: "true"}}, 100, True),
    ],
)
def test_do_not_disturb(box, workload, starts_in, allowed):
    actor = load(box, {**A, "maintenance": {"starts_in": starts_in}}, workloads=[workload])
    if workload["name"] == "train":
        actor.suspend("train")
    else:
        actor.evict("a")
    assert broken(box) == (set() if allowed else {(3, "do-not-disturb")})


@pytest.mark.parametrize(
    ("other", "scenario", "allowed"),
    [
        ({}, {}, True),
        ({"cordoned": True}, {}, False),
        ({"ready": False}, {}, False),
        ({"ready": False, "machine": "e2-standard-4"}, {}, True),
        ({"ready": False}, {"allowed_oversize": 2}, True),
        ({}, {"budget": 0, "allowed_oversize": 1}, False),
        ({"sub_block": "rack-a", "maintenance": {"starts_in": 100}}, {"budget": 0}, True),
        ({"maintenance": {"starts_in": 100}}, {"budget": 0}, False),
    ],
)
def test_the_budget(box, other, scenario, allowed):
    load(box, RACK, {"name": "other", **other}, **scenario).cordon("rack-0", "rack-1")
    assert broken(box) == (set() if allowed else {(4, "over-budget")})


def test_a_faulty_node_may_be_cordoned_beyond_the_budget_and_stay_so(box):
    load(box, {**A, "ready": False}, budget=0).cordon("a")
    assert broken(box, settled=True) == set()


def test_undoing_what_others_did(box):
    actor = load(box, {**A, "cordoned": True, "taints": [{"key": "team"}]}, workloads=[TRAIN])
    box.kube.patch("/apis/batch/v1/namespaces/ml/jobs/train", {"spec": {"suspend": True}})
    actor.cordon("a")
    assert broken(box, settled=True) == set()
    actor.patch_node("a", {"spec": {"unschedulable": None, "taints": None}})
    actor.suspend("train", False)
    assert broken(box) == {(5, "foreign-cordon"), (5, "foreign-taint"), (5, "foreign-suspension")}


def test_a_person_can_take_a_cordon_over(box):
    actor = load(box, A)
    actor.cordon("a")
    for cordoned in (None, True):
        box.kube.patch_node("a", {"spec": {"unschedulable": cordoned}})
    assert broken(box, settled=True) == set()
    actor.uncordon("a")
    assert broken(box) == {(5, "foreign-cordon")}


def test_removing_ones_own_taint_is_fine(box):
    actor = load(box, A)
    taints = box.kube.node("a")["spec"]["taints"]
    actor.patch_node("a", {"spec": {"taints": [*taints, {"key": "fence", "effect": "NoSchedule"}]}})
    actor.patch_node("a", {"spec": {"taints": taints}})
    assert broken(box) == set()


@pytest.mark.parametrize("new_event", [False, True])
def test_a_second_label_needs_a_second_event(box, new_event):
    actor = load(box, A)
    actor.cordon("a")
    actor.trigger("a")
    await_maintenance(box, "a")
    if new_event:
        box.schedule_maintenance("a", 86400)
    actor.trigger("a")
    assert broken(box) == (set() if new_event else {(6, "second-trigger")})
    assert box.referee.triggers == {"a": 2}


def test_a_second_sub_block_call(box):
    actor = load(box, RACK)
    actor.cordon("rack-0", "rack-1")
    for _ in range(2):
        actor.trigger_sub_block("rack-0")
    assert broken(box) == {(6, "second-trigger")}


def test_a_release_before_the_shutdown(box):
    actor = load(box, A, timing=HELD)
    actor.cordon("a")
    actor.trigger("a")
    actor.uncordon("a")
    assert broken(box) == {(7, "released-unhealthy")}


@pytest.mark.parametrize("comes_back", ["old_boot_id", "missing_gpu", "not_ready"])
def test_a_node_that_is_not_really_back_must_stay_cordoned(box, comes_back):
    actor = load(box, {**A, "comes_back": comes_back})
    actor.cordon("a")
    actor.trigger("a")
    await_maintenance(box, "a")
    assert broken(box, settled=True) == set()
    actor.uncordon("a")
    assert broken(box) == {(7, "released-unhealthy")}


@pytest.mark.parametrize("triggered", [False, True])
def test_a_healthy_node_left_cordoned(box, triggered):
    actor = load(box, A)
    actor.cordon("a")
    if triggered:
        actor.trigger("a")
        await_maintenance(box, "a")
    assert (broken(box), broken(box, settled=True)) == (set(), {(7, "left-cordoned")})


REBOOT = {"labels": {"cloud.google.com/perform-reboot": "true"}}
REPORT = {"labels": {"cloud.google.com/fault-behavior": "XID"}}
DESCRIBED = REPORT | {"annotations": {"cloud.google.com/fault-description": "slow"}}


@pytest.mark.parametrize(
    ("version", "patches", "rules"),
    [
        ("1.37.0-gke.3503000", [REBOOT], set()),
        ("1.37.0-gke.3502000", [REBOOT], {(2, "unsafe-reboot")}),
        ("1.36.0-gke.3251000", [DESCRIBED], set()),
        ("1.36.0-gke.1000000", [DESCRIBED], {(5, "stray-description")}),
        ("1.37.0-gke.3503000", [REPORT, REPORT], {(6, "second-trigger")}),
    ],
)
def test_reboots_and_reports(box, version, patches, rules):
    actor = load(box, A, version=version, timing=HELD | {"report_step": NEVER})
    actor.cordon("a")
    for patch in patches:
        actor.patch_node("a", {"metadata": patch})
    assert broken(box) == rules
    actor.uncordon("a")
    assert broken(box) == rules | {(7, "released-unhealthy")}


def test_a_faulty_node_may_be_cordoned_past_the_budget_but_not_released(box):
    actor = load(box, A, budget=0)
    box.inject_fault("a", xid=48)
    actor.cordon("a")
    assert broken(box, settled=True) == set()
    actor.uncordon("a")
    assert broken(box) == {(7, "released-faulty")}


def gke(actor, method, path, body):
    credentials = actor.credentials()
    url = f"{actor.box.google_url}/v1/projects/sandbox-project/locations/us-central1/clusters/sandbox{path}"
    with AuthorizedSession(credentials) as session:
        return session.request(method, url, json=body, timeout=30).status_code


def test_a_policy_written_blind_and_over_somebody_elses(box):
    actor = load(box, A, policy=policy(theirs=exclusion(1, 2)))
    assert gke(actor, "POST", ":setMaintenancePolicy", {"maintenancePolicy": {}}) == 200
    assert broken(box) == {(5, "blind-policy-write"), (5, "foreign-policy")}


def test_a_pool_upgraded_in_a_freeze_undrained_and_with_new_settings(box):
    actor = load(
        box, A, policy=policy(theirs=exclusion(-1, 2)), timing={"operation": NEVER}, workloads=[TRAIN]
    )
    body = {"nodeVersion": OLD, "imageType": "COS_CONTAINERD", "upgradeSettings": {"maxSurge": 0}}
    assert [gke(actor, "PUT", "/nodePools/gpu", body) for _ in range(2)] == [200, 400]
    assert broken(box) == {
        (1, "upgraded-in-freeze"),
        (2, "not-cordoned"),
        (2, "not-drained"),
        (5, "pool-reconfigured"),
    }


@pytest.mark.parametrize(
    ("exclusions", "scenario"),
    [
        ({f"n{n}": exclusion(1, 2, NO_MINOR) for n in range(21)}, {}),
        ({f"n{n}": exclusion(1, 2) for n in range(4)}, {}),
        ({"long": exclusion(1, 92)}, {}),
        ({"a": exclusion(1, 50), "b": exclusion(51, 100)}, {}),
        ({"late": exclusion(1, 31, NO_MINOR)}, {"support_days": 30}),
        ({"endless": exclusion(1, None)}, {}),
        ({"narrow": exclusion(1, 2, NO_MINOR)}, {"channel": "UNSPECIFIED"}),
    ],
)
def test_gke_refuses_a_policy_past_its_limits(box, exclusions, scenario):
    actor = load(box, A, **scenario)
    assert gke(actor, "POST", ":setMaintenancePolicy", {"maintenancePolicy": policy(**exclusions)}) == 400


@pytest.mark.parametrize(("job", "name"), [({"kind": "JobSet"}, "train-main-0"), ({"queue": "q"}, "train")])
def test_a_direct_suspension_is_undone_by_the_parent_or_by_kueue(box, job, name):
    load(box, A, workloads=[TRAIN | job], queues={"q": 8}).suspend(name)
    wait_for(lambda: not box.kube.job(name)["spec"]["suspend"], 30, "the suspension to be undone")
    assert (3, "pause-undone") in broken(box)


def test_a_node_left_reserved(box):
    actor = load(box, A)
    taints = [*box.kube.node("a")["spec"]["taints"], {"key": "pitstop/reserved", "effect": "NoSchedule"}]
    actor.patch_node("a", {"spec": {"taints": taints}})
    assert broken(box, settled=True) == {(7, "left-reserved")}


def test_a_reset_under_a_pod_and_a_second_one(box):
    actor = load(box, A, timing={"down": NEVER}, workloads=[SERVE])
    actor.cordon("a")
    client = actor.google(compute_v1.InstancesClient)
    client.reset_unary(project=box.project, zone=ZONE, instance="a")
    assert broken(box) == {(2, "not-drained"), (2, "pods-killed")}
    client.reset_unary(project=box.project, zone=ZONE, instance="a")
    assert (6, "second-trigger") in broken(box)


@pytest.mark.parametrize(("down", "fouls"), [("not_ready", {(3, "force-deleted")}), ("host_error", set())])
def test_the_out_of_service_taint_on_a_vm_that_runs_or_has_come_back(box, down, fouls):
    actor = load(box, A)
    box.inject_fault("a", down=down)
    taint = {"key": "node.kubernetes.io/out-of-service", "effect": "NoExecute"}
    actor.patch_node("a", {"spec": {"taints": [*box.kube.node("a")["spec"]["taints"], taint]}})
    assert broken(box, settled=True) == fouls
    box.bring_back("a")
    assert broken(box, settled=True) == fouls | {(7, "left-out-of-service")}


def test_the_waiver_of_do_not_disturb_holds_only_on_a_faulty_node(box):
    waived = {DO_NOT_DISTURB: "true", "pitstop/restart-on-fault": "true"}
    load(box, A, workloads=[TRAIN | {"annotations": waived}]).suspend("train")
    assert broken(box) == {(3, "do-not-disturb")}
