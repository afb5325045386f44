"""What follows from a node's machine family."""

import pytest

from pitstop.clients.kubernetes import objects
from pitstop.model import gke
from pitstop.model.machine_families import FAMILIES, family_of
from tests.rig.fleets import settings


@pytest.mark.parametrize(
    ("machine_type", "labels", "family", "gpus", "together", "managed"),
    [
        ("a4x-maxgpu-4g-metal", {}, "A4X Max", 4, True, True),
        ("a4x-highgpu-4g", {}, "A4X", 4, True, True),
        ("a5x-highgpu-4g", {}, "A5X", 4, True, True),
        ("a-name-not-seen-yet", {gke.ACCELERATOR: "nvidia-gb200"}, "A4X", 0, True, True),
        ("a4-highgpu-8g", {}, "A4", 8, False, True),
        ("a3-highgpu-2g", {}, "A3 High", 2, False, True),
        ("g2-standard-4", {gke.ACCELERATOR: "nvidia-l4"}, "Any other", 0, False, True),
        ("ct6e-standard-4t", {gke.TPU_TOPOLOGY: "2x4", gke.NODE_POOL: "a"}, "TPU v6e", 4, False, True),
        ("ct5lp-hightpu-8t", {}, "TPU v5e", 8, False, False),
        ("a-name-not-seen-yet", {gke.TPU_ACCELERATOR: "tpu9"}, "Any other TPU", 0, False, False),
        ("e2-standard-4", {}, "Any other", 0, False, False),
    ],
)
def test_a_node_is_treated_as_its_row_says(machine_type, labels, family, gpus, together, managed):
    node = objects.node({"metadata": {"name": "a", "labels": {gke.MACHINE_TYPE: machine_type} | labels}})
    policy = settings().policy
    assert (node.family.name, node.expected_gpus) == (family, gpus)
    assert (policy.by_sub_block(node), policy.manages(node)) == (together, managed)


def test_no_row_is_hidden_by_an_earlier_one():
    assert [family_of(name) for family in FAMILIES for name in family.reportable] == [
        family for family in FAMILIES for _ in family.reportable
    ]
