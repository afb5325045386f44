"""What follows from a node's machine family."""

import pytest

from pitstop.clients.kubernetes import objects
from pitstop.model import gke
from pitstop.model.machine_families import FAMILIES, ReservationMode, family_of
from pitstop.model.nodes import Vm
from tests.rig.fleets import node, settings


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
    found = objects.node({"metadata": {"name": "a", "labels": {gke.MACHINE_TYPE: machine_type} | labels}})
    policy = settings().policy
    assert (found.family.name, found.expected_gpus) == (family, gpus)
    assert (policy.by_sub_block(found), policy.manages(found)) == (together, managed)


@pytest.mark.parametrize(
    ("machine_type", "mode"),
    [
        ("a4x-maxgpu-4g-metal", ReservationMode.ALL_CAPACITY),
        ("a4x-highgpu-4g", ReservationMode.ALL_CAPACITY),
        ("a4-highgpu-8g", ReservationMode.MANAGED),
        ("a3-ultragpu-8g", ReservationMode.MANAGED),
        ("a3-megagpu-8g", ReservationMode.MANAGED),
        ("a3-highgpu-8g", ReservationMode.MANAGED),
    ],
)
def test_each_family_that_takes_reports_has_a_usual_reservation_mode(machine_type, mode):
    family = family_of(machine_type)
    assert (machine_type in family.reportable, family.reservation_mode) == (True, mode)


@pytest.mark.parametrize(
    ("grouped", "maintenance", "by_sub_block"),
    [
        (True, {}, True),
        (True, {"grouped": "label"}, False),
        (False, {}, False),
    ],
)
def test_a_grouped_reservation_goes_by_sub_block_unless_the_file_says_label(
    grouped, maintenance, by_sub_block
):
    found = node("a", 1, labels={gke.MACHINE_TYPE: "a4-highgpu-8g"}, vm=Vm("RUNNING", grouped=grouped))
    assert settings(**maintenance).policy.by_sub_block(found) == by_sub_block


def test_no_row_is_hidden_by_an_earlier_one():
    assert [family_of(name) for family in FAMILIES for name in family.reportable] == [
        family for family in FAMILIES for _ in family.reportable
    ]
