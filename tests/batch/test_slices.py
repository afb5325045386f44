"""The maintenance of TPUs: a multi-host slice goes whole, and is followed while GKE recreates it."""

import pytest

from pitstop.model.annotations import SLICE_TAINT
from pitstop.model.gke import PERFORM_MAINTENANCE
from pitstop.model.reasons import Code
from pitstop_sandbox import wait_for
from tests.rig.faults import reasons
from tests.rig.rig import sets_label
from tests.rig.scenarios import ALL_CAPACITY, CLEAR, EMBED, HOUR, LINGERING, PAIR, TPU, TPUS_IN_AUTO

HOSTS = {"tpu-0", "tpu-1"}


def load(rig, *nodes, **scenario):
    return rig.load(*nodes or [TPU], **{"workloads": [EMBED], "settings": TPUS_IN_AUTO} | scenario)


def hosts(rig, pool="tpu"):
    return {vm.name for vm in rig.box.cloud.in_pool(pool)}


@pytest.mark.parametrize(
    "pool",
    [
        {"renames": True},
        pytest.param({}, marks=pytest.mark.soak),
        pytest.param({"recreates_slice": False}, marks=pytest.mark.soak),
    ],
    ids=["renamed", "recreated", "in place"],
)
def test_a_slice_is_one_batch_and_its_job_stops_once(rig, pool):
    load(rig, pools={"tpu": pool})
    (run,) = rig.night().finish().children
    (outcome,) = rig.history().outcomes
    assert (run.state, outcome.claim.batch.method, rig.box.maintained()) == ("success", "slice", HOSTS)
    assert {name: each.result for name, each in outcome.nodes.items()} == dict.fromkeys(
        hosts(rig), "maintained"
    )
    rig.await_pods("embed", 2)
    assert (rig.box.referee.interruptions, rig.patrol().children) == ({"embed": 1}, [])
    rig.assert_clean()


def test_a_released_cluster_file_plans_tpus_and_touches_none(rig):
    soon = {"name": "soon", "pool": "tpu-soon", "maintenance": {"starts_in": 100}}
    broken = {"name": "broken", "pool": "tpu-broken"} | CLEAR
    rig.load(TPU, TPU | soon, TPU | broken, PAIR, workloads=[EMBED], settings={"max_unavailable": "50%"})
    rig.box.inject_fault("broken-0", lost_gpus=1)
    night = rig.night().finish()
    rig.patrol().finish()
    plan = night.record["plan"]
    assert plan["budget"] == {"limit": 1, "out": []}
    shown = [each["nodes"] for each in plan["batches"] if each["method"] == "slice" and each["dry_run"]]
    assert (["tpu-0", "tpu-1"] in shown, rig.box.maintained()) == (True, {"gpu-0", "gpu-1"})
    assert rig.batch("tpu-0").finish().code("open_batch") == Code.DRY_RUN
    assert [each.path for each in rig.writes() if each.method == "PATCH" and "/gpu-" not in each.path] == []
    assert {"NodesNotManaged", "FaultLeftAlone", "LastCallBlocked"} <= set(reasons(rig))
    rig.assert_clean()


def test_one_host_that_cannot_go_keeps_the_whole_slice(rig):
    load(rig, workloads=[])
    run = rig.batch("tpu-0", "tpu-1").through("cordon_nodes")
    rig.box.add_workload({"kind": "Pod", "name": "bare", "nodes": ["tpu-1"], "force": True})
    assert (run.finish().ending, rig.box.referee.triggers) == ("Stood down", {})
    rig.assert_clean()


def test_a_pod_on_its_last_host_is_seen_before_the_first_is_labelled(rig):
    load(rig, workloads=[])
    run = rig.batch("tpu-0", "tpu-1").through("drain_nodes")
    pod = {"kind": "Pod", "name": "bare", "nodes": ["tpu-1"], "force": True}
    rig.box.intercept(
        lambda request: request.method == "PUT" and b"request_id" in request.data,
        before=lambda _: rig.box.add_workload(pod),
    )
    assert (run.finish().state, rig.box.referee.triggers) == ("failed", {})
    rig.assert_clean()


def test_a_task_that_dies_after_the_first_label_still_checks_the_new_hosts(rig):
    load(rig, pools={"tpu": {"renames": True}})
    run = rig.batch("tpu-0", "tpu-1").through("drain_nodes")
    died = rig.kill(sets_label(PERFORM_MAINTENANCE), when="after")
    while not died.is_set():
        run.move()
    wait_for(lambda: rig.box.maintained() == HOSTS, 30, "the new hosts")
    assert (run.finish().state, rig.box.referee.triggers) == ("success", {"tpu-0": 1})
    rig.assert_clean()


def test_new_hosts_are_cordoned_and_get_no_last_call_while_their_maintenance_lingers(rig):
    load(rig, pools={"tpu": {"renames": True}}, timing=LINGERING)
    run = rig.batch("tpu-0", "tpu-1").through("trigger_maintenance")
    wait_for(lambda: rig.box.maintained() == HOSTS, 30, "the new hosts")
    assert rig.patrol().children == []
    run.until_waiting("await_restart")
    assert (rig.cordoned(), rig.suspended("embed")) == (hosts(rig), True)


@pytest.mark.parametrize("comes_back", ["missing_gpu", "never"])
def test_a_slice_is_not_back_until_every_host_is_with_all_its_chips(rig, comes_back):
    one = TPU | {"count": None}
    load(rig, one | {"name": "tpu-0"}, one | {"name": "tpu-1", "comes_back": comes_back})
    run = rig.batch("tpu-0", "tpu-1").through("trigger_maintenance")
    wait_for(lambda: len(rig.box.maintained()) == 1 + (comes_back != "never"), 30, "the new hosts")
    run.until_waiting("await_restart" if comes_back == "never" else "verify_health")
    rig.advance(6 * HOUR if comes_back == "never" else HOUR / 4)
    run.poll()
    assert ("tpu-0" in rig.cordoned(), rig.suspended("embed")) == (True, True)
    rig.advance(3 * HOUR)
    assert (run.finish().state, rig.suspended("embed")) == ("failed", False)
    assert (SLICE_TAINT in rig.taints("tpu-0"), rig.cordoned()) == (True, hosts(rig) - {"tpu-0"})
    rig.patrol()
    assert (SLICE_TAINT in rig.taints("tpu-0"), rig.pods("embed"), rig.box.referee.verdict(False)) == (
        True,
        [],
        [],
    )


@pytest.mark.parametrize(
    "sub_blocks", [pytest.param("aa", marks=pytest.mark.soak), "ab"], ids=["sharing one", "spanning two"]
)
def test_grouped_slices_go_by_the_reservations_call_with_all_that_it_takes_down(rig, sub_blocks):
    one = TPU | {"count": None}
    nodes = [one | {"name": f"tpu-{number}", "sub_block": each} for number, each in enumerate(sub_blocks)]
    neighbour = TPU | {"name": "near", "pool": "tpu-near", "sub_block": "a"}
    settings = TPUS_IN_AUTO | {"maintenance": {"grouped": "label"}}
    timing = {
        "shutdown": 5 if "b" in sub_blocks else 0.1
    }  # the last call must come before GKE recreates a host
    load(rig, *nodes, neighbour, reservations=ALL_CAPACITY, settings=settings, timing=timing)
    (run,) = rig.night().finish().children
    calls = [each.path.split("/")[-2] for each in rig.writes() if each.path.endswith("/performMaintenance")]
    assert (run.state, calls) == ("success", sorted(set(sub_blocks)))
    assert (rig.box.maintained(), rig.box.referee.interruptions) == (
        HOSTS | {"near-0", "near-1"},
        {"embed": 1},
    )
    rig.assert_clean()


@pytest.mark.parametrize(
    "node",
    [
        TPU | {"maintenance": {"starts_in": 6, "can_reschedule": False}},
        TPU | {"tpu_topology": "2x2", "maintenance": {"starts_in": 6}},
    ],
    ids=["a slice whose event is fixed", "single hosts of v6e"],
)
@pytest.mark.soak
def test_what_cannot_be_started_early_gets_a_last_call(rig, node):
    load(rig, node)
    plan = rig.night(dry_run=True).finish().record["plan"]
    assert {each["code"] for each in plan["skipped"]} == {Code.CANNOT_RESCHEDULE}
    (run,) = rig.patrol().finish().children
    assert (run.state, rig.box.maintained(), rig.box.referee.triggers) == ("success", HOSTS, {})
    rig.await_pods("embed", 2)
    rig.assert_clean()
