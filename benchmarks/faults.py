"""Training time lost, and people woken, when a real cluster's year of faults is replayed under each policy.

    python -m benchmarks.faults path/to/fault_trace.json

The trace is from https://github.com/stepfun-ai/InfiniteHBD-Trace (Shou et al., SIGCOMM 2025; Apache-2.0).
The delays are in fault_replay/delays.py, and how each fault shows is in fault_replay/signs.py.
"""

import argparse
import json
import operator
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import reduce
from pathlib import Path

from benchmarks.fault_replay import trace
from benchmarks.fault_replay.baselines import INVISIBLE
from benchmarks.fault_replay.scenarios import OLD_GKE, Approach, Scenario, Totals, replay

SCENARIOS = [Scenario(mixed, standbys) for mixed in (False, True) for standbys in (0, 8, 20, 40)]
_MIX = Scenario(mixed=True, standbys=20)
VERSIONS = {
    "Safe reboot": _MIX,
    "Older, with `faults.reset`": replace(_MIX, version=OLD_GKE, reset=True),
    "Older, without": replace(_MIX, version=OLD_GKE),
}


class Replays:
    """Of one list of faults, summed over the seeds. Each is run once."""

    def __init__(self, faults: Sequence[trace.TracedFault], span: float, seeds: int) -> None:
        self._faults, self._span, self._seeds = faults, span, seeds
        self._done: dict[tuple[Scenario, Approach], Totals] = {}

    def of(self, scenario: Scenario, approach: Approach = Approach.PITSTOP) -> Totals:
        if (scenario, approach) not in self._done:
            runs = (replay(self._faults, self._span, scenario, approach, seed) for seed in range(self._seeds))
            self._done[scenario, approach] = reduce(operator.add, runs)
        return self._done[scenario, approach]

    def ratio(self, scenario: Scenario, approach: Approach) -> str:
        least = self.of(scenario, Approach.BOUND).lost
        return f"{self.of(scenario, approach).lost / least:.2f}" if least else "-"


def time_rows(everything: Replays, visible: Replays) -> Iterator[list[str]]:
    for scenario in SCENARIOS:
        for approach in Approach:
            totals = everything.of(scenario, approach)
            yield [
                *(_heading(scenario) if approach is Approach.PERSON else ["", ""]),
                approach,
                f"{totals.trained / totals.offered:.1%}",
                f"{totals.trained / totals.owned:.1%}",
                f"{totals.without_spare / totals.offered:.1%}",
                everything.ratio(scenario, approach),
                visible.ratio(scenario, approach),
            ]


def woken_rows(everything: Replays, visible: Replays) -> Iterator[list[str]]:
    for scenario in SCENARIOS:
        person, evict, own = (
            everything.of(scenario, each) for each in (Approach.PERSON, Approach.EVICT, Approach.PITSTOP)
        )
        seen = visible.of(scenario)
        yield [
            *_heading(scenario),
            _per_100(person, person.woken.total()),
            _per_100(evict, evict.woken.total()),
            _per_100(own, own.woken.total() - own.woken[INVISIBLE]),
            _per_100(own, own.woken[INVISIBLE]),
            _per_100(seen, seen.woken.total()),
        ]


def alert_rows(visible: Replays) -> Iterator[list[str]]:
    columns = [visible.of(scenario) for scenario in VERSIONS.values()]
    for cause in sorted({cause for each in columns for cause in each.woken}):
        yield [cause, *(_per_100(each, each.woken[cause]) for each in columns)]
    yield ["All", *(_per_100(each, each.woken.total()) for each in columns)]


def _heading(scenario: Scenario) -> list[str]:
    return ["Mix" if scenario.mixed else "One", f"{scenario.standbys / scenario.servers:.0%}"]


def _per_100(totals: Totals, people: int) -> str:
    return f"{100 * people / totals.faults:.1f}" if totals.faults else "-"


def _show(title: str, heads: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    lines = [f"| {' | '.join(row)} |" for row in (heads, *rows)]
    print(f"{title}\n", lines[0], "|---" * len(heads) + "|", *lines[1:], "", sep="\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("trace", type=Path)
    parser.add_argument("--seeds", type=int, default=2)
    options = parser.parse_args()
    if options.seeds < 1:
        parser.error("--seeds must be at least 1")
    faults = trace.read(json.loads(options.trace.read_text()))
    span = max(fault.end for fault in faults)
    everything = Replays(faults, span, options.seeds)
    visible = Replays([fault for fault in faults if fault.sign], span, options.seeds)

    signs = Counter(str(fault.sign or "invisible") for fault in faults)
    _show("How the faults show", ["Sign", "Faults"], ([sign, str(n)] for sign, n in signs.most_common()))
    scenario = ["Jobs", "Standbys"]
    shares = ["Effective", "Of all servers", "Without a spare"]
    _show(
        "Training time",
        [*scenario, "Policy", *shares, "Loss to bound, all faults", "Loss to bound, visible alone"],
        time_rows(everything, visible),
    )
    own = ["Pitstop: alerts", "Pitstop: invisible faults", "Pitstop: alerts, visible alone"]
    _show(
        "People woken per 100 faults",
        [*scenario, Approach.PERSON, Approach.EVICT, *own],
        woken_rows(everything, visible),
    )
    _show("Alerts per 100 visible faults: the mix, 5% standbys", ["Alert", *VERSIONS], alert_rows(visible))


if __name__ == "__main__":
    main()
