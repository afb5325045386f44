"""Faults of TPU hosts: the slice is lost as a whole, and the host is reported to Compute Engine."""

from datetime import timedelta

import pytest

from pitstop.model.annotations import SLICE_TAINT
from pitstop.model.reasons import Code
from pitstop.rules.permissions import REPORT_TPU_HOST
from tests.rig.faults import incident, reasons
from tests.rig.scenarios import ALL_CAPACITY, CLEAR, EMBED, TPU, TPUS_IN_AUTO

SLICE = TPU | CLEAR
SPARE = SLICE | {"name": "spare", "pool": "tpu-spare"}
REPAIRED = {"tpu": {"repair_after": 3600}}
NAMED = TPUS_IN_AUTO | {"faults": {"conditions": {"TpuLinkDown": "report"}}}


def load(rig, *nodes, **scenario):
    usual = {"workloads": [EMBED], "settings": TPUS_IN_AUTO, "pools": REPAIRED}
    return rig.load(*nodes or [SLICE], **usual | scenario)


def until_gke_is_awaited(triage):
    (repair,) = triage.through("start_remedy").children
    return repair.until_waiting("await_restart")


@pytest.mark.parametrize(
    "fault",
    [{"lost_gpus": 1}, {"down": "host_error"}],
    ids=["a chip", "the VM"],
)
def test_the_job_moves_to_a_whole_spare_slice_and_its_own_is_checked_once_gke_has_recreated_it(rig, fault):
    odd = SLICE | {"name": "odd", "pool": "tpu-odd", "count": 4, "tpu_topology": "4x4"}
    load(rig, SLICE, odd, SPARE, workloads=[EMBED | {"pool": None}])
    triage = incident(rig, "tpu-1", **fault)
    until_gke_is_awaited(triage)
    assert (rig.nodes_of("embed") - {"tpu-1"}, rig.cordoned()) == ({"spare-0", "spare-1"}, {"tpu-0", "tpu-1"})
    rig.box.auto_repair("tpu-1")
    assert {run.state for run in triage.finish().family} == {"success"}
    assert (rig.patrol().children, rig.box.referee.interruptions, reasons(rig)) == ([], {"embed": 1}, [])
    assert SLICE_TAINT not in rig.taints("tpu-0")
    rig.assert_clean()


def test_with_no_spare_the_job_is_suspended_before_gke_kills_it_and_gets_its_slice_back(rig):
    load(rig, pools={"tpu": {"repair_after": 3600, "renames": True}})
    triage = incident(rig, "tpu-1", lost_gpus=1)
    until_gke_is_awaited(triage)
    assert (rig.suspended("embed"), reasons(rig)) == (True, ["JobNotRestarted"])
    rig.box.auto_repair("tpu-1")
    assert {run.state for run in triage.finish().family} == {"success"}
    rig.await_pods("embed", 2)
    rig.assert_clean()


def test_a_slice_that_goes_down_whole_is_one_incident_and_trips_no_breaker(rig):
    load(rig, SLICE | {"count": 8, "tpu_topology": "4x8"}, workloads=[], budget=8)
    for number in range(8):
        rig.box.inject_fault(f"tpu-{number}", down="host_error")
    (triage,) = rig.patrol().children
    assert (rig.fault_history().trip, rig.patrol().children) == (None, [])
    assert all(SLICE_TAINT in rig.taints(f"tpu-{n}") for n in range(8) if f"tpu-{n}" != triage.conf["node"])


def test_in_all_capacity_mode_a_host_that_is_down_is_awaited_for_days(rig):
    load(rig, reservations=ALL_CAPACITY, pools={"tpu": {"repair_after": 0}}, workloads=[])
    uid = rig.node("tpu-1")["metadata"]["uid"]
    triage = incident(rig, "tpu-1", down="host_error").until_waiting("await_booking")
    rig.advance(timedelta(days=10))
    assert (triage.poll().states["await_booking"], SLICE_TAINT in rig.taints("tpu-0")) == ("deferred", True)
    rig.box.bring_back("tpu-1")
    assert {run.state for run in triage.finish().family} == {"success"}
    rig.patrol()
    assert (rig.node("tpu-1")["metadata"]["uid"], SLICE_TAINT in rig.taints("tpu-0")) == (uid, False)
    rig.assert_clean()


def test_in_all_capacity_mode_a_host_that_lacks_a_chip_is_reported(rig):
    load(rig, reservations=ALL_CAPACITY, pools={"tpu": {"repair_after": 0}})
    (report,) = incident(rig, "tpu-1", lost_gpus=1, cured_by="report").through("start_remedy").children
    report.through("trigger_maintenance")
    assert [each["node"] for each in rig.box.cloud.reported] == ["tpu-1"]
    assert report.finish().state == "success"
    rig.patrol()
    rig.assert_clean()


def test_a_faulty_host_is_reported_once_its_whole_slice_is_drained(rig):
    load(rig, settings=NAMED, reservations=ALL_CAPACITY)
    triage = incident(rig, "tpu-1", condition="TpuLinkDown", cured_by="report").finish()
    assert {run.state for run in triage.family} == {"success"}
    assert [(each["node"], each["behavior"]) for each in rig.box.cloud.reported] == [
        ("tpu-1", "BEHAVIOR_UNSPECIFIED")
    ]
    rig.patrol()
    rig.await_pods("embed", 2)
    rig.assert_clean()


@pytest.mark.soak
def test_the_report_form_hands_a_tpu_on_with_the_persons_words(rig):
    load(rig, reservations=ALL_CAPACITY)
    run = rig.report("tpu-0", "SDC", description="wrong sums").finish()
    assert ([each.ending for each in run.family], run.code("open_report")) == (
        ["Done", "Done"],
        Code.HANDED_ON,
    )
    assert rig.box.cloud.reported == [
        {"node": "tpu-0", "behavior": "SILENT_DATA_CORRUPTION", "description": "wrong sums"}
    ]
    rig.assert_clean()


@pytest.mark.parametrize(
    "scenario",
    [
        {},
        {"reservations": ALL_CAPACITY, "denied": [REPORT_TPU_HOST]},
        pytest.param(
            {
                "nodes": [SLICE | {"machine": "ct5p-hightpu-4t"}],
                "reservations": {"ct5p-hightpu-4t": {"mode": "ALL_CAPACITY"}},
            },
            marks=pytest.mark.soak,
        ),
    ],
    ids=["not All Capacity", "no permission", "v5p"],
)
def test_a_host_that_google_takes_no_report_of_goes_to_a_person_with_nothing_drained(rig, scenario):
    load(rig, settings=NAMED, **scenario)
    assert rig.report("tpu-0").finish().code("open_report") == Code.NOT_REPORTABLE
    triage = incident(rig, "tpu-1", condition="TpuLinkDown", cured_by="report").finish()
    assert (triage.code("hand_to_person"), rig.box.cloud.reported) == (Code.NEEDS_PERSON, [])
    assert (SLICE_TAINT in rig.taints("tpu-0"), rig.suspended("embed")) == (True, False)
    rig.assert_clean(cordoned=["tpu-1"])


@pytest.mark.soak
def test_a_report_that_compute_engine_fails_gives_the_other_hosts_back(rig):
    load(rig, SLICE | {"report_errors": ["INTERNAL_ERROR"]}, settings=NAMED, reservations=ALL_CAPACITY)
    triage = incident(rig, "tpu-1", condition="TpuLinkDown", cured_by="report").finish()
    assert (triage.children[0].state, rig.suspended("embed")) == ("failed", False)
    rig.assert_clean(cordoned=["tpu-1"])


@pytest.mark.soak
def test_no_host_of_a_slice_is_rebooted_or_reset(rig):
    load(rig, version="1.37.0-gke.3503000", settings=TPUS_IN_AUTO | {"faults": {"reset": True}})
    assert (rig.request("reboot", "tpu-0").finish().ending, rig.box.referee.triggers) == ("Refused", {})
