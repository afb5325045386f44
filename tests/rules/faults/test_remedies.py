"""Which remedy a fault gets, given what its host has been through."""

from dataclasses import replace
from datetime import timedelta

import pytest

from pitstop.model.nodes import Vm
from pitstop.model.reasons import Code
from pitstop.rules.faults import remedies, xid
from pitstop.state.fault_history import FaultHistory, Treatment
from pitstop.state.faults import Action, Signal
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


def test_a_new_host_starts_at_the_foot_of_the_ladder():
    assert choose(48, treated=REPORT, host="second").remedy is REBOOT


@pytest.mark.parametrize(("code", "host"), [(48, "first"), (79, "first"), (79, "second")])
def test_a_node_is_not_reported_twice_wherever_its_vm_went(code, host):
    choice = choose(code, treated=REPORT, host=host)
    assert choice.remedy is None
    assert choice.code is Code.REPORTED_BEFORE


def test_a_gpu_that_fell_off_the_bus_is_reported_only_if_no_repair_is_booked_in_time():
    choice = choose(79)
    assert (choice.remedy, choice.awaits_booking) == (REPORT, True)


RESET, RETURN, WHOLE = OperationType.RESET, OperationType.RETURN, OperationType.SUB_BLOCK_REPORT
SILENT = Signal(key="not-ready", action=Action.REBOOT, meaning="NotReady", hardware=False, outage=True)
HOST_ERROR = Signal(key="host-error", action=Action.REBOOT, meaning="a host error", outage=True)
WAITS = "it is waited for"


def rung(signal, *past, down_for=None, status="RUNNING", rack=None, may_reset=True, **facts):
    """On a version whose reboot label is unsafe."""
    since = None if down_for is None else MONDAY_NIGHT - timedelta(minutes=down_for)
    vm = Vm(status, host="first", sub_block=rack)
    faulty = node("gpu", rack=rack, vm=vm, ready=since is None, not_ready_since=since)
    treated = [
        Treatment(kind=kind, node="gpu", host="first", at=MONDAY_NIGHT, hardware=signal.hardware)
        for kind in past
    ]
    policy = replace(settings().policy, may_reset=may_reset)
    choice = remedies.choose(faulty, [signal], treated, "1.35.6-gke.1", policy, MONDAY_NIGHT, **facts)
    return WAITS if choice.awaits_booking else choice.remedy


def test_a_host_climbs_the_ladder_one_rung_for_each_fault():
    ladder = [RESET, REPORT, WHOLE, None]
    found = [rung(xid.signal_of(74), *ladder[:n], rack="a", degraded=True) for n in range(4)]
    assert found == ladder


@pytest.mark.parametrize("facts", [{"rack": "a"}, {"degraded": True}])
def test_only_a_rack_that_google_calls_degraded_is_reported_whole(facts):
    assert rung(xid.signal_of(74), RESET, REPORT, **facts) is None


def test_a_reset_is_opt_in():
    assert (rung(xid.signal_of(48), may_reset=False), rung(SILENT, down_for=2, may_reset=False)) == (
        None,
        WAITS,
    )


@pytest.mark.parametrize(
    ("past", "state", "remedy"),
    [
        ([], {"down_for": 2}, RESET),
        ([], {"down_for": 6}, WAITS),  # auto-repair would recreate it in mid-boot
        ([], {"down_for": 6, "auto_repair": False}, RESET),
        ([], {"down_for": 2, "status": "REPAIRING"}, WAITS),
        ([RESET], {"down_for": 2}, WAITS),
        ([], {}, RETURN),
        ([RETURN], {}, RETURN),
        ([RETURN, RETURN], {}, None),
    ],
)
def test_a_node_that_fell_silent(past, state, remedy):
    assert rung(SILENT, *past, **state) == remedy


def test_a_second_host_error_gets_the_host_reported():
    assert [rung(HOST_ERROR), rung(HOST_ERROR, RETURN)] == [RETURN, REPORT]


@pytest.mark.parametrize(
    ("vm", "minutes"),
    [
        (Vm("TERMINATED"), 0),
        (Vm("RUNNING", started_at=MONDAY_NIGHT - timedelta(days=1)), 0),
        (Vm("RUNNING", started_at=MONDAY_NIGHT), 15),
        (Vm("REPAIRING"), 600),
        (Vm("STAGING"), 600),
    ],
)
def test_a_node_that_is_down_gets_longer_while_its_vm_is_repaired_or_boots(vm, minutes):
    until = remedies.awaited_until(node("gpu", vm=vm), MONDAY_NIGHT, MONDAY_NIGHT + timedelta(minutes=600))
    assert until == MONDAY_NIGHT + timedelta(minutes=minutes)
