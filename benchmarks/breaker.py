"""How often the breaker would have tripped on a real cluster's year of faults.

    python benchmarks/breaker.py path/to/fault_trace.json

The trace is from https://github.com/stepfun-ai/InfiniteHBD-Trace (Shou et al., SIGCOMM 2025; Apache-2.0).
"""

import json
import sys
from collections import Counter
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from itertools import groupby
from pathlib import Path
from typing import Any

from pitstop.config.faults import BreakerSettings
from pitstop.rules.faults.breaker import Breaker
from pitstop.rules.pools import Budget
from pitstop.state.fault_history import FaultHistory

SERVERS = 400  # the trace lists only those that had a fault
RESET_AFTER = timedelta(hours=1)
_EPOCH = datetime(2024, 1, 1, tzinfo=UTC)


def replay(events: list[dict[str, Any]], breaker: Breaker) -> tuple[int, int]:
    """The number of trips, and of faults that were not quarantined because of them."""
    fault_history, trips, left = FaultHistory(), 0, 0
    open_faults: Counter[str] = Counter()
    out: set[str] = set()
    for day, group in groupby(events, key=lambda event: event["event_time"]):
        now, starting = _EPOCH + timedelta(days=day), []
        for event in group:
            begins = event["event_type"] == "fault_start"
            open_faults[event["node_id"]] += 1 if begins else -1
            starting += [event["node_id"]] if begins else []
        out = {node for node in out if open_faults[node] > 0}
        if fault_history.trip and now - fault_history.trip.at >= RESET_AFTER:
            fault_history = FaultHistory()
        before, fault_history = (
            fault_history,
            breaker.admitting(fault_history, set(starting), out, SERVERS, now),
        )
        if fault_history.trip:
            trips += before.trip is None
            left += len(starting)
        else:
            out.update(starting)
    return trips, left


def main(path: Path) -> None:
    events = sorted(json.loads(path.read_text()), key=lambda event: event["event_time"])
    traces = {
        "GPU faults": [each for each in events if each["fault_type"]["Class"] == "GPU"],
        "All faults": events,
    }
    totals = {
        name: sum(each["event_type"] == "fault_start" for each in trace) for name, trace in traces.items()
    }
    heads = [f"{name} ({total}): trips, faults left" for name, total in totals.items()]
    print(f"| `max_new` | `max_out` | {' | '.join(heads)} |\n|---|---|---|---|")
    default = BreakerSettings().rule
    for new, most in ((1, 10), (2, 5), (2, 10), (3, 10), (5, 10)):
        breaker = replace(default, max_new=Budget(new, percent=True), max_out=Budget(most, percent=True))
        cells = " | ".join("{}, {}".format(*replay(trace, breaker)) for trace in traces.values())
        print(f"| {new}%{' (default)' if breaker == default else ''} | {most}% | {cells} |")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
