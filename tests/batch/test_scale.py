"""How many calls large batches and crowds of batches make."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from pitstop.clients import permit
from pitstop.model.gke import PERFORM_MAINTENANCE
from pitstop.state.claims import Phase
from tests.rig.flows import run_to_rest
from tests.rig.rig import sets_label
from tests.rig.sampling import soak


def wide_job(rig, size):
    rig.scheduler.patience *= 5
    names = [f"gpu-{number}" for number in range(size)]
    rig.load({"name": "gpu", "count": size}, budget=size, workloads=[{"name": "train", "nodes": names}])
    return names


@pytest.mark.parametrize(("size", "most_calls"), [(10, 700), *soak((256, 256 * 15))])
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
def test_sixty_four_batches_claim_at_once_with_one_list_each(rig):
    rig.load({"name": "gpu", "count": 64}, budget=64)
    runs = [rig.batch(f"gpu-{number}").through("open_batch") for number in range(64)]
    rig.box.requests.clear()
    with ThreadPoolExecutor(64) as pool:
        list(pool.map(lambda run: run.through("claim_budget"), runs))
    assert [each.phase for each in rig.ledger().claims.values()] == [Phase.CLAIMED] * 64
    assert sum(each.path == "/api/v1/nodes" for each in rig.box.requests) <= 2 * 64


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
