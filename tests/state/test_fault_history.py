"""Which reports count against a reservation's allowance."""

from datetime import timedelta

import pytest

from pitstop.state.fault_history import FaultHistory, Treatment
from pitstop.state.operation_types import OperationType
from tests.rig.fleets import MONDAY_NIGHT


@pytest.mark.parametrize(
    ("kind", "reservation", "days_ago", "counts"),
    [
        (OperationType.REPORT, "held", 29, True),
        (OperationType.REPORT, "held", 30, False),
        (OperationType.REPORT, "other", 1, False),
        (OperationType.REBOOT, "held", 1, False),
    ],
)
def test_only_its_own_reports_of_the_last_thirty_days_count(kind, reservation, days_ago, counts):
    at = MONDAY_NIGHT - timedelta(days=days_ago)
    treatment = Treatment(kind=kind, node="gpu", host="host", reservation=reservation, at=at)
    assert FaultHistory().treating("claim", treatment).reports("held", MONDAY_NIGHT) == [treatment] * counts
