"""Which signals the patrol takes for a fault, and which it does not."""

from datetime import timedelta
from itertools import product

from pitstop.model.reasons import Code
from pitstop_sandbox import wait_for
from tests.rig.driver_lines import ORDINARY, UNKNOWN_ERRORS
from tests.rig.faults import (
    GPU,
    REBOOTS_SAFELY,
    incident,
    reasons,
)
from tests.rig.scenarios import HOUR, NEVER


def test_only_the_node_with_the_real_fault_is_acted_on(rig):
    rig.load(GPU | {"count": 4})
    for number in range(4):
        rig.box.inject_fault(f"gpu-{number}", xid=45)
        rig.box.inject_fault(f"gpu-{number}", xid=145, text="RLW_RXPIPE Nonfatal XC0 i0 Link 07")
    for _ in range(8):
        rig.box.inject_fault("gpu-2", xid=154, text="changed from 0x0 (None) to 0x2 (Node Reboot Required)")
    run = incident(rig, "gpu-2", xid=79)
    assert (run.conf["node"], rig.cordoned()) == ("gpu-2", {"gpu-2"})
    run.until_waiting("await_booking")


def test_an_xid_from_before_the_last_repair_is_not_acted_on_again(rig):
    rig.load(GPU, version=REBOOTS_SAFELY)
    incident(rig, xid=95).finish()
    assert rig.patrol().children == []
    assert rig.triage("gpu").finish().code("open_triage") == Code.NO_FAULT

    # The device plugin has yet to withdraw a condition of the boot before.
    old = {"reason": '{"79":true}', "message": "an-earlier-boot"}
    rig.box.cloud.vm("gpu").conditions["XidCriticalError"] = old
    rig.box.set_ready("gpu", True)
    assert rig.patrol().children == []
    rig.assert_clean()


def test_a_gpu_that_fell_off_the_bus_with_no_xid_is_one_xid_79(rig):
    rig.load(GPU)
    fault = {"text": "NVRM: GPU 0000:8f:00.0: GPU has fallen off the bus."}
    rig.box.inject_fault("gpu", **fault)
    run = incident(rig, **fault).until_waiting("await_booking")
    assert run.conf["reason"] == "Xid 79 (a GPU fell off the bus)"
    rig.box.inject_fault("gpu", xid=79)
    assert rig.patrol().children == []


def is_log_query(request):
    return request.path.endswith("entries:list")


def test_application_errors_and_conditions_that_nobody_named_get_nothing(rig):
    rig.load(GPU)
    for fault in ({"xid": 13}, {"xid": 31, "text": "TEX fault"}, {"xid": 94}, {"condition": "GpuMemWatch"}):
        rig.box.inject_fault("gpu", **fault)
    assert rig.patrol().children == []
    assert rig.triage("gpu").finish().code("open_triage") == Code.NO_FAULT
    assert rig.writes() == []


def test_a_node_with_no_gpus_at_all_is_given_time(rig):
    rig.load(GPU)
    rig.box.inject_fault("gpu", lost_gpus=8)
    assert rig.patrol().children == []
    rig.box.inject_fault("gpu")  # the device plugin is back
    rig.patrol()
    rig.advance(HOUR)
    rig.box.inject_fault("gpu", lost_gpus=8)
    assert rig.patrol().children == []
    rig.advance(timedelta(minutes=15))
    (run,) = rig.patrol().finish().children
    assert "0 of 8 GPUs" in run.note("hand_to_person")


def test_without_cloud_logging_the_other_signals_still_count(rig):
    rig.load(GPU, GPU | {"name": "well"}, version=REBOOTS_SAFELY)
    rig.box.intercept(is_log_query, status=403, times=None)
    incident(rig, xid=48).through("quarantine_node")
    assert rig.annotation("gpu", "quarantine")
    rig.patrol(), rig.patrol()
    ((reason, message),) = rig.alerts()
    assert (reason, "logging.logEntries.list" in message) == ("LogsUnreadable", True)


def test_a_flood_of_application_errors_does_not_hide_a_fault(rig):
    rig.load(GPU)
    rig.box.cloud.page_size = 2
    rig.box.inject_fault("gpu", xid=95)
    for _ in range(20):
        rig.box.inject_fault("gpu", xid=13, text="Graphics Exception")
    assert "Xid 95" in rig.patrol().note("fence_faulty_nodes")


def test_only_a_driver_error_sends_a_node_to_a_person_among_the_drivers_ordinary_lines(rig):
    rig.load(GPU | {"count": 4})
    for number, text in product(range(4), ORDINARY):
        rig.box.cloud.log(rig.box.cloud.vm(f"gpu-{number}"), text)
    assert (rig.patrol().children, rig.writes()) == ([], [])
    run = incident(rig, "gpu-2", text=UNKNOWN_ERRORS[0]).finish()
    assert (run.states["hand_to_person"], rig.cordoned(), run.children) == ("failed", {"gpu-2"}, [])


def test_a_flood_of_driver_errors_neither_hides_their_xid_nor_changes_its_remedy(rig):
    rig.load(GPU)
    rig.box.cloud.page_size = 2
    rig.box.inject_fault("gpu", xid=95, shows_in=["log"])
    for _ in range(30):
        rig.box.cloud.log(rig.box.cloud.vm("gpu"), UNKNOWN_ERRORS[0])
    rig.patrol()
    (claim,) = rig.ledger().claims.values()
    assert [each.xid for each in claim.fault.signals] == [95]


def test_an_event_alone_is_a_signal_unless_its_code_is_harmless_or_needs_its_wording(rig):
    rig.load(GPU | {"count": 2}, version=REBOOTS_SAFELY)
    for code in (13, 45, 145, 154):
        rig.box.inject_fault("gpu-1", xid=code, shows_in=["event"])
    incident(rig, "gpu-0", xid=95, shows_in=["event"]).finish()
    assert (rig.box.referee.triggers, rig.patrol().children) == ({"gpu-0": 1}, [])
    rig.assert_clean()


def test_a_node_that_stays_not_ready_is_a_fault_to_the_patrol_and_to_a_person(rig):
    rig.load(GPU)
    rig.box.inject_fault("gpu", down="not_ready")
    assert (rig.patrol().children, rig.triage("gpu").finish().code("open_triage")) == ([], Code.UNHEALTHY)
    rig.advance(timedelta(minutes=2))
    assert rig.triage("gpu", dry_run=True).finish().code("open_triage") == Code.DRY_RUN
    assert (len(rig.patrol().children), rig.cordoned()) == (1, {"gpu"})


def test_maintenance_that_google_began_and_a_new_node_are_no_faults(rig):
    rig.load(GPU | {"count": 2, "comes_back": "never"}, timing={"new_node": NEVER})
    rig.box.schedule_maintenance("gpu-0", 0)
    rig.box.replace_node("gpu-1")
    wait_for(lambda: not rig.box.cloud.vm("gpu-0").ready, 30, "the shutdown")
    rig.advance(timedelta(minutes=8))
    assert (rig.patrol().children, rig.cordoned()) == ([], set())


def test_a_zone_that_goes_down_trips_the_breaker_before_any_node_is_taken(rig):
    rig.load(GPU | {"count": 6})
    rig.box.inject_fault("gpu-0", down="host_error")
    for number in range(1, 6):  # these are still within their grace
        rig.box.inject_fault(f"gpu-{number}", down="not_ready")
    assert (rig.patrol().children, rig.cordoned(), reasons(rig)) == ([], set(), ["BreakerTripped"])
