"""Both routes to a cluster, and the survey that is made over them."""

import json
import math
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml

from pitstop.airflow.clients import AirflowClients
from pitstop.clients.errors import Unavailable
from pitstop.clients.kubernetes import api
from pitstop.config import files
from pitstop.model.gke import SCHEDULED_TIME
from pitstop.runtime.inventory import read_all
from pitstop_sandbox.demo.airflow import login
from tests.rig.scenarios import CLEAR, LINGERING, PAIR, TRAIN


def doors(rig):
    return {request.door for request in rig.box.requests if request.api == "kubernetes"}


def read(rig):
    settings = files.load(rig.file).settings
    return read_all(AirflowClients(settings), settings.policy)


@pytest.mark.parametrize("endpoint", ["public", "private", "dns"])
def test_a_google_connection_reaches_each_endpoint(rig, monkeypatch, endpoint):
    if endpoint == "dns":  # its certificate comes from a public authority, not from the cluster's own
        monkeypatch.setattr("certifi.where", lambda: str(rig.box.ca_file))
        monkeypatch.setenv("SSL_CERT_FILE", str(rig.box.ca_file))
    rig.load({"name": "gpu"}, settings={"connections": {"endpoint": endpoint}})
    assert rig.batch("gpu").finish().state == "success"
    assert doors(rig) == {endpoint}


@pytest.mark.parametrize("named_in", ["the cluster file", "the connection"])
def test_impersonation_acts_as_the_last_account_of_the_chain(rig, monkeypatch, named_in):
    chain = [f"{name}@sandbox-project.iam.gserviceaccount.com" for name in ("relay", "pitstop")]
    google, env = login(rig.box)
    google["extra"]["impersonation_chain"] = ", ".join(chain) if named_in == "the connection" else chain[0]
    for name, value in (env | {"AIRFLOW_CONN_SANDBOX": json.dumps(google)}).items():
        monkeypatch.setenv(name, value)
    rig.load(
        {"name": "gpu"},
        timing=LINGERING,
        settings={"connections": {"impersonation_chain": chain * (named_in != "the connection")}},
    )
    run = rig.batch("gpu").until_waiting("await_restart")
    rig.box.expire_tokens()
    rig.end_maintenance("gpu")

    assert run.finish().state == "success"
    minted = [request for request in rig.box.requests if request.path.endswith(":generateAccessToken")]
    assert minted[0].body["delegates"] == chain[:1]
    used = [request for request in rig.box.requests if "/instances" in request.path and request.status == 200]
    assert {request.principal for request in used} == {chain[1]}


def test_a_token_is_refreshed_before_it_runs_out(rig):
    rig.load({"name": "gpu"})
    rig.box.token_lifetime = 60  # inside the margin in which google-auth refreshes
    assert rig.batch("gpu").finish().state == "success"
    assert len({request.token for request in rig.box.requests if request.api == "kubernetes"}) > 1
    assert not any(request.status == 401 for request in rig.box.requests)


def test_a_kubernetes_connection_replaces_the_route_through_gke(rig, monkeypatch):
    monkeypatch.setenv("AIRFLOW_CONN_DIRECT", json.dumps(rig.box.kubernetes_connection()))
    rig.load(PAIR, workloads=[TRAIN], settings={"connections": {"kubernetes": "direct"}})
    assert rig.night().finish().record["summary"].startswith("Maintained 2 of 2")
    assert not [request for request in rig.box.requests if "/clusters/" in request.path]
    rig.assert_clean()


def test_threads_never_get_another_clusters_client(rig, monkeypatch):
    rig.load({"name": "gpu"})
    for door in ("public", "private"):
        found = rig.box.kubernetes_connection()
        config = yaml.safe_load(found["extra"]["kube_config"])
        config["clusters"][0]["cluster"]["server"] = f"https://{rig.box.endpoints[door]}"
        found["extra"]["kube_config"] = yaml.safe_dump(config)
        monkeypatch.setenv(f"AIRFLOW_CONN_{door.upper()}", json.dumps(found))
    settings = files.load(rig.file).settings

    def ask(door):
        connections = settings.connections.model_copy(update={"kubernetes": door})
        AirflowClients(settings.model_copy(update={"connections": connections})).kube.node(door)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(ask, ["public", "private"] * 8))
    assert {(request.door, request.path.rpartition("/")[2]) for request in rig.box.requests} == {
        ("public", "public"),
        ("private", "private"),
    }


@pytest.mark.parametrize(
    ("connections", "cause"),
    [
        ({"google": None}, "names no Google Cloud connection"),
        ({"google": "missing"}, "no connection called 'missing'"),
        ({"google": "empty"}, "should be google_cloud_platform"),
        ({"kubernetes": "empty"}, "never falls back"),
    ],
)
def test_without_an_explicit_connection_pitstop_refuses(rig, monkeypatch, connections, cause):
    monkeypatch.setenv("KUBECONFIG", str(rig.box.admin_kubeconfig))
    monkeypatch.setenv("AIRFLOW_CONN_EMPTY", json.dumps({"conn_type": "kubernetes"}))
    rig.load({"name": "gpu"}, settings={"connections": connections})
    run = rig.batch("gpu").finish()
    assert run.state == "failed"
    assert cause in run.note("open_batch")
    assert (rig.box.requests, rig.cordoned()) == ([], set())


def test_the_survey_is_paged_with_no_call_for_a_single_node(rig, monkeypatch):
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


def test_a_survey_that_loses_a_page_of_vms_is_not_used(rig, monkeypatch):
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


def test_a_node_with_a_malformed_mark_is_skipped_and_the_night_goes_on(rig):
    rig.load(PAIR, {"name": "odd"} | CLEAR)
    rig.box.kube.patch_node("odd", {"metadata": {"labels": {SCHEDULED_TIME: "soon"}}})
    rig.box.kube.patch_node("gpu-0", {"metadata": {"annotations": {"pitstop/receipt": "{"}}})
    skipped = {each["node"]: each["reason"] for each in rig.night().finish().record["plan"]["skipped"]}
    assert "not a time" in skipped["odd"]
    assert "damaged" in skipped["gpu-0"]
    assert rig.box.maintained() == {"gpu-1"}
