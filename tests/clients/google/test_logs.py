"""What counts as evidence that a node has logged no fault."""

import re
from datetime import timedelta

import pytest

from pitstop.airflow.clients import AirflowClients
from pitstop.config import files
from pitstop.rules.faults.xid import judge_log
from tests.rig.driver_lines import ORDINARY, UNKNOWN_ERRORS
from tests.rig.faults import GPU, REBOOTS_SAFELY, incident, reasons
from tests.rig.scenarios import HOUR, NEVER, PAIR, TRAIN


def is_search(request):
    return request.path.endswith("/entries:list")


BLIND = {
    "an outage": ({}, {}, 503),
    "no permission": ({}, {"denied": ["logging.logEntries.list"]}, None),
    "a search that never ends": ({}, {"empty_log_pages": NEVER}, None),
    "logging turned off": ({"serial_log": "off"}, {}, None),
    "an exclusion filter": ({"serial_log": "excluded"}, {}, None),
}


def blinded(rig, cause, **node):
    spec, scenario, status = BLIND[cause]
    rig.load({"name": "gpu"} | spec | node, **scenario)
    if status:
        rig.box.intercept(is_search, status=status, times=None)


@pytest.mark.parametrize("cause", BLIND)
def test_a_node_whose_log_is_unknown_is_neither_released_nor_quarantined(rig, cause):
    blinded(rig, cause)
    run = rig.batch("gpu").until_waiting("verify_health")
    rig.advance(5 * HOUR)
    assert run.poll(3).states["verify_health"] == "deferred"
    assert (rig.cordoned(), rig.annotation("gpu", "quarantine")) == ({"gpu"}, None)
    assert reasons(rig) == ["VerificationBlocked"]

    if cause == "an outage":
        rig.box.clear_intercepts()
    else:
        rig.configure(faults={"logs": False})  # as the alert advises
    assert run.finish().state == "success"
    rig.assert_clean()


def test_the_alert_comes_within_ten_minutes_and_other_nodes_go_back_at_the_deadline(rig):
    rig.load({"name": "heard"}, {"name": "silent", "serial_log": "off"})
    run = rig.batch("heard", "silent").until_waiting("verify_health")
    rig.advance(timedelta(minutes=6))
    run.poll(2)
    assert (reasons(rig), rig.cordoned()) == (["VerificationBlocked"], {"heard", "silent"})
    rig.advance(HOUR)
    run.poll(2)
    assert rig.cordoned() == {"silent"}


def test_a_job_is_not_kept_suspended_for_nodes_whose_logs_stay_unknown(rig):
    rig.load(PAIR | {"serial_log": "off"}, workloads=[TRAIN])
    run = rig.batch("gpu-0", "gpu-1").until_waiting("verify_health")
    rig.advance(timedelta(minutes=6))
    run.poll(2)
    assert rig.suspended("train")
    rig.advance(HOUR)
    run.poll(3)
    assert (rig.suspended("train"), rig.cordoned()) == (False, {"gpu-0", "gpu-1"})
    assert reasons(rig) == ["VerificationBlocked"] * 2
    rig.configure(faults={"logs": False})
    assert run.finish().state == "success"
    rig.assert_clean()


def test_a_search_that_fails_is_told_again_each_hour(rig):
    blinded(rig, "no permission", maintenance=None)
    rig.patrol()
    rig.advance(HOUR)
    rig.patrol()
    assert reasons(rig) == ["LogsUnreadable"] * 2


def test_a_log_that_was_read_need_not_be_there_at_the_release(rig):
    rig.load({"name": "gpu", "serial_log": "unstated"})
    run = rig.batch("gpu").through("verify_health")
    rig.box.intercept(is_search, status=503, times=None)
    assert run.finish().state == "success"
    rig.assert_clean()


@pytest.mark.parametrize(
    "cause",
    [
        "a search that never ends",
        "logging turned off",
        pytest.param("an exclusion filter", marks=pytest.mark.soak),
    ],
)
def test_neither_the_patrol_nor_triage_takes_silence_for_health(rig, cause):
    blinded(rig, cause, maintenance=None)
    rig.patrol()
    assert reasons(rig) == ["LogsUnreadable"]
    assert rig.triage("gpu").finish().state == "failed"


@pytest.mark.parametrize(
    "fault",
    [{"xid": 48}, {"text": "nvidia-nvswitch1: SXid (PCI:0000:07:00.0): 20034, Fatal, Link 4 LTSSM Fault Up"}],
    ids=["Xid", "SXid"],
)
def test_a_fault_behind_empty_pages_is_found(rig, fault):
    rig.load(GPU, empty_log_pages=5)
    incident(rig, shows_in=["log"], **fault)
    (claim,) = rig.ledger().claims.values()
    assert (rig.cordoned(), "\\r" in claim.fault.signals[0].text) == ({"gpu"}, False)


def test_an_xid_between_the_boot_and_ready_keeps_the_node_out(rig):
    rig.load(GPU, version=REBOOTS_SAFELY)
    triage = incident(rig, xid=95, shows_in=["log"], cured_by="report", before_ready=3).finish()
    (reboot,) = triage.children
    assert (reboot.state, bool(rig.annotation("gpu", "quarantine"))) == ("failed", True)
    assert rig.box.referee.verdict() == []


def test_a_node_that_comes_back_with_a_driver_error_of_an_unknown_kind_stays_out(rig):
    rig.load({"name": "gpu"})
    rig.box.inject_fault("gpu", text=UNKNOWN_ERRORS[0], cured_by="report")
    run = rig.batch("gpu").finish()
    assert (run.state, bool(rig.annotation("gpu", "quarantine"))) == ("failed", True)


def test_the_search_fetches_every_error_even_if_it_shares_an_entry_with_an_ordinary_line(rig):
    rig.load(GPU)
    vm, logs = rig.box.cloud.vm("gpu"), AirflowClients(files.load(rig.file).settings).logs
    errors = [*UNKNOWN_ERRORS, "NVRM: GPU 0000:8f:00.0: GPU has fallen off the bus.", "Caught XID=48"]
    neighbours = ["", *(each for each in ORDINARY if re.search("verification|NO_MEMORY|MMU Fault", each))]
    entries = [f"{a}\r\n{b}" for x in errors for y in neighbours for a, b in ((x, y), (y, x))]
    for entry in entries:
        rig.box.cloud.log(vm, entry)
    rig.box.cloud.page_size = 1000
    found = logs.fault_lines(rig.box.cloud.project, [str(vm.id)], rig.now() - HOUR)
    assert sum(judge_log([each.text]).action != "none" for each in found.lines[str(vm.id)]) == len(entries)
