"""Reading the fleet: whole or not at all, and with few calls."""

import math

import pytest

from pitstop.airflow.contexts import context_outside_runs
from pitstop.clients.errors import Unavailable
from pitstop.clients.kubernetes import api
from pitstop.config import files
from pitstop.model.gke import SCHEDULED_TIME
from pitstop.runtime.inventory import read_all
from tests.rig.scenarios import CLEAR, FAR, PAIR, TRAIN


@pytest.mark.parametrize("times", [1, None])
def test_an_expired_list_is_read_again_and_never_used_in_part(rig, monkeypatch, times):
    monkeypatch.setattr(api, "PAGE_SIZE", 1)
    jobs = [{"name": f"job-{n}", "nodes": [f"gpu-{n}"]} for n in range(2)]
    rig.load({"name": "gpu", "count": 3} | FAR, workloads=jobs)
    rig.box.intercept(lambda r: r.path == "/api/v1/pods" and "continue" in r.query, status=410, times=times)
    night = rig.night().finish()

    assert rig.box.maintained() == ({"gpu-2"} if times else set())
    assert night.state == ("success" if times else "failed")
    assert not rig.box.referee.interruptions


def read(rig):
    return read_all(context_outside_runs(files.load(rig.file), "a test"))


def test_the_inventory_is_paged_with_no_call_for_a_single_node(rig, monkeypatch):
    monkeypatch.setattr(api, "PAGE_SIZE", 10)
    rig.load({"name": "gpu", "count": 25}, workloads=[TRAIN])
    monkeypatch.setattr(rig.box.cloud, "page_size", 7)
    fleet = read(rig)

    assert len(fleet.nodes) == 25
    assert all(node.vm.event.start == node.labelled_event.start for node in fleet.nodes.values())
    paths = [request.path for request in rig.box.requests]
    assert paths.count("/api/v1/nodes") == math.ceil(25 / 10)
    assert sum(path.endswith("/instances") for path in paths) == math.ceil(25 / 7)
    assert not [path for path in paths if "gpu-" in path and "/reservations/" not in path]


def test_an_inventory_that_loses_a_page_of_vms_is_not_used(rig, monkeypatch):
    rig.load({"name": "gpu", "count": 4})
    monkeypatch.setattr(rig.box.cloud, "page_size", 1)
    rig.box.intercept(lambda request: "pageToken" in request.query, status=503, times=None)
    with pytest.raises(Unavailable, match=r"compute\.instances\.list"):
        read(rig)


def test_on_an_old_version_it_says_so_and_uses_compute_engines_word(rig):
    rig.load({"name": "gpu"}, version="1.31.1-gke.2007000")
    assert SCHEDULED_TIME not in rig.node("gpu")["metadata"]["labels"]
    assert "only from 1.31.1-gke.2008000 on" in rig.night().finish().record["plan"]["warnings"][0]
    assert rig.box.maintained() == {"gpu"}


def test_a_node_with_a_malformed_annotation_is_skipped_and_the_night_goes_on(rig):
    rig.load(PAIR, {"name": "odd"} | CLEAR)
    rig.box.kube.patch_node("odd", {"metadata": {"labels": {SCHEDULED_TIME: "soon"}}})
    rig.box.kube.patch_node("gpu-0", {"metadata": {"annotations": {"pitstop/receipt": "{"}}})
    skipped = {each["node"]: each["reason"] for each in rig.night().finish().record["plan"]["skipped"]}
    assert "not a time" in skipped["odd"]
    assert "damaged" in skipped["gpu-0"]
    assert rig.box.maintained() == {"gpu-1"}


def test_waiting_batches_share_one_list_of_the_nodes(rig):
    jobs = [{"name": f"job-{n}", "nodes": [f"gpu-{n}"]} for n in range(6)]
    settings = {"maintenance": {"expected_duration": "1h"}, "polling": {"interval": "60s"}}
    rig.load({"name": "gpu", "count": 6}, workloads=jobs, budget=1, settings=settings)
    first, *others = rig.planned()
    first.through("claim_budget")
    for run in others:
        run.until_waiting("claim_budget")
    rig.box.requests.clear()
    for run in others:
        run.poll()
    assert (len(others), [request.path for request in rig.box.requests].count("/api/v1/nodes")) == (5, 1)
