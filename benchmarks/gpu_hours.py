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

from benchmarks.replay.scenarios import BASELINES, VARIANTS, Scenario, replay

COSTS = ("lost work", "restart", "held idle")
Tallies = dict[str, Counter[str]]


def total(tally: Counter[str]) -> float:
    return sum(tally[cost] for cost in COSTS)


def main(
    traces: Annotated[Path, typer.Argument(help="The folder of clusterNN.csv files.")],
    clusters: str = "cluster04,cluster09",
    seeds: int = 3,
    settings: Annotated[str, typer.Option(help="Keys of a cluster file, as JSON.")] = "{}",
    chart: Path | None = None,
) -> None:
    paths = [traces / f"{name}.csv" for name in clusters.split(",")]
    scenarios = [
        Scenario(*each)
        for each in itertools.product(paths, (False, True), (7, 90), (0.8, 0.95), range(seeds))
    ]
    runs = list(itertools.product(scenarios, [*BASELINES, *VARIANTS]))
    with ProcessPoolExecutor() as pool:
        results = list(pool.map(replay, *zip(*runs, strict=True), itertools.repeat(json.loads(settings))))
    overall: Tallies = defaultdict(Counter)
    by_case: dict[tuple[bool, int, float], Tallies] = defaultdict(lambda: defaultdict(Counter))
    for (scenario, policy), tally in zip(runs, results, strict=True):
        overall[policy].update({key: value / len(scenarios) for key, value in tally.items()})
        by_case[scenario.long_jobs, scenario.notice_days, scenario.load][policy].update(tally)

    print(
        "| Policy | GPU-hours lost | Lost work | Restarts | Held idle | Interruptions | Unannounced kills |",
        "|---" * 7 + "|",
        sep="\n",
    )
    for policy, sums in overall.items():
        hours = " | ".join(f"{value:,.0f}" for value in (total(sums), *(sums[cost] for cost in COSTS)))
        print(f"| {policy} | {hours} | {sums['interruptions']:.1f} | {sums['kills']:.1f} |")
    print(
        (
            "\n| Long jobs | Notice | Load | Of deadline order | Of idle only | Gap to idle only, of "
            "doing nothing | With checkpoints, of idle only, on long jobs |"
        ),
        "|---" * 7 + "|",
        sep="\n",
    )
    for (long_jobs, notice, load), tallies in by_case.items():
        print(f"| {'yes' if long_jobs else 'no'} | {notice} d | {load:.0%} | {_ratios(tallies)} |")
    print(f"| all | | | {_ratios(overall)} |")
    if chart:
        chart.write_text(_bars({policy: total(sums) for policy, sums in overall.items()}))


def _ratios(tallies: Tallies) -> str:
    ours, idle = total(tallies["Pitstop, any_time"]), total(tallies["Idle only"])
    on_long = [tallies[policy]["on long jobs"] for policy in ("Pitstop, any_time, checkpoints", "Idle only")]
    pairs = [
        (ours, total(tallies["Deadline order"])),
        (ours, idle),
        (ours - idle, total(tallies["Do nothing"])),
        on_long,
    ]
    return " | ".join(f"{top / bottom:.2f}" if bottom else "-" for top, bottom in pairs)


def _bars(hours: dict[str, float]) -> str:
    parts = [
        '<rect width="100%" height="100%" fill="white"/>',
        '<text x="10" y="22" font-weight="bold">GPU-hours lost in one replay, on average</text>',
    ]
    for row, (policy, value) in enumerate(hours.items()):
        y, width = 40 + 28 * row, 400 * value / max(hours.values())
        colour = "#9aa0a6" if policy in BASELINES else "#1a73e8"
        parts += [
            f'<text x="230" y="{y + 15}" text-anchor="end">{escape(policy)}</text>',
            f'<rect x="240" y="{y}" width="{width:.0f}" height="20" fill="{colour}"/>',
            f'<text x="{246 + width:.0f}" y="{y + 15}">{value:,.0f}</text>',
        ]
    size = f'width="720" height="{50 + 28 * len(hours)}" font-family="sans-serif" font-size="14"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {size}>', *parts, "</svg>\n"])


if __name__ == "__main__":
    typer.run(main)
