import os
import select
import subprocess
import sys

import pytest

from pitstop_sandbox import Processes, SandboxError, free_port, wait_for

# Starts, from a thread that then ends, a child with a child of its own. Both hold the FIFO open.
PARENT = """
import sys, threading
from pitstop_sandbox import Processes
processes = Processes(sys.argv[1])
script = 'exec > fifo; sleep 600 & echo started; wait'
thread = threading.Thread(target=processes.start, args=("child", ["sh", "-c", script], None, sys.argv[1]))
thread.start()
thread.join()
sys.stdin.read()
"""


@pytest.fixture
def fifo(tmp_path):
    os.mkfifo(tmp_path / "fifo")
    descriptor = os.open(tmp_path / "fifo", os.O_RDONLY | os.O_NONBLOCK)
    yield descriptor
    os.close(descriptor)


def read(fifo):
    """The next output, which is empty once every writer has died."""
    assert select.select([fifo], [], [], 60)[0]
    return os.read(fifo, 100)


def test_no_descendant_outlives_a_killed_parent(tmp_path, fifo):
    with subprocess.Popen([sys.executable, "-c", PARENT, tmp_path], stdin=subprocess.PIPE) as parent:
        assert read(fifo) == b"started\n"
        with pytest.raises(BlockingIOError):
            os.read(fifo, 100)
        parent.kill()
    assert read(fifo) == b""


def test_stop_kills_a_group_that_ignores_sigterm(tmp_path, fifo):
    script = "trap '' TERM; exec > fifo; sleep 600 & echo started; wait"
    with Processes(tmp_path, grace=0.1) as processes:
        processes.start("stubborn", ["sh", "-c", script], cwd=tmp_path)
        assert read(fifo) == b"started\n"
    assert read(fifo) == b""


def test_check_quotes_the_log_of_a_program_that_died(tmp_path):
    with Processes(tmp_path) as processes:
        processes.start("etcd", ["/bin/sh", "-c", "echo $WHY; exit 3"], env={"WHY": "disk full"}).wait()
        with pytest.raises(SandboxError, match=r"etcd exited with status 3.*\ndisk full"):
            processes.check()


def test_a_missing_program_is_named(tmp_path):
    with Processes(tmp_path) as processes, pytest.raises(SandboxError, match="Cannot start scheduler"):
        processes.start("scheduler", [tmp_path / "absent"])


def test_a_port_is_handed_out_once(monkeypatch):
    taken = free_port()
    monkeypatch.setattr("random.SystemRandom.sample", lambda *_: [taken])
    with pytest.raises(SandboxError, match="No free loopback port"):
        free_port()


def test_wait_for_returns_the_value_or_says_what_it_missed():
    assert wait_for(iter([None, [], "up"]).__next__, 30, "a value") == "up"
    with pytest.raises(SandboxError, match="waiting for the moon"):
        wait_for(lambda: False, 0, "the moon")
