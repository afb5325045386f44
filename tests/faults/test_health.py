"""One answer to "how is this node?", whatever the mode, the breaker or a claim says."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from pitstop.airflow.contexts import context_outside_runs
from pitstop.config import files
from pitstop.model.reasons import Code
from pitstop.status import nodes, overview, reading
from tests.rig.commands import pitstop
from tests.rig.faults import GPU, ROAMING, incident
from tests.rig.scenarios import CLEAR, HOUR, NEVER, PAIR, slurm

CHECKER = {"key": "aiinfra/gpu-healthcheck", "value": "failed"}


def shown(rig):
    """The nodes that the console calls sick, those that it lists for a person, and how many are out."""
    rig.forget_shared_reads()
    found = reading.read(context_outside_runs(files.load(rig.file), "a test", "ada"))
    summary = overview.overview(found)
    sick = {node.name for node in found.nodes if "sick" in nodes.row(found, node).states}
    return sick, {item.node for item in summary.needs_you if item.node}, summary.out


def plan_of(rig, *more):
    return json.loads(pitstop("plan", "--config", rig.file, "--json", *more).stdout)


def test_a_gpu_that_dies_while_its_batch_waits_for_the_jobs_end_is_seen_at_once(rig):
    ends = {"pitstop/expected-end": (datetime.now(UTC) + HOUR).isoformat()}
    rig.load(PAIR, {"name": "spare"} | CLEAR, workloads=[ROAMING | {"annotations": ends}])
    batch = rig.batch("gpu-0", "gpu-1").until_waiting("drain_nodes")
    triage = incident(rig, "gpu-0", xid=48)
    assert rig.annotation("gpu-0", "quarantine")
    batch.finish()
    assert (Code.FAULT_FIRST in batch.codes, batch.state, rig.cordoned()) == (True, "success", {"gpu-0"})
    triage.through("restart_jobs")
    rig.await_pods("train", 2)
    assert (rig.nodes_of("train"), rig.box.referee.verdict(settled=False)) == ({"gpu-1", "spare"}, [])


def test_a_gpu_that_dies_while_its_batch_gathers_spares_is_seen_at_once(rig):
    other = {"name": "other", "nodes": ["busy"]}
    rig.load(
        {"name": "gpu-0"}, {"name": "gpu-1"} | CLEAR, {"name": "busy"} | CLEAR, workloads=[ROAMING, other]
    )
    batch = rig.batch("gpu-0").until_waiting("gather_spares")
    triage = incident(rig, "gpu-0", xid=79)
    assert (rig.cordoned(), Code.FAULT_FIRST in batch.finish().codes) == ({"gpu-0"}, True)
    assert triage.through("quarantine_node").states["quarantine_node"] == "success"


def test_a_node_that_dies_while_its_batch_waits_for_slurm_is_seen_at_once(rig):
    rig.load({"name": "gpu"}, workloads=[slurm("gpu", gpu=NEVER)])
    batch = rig.batch("gpu").until_waiting("drain_nodes")
    triage = incident(rig, down="host_error")
    assert (Code.FAULT_FIRST in batch.finish().codes, rig.cordoned()) == (True, {"gpu"})
    assert triage.through("quarantine_node").states["quarantine_node"] == "success"


def test_the_nodes_of_a_storm_are_sick_before_and_after_the_breaker_is_reset(rig):
    rig.load(GPU | {"count": 6}, workloads=[ROAMING])
    storm = {f"gpu-{number}" for number in range(4)}
    for name in storm:
        rig.box.inject_fault(name, xid=48, shows_in=["log"] if name == "gpu-0" else ["condition"])
    assert (rig.patrol().children, shown(rig)) == ([], (storm, storm, 4))
    rig.advance(24 * HOUR)  # by when the log line is out of the patrol's sight
    rig.recover("reset_breaker").finish()
    assert (rig.patrol().children, shown(rig)) == ([], (storm, storm, 4))

    rig.box.cloud.vm("gpu-0").fault = None
    assert rig.recover("return_to_service", "gpu-0", gpus_reset=True).finish().state == "success"
    rig.box.bring_back("gpu-3")
    left = {"gpu-1", "gpu-2"}
    assert (rig.patrol().children, shown(rig)) == ([], (left, left, 2))


def test_in_dry_run_a_fault_is_shown_and_planned_around_and_nothing_is_written(rig):
    rig.load(PAIR, workloads=[ROAMING], settings={"mode": "dry_run"})
    rig.box.inject_fault("gpu-0", xid=79, shows_in=["log"])
    rig.advance(6 * HOUR)
    rig.patrol()
    assert shown(rig) == ({"gpu-0"}, {"gpu-0"}, 1)
    assert plan_of(rig)["budget"]["out"] == ["gpu-0"]
    assert (rig.night().finish().record["plan"]["budget"]["out"], rig.writes()) == (["gpu-0"], [])


def test_a_sick_node_that_pitstop_may_not_touch_is_out_and_nobodys_spare(rig, tmp_path):
    others = [{"name": name} | CLEAR for name in ("gpu-1", "a-sick", "b-logged", "c-well")]
    rig.load({"name": "gpu-0"}, *others, workloads=[ROAMING], settings={"modes": {"quarantine": "dry_run"}})
    rig.box.inject_fault("a-sick", xid=48, shows_in=["condition"])
    (path := tmp_path / "snapshot.json").write_text(json.dumps(rig.box.snapshot()))
    plan = plan_of(rig, "--snapshot", path)
    assert (plan["budget"]["out"], plan["batches"][0]["spares"]) == (["a-sick"], ["b-logged"])

    rig.box.inject_fault("b-logged", xid=48, shows_in=["log"])
    rig.patrol()
    rig.batch("gpu-0").through("gather_spares")
    assert [move.spares for move in rig.ledger().moves.values()] == [("c-well",)]


def test_nodes_that_a_health_checker_has_tainted_use_up_the_budget(rig):
    team = {"key": "team", "value": "a"}
    rig.load({"name": "gpu", "count": 3, "taints": [team]}, budget=2)
    run = rig.batch("gpu-2").through("open_batch")
    for name in ("gpu-0", "gpu-1"):
        taints = [*rig.node(name)["spec"]["taints"], CHECKER | {"effect": "NoSchedule"}]
        rig.box.kube.patch_node(name, {"spec": {"taints": taints}})
    assert (run.until_waiting("claim_budget").poll().waits_for, shown(rig)[2]) == (Code.OVER_BUDGET, 2)


@pytest.mark.parametrize("shows_in", ["condition", "log"])
def test_a_node_whose_xid_still_stands_is_not_returned_on_no_evidence(rig, shows_in):
    rig.load(GPU)
    incident(rig, xid=48, shows_in=[shows_in]).finish()
    rig.advance(timedelta(days=2))
    rig.box.requests.clear()
    run = rig.recover("return_to_service", "gpu").finish()
    assert (run.code("open_recovery"), rig.writes(), rig.cordoned()) == (Code.UNHEALTHY, [], {"gpu"})
