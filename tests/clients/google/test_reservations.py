"""What a node's reservation says about how it is maintained and reported."""

import pytest
from google.cloud import compute_v1

from pitstop.clients.google import vm_objects
from pitstop.model.nodes import VmName
from tests.rig.faults import GPU
from tests.rig.scenarios import CLEAR, RACK, TRAIN

SHELF = {"name": "gpu", "count": 2, "sub_block": "shelf", "reservation": "ours"}


def methods(night):
    return [batch["method"] for batch in night.record["plan"]["batches"]]


@pytest.mark.parametrize(
    ("reservation", "maintenance", "method"),
    [
        ({"scheduling": "GROUPED"}, {}, "sub_block"),
        pytest.param(
            {"scheduling": "GROUPED", "names_sub_blocks": False, "project": "owner"},
            {},
            "sub_block",
            marks=pytest.mark.soak,
        ),
        pytest.param({"scheduling": "GROUPED"}, {"grouped": "label"}, "label", marks=pytest.mark.soak),
        ({"scheduling": "INDEPENDENT"}, {}, "label"),
    ],
)
def test_the_reservation_says_how_maintenance_starts(rig, reservation, maintenance, method):
    rig.load(SHELF, reservations={"ours": reservation}, settings={"maintenance": maintenance})
    assert (methods(rig.night().finish()), rig.box.maintained()) == ([method], {"gpu-0", "gpu-1"})
    called = any(each.path.endswith("/performMaintenance") for each in rig.box.requests)
    assert called == (method == "sub_block")
    rig.assert_clean()


def test_a_rack_with_one_stopped_vm_is_still_one_sub_block(rig):
    rig.load(RACK | {"reservation": "ours"}, reservations={"ours": {"names_sub_blocks": False}})
    rig.box.cloud.vm("rack-2").status = "TERMINATED"
    rig.box.set_ready("rack-2", False)
    assert methods(rig.night(dry_run=True).finish()) == ["sub_block"]


RESERVATION = "projects/owner/zones/z/reservations/r"
IN_BLOCK = "/reservationBlocks/b/reservationSubBlocks/s"
URL = f"https://www.googleapis.com/compute/v1/{RESERVATION}"


def consuming(reservation):
    names = {"consumed_reservation": reservation, "consumed_reservation_sub_block": reservation + IN_BLOCK}
    return {"resource_status": {"reservation_consumption_info": names}}


def pinned_to(reservation):
    return {"reservation_affinity": {"values": [reservation + IN_BLOCK]}}


@pytest.mark.parametrize(
    "fields",
    [consuming(URL), consuming(RESERVATION), pinned_to(URL), pinned_to("projects/owner/reservations/r")],
)
def test_a_reservation_has_one_name_however_compute_engine_spells_it(fields):
    vm = vm_objects.vm(compute_v1.Instance(**fields), VmName("ours", "z", "gpu"))
    assert (vm.reservation, vm.sub_block) == (RESERVATION, RESERVATION + IN_BLOCK)


def test_many_sub_blocks_are_found_and_counted_with_a_few_listings(rig):
    racks = [
        RACK | {"name": f"rack-{n}", "count": 1, "sub_block": f"s-{n}", "reservation": "ours"}
        for n in range(6)
    ]
    rig.load(
        *racks,
        reservations={"ours": {"names_sub_blocks": False}},
        sub_blocks={"s-0": {"foreign_vms": 1}},
        budget=9,
    )
    night = rig.night(dry_run=True).finish()
    assert (methods(night), night.record["plan"]["skipped"][0]["node"]) == (["sub_block"] * 5, "rack-0-0")
    assert sum("/reservations/" in each.path for each in rig.box.requests) == 3


def test_one_hosts_event_in_a_grouped_reservation_stops_no_neighbour(rig):
    rig.load(
        SHELF | CLEAR,
        reservations={"ours": {"scheduling": "GROUPED"}},
        workloads=[TRAIN | {"nodes": ["gpu-1"]}],
    )
    rig.box.schedule_maintenance("gpu-0", 100, can_reschedule=False)
    (run,) = rig.patrol().children
    assert run.conf["nodes"] == ["gpu-0"]


@pytest.mark.parametrize(("errors", "state"), [([], "success"), (["MACHINE_TYPE_NOT_SUPPORTED"], "failed")])
def test_a_report_is_followed_in_the_guides_earlier_spelling(rig, errors, state):
    rig.load(GPU | {"report_errors": errors}, report_wording="april")
    run = rig.report("gpu").finish()
    report = run.record["batches"][0]["claim"]["report"]
    assert (run.state, report["status"]) == (state, "Error" if errors else "OperationDONE")
    assert report["operation"] in rig.box.cloud.operations


@pytest.mark.soak
def test_a_standard_vm_that_consumes_a_reservation_can_be_reported(rig):
    rig.load(GPU | {"provisioning": "STANDARD", "reserved": True})
    assert rig.report("gpu").finish().state == "success"


def test_each_machine_type_has_a_reservation_and_so_a_mode_of_its_own(rig):
    rig.load(GPU, RACK | CLEAR)
    assert rig.report("rack-0").finish().states["await_same_host"] == "success"
