"""How many faulty nodes the breaker lets through."""

from datetime import timedelta

import pytest

from pitstop.config.faults import BreakerSettings
from pitstop.state.fault_history import FaultHistory
from tests.rig.fleets import MONDAY_NIGHT


def names(number):
    return {f"gpu-{n}" for n in range(number)}


@pytest.mark.parametrize(
    ("size", "faults", "trips"),
    [(6, 3, False), (6, 4, True), (100, 80, True), (500, 10, False), (500, 11, True)],
)
def test_a_storm_is_let_through_whole_or_not_at_all(size, faults, trips):
    history = BreakerSettings().rule.admitting(FaultHistory(), names(faults), set(), size, MONDAY_NIGHT)
    assert (bool(history.trip), set(history.incidents)) == (trips, set() if trips else names(faults))


@pytest.mark.parametrize(
    ("gap", "max_out", "cause"),
    [(timedelta(), 6, "4 nodes had faults within"), (timedelta(hours=2), 3, "4 nodes would be out")],
    ids=["too fast", "too many"],
)
def test_a_storm_that_builds_slowly_trips_it_at_the_first_node_too_many(gap, max_out, cause):
    breaker, history = BreakerSettings.model_validate({"max_out": str(max_out)}).rule, FaultHistory()
    for number in range(4):
        assert history.trip is None
        history = breaker.admitting(history, {f"gpu-{number}"}, names(number), 6, MONDAY_NIGHT + number * gap)
    assert cause in history.trip.reason


def test_once_tripped_it_lets_nothing_through_however_much_later():
    breaker = BreakerSettings().rule
    tripped = breaker.admitting(FaultHistory(), names(80), set(), 100, MONDAY_NIGHT)
    assert breaker.admitting(tripped, {"gpu-99"}, set(), 100, MONDAY_NIGHT + timedelta(days=30)) == tripped
