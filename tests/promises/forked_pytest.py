"""Runs pytest on another copy of the package, in a fork of a process that has loaded the libraries already.

It imports nothing of Pitstop's, so that each fork finds its own copy.
"""

import gc
import multiprocessing
import os
import signal
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path

import pytest

from tests.rig.imports import imported

ROOT = Path(__file__).parents[2]
PATIENCE = 300  # seconds


def run(folder, arguments):
    """`folder` holds the package. Returns what pytest printed."""
    log = folder / "pytest.log"
    process = _forks().Process(target=_in_fork, args=(folder, arguments, log))
    process.start()
    try:
        process.join(PATIENCE)
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
    return log.read_text()


@cache
def _forks():
    context = multiprocessing.get_context("forkserver")
    folders = map(ROOT.joinpath, ("plugins", "dags", "tests/rig", "sandbox/pitstop_sandbox/api"))
    libraries = {name for name in imported(*folders) if name.partition(".")[0] not in {"pitstop", "tests"}}
    context.set_forkserver_preload(["pytest", *sorted(libraries)])  # it skips those that are no module
    return context


def _in_fork(folder, arguments, log):
    gc.freeze()
    os.setsid()
    os.chdir(ROOT)
    with log.open("w") as output:
        for stream in (1, 2):
            os.dup2(output.fileno(), stream)
    for name in [name for name in sys.modules if name.partition(".")[0] == "pitstop"]:
        del sys.modules[name]  # Airflow imports each provider's package
    sys.path.insert(0, str(folder))
    os.environ["PYTHONPATH"] = os.pathsep.join([str(folder), str(ROOT / "sandbox")])
    pytest.main([f"--basetemp={folder}/tmp", "-p", "no:cacheprovider", *map(str, arguments)])
