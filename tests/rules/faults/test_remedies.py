"""Which remedy a fault gets, given what its host has been through."""

from datetime import timedelta

import pytest

from pitstop.model.nodes import Vm
from pitstop.model.reasons import Code
from pitstop.rules.faults import remedies, xid
from pitstop.state.fault_history import FaultHistory, Treatment
from pitstop.state.operation_types import OperationType
from tests.rig.faults import REBOOTS_SAFELY
from tests.rig.fleets import MONDAY_NIGHT, node, settings

REBOOT, REPORT = OperationType.REBOOT, OperationType.REPORT


def choose(code, control_plane=REBOOTS_SAFELY, treated=None, days_ago=1, host="first", **fields):
    faulty = node("gpu", **{"version": REBOOTS_SAFELY, "vm": Vm("RUNNING", host=host)} | fields)
    at, rules = MONDAY_NIGHT - timedelta(days=days_ago), settings()
    history = FaultHistory().treating(
        "claim", treated and Treatment(kind=treated, node="gpu", host="first", at=at)
    )
    past = history.past(faulty, MONDAY_NIGHT - rules.faults.memory)
    return remedies.choose(faulty, [xid.signal_of(code)], past, control_plane, rules.policy, MONDAY_NIGHT)


@pytest.mark.parametrize(
    ("code", "changes", "why"),
    [
        (9999, {}, "an unknown code"),
        (95, {"control_plane": "1.37.0-gke.3502999"}, "the control plane runs"),
        (95, {"version": "1.36.9-gke.9000000"}, "the node runs"),
        (95, {"ready": False}, "not Ready"),
    ],
)
def test_an_unknown_code_or_an_unsafe_reboot_has_no_remedy(code, changes, why):
    choice = choose(code, **changes)
    assert choice.remedy is None
    assert why in choice.why


@pytest.mark.parametrize(
    ("days_ago", "host", "remedy"), [(29, "first", REPORT), (31, "first", REBOOT), (1, "second", REBOOT)]
)
def test_a_reboot_counts_against_its_physical_host_for_thirty_days(days_ago, host, remedy):
    assert choose(48, treated=REBOOT, days_ago=days_ago, host=host).remedy is remedy


@pytest.mark.parametrize("host", ["first", "second"])
def test_a_node_is_not_reported_twice_wherever_its_vm_went(host):
    choice = choose(48, treated=REPORT, host=host)
    assert choice.remedy is None
    assert choice.why.code is Code.REPORTED_BEFORE


def test_a_gpu_that_fell_off_the_bus_is_reported_only_if_no_repair_is_booked_in_time():
    choice = choose(79)
    assert (choice.remedy, choice.awaits_booking) == (REPORT, True)
