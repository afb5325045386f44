"""GPU training, serving, TPU slices and Slurm in one cluster, each pool with a policy of its own."""

import json
from importlib.resources import files

import pytest
import yaml

from pitstop_sandbox.cluster.kube import collection
from tests.rig.cluster_files import window
from tests.rig.commands import pitstop
from tests.rig.faults import incident
from tests.rig.flows import advance, run_to_rest
from tests.rig.scenarios import HOUR
from tests.rig.upgrades import PATCH

SCENARIO = yaml.safe_load(files("pitstop_sandbox").joinpath("scenarios/mixed.yaml").read_text())
SETTINGS = {
    "upgrades": {"soak": "0s"},
    "maintenance": {"expected_duration": "2h"},
    "pools": {
        "train": {"max_unavailable": 2, "windows": window(-2, 10)},
        "serve": {"max_unavailable": 1, "min_ready_replicas": 1, "mode": "approve"},
        "slurm": {"max_unavailable": 2, "horizon": "7d"},
        "tpu-*": {"mode": "auto", "max_unavailable": 4, "windows": window(-1, 8)},
    },
}
JOBS = ("pretrain", "embed")


def batches(plan):
    return sorted((each["nodes"], each["method"], each["workloads"]) for each in plan["batches"])


def stops_during(rig, work):
    """With the jobs running again. Slurm's job ends some time after its node is cordoned."""

    def move(run):
        if run.states.get("drain_nodes") == "deferred" and "slurm-0" in run.conf["nodes"]:
            rig.box.run_slurm_job("slurm-0", 0)
        return advance(run)

    before = rig.box.referee.interruptions
    rig.box.referee.expect_other_work()
    work()
    run_to_rest(rig, move)
    for name, pods in {"pretrain": 2, "embed": 4, "chat": 2, "slurmd": 2}.items():
        rig.await_pods(name, pods)
    assert {run.state for run in rig.scheduler.runs.values()} == {"success"}
    rig.assert_clean()
    stops = rig.box.referee.interruptions - before
    return [stops[name] for name in (*JOBS, "slurmd")]


@pytest.mark.soak
def test_it_gets_through_a_night_a_tpu_fault_and_an_upgrade(rig, tmp_path):
    rig.scheduler.patience *= 3
    pools = SCENARIO["pools"] | {"tpu-a": {"renames": True, "repair_after": 3600}}
    rig.load(**SCENARIO | {"pools": pools, "allowed_oversize": 3}, settings=SETTINGS)
    due = {vm.name for vm in rig.box.cloud.vms.values() if vm.event}
    snapshot = tmp_path / "snapshot.json"
    owners = (
        collection("MPIJob"),
        collection("NodeSet"),
        "/apis/apps/v1/replicasets",
        "/apis/apps/v1/deployments",
    )
    snapshot.write_text(json.dumps(rig.box.snapshot(*owners)))
    offline = json.loads(pitstop("plan", "--config", rig.file, "--snapshot", snapshot, "--json").stdout)
    night = rig.night().through("plan_night")
    assert batches(offline) == batches(night.xcoms["plan_night", "plan"])
    assert {name for nodes, _, _ in batches(offline) for name in nodes} == due

    assert (stops_during(rig, lambda: None), rig.box.maintained()) == ([1, 1, 0], due)

    def fault():
        host = min(rig.nodes_of("embed"))
        rig.advance(HOUR / 3)  # past the time that a new node has to show its chips
        (repair,) = incident(rig, host, lost_gpus=1).through("start_remedy").children
        repair.until_waiting("await_restart")
        rig.box.auto_repair(host)

    assert stops_during(rig, fault) == [0, 1, 0]

    assert stops_during(rig, rig.upgrade) == [1, 1, 0]
    assert {vm.spec.version for vm in rig.box.cloud.vms.values()} == {PATCH}
