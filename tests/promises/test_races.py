"""Many runs at once, on the same nodes and jobs."""

import itertools
import random
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from pitstop.model.reasons import Code
from pitstop.model.runs import RunRef
from pitstop.state.ledger import Ledger
from pitstop.state.operation_types import OperationType
from tests.rig.faults import REBOOTS_SAFELY
from tests.rig.flows import advance, assert_safe, prepared, run_to_rest, story
from tests.rig.rig import is_node_patch
from tests.rig.scenarios import NEVER, PAIR, TRAIN

BUDGET, RUNS = 4, 30
NEWER = "1.37.1-gke.1000000"
POOLS = {"a": 4, "b": 4, "c": 2}
NODES = [f"{pool}-{number}" for pool, size in POOLS.items() for number in range(size)]
JOBS = {"first": ["a-0", "a-1"], "second": ["a-3", "b-0"], "third": ["b-1", "b-2", "b-3"]}


def start_crowd(rig, chance, threads):
    faulty = chance.sample(NODES, 2)
    rig.load(
        *(
            {"name": pool, "count": size, "pool": pool, "version": REBOOTS_SAFELY}
            for pool, size in POOLS.items()
        ),
        version=NEWER,
        offered=[NEWER],
        workloads=[{"name": name, "nodes": nodes} for name, nodes in JOBS.items()],
        # A faulty node never waits, so in threads its cordon can come between our count and our cordon.
        budget=BUDGET + len(faulty) * threads,
        settings={
            "max_unavailable": BUDGET,
            "upgrades": {"soak": "0s"},
            "maintenance": {"retry_after": "5s"},
        },
    )
    # The others are refused, as there is one rollout at a time.
    rig.upgrade(target=NEWER, pools=["c"], waive_repairs=True).until_waiting("request_approval")
    for name in faulty:
        rig.box.inject_fault(name, xid=48)
    starts = [
        lambda: rig.batch(*chance.sample(NODES, chance.randint(1, 2))),
        lambda: rig.batch(chance.choice(NODES)),
        rig.night,
        lambda: rig.triage(chance.choice(faulty)),
        lambda: rig.report(chance.choice(faulty)),
        lambda: rig.upgrade(target=NEWER, pools=[chance.choice(list(POOLS))]),
    ]
    for start in itertools.islice(itertools.cycle(starts), RUNS - 1):
        start()


def race(rig, chance, threads):
    """Until no run is left, so a deadlock is a timeout. Runs that are started on the way join in."""
    deadline = time.monotonic() + 300
    with ThreadPoolExecutor(RUNS) as pool:
        while runs := [run for run in list(rig.scheduler.runs.values()) if run.state == "running"]:
            assert time.monotonic() < deadline, story(rig)
            chance.shuffle(runs)
            if not any(list((pool.map if threads else map)(advance, runs))):
                time.sleep(0.05)
                if not any(run.dag_id.startswith("gke_patrol") for run in runs):
                    rig.scheduler.start("gke_patrol__sandbox")


def ledgers(rig):
    """Every version that was stored, in order."""
    writes = [
        each for each in rig.writes() if each.path.endswith("/configmaps/ledger") and each.status == 200
    ]
    writes.sort(key=lambda each: int(each.body["metadata"]["resourceVersion"]))
    return [Ledger.model_validate_json(rig.whole(each.body["data"]["state.json"])) for each in writes]


def assert_one_owner_and_one_budget(versions, budget):
    for before, after in itertools.pairwise(versions):
        held = [name for claim in after.live for name in claim.nodes]
        assert len(held) == len(set(held)), "a node has two owners"
        begun = {each.id for each in before.live}
        if any(each.voluntary and not each.batch.oversized and each.id not in begun for each in after.live):
            assert len(held) <= budget


def switches(rig, job):
    patches = [
        each.body for each in rig.writes() if each.path.endswith(f"/jobs/{job}") and each.status == 200
    ]
    return [patch["spec"]["suspend"] for patch in patches if "spec" in patch]


@pytest.mark.soak
@pytest.mark.parametrize(("seed", "threads"), [(0, False), *itertools.product(range(1, 5), (False, True))])
def test_thirty_runs_at_once(rig, seed, threads):
    if seed > 2:
        rig.use_pages()
    chance = random.Random(seed)
    start_crowd(rig, chance, threads)
    race(rig, chance, threads)
    run_to_rest(rig)

    versions = ledgers(rig)
    assert_one_owner_and_one_budget(versions, BUDGET)
    for job in JOBS:
        assert sum(1 if stop else -1 for stop in switches(rig, job)) == 0
    # Separate requests may each suspend a job, one after another.
    assert [each for each in rig.box.referee.verdict() if each.rule != "suspended-twice"] == [], story(rig)
    assert all(rig.annotation(name, "quarantine") for name in rig.cordoned())
    kinds = {claim.kind for ledger in versions for claim in ledger.live}
    assert {OperationType.MAINTENANCE, OperationType.UPGRADE} <= kinds
    assert kinds & {OperationType.TRIAGE, OperationType.REPORT}


def test_a_fault_that_comes_between_the_count_and_the_claim_takes_the_last_of_the_budget(rig):
    rig.load(PAIR, budget=1)
    batch = rig.batch("gpu-0").through("open_batch")
    rig.box.intercept(
        lambda request: request.method == "PUT" and request.path.endswith("/configmaps/ledger"),
        before=lambda _: rig.report("gpu-1").through("claim_node"),
    )
    batch.until_waiting("claim_budget")
    assert [claim.nodes for claim in rig.ledger().live] == [["gpu-1"]]
    run_to_rest(rig)
    assert_one_owner_and_one_budget(ledgers(rig), 1)
    assert "gpu-0" in rig.box.maintained()
    rig.assert_clean()


def test_a_job_that_is_suspended_for_two_reasons_resumes_once_when_both_are_over(rig):
    rig.load(
        PAIR | {"maintenance": None},
        workloads=[TRAIN | {"grace": NEVER, "stops_in": NEVER}],
    )
    rig.box.schedule_maintenance("gpu-0", 86400)
    batch, report = rig.batch("gpu-0").through("cordon_nodes"), rig.report("gpu-1").through("cordon_node")
    batch.until_waiting("drain_nodes")
    report.until_waiting("drain_node")
    assert [set(move.causes) for move in rig.ledger().moves.values()] == [set(rig.ledger().claims)]
    rig.box.kube.delete("/api/v1/namespaces/ml/pods", gracePeriodSeconds=0)
    batch.through("drain_nodes")
    report.finish()
    assert rig.suspended("train")
    batch.finish()
    assert switches(rig, "train") == [True, False]
    rig.assert_clean()


def test_a_batch_waits_for_a_node_that_another_run_holds(rig):
    rig.load({"name": "gpu"})
    batch, report = rig.batch("gpu").through("open_batch"), rig.report("gpu").through("open_report")
    report.through("claim_node")
    assert batch.until_waiting("claim_budget").poll().waits_for is Code.HELD


def test_a_batch_waits_while_others_have_stopped_too_many_gpus(rig):
    jobs = [{"name": f"job-{n}", "nodes": [f"gpu-{n}"]} for n in range(2)]
    rig.load(PAIR, workloads=jobs, settings={"workloads": {"max_suspended_gpus": 12}})
    rig.batch("gpu-0").through("drain_nodes")
    assert rig.batch("gpu-1").until_waiting("claim_budget").poll().waits_for is Code.TOO_MANY_GPUS


def test_two_reports_cannot_both_take_the_last_of_the_allowance(rig):
    rig.load(PAIR, settings={"reports": {"monthly_allowance": 1}})
    runs = [rig.report(name).through("resume_jobs") for name in ("gpu-0", "gpu-1")]
    assert [run.finish().state for run in runs] == ["success", "failed"]
    assert ("allowance" in runs[1].note("report_host"), len(rig.box.cloud.reported)) == (True, 1)


def stall(rig, name, number, hook, among=bool):
    """At one write the run stalls, is marked failed and is settled by the patrol. Then it wakes.

    Returns what it changed from then on, or None if it holds no claim by then.
    """
    flow, count, woke = prepared(rig, name), itertools.count(), []
    moving = None

    def oust(_):
        if rig.ledger().owned_by(ref := RunRef(dag_id=moving.dag_id, run_id=moving.run_id)):
            moving.marked = "failed"
            rig.patrol()
            assert not rig.ledger().owned_by(ref)
            woke.append(len(rig.box.requests))

    def move(run):
        nonlocal moving
        moving, before = run, len(woke)
        moved = advance(run)
        if len(woke) > before:
            woke.append([each for each in rig.box.requests[woke[0] :] if each.is_write])
        return moved

    rig.box.intercept(
        lambda request: request.is_write and among(request) and next(count) == number, **{hook: oust}
    )
    flow.start(rig)
    run_to_rest(rig, move)
    assert_safe(rig)
    return woke[1] if woke else None


def test_a_holder_that_wakes_between_two_cordons_without_its_claim_changes_nothing(rig):
    assert stall(rig, "maintenance", 0, "after", among=is_node_patch) == []


@pytest.mark.soak
@pytest.mark.parametrize("name", ["maintenance", "in_pages", "sub_block", "report"])
def test_a_holder_that_wakes_after_losing_its_claim_changes_nothing(rig, name):
    found = {number: stall(rig, name, number, "after") for number in range(40)}
    assert {number: writes for number, writes in found.items() if writes} == {}
    assert [] in found.values()


@pytest.mark.soak
def test_a_write_that_was_already_on_its_way_is_refused_or_undone(rig):
    found = [stall(rig, "maintenance", number, "before") for number in range(40)]
    assert sum(each is not None for each in found) > 10
