"""Upgrades of fleets with serving replicas, TPUs and Autopilot nodes."""

import pytest
import yaml

from pitstop.state.upgrades import UpgradeState
from pitstop_sandbox.demo.stack import SCENARIOS
from tests.rig.faults import HEALTH_CHECK, install_health_check
from tests.rig.flows import run_to_rest
from tests.rig.rig import FAST
from tests.rig.scenarios import CLEAR, HOUR, NEVER, PAIR, PROTECTED, TPU, serve
from tests.rig.upgrades import MINOR, OLD, day, is_pool_update

NO_SOAK = {"upgrades": {"soak": "0s"}}
REPLICAS = serve("gpu-0", "gpu-1", pdb={"minAvailable": 1})
BOOTING = {"new_node": 3, "forced_drain": NEVER}
SMALL = {"name": "small", "pool": "small"} | CLEAR


def behind(rig, *nodes, **scenario):
    rig.load(*(node | {"version": OLD} for node in nodes), version=MINOR, **{"settings": NO_SOAK} | scenario)


def versions(rig):
    return {vm.spec.pool: vm.spec.version for vm in rig.box.cloud.vms.values()}


@pytest.mark.soak
def test_the_demos_fleet_is_upgraded_whole_but_for_its_tpus(rig):
    fleet = yaml.safe_load((SCENARIOS / "night.yaml").read_text())
    fleet["workloads"] = [
        each | {"stops_in": 0} for each in fleet["workloads"] if each["name"] != "final-eval"
    ]
    fleet["nodes"] = [each | {"cordoned": False} for each in fleet["nodes"]]
    rig.box.load(fleet | {"timing": FAST})
    rig.configure(
        max_unavailable=5, max_oversized_batch=6, maintenance={"expected_duration": "5m"}, **NO_SOAK
    )
    rig.scheduler.patience = 180
    run = rig.upgrade().until_waiting("request_approval")
    assert "Pool tpu is not upgraded" in run.question.body
    run.answer("Approve").finish()

    assert {each.state for each in run.family} == {"success"}
    found = versions(rig)
    assert (found.pop("tpu"), set(found.values())) == (fleet["version"], set(fleet["offered"]))
    assert rig.box.referee.interruptions["pretrain"] == 1
    rig.await_pods("inference", 2)
    rig.assert_clean()


@pytest.mark.soak
def test_a_pool_under_a_budget_goes_in_turns_and_each_node_is_checked_before_it_serves(rig):
    job = {"name": "train", "nodes": ["gpu-0", "gpu-1"], "gpus": 4}
    behind(rig, PAIR, workloads=[REPLICAS, job], settings=NO_SOAK | HEALTH_CHECK, timing=BOOTING)
    install_health_check(rig)
    rig.box.intercept(is_pool_update, before=lambda _: rig.await_pods("serve", 2))
    run = rig.upgrade().until_waiting("request_approval").answer("Approve").finish()
    assert (run.state, versions(rig), rig.box.referee.interruptions) == (
        "success",
        {"gpu": MINOR},
        {"train": 1},
    )
    assert len(rig.box.kube.list("/apis/batch/v1/namespaces/pitstop/jobs")) == 2
    rig.await_pods("serve", 2)
    rig.await_pods("train", 2)
    rig.assert_clean()


@pytest.mark.parametrize(
    "workload",
    [
        REPLICAS | {"pdb": {"minAvailable": 2}},
        serve("gpu-0", force=True),
        {"kind": "Pod", "name": "bare", "nodes": ["gpu-0"]},
        {"kind": "LeaderWorkerSet", "name": "model", "nodes": [f"gpu-{n}" for n in range(4)]},
    ],
    ids=lambda workload: workload["kind"],
)
def test_a_later_step_that_cannot_be_taken_stops_the_first(rig, workload):
    rig.load(SMALL, PAIR | CLEAR | {"count": 4}, workloads=[workload], offered=[MINOR])
    assert "workloads: closed" in rig.upgrade(dry_run=True).finish().note("open_upgrade")
    assert (rig.upgrade().finish().state, rig.box.cloud.cluster_operations) == ("failed", [])


def test_a_cpu_pool_that_runs_the_head_of_a_tpu_job_is_not_upgraded(rig):
    cpu = {"name": "cpu", "pool": "cpu", "machine": "e2-standard-4"} | CLEAR
    behind(rig, cpu, TPU | CLEAR, workloads=[{"name": "embed", "nodes": ["cpu", "tpu-0"], "gpus": 0}])
    run = rig.upgrade().finish()
    assert "workloads: closed" in run.note("open_upgrade")
    assert (run.state, rig.box.cloud.cluster_operations) == ("failed", [])


def test_a_pool_whose_new_nodes_could_not_be_verified_is_not_begun(rig):
    rig.load(SMALL | {"serial_log": "off"}, offered=[MINOR])
    assert "serial-port logs: closed" in rig.upgrade().finish().note("open_upgrade")
    rig.configure(faults={"logs": False})
    assert rig.upgrade().until_waiting("request_approval")


@pytest.mark.parametrize(("user", "proposals"), [("nobody", 0), ("grace", 1)])
def test_a_form_cannot_bend_the_gates_proposal(rig, user, proposals):
    settings = {"operators": ["grace"], "upgrades": {"propose": True}}
    rig.load(SMALL, offered=[MINOR], settings=settings)
    run = rig.scheduler.start("gke_upgrade_gate__sandbox", user=user, dry_run=False, override_window=True)
    children = run.through("record_gate").children
    assert len(children) == proposals
    for child in children:
        child.through("open_upgrade")
        assert not UpgradeState.model_validate_json(rig.stored("upgrades")).rollout.origin.window_overridden


@pytest.mark.parametrize("pool", ["tpu", "auto"])
def test_a_pool_that_pitstop_cannot_drain_is_refused_by_name_or_left_out(rig, pool):
    nodes = SMALL, TPU | CLEAR, {"name": "gk3-1", "pool": "auto"} | CLEAR
    job = {"name": "embed", "nodes": ["tpu-0", "tpu-1"]}
    behind(rig, *nodes, workloads=[job], pools={"auto": {"autopilot": True}})
    named = rig.upgrade(pools=[pool]).finish()
    assert (named.state, f"Pool {pool}" in named.note("open_upgrade")) == ("failed", True)
    rig.upgrade()
    run_to_rest(rig)
    assert versions(rig) == {"small": MINOR, "tpu": OLD, "auto": OLD}
    rig.assert_clean()


@pytest.mark.soak
def test_a_rollout_goes_on_as_soon_as_the_freeze_that_interrupted_it_is_lifted(rig):
    behind(rig, SMALL)
    run = rig.upgrade().until_waiting("request_approval").answer("Approve").through("drain_pool")
    rig.gate(action="add_freeze", name="launch", first_day=day(0), last_day=day(1)).finish()
    (heir,) = run.through("record_outcome").children
    heir.until_waiting("await_gates")
    rig.gate(action="lift_freeze", name="launch").finish()
    assert (heir.finish().state, versions(rig)) == ("success", {"small": MINOR})


def test_a_freezes_name_cannot_be_taken_for_less_cover(rig):
    rig.load(SMALL)

    def add(first, last, **more):
        run = rig.gate(action="add_freeze", name="launch", first_day=day(first), last_day=day(last), **more)
        return run.finish().state

    assert [add(0, 2), add(10, 12), add(0, 1), add(0, 3, scope="NO_MINOR_UPGRADES"), add(0, 4)] == [
        "success",
        *["failed"] * 3,
        "success",
    ]
    (exclusion,) = [
        each
        for name, each in rig.box.cloud.policy["window"]["maintenanceExclusions"].items()
        if "launch" in name
    ]
    assert (exclusion["startTime"][:10], exclusion["endTime"][:10]) == (day(0), day(5))


def test_a_rejected_change_to_the_gate_is_not_asked_again_for_a_week(rig):
    rig.load(SMALL, settings={"mode": "approve", "upgrades": {"standing": "NO_MINOR_UPGRADES"}})

    def asks(answer, **form):
        run = rig.gate(scheduled=True, **form).through("plan_exclusions").poll(1)
        asked = bool(run.tasks("awaiting_input"))
        (run.answer(answer) if asked else run).finish()
        return asked

    assert [asks("Reject"), asks("Reject")] == [True, False]
    rig.advance(170 * HOUR)
    assert [asks("Reject"), asks("Reject")] == [True, False]
    rig.box.add_workload({"name": "eval", "nodes": ["small"], "annotations": PROTECTED})
    assert asks("Approve")
