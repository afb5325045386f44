"""Which nodes are spares for a job, and for how long they are gathered."""

from dataclasses import replace
from datetime import timedelta

import pytest
import yaml

from pitstop.clients.kubernetes.workload_objects import controller
from pitstop.model import gke
from pitstop.model.fleet import Workload
from pitstop.model.runs import RunRef
from pitstop.model.selectors import Requirement, Selector
from pitstop.model.workload_kinds import KNOWN, LEADER_WORKER_SET, RAY_JOB, Stop
from pitstop.model.workloads import Pod
from pitstop.rules.batch import new_claim
from pitstop.rules.drain import gathering, stopping
from pitstop.rules.planning.planner import plan_window
from pitstop.state.claims import Origin, Phase
from pitstop.state.ledger import Ledger
from pitstop.state.operation_types import OperationType
from tests.conftest import ROOT
from tests.rig.fleets import MONDAY_NIGHT, fleet, node, plan, settings

HOUR = timedelta(hours=1)
POLICY = settings().policy
JOB = {"train": ["due", "b", "c", "d"]}
OWN = [node("due", 2), node("b"), node("c"), node("d")]


def spares_of(*others, jobs=JOB, **job):
    return [batch.spares for batch in plan(fleet(*OWN, *others, jobs=jobs, **job)).batches if batch.workloads]


@pytest.mark.parametrize(
    "unfit",
    [
        node("x", labels={gke.NODE_POOL: "another"}),
        node("x", labels={gke.MACHINE_TYPE: "a3-highgpu-8g"}),
        node("x", cordoned=True),
        node("x", gpus=7),
        node("x", taint_specs=({"key": "team", "effect": "NoSchedule"},)),
        node("x", taint_specs=({"key": "pitstop/reserved", "value": "another"},)),
        node("x", 2, can_reschedule=False),
        node("x", 30),  # it is maintained tonight, as it is idle
    ],
)
def test_a_node_that_the_job_could_not_use_is_no_spare(unfit):
    assert (spares_of(unfit), spares_of(unfit, node("y"))) == ([()], [("y",)])


def test_one_with_nothing_pending_goes_first():
    later = node("a", 30, can_reschedule=False)
    assert (spares_of(later), spares_of(later, node("z"))) == ([("a",)], [("z",)])


def test_selectors_and_topology_are_obeyed():
    near, far = node("near"), node("far", labels={"rack": "2"})
    assert spares_of(far, near, topology=("rack",)) == [("near",)]
    assert spares_of(far, near, placement=(Selector((Requirement("rack", "Exists", ()),)),)) == [("far",)]
    assert spares_of(far, near, placement=()) == [()]


def test_no_spare_is_given_twice_and_a_swap_lowers_the_estimate():
    cluster = fleet(*OWN, node("e", 2.5), node("f"), node("spare"), jobs=JOB | {"next": ["e", "f"]})
    first, second = plan(cluster).batches
    assert (first.spares, first.gpu_hours_lost, first.stops["Job/ml/train"].waits) == (
        ("spare",),
        24,
        timedelta(),
    )
    assert (second.spares, second.gpu_hours_lost, second.stops["Job/ml/next"].waits) == ((), 44, 4 * HOUR)


def test_no_job_moves_while_another_of_its_batch_waits_with_nodes_to_lose():
    jobs = {"train": ["due", "b"], "tied": ["due", "e", "c", "d"]}
    assert spares_of(node("e", 2), node("x"), jobs=jobs) == [()]
    assert spares_of(node("e", 2), node("x"), node("y"), jobs=jobs) == [("x", "y")]


def test_a_batch_that_stops_more_gpus_than_the_limit_needs_approval():
    cluster, window = fleet(*OWN, jobs=JOB), POLICY.calendar.window_at(MONDAY_NIGHT)
    plans = (
        plan_window(cluster, replace(POLICY, max_stopped_gpus=n), window, MONDAY_NIGHT) for n in (31, 32)
    )
    assert [each.batches[0].needs_approval for each in plans] == [True, False]


def claims(cluster):
    found = plan(cluster)
    more = {"fleet": cluster, "policy": POLICY, "window": found.window, "decision": None, "fault": None}
    origin = Origin(run=RunRef(dag_id="night", run_id="night"))
    return [
        new_claim.queued_claim(
            batch.nodes[0], OperationType.MAINTENANCE, batch, origin=origin, now=MONDAY_NIGHT, **more
        )
        for batch in found.batches
    ]


def gather(cluster):
    own, *queued = claims(cluster)
    own = own.entering(Phase.CLAIMED, MONDAY_NIGHT)
    return gathering.before_drain(cluster, own, Ledger().putting([own, *queued]), POLICY, MONDAY_NIGHT)


def test_only_nodes_whose_work_may_end_and_comes_to_no_harm_are_gathered():
    others = {"short": ["x"], "also": ["y"], "wide": ["v", "w"]}
    found = gather(fleet(*OWN, *map(node, "vwxy"), jobs=JOB | others))
    assert found == ({}, ("x", "y"), MONDAY_NIGHT + 4 * HOUR)
    assert gather(fleet(*OWN, *map(node, "vw"), jobs=JOB | {"wide": ["v", "w"]})) == ({}, (), None)


@pytest.mark.parametrize(
    ("nodes", "jobs", "hours"),
    [
        (
            [node("due", 2), node("b", 2), node("c", 2), node("d")],
            {},
            4 / 3,
        ),  # three spares cost what one node does
        ([node("due", 4 / 24), *OWN[1:]], {}, 2),  # a last call, a drain and a checkpoint must still fit
        ([node("due", 0.5), *OWN[1:], node("e", 0.6)], {"next": ["e"]}, 2.5),  # and so must the next batch
    ],
)
def test_gathering_is_cut_short_by_its_cost_and_by_any_deadline(nodes, jobs, hours):
    short = {name: [name] for name in "xyz"}
    found = gather(fleet(*nodes, *map(node, short), jobs=JOB | jobs | short))
    assert found.until == MONDAY_NIGHT + hours * HOUR


def test_topology_is_read_from_job_templates_and_pod_templates():
    job_set, *_ = (
        each
        for each in yaml.safe_load_all((ROOT / "include/workloads/jobset-kueue.yaml").read_text())
        if each["kind"] == "JobSet"
    )
    job = job_set["spec"]["replicatedJobs"][0]["template"]
    job["metadata"] = {"annotations": {"alpha.jobset.sigs.k8s.io/exclusive-topology": "pool"}}
    job["spec"]["template"]["metadata"] = {
        "annotations": {"kueue.x-k8s.io/podset-required-topology": "block"}
    }
    assert controller(job_set, "JobSet.jobset.x-k8s.io", KNOWN).topology == ("block", "pool")


@pytest.mark.parametrize(
    ("kind", "raw", "stop"),
    [
        (LEADER_WORKER_SET, {"spec": {"leaderWorkerTemplate": {}}}, Stop.GROUP),
        (LEADER_WORKER_SET, {"spec": {"leaderWorkerTemplate": {"restartPolicy": "None"}}}, Stop.EVICT),
        (RAY_JOB, {"spec": {"shutdownAfterJobFinishes": True}}, Stop.SUSPEND),
        (
            RAY_JOB,
            {"spec": {"shutdownAfterJobFinishes": True}, "status": {"jobDeploymentStatus": "Waiting"}},
            None,
        ),
    ],
)
def test_a_workload_is_stopped_no_more_than_its_controller_would(kind, raw, stop):
    found = controller(raw | {"metadata": {"name": "a"}}, kind, KNOWN)
    way = stopping.how_to_stop(Workload(found.ref, (Pod("ml", "a", "b"),), (found,)), POLICY)
    assert (way if isinstance(way, Stop) else None) is stop
