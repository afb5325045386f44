"""The plan as a table."""

import re

import pytest
import yaml

from pitstop.cli.planning import MAX_LINES
from tests.rig.cluster_files import cluster_file
from tests.rig.commands import pitstop
from tests.rig.fleets import large_snapshot


@pytest.mark.parametrize("size", [8, 120, pytest.param(1500, marks=pytest.mark.soak)])
def test_it_fits_at_any_size_and_with_all_it_names_every_node_whole(tmp_path, monkeypatch, size):
    monkeypatch.setenv("COLUMNS", "30")
    (config := tmp_path / "cluster.yaml").write_text(yaml.safe_dump(cluster_file(max_unavailable="10%")))
    command = "plan", "--config", config, "--snapshot", large_snapshot(tmp_path, size)
    short, whole = pitstop(*command).stdout, pitstop(*command, "--all").stdout
    assert (short.count("\n") <= MAX_LINES, "--all" in short) == (True, whole.count("\n") > MAX_LINES)
    assert len(set(re.findall(r"gpu-\d{5}", whole))) == size
