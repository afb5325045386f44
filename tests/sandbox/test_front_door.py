import pytest
import yaml
from kubernetes import client, config

from pitstop_sandbox import SandboxError
from tests.sandbox.actor import Actor, load

STATE = "/api/v1/namespaces/pitstop/configmaps"


def test_the_official_client_connects_and_is_logged(box):
    load(box, {"name": "a"})
    settings = yaml.safe_load(box.kubernetes_connection()["extra"]["kube_config"])
    with config.new_client_from_config_dict(settings) as api:
        client.CoreV1Api(api).patch_node("a", {"spec": {"unschedulable": True}}, field_manager="test")
    (request,) = box.requests
    assert (request.method, request.path, request.status) == ("PATCH", "/api/v1/nodes/a", 200)
    assert (request.query, request.body) == ({"fieldManager": "test"}, {"spec": {"unschedulable": True}})
    assert request.is_write


@pytest.mark.parametrize(
    ("method", "path", "operator", "reader"),
    [
        ("GET", "/api/v1/nodes", 200, 200),
        ("GET", "/apis/apps/v1/deployments", 200, 200),
        ("GET", f"{STATE}/absent", 404, 404),
        ("PATCH", "/api/v1/nodes/absent", 404, 403),
        ("POST", STATE, 201, 403),
        ("POST", "/api/v1/namespaces/default/configmaps", 403, 403),
        ("DELETE", "/api/v1/nodes/absent", 403, 403),
        ("DELETE", "/api/v1/namespaces/ml/pods/absent", 403, 403),
        ("GET", "/api/v1/secrets", 403, 403),
    ],
)
def test_the_shipped_roles_grant_no_more_than_they_should(box, method, path, operator, reader):
    body = {"metadata": {"generateName": "state-"}} if method in ("POST", "PATCH") else None
    statuses = [Actor(box, read_only).call(method, path, body).status_code for read_only in (False, True)]
    assert statuses == [operator, reader]


@pytest.mark.parametrize("forward", [False, True])
def test_an_injected_fault_replaces_the_request_or_only_its_reply(box, forward):
    actor = load(box, {"name": "a"})
    box.intercept(lambda request: request.is_write, status=429, times=2, forward=forward)
    assert actor.call("GET", "/api/v1/nodes/a").status_code == 200
    for _ in range(2):
        reply = actor.call("PATCH", "/api/v1/nodes/a", {"spec": {"unschedulable": True}})
        assert (reply.status_code, reply.json()["reason"]) == (429, "TooManyRequests")
    assert ("unschedulable" in box.kube.node("a")["spec"]) == forward
    assert actor.call("PATCH", "/api/v1/nodes/a", {}).status_code == 200


def test_hooks_run_on_either_side_of_the_request(box):
    actor = load(box, {"name": "a"})
    seen = []

    def look(request):
        seen.append((request.status, "unschedulable" in box.kube.node("a")["spec"]))

    box.intercept(lambda request: True, before=look, after=look, times=None)
    actor.cordon("a")
    actor.uncordon("a")
    assert seen == [(None, False), (200, True), (None, True), (200, False)]


def test_a_failing_hook_cannot_go_unnoticed(box):
    actor = load(box)
    box.intercept(lambda request: True, before=lambda request: box.delete_node("typo"))
    assert actor.call("GET", "/api/v1/nodes").status_code == 500
    with pytest.raises(SandboxError, match="no node typo"):
        box.referee.verdict()
