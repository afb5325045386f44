"""Plans for pools with a policy of their own, and for TPU slices."""

from dataclasses import replace
from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from pitstop.airflow.parts import nightly_schedule
from pitstop.config.settings import Settings
from pitstop.model import gke
from pitstop.model.nodes import MaintenanceEvent
from pitstop.model.reasons import Code
from pitstop.rules.planning.planner import plan_window
from pitstop.state.operation_types import OperationType
from tests.rig.cluster_files import EVERY_DAY, cluster_file
from tests.rig.fleets import MONDAY_NIGHT, fleet, node, taken

NIGHTLY = {"windows": [{"days": EVERY_DAY, "start": "22:00", "end": "06:00"}], "last_call_lead": "30m"}
BOTH_ASK = {"last_calls": "approve", "quarantine": "approve"}
BY_DAY = [{"days": EVERY_DAY, "start": "10:00", "end": "14:00"}]


def settings(pools, **more):
    return Settings.model_validate(
        cluster_file(**{"max_unavailable": "4", "maintenance": NIGHTLY, "pools": pools} | more)
    )


def plan(cluster, rules, at=MONDAY_NIGHT):
    return plan_window(cluster, rules.policy, rules.policy.window_at(at), at, look_ahead=True)


def gpu(name, due_in=2, **fields):
    return node(name, due_in, labels={gke.NODE_POOL: name.partition("-")[0]}, **fields)


def tpus(pool, hosts, topology, machine="ct6e-standard-4t", due_in=2, **labels):
    labels |= {gke.NODE_POOL: pool, gke.MACHINE_TYPE: machine, gke.TPU_TOPOLOGY: topology}
    chips = int(machine[-2])
    return [
        node(f"{pool}-{each}", due_in, labels=labels, gpus=chips, gpu_capacity=chips) for each in range(hosts)
    ]


def codes(result):
    return {name: reason.code for name, reason in result.skipped.items()}


@pytest.mark.parametrize(
    ("machine", "topology", "hosts", "method"),
    [
        ("ct4p-hightpu-4t", "2x2x2", 2, "slice"),
        ("ct4p-hightpu-4t", "2x2x1", 1, "label"),
        ("ct5p-hightpu-4t", "2x2x4", 4, "slice"),
        ("ct5lp-hightpu-4t", "2x4", 2, "slice"),
        ("ct5lp-hightpu-8t", "2x4", 1, Code.CANNOT_RESCHEDULE),
        ("ct6e-standard-1t", "1x1", 1, Code.CANNOT_RESCHEDULE),
        ("ct6e-standard-4t", "4x4", 4, "slice"),
        ("ct6e-standard-4t", "4x4", 3, Code.SLICE_INCOMPLETE),
        ("tpu7x-standard-4t", "2x2x2", 2, "slice"),
        ("ct6e-standard-4t", "large", 2, Code.UNSUPPORTED),
        ("ct9z-standard-4t", "2x4", 2, Code.UNSUPPORTED),
    ],
)
def test_how_each_tpu_goes(machine, topology, hosts, method):
    result = plan(fleet(*tpus("t", hosts, topology, machine)), settings({"t": {"mode": "auto"}}))
    found = [(each.method, len(each.nodes)) for each in result.batches] or [
        (*set(codes(result).values()), len(result.skipped))
    ]
    assert found == [(method, hosts)]


def test_dynamic_slicing_is_left_alone():
    hosts = tpus("t", 2, "2x4", **{gke.DYNAMIC_SLICE: "s"})
    assert set(codes(plan(fleet(*hosts), settings({"t": {"mode": "auto"}}))).values()) == {Code.UNSUPPORTED}


def test_tpus_change_nothing_for_the_gpus_until_the_file_says_so():
    gpus = [gpu(f"g-{each}") for each in range(20)]
    hosts = tpus("t", 16, "8x8", due_in=1) + [replace(each, ready=False) for each in tpus("u", 4, "4x4")]
    before, after = (
        plan(fleet(*nodes), settings({}, max_unavailable="10%")) for nodes in (gpus, gpus + hosts)
    )
    assert (after.limit, after.out, after.to_start) == (before.limit, before.out, before.batches)
    assert [(len(each.nodes), each.method) for each in after.batches if each.dry_run] == [(16, "slice")]
    assert after.forecast.at_risk["t-0"][1].code is Code.DRY_RUN
    opted = plan(fleet(*gpus, *hosts), settings({"t": {"mode": "auto"}}, max_unavailable="50%"))
    assert (opted.limit, len(opted.to_start[0].nodes)) == (18, 16)


@pytest.mark.parametrize(
    ("change", "code"),
    [
        (
            {"labelled_event": MaintenanceEvent(MONDAY_NIGHT + timedelta(days=2), can_reschedule=False)},
            Code.CANNOT_RESCHEDULE,
        ),
        ({"gpus": 3}, Code.UNHEALTHY),
    ],
)
def test_no_host_is_planned_while_another_of_its_slice_cannot_be_started(change, code):
    first, second = tpus("t", 2, "2x4")
    result = plan(fleet(first, replace(second, **change)), settings({"t": {"mode": "auto"}}))
    assert (taken(result), codes(result)["t-0"]) == ([], code)


def test_a_slice_counts_whole_against_the_budget():
    hosts = tpus("t", 4, "4x4", due_in=None)
    cluster = fleet(replace(hosts[0], cordoned=True), *hosts[1:], gpu("g"))
    result = plan(cluster, settings({"t": {"mode": "auto"}}))
    assert (len(result.out), codes(result)) == (4, {"g": Code.OVER_BUDGET})


def test_a_slice_that_exceeds_its_pools_budget_goes_alone_and_asks():
    (batch,) = plan(
        fleet(*tpus("t", 4, "4x4")), settings({"t": {"mode": "auto", "max_unavailable": "2"}})
    ).batches
    assert (batch.oversized, batch.needs_approval) == (True, True)


def test_a_pools_horizon_is_its_own():
    cluster = fleet(gpu("a", 5), gpu("b", 5), jobs={"x": ["a"], "y": ["b"]})
    assert taken(plan(cluster, settings({"b": {"horizon": "6d"}}))) == [["b"]]


def test_the_forecast_has_each_pool_in_its_own_windows():
    result = plan(fleet(gpu("a"), gpu("b"), gpu("b-soon", 0.2)), settings({"b": {"windows": BY_DAY}}))
    nights = [
        (window.start.hour, [name for each in batches for name in each.nodes])
        for window, batches in result.forecast.nights
    ]
    assert (nights[0], nights[1][0], "b" in nights[1][1]) == ((22, ["a"]), 10, True)
    assert {name: why.code for name, (_, why) in result.forecast.at_risk.items()} == {
        "b-soon": Code.POOL_WINDOW
    }


@pytest.mark.parametrize(
    ("start", "end", "closes"), [("20:00", "03:00", timedelta(hours=5)), ("10:00", "14:00", None)]
)
def test_a_job_in_two_pools_needs_a_window_of_both(start, end, closes):
    rules = settings({"b": {"windows": [{"days": EVERY_DAY, "start": start, "end": end}]}})
    result = plan(fleet(gpu("a"), gpu("b"), jobs={"x": ["a", "b"]}), rules)
    assert [each.closes_at - MONDAY_NIGHT for each in result.batches] == [closes] * bool(closes)
    assert set(result.forecast.at_risk) == (set() if closes else {"a", "b"})


def test_a_pools_small_budget_starts_its_busy_nodes_early_and_no_others():
    names = [f"a-{each}" for each in range(14)] + ["b"]
    cluster = fleet(*(gpu(name, 6) for name in names), jobs={name: [name] for name in names})
    assert taken(plan(cluster, settings({}))) == []
    assert taken(plan(cluster, settings({"a": {"max_unavailable": "1"}}))) == [["a-0"], ["a-1"]]


def test_a_service_that_can_never_spare_a_replica_keeps_its_nodes():
    cluster = fleet(gpu("a-0"), gpu("a-1"), jobs={"x": ["a-0", "a-1"]}, kind="Deployment")
    assert set(codes(plan(cluster, settings({"a": {"min_ready_replicas": "2"}}))).values()) == {
        Code.REPLICA_FLOOR
    }
    assert len(plan(cluster, settings({"a": {"min_ready_replicas": "1"}})).batches) == 2


@given(
    st.lists(st.tuples(st.sampled_from("abc"), st.floats(1.5, 9), st.booleans()), max_size=30),
    st.integers(1, 3),
    st.integers(1, 6),
)
def test_a_plan_fits_every_budget_and_accounts_for_every_node(nodes, own, whole):
    gpus = [gpu(f"{pool}-{number}", due) for number, (pool, due, _) in enumerate(nodes)]
    jobs = {each.name: [each.name] for each, (_, _, busy) in zip(gpus, nodes, strict=True) if busy}
    pools = {"a": {"max_unavailable": str(own)}, "c": {"windows": BY_DAY}}
    result = plan(fleet(*gpus, *tpus("t", 2, "2x4"), jobs=jobs), settings(pools, max_unavailable=str(whole)))
    going = [name for each in result.to_start for name in each.nodes]
    assert sorted([*going, *result.skipped, "t-0", "t-1"]) == sorted(
        [*(each.name for each in gpus), "t-0", "t-1"]
    )
    assert len(going) <= 2 * whole
    assert sum(name[0] == "a" for name in going) <= 2 * own
    assert all(len(each.pools) == 1 and "c" not in each.pools for each in result.batches)


@pytest.mark.parametrize(
    ("cluster", "entry", "kind", "expected"),
    [
        ({"mode": "auto"}, None, "gpu", "auto"),
        ({"mode": "auto"}, None, "tpu", "dry_run"),
        ({"mode": "auto"}, {"horizon": "1d"}, "tpu", "dry_run"),
        ({"mode": "auto"}, {"modes": {"reports": "approve"}}, "tpu", "approve"),
        ({"mode": "approve"}, {"mode": "auto"}, "gpu", "auto"),
        ({"mode": "dry_run"}, {"mode": "auto"}, "gpu", "dry_run"),
        ({"mode": "auto", "modes": {"reports": "approve"}}, {"mode": "auto"}, "gpu", "approve"),
        ({"mode": "auto", "modes": {"reports": "approve"}}, {"modes": {"reports": "auto"}}, "gpu", "auto"),
        ({"mode": "auto", "modes": {"reports": "dry_run"}}, {"modes": {"reports": "auto"}}, "gpu", "dry_run"),
    ],
)
def test_which_mode_a_pool_is_in(cluster, entry, kind, expected):
    rules = settings({"p": entry} if entry else {}, **cluster)
    assert rules.mode_for(OperationType.REPORT, {"p": kind}) == expected


@pytest.mark.parametrize(
    ("cluster", "entry", "expected"),
    [
        ({"mode": "approve"}, None, "auto"),
        ({"mode": "auto"}, {"mode": "approve"}, "auto"),
        ({"mode": "dry_run"}, None, "dry_run"),
        ({"mode": "approve"}, {"mode": "dry_run"}, "dry_run"),
        ({"mode": "approve", "modes": BOTH_ASK}, None, "approve"),
        ({"mode": "approve", "modes": BOTH_ASK}, {"mode": "approve"}, "approve"),
        ({"mode": "auto"}, {"modes": BOTH_ASK}, "approve"),
    ],
)
def test_last_calls_and_quarantine_wait_for_a_person_only_if_modes_says_so(cluster, entry, expected):
    rules = settings({"p": entry} if entry else {}, **cluster)
    kinds = OperationType.LAST_CALL, OperationType.TRIAGE
    assert {rules.mode_for(kind, {"p": "gpu"}) for kind in kinds} == {expected}


def test_a_name_beats_a_pattern_and_a_longer_pattern_a_shorter():
    pools = {"*": {"mode": "dry_run"}, "tpu-*": {"mode": "approve"}, "tpu-a": {"mode": "auto"}}
    modes = [
        settings(pools).mode_for(OperationType.REPORT, {name: "tpu"}) for name in ("x", "tpu-b", "tpu-a")
    ]
    assert modes == ["dry_run", "approve", "auto"]


def test_a_run_starts_for_every_pools_window_and_for_each_mode():
    crons = nightly_schedule(settings({"b": {"windows": BY_DAY, "mode": "approve"}})).timetables
    assert sorted(int(each.expression.split()[1]) for each in crons) == [4, 10, 16, 22]


@pytest.mark.parametrize(
    "pools",
    [
        {"a b": {}},
        {"a": {"windows": []}},
        {"a": {"budget": "1"}},
        {"a": {"min_ready_replicas": "0"}},
        {"a": {"mode": "approve", "windows": [{"days": EVERY_DAY, "start": "04:00", "end": "09:00"}]}},
        {f"p{each}": {} for each in range(101)},
    ],
)
def test_bad_entries_are_refused(pools):
    with pytest.raises(ValidationError) as caught:
        settings(pools)
    assert caught.value.errors()[0]["loc"][0] == "pools"


def test_a_job_is_not_stopped_through_one_pool_while_its_other_is_in_dry_run_or_out_of_window():
    cluster = fleet(gpu("a-0", 1), gpu("b-0", None), jobs={"train": ["a-0", "b-0"]})
    entries = [{}, {"mode": "dry_run"}, {"windows": BY_DAY}]
    assert [len(plan(cluster, settings({"b": each})).to_start) for each in entries] == [1, 0, 0]
