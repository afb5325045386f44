import pytest

from pitstop_sandbox import Sandbox, SandboxError, Scenario, wait_for
from tests.conftest import ROOT
from tests.sandbox.actor import A4X, SCHEDULED, labels, load, ready, running, taints


@pytest.mark.parametrize(
    ("scenario", "message"),
    [
        ({"bugdet": 1}, "bugdet"),
        ({"nodes": [{"name": "a", "machine": "a9-huge"}]}, "unknown machine type a9-huge"),
        ({"nodes": [{"name": "a", "count": 1}, {"name": "a-0"}]}, "node a-0 appears 2 times"),
        ({"workloads": [{"name": "train", "nodes": ["a"]}]}, "train lists unknown nodes: a"),
        ({"workloads": [{"name": "train"}]}, "train lists no nodes"),
        ({"sub_blocks": {"rack": {}}}, "no node is in sub-block rack"),
        ("absent.yaml", "Cannot use absent.yaml"),
    ],
)
def test_a_bad_scenario_is_explained(scenario, message):
    with pytest.raises(SandboxError, match=message):
        Scenario.parse(scenario)


def test_a_node_overrides_only_the_timings_that_it_names(tmp_path):
    file = tmp_path / "night.yaml"
    file.write_text("{timing: {shutdown: 9}, nodes: [{name: a, count: 2, timing: {down: 5}}]}")
    nodes = Scenario.parse(file).each_node()
    assert [(each.name, each.timing.shutdown, each.timing.down) for each in nodes] == [
        ("a-0", 9, 5),
        ("a-1", 9, 5),
    ]


@pytest.mark.parametrize("kind", ["Job", "Deployment", "StatefulSet", "DaemonSet", "Pod", "MirrorPod"])
def test_pods_start_on_the_listed_nodes_whatever_their_state(box, kind):
    workload = {
        "kind": kind,
        "name": "work",
        "nodes": ["b", "c"],
        "pinned": False,
        "pdb": {"minAvailable": 1},
    }
    load(
        box,
        {"name": "a"},
        {"name": "b", "cordoned": True},
        {"name": "c", "ready": False},
        workloads=[workload],
    )
    assert running(box) == ["b", "c"]
    assert {item["kind"] for item in box.snapshot()["items"]} >= {"Node", "Pod", "PodDisruptionBudget"}
    assert ready(box, "c") == "False"
    assert "node.kubernetes.io/unschedulable" in taints(box, "b")


def test_nodes_look_like_gke_nodes(box):
    load(
        box,
        {"name": "rack", "machine": A4X, "sub_block": "rack-a", "taints": [{"key": "team"}]},
        {"name": "old", "version": "1.30.9-gke.1000000"},
        {"name": "cpu", "machine": "e2-standard-4"},
    )
    node = box.kube.node("rack")
    assert node["spec"]["providerID"] == "gce://sandbox-project/us-central1-a/rack"
    assert node["status"]["allocatable"]["nvidia.com/gpu"] == "4"
    assert taints(box, "rack") == {"nvidia.com/gpu", "team"}
    assert len(bytes.fromhex(labels(box, "rack")["cloud.google.com/gce-topology-subblock"])) == 16
    assert SCHEDULED in labels(box, "rack")
    assert SCHEDULED not in labels(box, "old")
    assert "nvidia.com/gpu" not in box.kube.node("cpu")["status"]["allocatable"]


def test_loading_forgets_the_last_scenario(box):
    actor = load(
        box, {"name": "a"}, workloads=[{"name": "train", "nodes": ["a"], "pdb": {"maxUnavailable": 0}}]
    )
    state = "/api/v1/namespaces/pitstop/configmaps"
    actor.call("POST", state, {"metadata": {"name": "claims"}}).raise_for_status()
    actor.trigger("a")
    box.intercept(lambda request: True, status=500)
    box.referee.read_only = True

    actor = load(box, {"name": "b"})
    assert [item["metadata"]["name"] for item in box.snapshot()["items"]] == ["b"]
    assert (box.kube.list(state), box.requests, box.maintained()) == ([], [], set())
    actor.cordon("b")
    assert (box.referee.verdict(settled=False), box.referee.triggers, box.referee.peak_out) == ([], {}, 1)


def test_a_workload_needs_room_and_force_to_pass_a_cordon(box):
    load(box, {"name": "a", "cordoned": True})
    with pytest.raises(SandboxError, match="needs `force: true`"):
        box.add_workload({"name": "late", "nodes": ["a"]})
    box.add_workload({"name": "late", "nodes": ["a"], "force": True, "gpus": 4})
    box.add_workload({"name": "small", "nodes": ["a"], "force": True, "gpus": 4})
    assert running(box) == ["a", "a"]
    with pytest.raises(SandboxError, match="too few free GPUs"):
        box.add_workload({"name": "more", "nodes": ["a"], "force": True})


def test_an_unpinned_job_resumes_elsewhere(box):
    actor = load(
        box, {"name": "n", "count": 2}, workloads=[{"name": "train", "nodes": ["n-1"], "pinned": False}]
    )
    actor.cordon("n-1")
    actor.suspend("train")
    wait_for(lambda: not box.kube.pods(), 30, "the pod to go")
    actor.suspend("train", False)
    assert wait_for(lambda: running(box), 30, "the pod to return") == ["n-0"]


def test_a_pod_stops_in_its_own_time_within_its_grace_and_only_on_a_ready_node(box):
    actor = load(
        box,
        {"name": "slow"},
        {"name": "dead", "ready": False},
        {"name": "capped"},
        workloads=[
            {"kind": "Pod", "name": "slow", "nodes": ["slow"], "stops_in": 600, "grace": 600},
            {"kind": "Pod", "name": "dead", "nodes": ["dead"]},
            {"kind": "Pod", "name": "capped", "nodes": ["capped"], "stops_in": 600, "grace": 1},
        ],
    )
    assert [actor.evict(node) for node in ("slow", "dead", "capped")] == [201] * 3
    wait_for(lambda: not box.kube.pods("capped"), 30, "the grace period to end")
    assert running(box) == ["dead", "slow"]
    box.set_ready("dead", True)
    wait_for(lambda: running(box) == ["slow"], 30, "the kubelet to catch up")


@pytest.mark.soak
def test_two_sandboxes_run_side_by_side(box, tmp_path):
    load(box, {"name": "first"})
    with Sandbox(tmp_path, rbac=ROOT / "include/rbac/operator.yaml", location="europe-west4-b") as other:
        load(other, {"name": "second"}).cordon("second")
        assert labels(other, "second")["topology.kubernetes.io/zone"] == "europe-west4-b"
    assert [item["metadata"]["name"] for item in box.snapshot()["items"]] == ["first"]
    assert box.requests == []
