"""Google's requirements for reporting a host."""

import pytest

from pitstop.model import gke
from pitstop.model.machine_families import REPORTABLE_MACHINE_TYPES
from pitstop.model.nodes import Vm
from pitstop.rules.faults import reports
from tests.rig.fleets import node

FIRST, TOO_OLD = "1.32.3-gke.1057001", "1.32.3-gke.1057000"
RESERVED = Vm("RUNNING", provisioning="RESERVATION_BOUND")


def unmet(control_plane=FIRST, version=FIRST, machine="a4-highgpu-8g", vm=RESERVED, labels=None):
    faulty = node("gpu", version=version, vm=vm, labels={gke.MACHINE_TYPE: machine} | (labels or {}))
    return reports.unmet(faulty, control_plane, REPORTABLE_MACHINE_TYPES)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"control_plane": TOO_OLD}, "the control plane runs"),
        ({"version": TOO_OLD}, "the node runs"),
        ({"version": ""}, "an unknown version"),
        ({"machine": "a3-edgegpu-8g"}, "a3-edgegpu-8g"),
        ({"vm": None}, "no VM"),
        ({"vm": Vm("RUNNING", provisioning="FLEX_START")}, "account team"),
        ({"vm": Vm("SUSPENDED", provisioning="RESERVATION_BOUND")}, "SUSPENDED"),
        ({"labels": {gke.FAULT_BEHAVIOR: "XID"}}, "under way"),
    ],
)
def test_each_requirement_is_named_when_it_alone_is_unmet(changes, cause):
    (found,) = unmet(**changes)
    assert cause in found


def test_a_vm_without_a_reservation_is_not_reported():
    (found,) = unmet(vm=Vm("RUNNING", provisioning="STANDARD"))
    assert "not reservation-bound, but STANDARD" in found


@pytest.mark.parametrize("vm", [RESERVED, Vm("RUNNING", provisioning="STANDARD", reservation="held")])
def test_a_vm_that_is_bound_to_a_reservation_or_consumes_one_can_be_reported(vm):
    assert unmet(vm=vm) == []
