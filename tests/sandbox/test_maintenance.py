"""Each phase is held open by a timing that never ends, so that no test races the clock."""

import pytest

from pitstop_sandbox import wait_for
from tests.sandbox.actor import (
    ACTIVE,
    NEVER,
    PERFORM,
    SCHEDULED,
    await_maintenance,
    boot_id,
    broken,
    labels,
    load,
    ready,
    running,
    taints,
)


def test_the_label_vanishes_while_the_node_is_still_ready(box):
    actor = load(box, {"name": "a"}, timing={"shutdown": NEVER})
    actor.trigger("a")
    wait_for(lambda: PERFORM not in labels(box, "a"), 30, "the label to go")
    assert (ready(box, "a"), labels(box, "a")[ACTIVE], actor.instance("a").status) == (
        "True",
        "ONGOING",
        "RUNNING",
    )
    assert "cloud.google.com/impending-node-termination" in taints(box, "a")
    assert box.maintained() == set()


@pytest.mark.parametrize(
    ("node", "state"),
    [
        ({"timing": {"down": NEVER}}, "Unknown"),
        ({"comes_back": "never"}, "Unknown"),
        ({"timing": {"down": NEVER}, "comes_back": "ready_throughout"}, "True"),
    ],
)
def test_the_vm_goes_into_repair(box, node, state):
    actor = load(box, {"name": "a", **node})
    actor.trigger("a")
    wait_for(lambda: actor.instance("a").status == "REPAIRING", 30, "the VM to stop")
    assert (ready(box, "a"), box.maintained()) == (state, set())


def test_old_signals_linger_after_the_node_is_back(box):
    actor = load(box, {"name": "a"}, timing={"ongoing_lingers": NEVER, "label_lingers": NEVER})
    started, due = actor.instance("a").last_start_timestamp, labels(box, "a")[SCHEDULED]
    actor.trigger("a")
    await_maintenance(box, "a")
    instance = actor.instance("a")
    assert instance.resource_status.upcoming_maintenance.maintenance_status == "ONGOING"
    assert instance.last_start_timestamp > started
    assert labels(box, "a")[SCHEDULED] == due
    assert taints(box, "a") == {"nvidia.com/gpu"}


@pytest.mark.parametrize(
    ("comes_back", "state", "rebooted", "gpus", "same_node"),
    [
        ("healthy", "True", True, "8", True),
        ("ready_throughout", "True", True, "8", True),
        ("old_boot_id", "True", False, "8", True),
        ("missing_gpu", "True", True, "7", True),
        ("not_ready", "False", True, "8", True),
        ("replaced", "True", True, "8", False),
    ],
)
def test_ways_of_coming_back(box, comes_back, state, rebooted, gpus, same_node):
    actor = load(box, {"name": "a", "comes_back": comes_back})
    uid, boot = box.kube.node("a")["metadata"]["uid"], boot_id(box, "a")
    actor.cordon("a")
    actor.trigger("a")
    await_maintenance(box, "a")
    wait_for(
        lambda: "upcoming_maintenance" not in actor.instance("a").resource_status, 30, "the event to end"
    )
    node = box.kube.node("a")
    assert (ready(box, "a"), boot_id(box, "a") != boot) == (state, rebooted)
    assert node["status"]["allocatable"]["nvidia.com/gpu"] == gpus
    assert (node["metadata"]["uid"] == uid) == ("unschedulable" in node["spec"]) == same_node
    assert not {PERFORM, ACTIVE, SCHEDULED} & set(labels(box, "a"))


@pytest.mark.parametrize("maintenance", [None, {"can_reschedule": False}])
def test_the_label_is_ignored_without_an_event_that_can_be_moved(box, maintenance):
    actor = load(box, {"name": "a", "maintenance": maintenance}, {"name": "control"})
    actor.trigger("a")
    actor.trigger("control")
    await_maintenance(box, "control")
    assert ACTIVE not in labels(box, "a")


def test_an_unhandled_event_starts_by_itself_and_kills_the_job(box):
    load(box, {"name": "n", "count": 2}, workloads=[{"name": "train", "nodes": ["n-0", "n-1"]}])
    box.schedule_maintenance("n-0", starts_in=0)
    await_maintenance(box, "n-0")
    assert broken(box) == {(2, "pods-killed"), (3, "job-failed")}
    assert (box.referee.interruptions, box.referee.triggers) == ({"train": 1}, {})


def test_a_cancelled_event_is_withdrawn_everywhere(box):
    actor = load(box, {"name": "a"})
    box.cancel_maintenance("a")
    assert SCHEDULED not in labels(box, "a")
    assert "upcoming_maintenance" not in actor.instance("a").resource_status


def test_a_replaced_node_keeps_only_its_event(box):
    actor = load(box, {"name": "a", "cordoned": True})
    due, vm = labels(box, "a")[SCHEDULED], actor.instance("a").id
    box.replace_node("a")
    assert "unschedulable" not in box.kube.node("a")["spec"]
    assert labels(box, "a")[SCHEDULED] == due
    assert actor.instance("a").id != vm


def test_a_deleted_node_takes_its_pods_along_and_nobody_is_blamed(box):
    load(box, {"name": "a"}, workloads=[{"name": "train", "nodes": ["a"]}])
    box.delete_node("a")
    assert (box.kube.get("/api/v1/nodes/a"), running(box), broken(box)) == (None, [], set())
