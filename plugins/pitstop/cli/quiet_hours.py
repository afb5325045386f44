"""`pitstop windows`: a usual week as a heat map, and the quietest window in it."""

from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.text import Text

from pitstop.airflow.clients import AirflowClients
from pitstop.cli.common import using_airflow
from pitstop.clients.errors import NoConnection, Unavailable
from pitstop.config.fields import DAYS
from pitstop.config.settings import Settings
from pitstop.model.errors import InputError, PitstopError
from pitstop.rules.planning import activity
from pitstop.runtime.activity import query

_STEP = timedelta(minutes=15)
_SHADES = ("green", "yellow", "dark_orange", "red")


def study(settings: Settings, config: Path, now: datetime, weeks: int, hours: int) -> dict[str, Any]:
    if settings.activity.source == "requests":
        raise InputError(
            f"{config}: activity.source: should be a Prometheus, as Kubernetes keeps no history of requests"
        )
    try:
        with using_airflow():
            samples = AirflowClients(settings).prometheus.history(
                query(settings), now - timedelta(weeks=weeks), now, _STEP
            )
    except NoConnection as error:
        raise InputError(f"{config}: connections: {error}") from None
    except Unavailable as error:
        raise PitstopError(str(error)) from None
    week = activity.usual_week(samples, settings.maintenance.timezone)
    best = activity.quietest(week, hours)
    if best is None:
        raise PitstopError(
            f"Prometheus has too little history of {query(settings)}: a window needs five days of it."
        )
    return {
        "timezone": settings.maintenance.timezone.key,
        "week": {
            day[:3]: [value and round(value, 1) for value in week[24 * n : 24 * n + 24]]
            for n, day in enumerate(DAYS)
        },
        "mean": round(best.mean, 1),
        "quietest": {
            "start": f"{best.start_hour:02}:00",
            "end": f"{(best.start_hour + hours) % 24:02}:00",
            "mean": round(best.percent, 1),
        },
        "real_dip": best.is_real_dip,
    }


def show(found: dict[str, Any]) -> None:
    console = Console(markup=False, emoji=False, highlight=False)
    console.print(f"GPU utilisation in percent, by hour ({found['timezone']})", style="bold")
    console.print("   " + "".join(f"{hour:3}" for hour in range(24)), style="dim")
    top = max(value or 0 for values in found["week"].values() for value in values) or 1
    for day, values in found["week"].items():
        cells = [
            Text("  ?", style="dim")
            if value is None
            else Text(
                f"{min(value, 99):3.0f}", style=f"black on {_SHADES[min(3, max(0, int(4 * value / top)))]}"
            )
            for value in values
        ]
        console.print(Text.assemble(day, *cells))
    best = found["quietest"]
    figures = (
        f"{best['start']} to {best['end']}, at {best['mean']:.0f}% against a mean of {found['mean']:.0f}%"
    )
    if found["real_dip"]:
        days = ", ".join(found["week"])
        console.print(f"\nThe quietest window is {figures}:\n")
        console.print(
            f'  - {{days: [{days}], start: "{best["start"]}", end: "{best["end"]}"}}', soft_wrap=True
        )
    else:
        console.print(f"\nThere is no real dip: the quietest window is {figures}.")
        console.print("Choose one that suits the people on call, and set idle_nodes: any_time.")
