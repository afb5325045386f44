"""Claims on TPU slices and on work that drains itself."""

from datetime import timedelta

from pitstop.clients.kubernetes import workload_objects
from pitstop.model import gke
from pitstop.model.annotations import DO_NOT_DISTURB
from pitstop.model.clusters import Cluster, Pool
from pitstop.model.fleet import Fleet, Workload
from pitstop.model.nodes import MaintenanceEvent, Node, Vm
from pitstop.model.reasons import Code
from pitstop.model.runs import RunRef
from pitstop.model.versions import Version
from pitstop.model.workload_kinds import SelfDrain
from pitstop.model.workloads import Controller, Pod, Ref
from pitstop.rules.batch import admission, new_claim, revalidation
from pitstop.rules.drain import self_draining
from pitstop.rules.upgrades import exclusions, freezes
from pitstop.state.claims import Origin, Phase
from pitstop.state.faults import Fault
from pitstop.state.ledger import Ledger
from pitstop.state.operation_types import OperationType
from pitstop.state.stored import Call
from tests.rig.fleets import MONDAY_NIGHT, node
from tests.rules.planning.test_pools import NIGHTLY, gpu, plan, settings

SLURM = Ref("NodeSet.slinky.slurm.net", "slurm", "workers")
IN_AUTO = {"*": {"mode": "auto"}}
TOMORROW = MONDAY_NIGHT + timedelta(days=1)


def claim_for(batch, cluster, rules, kind=OperationType.MAINTENANCE, fault=None):
    return new_claim.queued_claim(
        batch.nodes[0],
        kind,
        batch,
        fleet=cluster,
        policy=rules.policy,
        window=rules.policy.window_at(MONDAY_NIGHT),
        origin=Origin(run=RunRef(dag_id="night", run_id="1"), by_person=bool(fault)),
        decision=None,
        fault=fault,
        now=MONDAY_NIGHT,
    )


def busy_with_slurm(*nodes):
    pods = tuple(Pod("slurm", each.name, each.name, uid=each.name, owner=SLURM, gpus=4) for each in nodes)
    return Fleet({each.name: each for each in nodes}, pods, {SLURM: Controller(SLURM)})


def grouped_tpus(*hosts, **sub_block_use):
    def host(name, topology, sub_block, event):
        labels = {
            gke.NODE_POOL: name[0],
            gke.MACHINE_TYPE: "tpu7x-standard-4t",
            gke.TPU_TOPOLOGY: topology,
            gke.SUB_BLOCK_ID: sub_block,
        }
        vm = Vm("RUNNING", event=event, sub_block=sub_block, grouped=True)
        return Node(name=name, uid=name, labels=labels, gpus=4, gpu_capacity=4, vm=vm)

    return Fleet({each[0]: host(*each) for each in hosts}, sub_block_use=sub_block_use)


def test_an_oversized_batch_waits_for_another_that_is_draining_itself():
    rules = settings({}, max_unavailable="2", max_oversized_batch=3)
    hosts = (node(f"{rack}-{n}", 0.9, rack=rack, gpus=4, gpu_capacity=4) for rack in "ab" for n in range(3))
    cluster = busy_with_slurm(*hosts)
    first, second = (claim_for(each, cluster, rules) for each in plan(cluster, rules).batches)
    ledger = Ledger().putting([first.entering(Phase.DRAINING, MONDAY_NIGHT), second])
    wait = admission.why_wait(second, ledger, frozenset(first.nodes), 2, MONDAY_NIGHT)
    assert wait.code is Code.MORE_URGENT


def test_a_drain_waits_for_the_event_itself_though_a_blackout_has_brought_the_batch_forward():
    rules = settings({}, maintenance=NIGHTLY | {"blackouts": [{"from": "2027-01-13", "to": "2027-01-20"}]})
    cluster = busy_with_slurm(host := gpu("a-0", 6))
    claim = claim_for(plan(cluster, rules).batches[0], cluster, rules)
    limit = self_draining.time_limit(list(cluster.pods), claim, rules.policy, MONDAY_NIGHT)
    assert claim.batch.deadline < limit == host.event.start


def test_one_kinds_conditions_say_nothing_of_anothers_pod():
    ways = {"A.x.test": SelfDrain("Drained", ("Running",)), "B.y.test": SelfDrain("Drained", ("Working",))}
    conditions = [{"type": each, "status": "True"} for each in ("Drained", "Running")]
    found = []
    for kind, group in (("A", "x.test"), ("B", "y.test"), ("Between", "z.test")):
        owner = {"kind": kind, "apiVersion": f"{group}/v1", "name": "set", "controller": True}
        raw = {"metadata": {"name": "p", "ownerReferences": [owner]}, "status": {"conditions": conditions}}
        found.append(workload_objects.pod(raw, ways).drained)
    assert found == [False, True, False]


def test_the_booked_repair_of_one_host_of_a_grouped_slice_goes_by_its_sub_block():
    rules, fault, kind = settings(IN_AUTO), Fault(node="t-0"), OperationType.REPAIR
    booked = MaintenanceEvent(TOMORROW, repair=True)
    cluster = grouped_tpus(("t-0", "2x2x2", "a", booked), ("t-1", "2x2x2", "a", None), a=2)
    batch = new_claim.fault_batch(kind, fault, cluster, rules.policy, MONDAY_NIGHT)
    claim = claim_for(batch, cluster, rules, kind, fault)
    assert [claim.target_of(name) for name in claim.nodes] == ["a", "a"]
    assert revalidation.revalidate(cluster, claim, rules.policy, MONDAY_NIGHT) == {}


def test_a_second_call_that_is_refused_drops_no_node_that_the_first_has_started():
    rules, due = settings(IN_AUTO), MaintenanceEvent(TOMORROW)
    hosts = ("t-0", "2x2x2", "a", due), ("t-1", "2x2x2", "b", due), ("u-0", "2x2x1", "a", due)
    cluster = grouped_tpus(*hosts, a=2, b=1)
    claim = claim_for(plan(cluster, rules).batches[0], cluster, rules)
    called = claim.replace(calls={"a": Call(request_id="1", operation="started")})
    assert [each.without({"t-1": "refused"}).nodes for each in (claim, called)] == [[], ["t-0", "t-1", "u-0"]]


def test_a_protected_job_with_no_known_pool_costs_no_other_its_exclusion():
    def protected(name):
        ref = Ref("Job", "ml", name)
        return Workload(ref, (), (Controller(ref, annotations={DO_NOT_DISTURB: "true"}),))

    holds, version = [freezes.Hold(None, freezes.HoldScope.NODE_POOL)], Version.of("1.35.6-gke.1")
    jobs = [(protected("running"), {"a"}), (protected("suspended"), set())]
    wants = freezes.hold_wants(holds, jobs, settings({}).policy, MONDAY_NIGHT, timedelta(days=14))
    pools = {"a": Pool("a", version), "b": Pool("b", version, excluded=True)}
    found = exclusions.ExclusionPlan({})
    exclusions.plan_pool_exclusions(
        found, Cluster(version=version, channel="REGULAR", pools=pools), wants, ["b"], lambda _: None
    )
    assert found.pools == {"a": True}
