"""The replay of maintenance, on a small trace of its own."""

import json
import random

import pytest
import typer
from typer.testing import CliRunner

from benchmarks import gpu_hours
from benchmarks.replay.cluster import DAY, GPUS, HOUR, Cluster, Job
from benchmarks.replay.scenarios import LOWER_BOUND, POLICIES, VARIANTS, Scenario, replay


@pytest.fixture
def trace(tmp_path):
    chance = random.Random(1)
    rows = [
        f"{at},{chance.randrange(HOUR, 9 * DAY)},{chance.choice([1, 4, 8, 16])}"
        for at in range(0, 18 * DAY, 8 * HOUR)
    ]
    (path := tmp_path / "small.csv").write_text("\n".join(["submission_time,duration,num_gpu", *rows]))
    return path


@pytest.mark.soak
def test_no_policy_loses_less_than_the_bound_and_pitstop_lets_no_job_be_killed(trace):
    tallies = {policy: replay(Scenario(trace, True, 7, 0.8, seed=0), policy, {}) for policy in POLICIES}
    lost = {policy: gpu_hours.total(tally) for policy, tally in tallies.items()}
    assert 0 < lost[LOWER_BOUND] == min(lost.values())
    assert [tallies[policy]["kills"] for policy in VARIANTS] == [0] * len(VARIANTS)
    assert tallies["do_nothing"]["kills"] > 0
    assert lost["pitstop"] < lost["deadline_order"]


@pytest.mark.parametrize("kept", [True, False])
def test_a_suspended_job_is_ahead_of_the_queue_only_on_nodes_that_were_kept_for_it(kept):
    cluster, job, backlog = Cluster(1), Job("job", GPUS, DAY), Job("backlog", GPUS, DAY)
    cluster.at(0, lambda: cluster.queue.extend([job, backlog]))
    cluster.at(HOUR, lambda: (cluster.keep(cluster.nodes * kept), cluster.stop(job)))
    cluster.at(2 * HOUR, lambda: cluster.restart(job, cluster.nodes * kept))
    cluster.at(3 * HOUR, lambda: None)
    cluster.run(3 * HOUR)
    assert cluster.nodes[0].jobs == [job if kept else backlog]
    assert cluster.tally["held idle" if kept else "requeued"] == GPUS


@pytest.mark.soak
def test_json_has_a_row_for_each_replay(trace):
    (app := typer.Typer()).command()(gpu_hours.main)
    out = trace.with_suffix(".json")
    arguments = [str(trace.parent), "--clusters", trace.stem, "--seeds", "1", "--faults", "--json", str(out)]
    assert CliRunner().invoke(app, arguments).exit_code == 0
    rows = json.loads(out.read_text())
    keys = "trace", "policy", "long_jobs", "notice_days", "load", "faults"
    assert len({tuple(row[key] for key in keys) for row in rows}) == len(rows) == 8 * len(POLICIES)
    assert all(row["gpu_hours_lost"] >= 0 and row["unannounced_kills"] >= 0 for row in rows)
