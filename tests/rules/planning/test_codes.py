"""Every reason in a plan has a code."""

import copy
import json

import pytest

from pitstop.model import gke
from pitstop.model.reasons import Code
from tests.rig.fleets import fleet, node, plan, settings

BUSY = {"jobs": {"train": ["a"]}}


@pytest.mark.parametrize(
    ("cluster", "code"),
    [
        (fleet(node("a", 9), **BUSY), Code.BUSY),
        (fleet(node("a", 1), **BUSY, annotations={"pitstop/do-not-disturb": "true"}), Code.DO_NOT_DISTURB),
        (
            fleet(node("a", 1), **BUSY, annotations={"pitstop/do-not-disturb": "2099-01-01"}),
            Code.DO_NOT_DISTURB,
        ),
        (fleet(node("a", 1), **BUSY, kind="Thing.example.com"), Code.UNKNOWN_KIND),
        (fleet(node("a", 1), **BUSY, labels={"kueue.x-k8s.io/queue-name": "q"}), Code.CANNOT_SUSPEND),
        (fleet(node("a", 1, can_reschedule=False)), Code.CANNOT_RESCHEDULE),
        (fleet(node("a", 1, ready=False)), Code.UNHEALTHY),
        (fleet(node("a", 1, labels={gke.MACHINE_TYPE: "ct6e-standard-4t"})), Code.UNSUPPORTED),
        (fleet(node("a", 1, gpus=0, gpu_capacity=0)), Code.NOT_MANAGED),
        (fleet(node("a", 1, labels={gke.FAULT_BEHAVIOR: "XID"})), Code.REPORTED),
        (fleet(node("a", 1, labels={gke.PERFORM_MAINTENANCE: "true"})), Code.UNDER_WAY),
        (fleet(node("a", 1, labels={gke.MACHINE_TYPE: "a4x-highgpu-4g"})), Code.SUB_BLOCK_UNKNOWN),
        (
            fleet(node("a", 1, "rack"), node("b", None, "rack"), jobs={"x": ["b"]}, kind="T.a.io"),
            Code.UNKNOWN_KIND,
        ),
        (fleet(node("a", 1), node("out", cordoned=True)), Code.OVER_BUDGET),
    ],
)
def test_a_node_that_is_left(cluster, code):
    found = json.loads(json.dumps(copy.deepcopy(plan(cluster, settings(budget=1))).to_json()))
    assert [(each["node"], each["code"]) for each in found["skipped"]] == [("a", code)]


def test_a_batch():
    nodes = node("idle", 9), node("near", 2.5), node("last-0", 0.5), node("last-1", 0.5)
    found = plan(fleet(*nodes, jobs={"x": ["near"], "y": ["last-0", "last-1"]})).to_json()
    assert {each["nodes"][0]: each["code"] for each in found["batches"]} == {
        "idle": Code.IDLE,
        "near": Code.HORIZON,
        "last-0": Code.LAST_WINDOW,
    }
