"""GPU-hours lost to host maintenance under each policy, on real job traces.

The traces are from https://github.com/microsoft/elasticflow-traces (MIT; Gu et al., ASPLOS 2023).
"""

import itertools
import json
from collections import Counter, defaultdict
from concurrent.futures import ProcessPoolExecutor
from html import escape
from pathlib import Path
from typing import Annotated

import typer

from benchmarks.replay.cluster import COSTS
from benchmarks.replay.scenarios import LOWER_BOUND, POLICIES, VARIANTS, Scenario, replay, settings

Tallies = dict[str, Counter[str]]
_COMPARED = [*VARIANTS, "idle_only", LOWER_BOUND]


def total(tally: dict[str, float] | Counter[str]) -> float:
    return sum(tally.get(cost, 0) for cost in COSTS)


def main(
    traces: Annotated[Path, typer.Argument(help="The folder of clusterNN.csv files.")],
    clusters: str = "cluster04,cluster09",
    seeds: Annotated[int, typer.Option(min=1)] = 3,
    changes: Annotated[str, typer.Option("--settings", help="Keys of a cluster file, as JSON.")] = "{}",
    chart: Path | None = None,
    json_file: Annotated[
        Path | None, typer.Option("--json", help="Write every replay's figures here.")
    ] = None,
    faults: Annotated[bool, typer.Option(help="Jobs also crash, and restart by themselves.")] = False,
) -> None:
    paths = [traces / f"{name}.csv" for name in clusters.split(",")]
    if missing := [str(path) for path in paths if not path.is_file()]:
        raise typer.BadParameter(f"There is no {', '.join(missing)}")
    try:
        settings(keys := json.loads(changes))
    except (ValueError, AttributeError) as error:
        raise typer.BadParameter(str(error), param_hint="--settings") from None
    cases = itertools.product(paths, (False, True), (7, 90), (0.8, 0.95), range(seeds), [faults])
    scenarios = [Scenario(*each) for each in cases]
    runs = list(itertools.product(scenarios, POLICIES))
    with ProcessPoolExecutor() as pool:
        results = list(pool.map(replay, *zip(*runs, strict=True), itertools.repeat(keys)))
    overall: Tallies = defaultdict(Counter)
    by_case: dict[tuple[bool, int, float], Tallies] = defaultdict(lambda: defaultdict(Counter))
    for (scenario, policy), tally in zip(runs, results, strict=True):
        overall[policy].update({key: value / len(scenarios) for key, value in tally.items()})
        by_case[scenario.long_jobs, scenario.notice_days, scenario.load][policy].update(tally)

    _heading("Policy", "GPU-hours lost", *map(str.capitalize, COSTS), "Interruptions", "Unannounced kills")
    for policy, sums in overall.items():
        hours = " | ".join(f"{value:,.0f}" for value in (total(sums), *(sums[cost] for cost in COSTS)))
        print(f"| `{policy}` | {hours} | {sums['interruptions']:.1f} | {sums['kills']:.1f} |")
    print("\nAs a share of deadline_order:\n")
    _heading("Long jobs", "Notice", "Load", *(f"`{policy}`" for policy in _COMPARED))
    for (long_jobs, notice, load), tallies in by_case.items():
        print(f"| {'yes' if long_jobs else 'no'} | {notice} d | {load:.0%} | {_shares(tallies)} |")
    print(f"| all | | | {_shares(overall)} |")
    if chart:
        chart.write_text(_bars({policy: total(sums) for policy, sums in overall.items()}))
    if json_file:
        rows = [_row(*run, tally) for run, tally in zip(runs, results, strict=True)]
        json_file.write_text(json.dumps(rows, indent=1) + "\n")


def _row(scenario: Scenario, policy: str, tally: dict[str, float]) -> dict[str, object]:
    return {
        "trace": scenario.trace.stem,
        "policy": policy,
        "long_jobs": scenario.long_jobs,
        "notice_days": scenario.notice_days,
        "load": scenario.load,
        "faults": scenario.faults,
        "seed": scenario.seed,
        "gpu_hours_lost": round(total(tally), 1),
        "costs": {cost: round(tally.get(cost, 0), 1) for cost in COSTS},
        "unannounced_kills": int(tally.get("kills", 0)),
    }


def _heading(*columns: str) -> None:
    print(f"| {' | '.join(columns)} |", "|---" * len(columns) + "|", sep="\n")


def _shares(tallies: Tallies) -> str:
    whole = total(tallies["deadline_order"])
    return " | ".join(f"{total(tallies[policy]) / whole:.2f}" if whole else "-" for policy in _COMPARED)


def _bars(hours: dict[str, float]) -> str:
    parts = [
        '<rect width="100%" height="100%" fill="white"/>',
        '<text x="10" y="22" font-weight="bold">GPU-hours lost in one replay, on average</text>',
    ]
    for row, (policy, value) in enumerate(hours.items()):
        y, width = 40 + 28 * row, 500 * value / max(1, *hours.values())
        colour = "#1a73e8" if policy in VARIANTS else "#9aa0a6"
        parts += [
            f'<text x="130" y="{y + 15}" text-anchor="end">{escape(policy)}</text>',
            f'<rect x="140" y="{y}" width="{width:.0f}" height="20" fill="{colour}"/>',
            f'<text x="{146 + width:.0f}" y="{y + 15}">{value:,.0f}</text>',
        ]
    size = f'width="720" height="{50 + 28 * len(hours)}" font-family="sans-serif" font-size="14"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {size}>', *parts, "</svg>\n"])


if __name__ == "__main__":
    typer.run(main)
