"""Both routes to a cluster."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml

from pitstop.airflow.clients import AirflowClients
from pitstop.config import files
from pitstop_sandbox.demo.airflow import login
from tests.rig.scenarios import LINGERING, PAIR, TRAIN


def doors(rig):
    return {request.door for request in rig.box.requests if request.api == "kubernetes"}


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
    assert (rig.night().finish().state, rig.box.maintained()) == ("success", {"gpu-0", "gpu-1"})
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
