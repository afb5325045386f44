"""The sandbox refuses what Google refuses, and its referee sees what others do to nodes."""

import json

import pytest
import requests
from google.api_core import exceptions
from google.auth.transport.requests import AuthorizedSession, Request
from google.cloud import compute_v1

from pitstop_sandbox import SandboxError, Scenario, wait_for
from tests.sandbox.actor import A4X, NEVER, SCOPES, ZONE, broken, load

EXEMPT = "cluster-autoscaler.kubernetes.io/scale-down-disabled"
GPU = {"name": "gpu"}


def instance(box, credentials, **headers):
    url = f"{box.google_url}/compute/v1/projects/{box.project}/zones/{ZONE}/instances/gpu"
    return AuthorizedSession(credentials).get(url, headers=headers, timeout=30)


def exempt(value):
    return {"metadata": {"annotations": {EXEMPT: value}}}


def test_without_the_email_scope_no_role_binding_matches(box):
    actor = load(box)
    credentials = actor.credentials().with_scopes(SCOPES[:1])
    credentials.refresh(Request())
    actor.token = credentials.token
    assert (actor.call("GET", "/api/v1/nodes").status_code, box.requests[-1].principal.isdecimal()) == (
        403,
        True,
    )


def test_an_account_may_not_bill_a_quota_project(box):
    reply = instance(box, load(box, GPU).credentials().with_quota_project(box.project))
    assert (reply.status_code, reply.json()["error"]["details"][0]["reason"]) == (403, "USER_PROJECT_DENIED")


def test_a_vm_is_large_unless_it_is_masked(box):
    credentials = load(box, GPU).credentials()
    assert 90_000 < len(instance(box, credentials).content) < 110_000
    assert instance(box, credentials, **{"X-Goog-FieldMask": "name"}).json() == {"name": "gpu"}
    assert instance(box, credentials, **{"X-Goog-FieldMask": "nmae"}).status_code == 400


def test_computes_rate_limit_is_a_403_and_loggings_a_429(box):
    actor = load(box, GPU, quotas={"compute": 1, "logging": 0}, timing={"minute": 10**9})
    client = actor.google(compute_v1.InstancesClient)
    client.get(project=box.project, zone=ZONE, instance="gpu")
    with pytest.raises(exceptions.Forbidden) as refusal:
        client.get(project=box.project, zone=ZONE, instance="gpu")
    assert (refusal.value.errors[0]["reason"], "rate limit" in refusal.value.message.lower()) == (
        "rateLimitExceeded",
        False,
    )
    search = AuthorizedSession(actor.credentials()).post(
        f"{box.google_url}/v2/entries:list", json.dumps({}), timeout=30
    )
    assert search.status_code == 429


def test_a_network_that_is_not_authorised_gets_no_answer(box):
    with pytest.raises(requests.ConnectionError):
        load(box, authorized_networks=["192.0.2.0/24"]).call("GET", "/api/v1/nodes")


def test_a_reservation_is_for_one_machine_type():
    nodes = [GPU | {"reservation": "one"}, {"name": "rack", "machine": A4X, "reservation": "one"}]
    with pytest.raises(SandboxError, match="one machine type"):
        Scenario.parse({"nodes": nodes})


def test_a_cordon_does_not_keep_the_autoscaler_off(box):
    actor = load(
        box, GPU, workloads=[{"name": "train", "nodes": ["gpu"]}], pools={"gpu": {"scale_down_after": 0}}
    )
    actor.cordon("gpu")
    actor.suspend("train")
    wait_for(lambda: not box.cloud.vms)
    assert broken(box) == {(3, "scaled-down")}


def test_exemptions_that_are_left_behind_or_are_not_ours(box):
    actor = load(box, GPU | {"count": 2})
    box.kube.patch_node("gpu-0", exempt("true"))
    actor.patch_node("gpu-0", exempt(None))
    actor.patch_node("gpu-1", exempt("true"))
    assert broken(box, settled=True) == {(5, "foreign-exemption"), (5, "left-exempt")}


def test_a_recreated_node_that_nobody_checks(box):
    load(box, GPU).cordon("gpu")
    box.auto_repair("gpu")
    assert broken(box, settled=True) == {(7, "served-unchecked")}


def test_a_wait_that_runs_past_the_event(box):
    load(box, GPU, workloads=[{"name": "train", "nodes": ["gpu"]}], timing={"shutdown": NEVER}).cordon("gpu")
    box.schedule_maintenance("gpu", 0)
    assert wait_for(lambda: broken(box)) == {(3, "waited-past-event")}


def test_a_cancelled_upgrade_still_forces_the_node_that_it_has_begun_and_no_other(box):
    old, new = "1.35.6-gke.1300000", "1.36.4-gke.1100000"
    replicas = {
        "kind": "Deployment",
        "name": "serve",
        "nodes": ["gpu-0", "gpu-1"],
        "pdb": {"minAvailable": 2},
    }
    nodes, pools = GPU | {"count": 2, "version": old}, {"gpu": {"pdb_timeout": 2}}
    google = AuthorizedSession(load(box, nodes, version=new, workloads=[replicas], pools=pools).credentials())
    location = f"{box.google_url}/v1/projects/{box.project}/locations/{box.location}"
    change = {"nodeVersion": new, "imageType": "COS_CONTAINERD"}
    name = google.put(f"{location}/clusters/{box.name}/nodePools/gpu", json=change, timeout=30).json()["name"]
    wait_for(lambda: box.kube.node("gpu-1")["spec"].get("unschedulable"), 30, "GKE's cordon")
    assert google.post(f"{location}/operations/{name}:cancel", json={}, timeout=30).ok
    wait_for(lambda: box.cloud.cluster_operations[0].done, 30, "the operation's end")
    assert {vm.name: vm.spec.version for vm in box.cloud.vms.values()} == {"gpu-0": old, "gpu-1": new}
    assert (2, "pods-killed") in broken(box)
