"""Pitstop's operators outside the shipped DAGs."""

import runpy

from tests.conftest import ROOT
from tests.rig.scenarios import FAR, PAIR


def test_a_team_can_use_the_operators_in_its_own_dag(rig):
    rig.load(PAIR | FAR, {"name": "due"})
    example = runpy.run_path(str(ROOT / "include/examples/wait_for_safe_nodes.py"))
    rig.scheduler.dags = {"own": example["dag"]}
    run = rig.scheduler.start("own").finish()
    assert (run.state, run.xcoms["choose_nodes", "nodes"]) == ("success", ["gpu-0", "gpu-1"])
