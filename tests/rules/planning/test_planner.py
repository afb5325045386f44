from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pitstop.model.annotations import Receipt
from pitstop.model.reasons import Code
from pitstop.rules.planning.planner import plan_window
from pitstop.rules.pools import Budget
from tests.rig.fleets import MONDAY_NIGHT, fleet, node, plan, settings, taken


def test_idle_nodes_go_however_far_off_and_share_a_batch():
    assert taken(plan(fleet(node("a", 80), node("b", 10), node("c")))) == [["a", "b"]]


def test_a_busy_node_waits_until_the_horizon():
    result = plan(fleet(node("near", 3), node("far", 3.1), jobs={"x": ["near"], "y": ["far"]}))
    assert taken(result) == [["near"]]
    assert result.skipped["far"].code is Code.BUSY


def test_a_due_node_takes_the_other_pending_nodes_of_its_job_and_of_theirs():
    nodes = node("a", 1), node("b", 60), node("c", 70), node("d")
    assert taken(plan(fleet(*nodes, jobs={"x": ["a", "b", "d"], "y": ["b", "c"]}))) == [["a", "b", "c"]]


def test_replicas_do_not_tie_their_nodes():
    cluster = fleet(node("a", 1), node("b", 60), jobs={"serve": ["a", "b"]}, kind="StatefulSet")
    assert taken(plan(cluster)) == [["a"]]


def test_a_job_across_two_racks_ties_both():
    nodes = [node(f"{rack}{n}", 1 if (rack, n) == ("a", 0) else 50, rack) for rack in "ab" for n in range(2)]
    (batch,) = plan(fleet(*nodes, jobs={"x": ["a1", "b0"]})).batches
    assert (batch.nodes, batch.method) == (("a0", "a1", "b0", "b1"), "sub_block")


def test_the_last_window_counts_although_the_horizon_is_far_off():
    weekly = settings(windows=[{"days": "mon", "start": "22:00", "end": "06:00"}])
    result = plan(fleet(node("a", 6), node("b", 8), jobs={"x": ["a"], "y": ["b"]}), weekly)
    assert taken(result) == [["a"]]
    assert result.batches[0].code == Code.LAST_WINDOW


def test_a_deadline_in_a_blackout_is_pulled_ahead_of_it():
    cluster = fleet(node("a", 10), jobs={"x": ["a"]})
    assert taken(plan(cluster)) == []
    result = plan(cluster, settings(blackouts=[{"from": "2027-01-13", "to": "2027-01-31"}]))
    assert "in a blackout" in result.batches[0].reason


@pytest.mark.parametrize(("nodes", "tonight"), [(8, 0), (9, 1), (10, 2)])
def test_it_starts_early_when_the_later_windows_cannot_hold_everything(nodes, tonight):
    """Four later nights of two rounds each, one node at a time."""
    names = [f"n{n}" for n in range(nodes)]
    cluster = fleet(*(node(name, 4.5) for name in names), jobs={name: [name] for name in names})
    assert len(plan(cluster, settings(budget=1)).batches) == tonight


def test_a_batch_must_fit_in_the_window_unless_its_deadline_forbids_waiting():
    result = plan(fleet(node("urgent", 0.8), node("idle", 30)), at=MONDAY_NIGHT + timedelta(hours=5))
    assert taken(result) == [["urgent"]]
    assert result.skipped["idle"].code is Code.WINDOW_TOO_SHORT


def test_due_nodes_come_before_idle_ones():
    cluster = fleet(node("idle-a", 20), node("idle-b", 21), node("due", 2), jobs={"x": ["due"]})
    result = plan(cluster, settings(budget=1))
    assert taken(result) == [["due"], ["idle-a"]]
    assert result.skipped["idle-b"].code is Code.WINDOW_FULL


@pytest.mark.parametrize("trouble", [{"ready": False}, {"cordoned": True}, {"gpus": 7}])
def test_nodes_that_are_out_for_any_reason_use_the_budget(trouble):
    result = plan(fleet(node("a", 1), node("out", **trouble)), settings(budget=1))
    assert result.skipped["a"].code is Code.OVER_BUDGET
    assert "(out)" in result.skipped["a"].text


def test_a_cordoned_node_costs_nothing_unless_the_file_says_to_skip_it():
    cluster = fleet(node("parked", 5, cordoned=True))
    assert taken(plan(cluster, settings(budget=1))) == [["parked"]]
    assert plan(cluster, settings(cordoned_nodes="skip")).skipped["parked"].code is Code.CORDONED


@pytest.mark.parametrize(
    ("value", "protected"),
    [("true", True), ("False", False), ("2027-01-12T00:00:00Z", True), ("2027-01-11", False), ("yes", True)],
)
def test_do_not_disturb(value, protected):
    assert (
        bool(
            plan(
                fleet(node("a", 1), jobs={"x": ["a"]}, annotations={"pitstop/do-not-disturb": value})
            ).skipped
        )
        == protected
    )


def test_an_unknown_owner_blocks():
    result = plan(fleet(node("a", 1), jobs={"x": ["a"]}, kind="Thing.example.com"))
    assert result.skipped["a"].code is Code.UNKNOWN_KIND
    assert "Thing.example.com/ml/x" in result.skipped["a"].text


def test_an_event_that_cannot_be_moved_is_left_to_the_last_call():
    assert plan(fleet(node("a", 1, can_reschedule=False))).skipped["a"].code is Code.CANNOT_RESCHEDULE


@pytest.mark.parametrize(("nodes", "limit"), [(0, 1), (9, 1), (19, 1), (20, 2), (100, 10)])
def test_a_percentage_rounds_down_but_not_to_nothing(nodes, limit):
    assert Budget(10, percent=True).of(nodes) == limit


@st.composite
def fleets(draw):
    names = [f"n{n}" for n in range(draw(st.integers(1, 14)))]
    nodes = [
        node(
            name,
            draw(st.none() | st.floats(-1, 20)),
            draw(st.sampled_from([None, None, None, "a", "b"])),
            ready=draw(st.integers(0, 9)) < 9,
        )
        for name in names
    ]
    jobs = draw(st.lists(st.sets(st.sampled_from(names), min_size=1, max_size=4), max_size=5))
    return fleet(*nodes, jobs={f"job{n}": sorted(each) for n, each in enumerate(jobs)})


@given(fleets(), st.integers(1, 6), st.integers(0, 30))
def test_every_plan_keeps_the_rules(cluster, budget, hours):
    result = plan(cluster, settings(budget), MONDAY_NIGHT + timedelta(hours=hours))
    batched = [name for batch in result.batches for name in batch.nodes]
    pending = {name for name, each in cluster.nodes.items() if each.event}

    assert len(batched) == len(set(batched))
    assert set(result.skipped) == pending - set(batched)
    assert all(result.skipped.values())
    stopped = [workload for batch in result.batches for workload in batch.workloads]
    assert len(stopped) == len(set(stopped))
    for batch in result.batches:
        fits = set(batch.nodes) <= result.out or len(result.out | set(batch.nodes)) <= budget
        assert fits or batch.needs_approval
        racks = [cluster.nodes[name].labels for name in batch.nodes if cluster.nodes[name].labels]
        assert {name for name, each in cluster.nodes.items() if each.labels in racks} <= set(batch.nodes)
        assert (batch.method == "sub_block") == bool(racks)


def ahead(cluster, rules=None):
    policy = (rules or settings()).policy
    return plan_window(
        cluster, policy, policy.calendar.window_at(MONDAY_NIGHT), MONDAY_NIGHT, look_ahead=True
    ).forecast


def test_the_forecast_says_which_batch_goes_on_which_night_and_what_that_costs():
    cluster = fleet(node("a", 10), node("b"), node("idle", 50), jobs={"train": ["a", "b"]})
    found = ahead(cluster)
    nights = [
        ((window.start - MONDAY_NIGHT).days, [batch.nodes for batch in batches])
        for window, batches in found.nights
    ]
    assert nights == [(0, [("idle",)]), (7, [("a",)])]
    assert (found.gpu_hours_lost, found.at_risk) == (16 * 0.75, {})  # by then `idle` is its spare
    alone = ahead(fleet(node("a", 10), node("b"), jobs={"train": ["a", "b"]}))
    assert alone.gpu_hours_lost == 16 * 0.75 + 8 * 4


def test_the_forecast_names_the_deadlines_that_the_budget_cannot_meet():
    nodes = [node(f"n{n}", 1.5) for n in range(6)]
    cluster = fleet(
        *nodes, node("fixed", 9, can_reschedule=False), jobs={each.name: [each.name] for each in nodes}
    )
    assert sorted(ahead(cluster, settings(budget=1)).at_risk) == ["fixed", "n4", "n5"]
    assert sorted(ahead(cluster, settings(budget=2)).at_risk) == ["fixed"]


@pytest.mark.parametrize(("ends_in", "tonight", "lost"), [(1, [], 0), (5, [["a"]], 6), (-1, [["a"]], 6)])
def test_a_job_that_expects_to_end_in_time_is_left_to(ends_in, tonight, lost):
    end = (MONDAY_NIGHT + timedelta(days=ends_in)).isoformat()
    cluster = fleet(node("a", 2.5), jobs={"train": ["a"]}, annotations={"pitstop/expected-end": end})
    assert (taken(plan(cluster)), ahead(cluster).gpu_hours_lost) == (tonight, lost)


def test_an_event_is_never_started_twice():
    due = node("a", 1)
    receipt = Receipt(claim="earlier", at=MONDAY_NIGHT, event_start=due.event.start)
    assert plan(fleet(node("a", 1, receipt=receipt))).skipped["a"].code is Code.ALREADY_STARTED
