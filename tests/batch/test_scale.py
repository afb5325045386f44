"""How many calls large batches and crowds of batches make."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from pitstop.batch import queue
from pitstop.clients import permit
from pitstop.model.gke import PERFORM_MAINTENANCE
from pitstop.model.runs import RunState
from pitstop.rules.batch import admission
from pitstop.state.claims import Phase
from pitstop.state.operation_types import OperationType
from tests.patrol.test_watch import context
from tests.rig import fleets
from tests.rig.cluster_files import EVERY_DAY
from tests.rig.flows import run_to_rest
from tests.rig.rig import sets_label


def wide_job(rig, size):
    rig.scheduler.patience *= 5
    names = [f"gpu-{number}" for number in range(size)]
    rig.load({"name": "gpu", "count": size}, budget=size, workloads=[{"name": "train", "nodes": names}])
    return names


@pytest.mark.parametrize(("size", "most_calls"), [(10, 700), (256, 256 * 15)])
@pytest.mark.soak
def test_a_wide_job_takes_a_few_calls_for_each_node(rig, size, most_calls):
    names = wide_job(rig, size)
    run = rig.batch(*names).through("trigger_maintenance")
    rig.end_maintenance(*names)
    assert (run.finish().state, rig.box.referee.interruptions) == ("success", {"train": 1})
    assert len(rig.box.requests) <= most_calls
    rig.assert_clean()


@pytest.mark.soak
@pytest.mark.parametrize("when", ["before", "after"])
def test_a_task_that_dies_among_parallel_labels_triggers_no_node_twice(rig, when):
    names = wide_job(rig, 24)
    labels = iter(range(1000))
    died = rig.kill(
        lambda request: sets_label(PERFORM_MAINTENANCE)(request) and next(labels) == 10, when=when
    )
    rig.batch(*names)
    run_to_rest(rig)
    assert (died.is_set(), dict(rig.box.referee.triggers)) == (True, dict.fromkeys(names, 1))
    rig.assert_clean()


@pytest.mark.soak
def test_a_label_that_is_refused_leaves_the_others_on_record(rig):
    rig.load({"name": "gpu", "count": 3})
    labels = sets_label(PERFORM_MAINTENANCE)
    rig.box.intercept(lambda request: labels(request) and request.path.endswith("-2"), status=403, times=None)
    rig.batch("gpu-0", "gpu-1", "gpu-2").finish()
    assert (
        [reason for reason, _ in rig.alerts("Normal")].count("Triggered")
        == len(rig.box.referee.triggers)
        == 2
    )


@pytest.mark.soak
def test_sixty_four_batches_claim_at_once_with_one_list_each(rig):
    rig.load({"name": "gpu", "count": 64}, budget=64)
    runs = [rig.batch(f"gpu-{number}").through("open_batch") for number in range(64)]
    rig.box.requests.clear()
    with ThreadPoolExecutor(64) as pool:
        list(pool.map(lambda run: run.through("claim_budget"), runs))
    assert [each.phase for each in rig.ledger().claims.values()] == [Phase.CLAIMED] * 64
    assert sum(each.path == "/api/v1/nodes" for each in rig.box.requests) <= 2 * 64


@pytest.mark.soak
@pytest.mark.parametrize("width", [20, 1500])
def test_fifteen_thousand_due_nodes_are_queued_and_a_fifth_of_them_admitted(rig, width):
    """The nodes are the model's alone. The ledger is real."""
    now, names = fleets.MONDAY_NIGHT, [f"gke-production-a4-training-{n:05}" for n in range(15_000)]
    jobs = {f"job-{at}": names[at : at + width] for at in range(0, len(names), width)}
    fleet = fleets.fleet(*(fleets.node(name, due_in=1) for name in names), jobs=jobs)
    long_night = {
        "windows": [{"days": EVERY_DAY, "start": "22:00", "end": "10:00"}],
        "expected_duration": "2h",
    }
    rig.load({"name": "gpu"}, settings={"max_unavailable": "20%", "maintenance": long_night})
    ctx = replace(context(rig), run_state=lambda _: RunState.GONE, now=lambda: now)
    plan = fleets.plan(fleet, ctx.settings)
    queued = queue.enqueue(
        ctx, [queue.draft(ctx, OperationType.MAINTENANCE, each, fleet, plan.window) for each in plan.to_start]
    )
    assert sorted(name for each in queued for name in each.nodes) == names
    assert max(len(each["conf"]["nodes"]) for each in queue.launches(ctx, queued)) <= 1000

    ledger, limit = context(rig).ledger.read(), ctx.policy.limit(fleet)
    admitted = [each for each in queued if not admission.why_wait(each, ledger, frozenset(), limit, now)]
    ledger = ctx.ledger.update(
        lambda old: old.putting(each.entering(Phase.CLAIMED, now) for each in admitted)
    )
    assert len(admission.taken(ledger, frozenset())) == 3000
    assert all(admission.why_wait(each, ledger, frozenset(), limit, now) for each in ledger.queued(now))
    stored = rig.box.kube.list("/api/v1/namespaces/pitstop/configmaps")
    assert max(len(json.dumps(each)) for each in stored) < 512 * 1024


def test_parallel_writes_are_forbidden_together_and_none_begins_after_a_failure():
    done, gate = [], threading.Barrier(permit.FEW, timeout=30)

    def forbid():
        raise PermissionError

    def write(number):
        permit.ask()
        done.append(number)

    with permit.required(forbid), pytest.raises(PermissionError):
        permit.in_parallel(write, range(100))
    assert done == []

    def fail_together(number):
        done.append(number)
        gate.wait()
        raise KeyError

    with pytest.raises(KeyError):
        permit.in_parallel(fail_together, range(100))
    assert sorted(done) == list(range(permit.FEW))
