"""The library for training jobs, in this process and with no cluster."""

import ast
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from pitstop_sandbox import wait_for
from pitstop_training import Job
from tests.conftest import ROOT
from tests.rig.imports import imported

STOP_BY = "2027-01-15T22:00:00Z"


@pytest.fixture
def rank(tmp_path, monkeypatch):
    """Makes one, off the main thread, so that pytest keeps its SIGTERM. It has no account to report with."""
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")

    def make(number=1, **options):
        (info := tmp_path / str(number)).mkdir()
        with ThreadPoolExecutor() as pool:
            job = pool.submit(Job, rank=number, pod_info=info, service_account=tmp_path, **options).result()
        return job, info / "stop-by"

    return make


def test_outside_a_cluster_it_does_nothing(monkeypatch, tmp_path):
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    (tmp_path / "stop-by").write_text(STOP_BY)
    before = set(threading.enumerate()), signal.getsignal(signal.SIGTERM)
    job = Job(agree=pytest.fail, pod_info=tmp_path)
    job.saved("gs://bucket/1")
    assert not any(job.stop_requested() for _ in range(500))
    assert (set(threading.enumerate()) <= before[0], signal.getsignal(signal.SIGTERM)) == (True, before[1])


def test_all_ranks_hear_of_a_stop_once_and_at_one_step_whenever_their_kubelets_tell_them(rank):
    meeting, offers, rounds = threading.Barrier(3, timeout=30), {}, []

    def agree(numbers):
        offers[threading.get_ident()] = numbers
        meeting.wait()
        greatest = [max(each) for each in zip(*offers.values(), strict=True)]
        rounds.append(meeting.wait())
        return greatest

    def train(number):
        (job, stop_by), asked, step = rank(number, agree=agree), [], 0
        while step < (asked[0] + 1000 if asked else 30_000):
            step += 1
            time.sleep(0.0003 * number)
            if (number == 2 and step == 10) or (number == 3 and asked == [step - 1]):  # the first never hears
                stop_by.write_text(STOP_BY)
            asked += [step] if job.stop_requested() else []
        return asked, step

    with ThreadPoolExecutor(3) as pool:
        (asked, steps), *others = pool.map(train, [1, 2, 3])
    assert (len(asked), others) == (1, [(asked, steps)] * 2)
    assert len(rounds) / 3 < steps / 10


@pytest.mark.parametrize("text", [b"", b"soon", b"\xff\xfe", b"0001-01-01T00:00:00+23:00"])
def test_a_file_that_holds_no_time_asks_for_nothing_and_a_later_one_is_heard(rank, text):
    job, stop_by = rank()
    stop_by.write_bytes(text)
    time.sleep(0.6)
    assert not any(job.stop_requested() for _ in range(300))
    stop_by.write_text(STOP_BY)
    wait_for(lambda: any(job.stop_requested() for _ in range(100)), 30, "the request")


def test_a_collective_that_fails_raises_nothing_and_is_not_tried_again(rank):
    tries = []

    def agree(numbers):
        tries.append(numbers)
        raise RuntimeError("Connection closed by peer")

    job, _ = rank(agree=agree)
    assert ([job.stop_requested() for _ in range(300)], len(tries)) == ([False] * 300, 1)


def test_it_needs_only_the_standard_library_of_python_3_9_and_the_programs_own_framework():
    folder = ROOT / "training/pitstop_training"
    for path in folder.glob("*.py"):
        ast.parse(path.read_text(), feature_version=(3, 9))
    others = {name.partition(".")[0] for name in imported(folder)} - {
        *sys.stdlib_module_names,
        "pitstop_training",
    }
    assert others == {"jax", "lightning", "numpy", "orbax", "torch", "transformers"}
    assert others.isdisjoint(sys.modules.keys() - {"numpy"})
