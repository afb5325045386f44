"""`pitstop plan`: from a snapshot or the live cluster to a table."""

from datetime import datetime
from pathlib import Path

from rich.console import Console
from rich.table import Table

from pitstop.cli.common import using_airflow
from pitstop.clients.errors import NoConnection, Unavailable
from pitstop.clients.kubernetes import snapshot
from pitstop.config.settings import Settings
from pitstop.model.errors import InputError, PitstopError
from pitstop.model.fleet import Fleet
from pitstop.model.text import by_reason, count
from pitstop.rules.planning import describe
from pitstop.rules.planning.planner import plan_window
from pitstop.rules.planning.plans import Plan
from pitstop.rules.policy import Policy
from pitstop.runtime import inventory
from pitstop.runtime.context import ledger_of, with_form_blackouts
from pitstop.state.claims import Batch
from pitstop.state.ledger import Ledger


def make_plan(settings: Settings, config: Path, snapshot_path: Path | None, now: datetime) -> Plan:
    fleet, ledger, policy = (
        (snapshot.load(snapshot_path, settings.policy.kinds), Ledger(), settings.policy)
        if snapshot_path
        else _live(settings, config)
    )
    window = policy.calendar.window_at(now)
    if window is None:
        raise InputError(f"{config}: maintenance.blackouts: no window is left in the next two years")
    down = ledger.lasting(policy.out(fleet))
    return plan_window(fleet, policy, window, now, held=ledger.holds(now), down=down, look_ahead=True)


def _live(settings: Settings, config: Path) -> tuple[Fleet, Ledger, Policy]:
    if not settings.connections.google:
        raise InputError(
            f"{config}: connections.google: is needed to read the live cluster; or pass --snapshot"
        )
    with using_airflow():
        from pitstop.airflow.clients import AirflowClients

        clients = AirflowClients(settings)
        try:
            policy = with_form_blackouts(settings.policy, clients.kube)
            return inventory.read_all(clients, policy), ledger_of(clients.kube).read(), policy
        except (InputError, NoConnection) as error:
            raise InputError(f"{config}: connections: {error} Or pass --snapshot.") from None
        except Unavailable as error:
            raise PitstopError(str(error)) from None


def show(plan: Plan, settings: Settings) -> None:
    console = Console(markup=False, emoji=False, highlight=False)
    local = settings.policy.local
    state = "open" if plan.window.is_open(plan.at) else "next"
    stops = describe.stops_of(plan.batches)
    console.print(f"{settings.name}: {describe.damage(stops)}", style="bold")
    for line in describe.damage_lines(stops):
        console.print(f"  {line}")
    console.print(f"Takes {describe.extent(plan)}", style="bold")
    console.print(f"Window ({state}): {local(plan.window.start)} to {local(plan.window.end)}")
    console.print(f"Budget: {count(plan.limit, 'node')} at once; {len(plan.out)} out now")
    for warning in plan.warnings:
        console.print(f"Warning: {warning}", style="yellow")
    batches = [
        (str(number), "\n".join(batch.nodes), _stops(batch), batch.method, batch.reason)
        for number, batch in enumerate(plan.batches, 1)
    ]
    left = [("\n".join(nodes), reason) for reason, nodes in by_reason(plan.skipped).items()]
    for headers, rows in (("Batch", "Nodes", "Stops", "By", "Why"), batches), (("Left alone", "Why"), left):
        table = Table(show_lines=True)
        for header in headers:
            table.add_column(header, overflow="fold")
        for row in rows:
            table.add_row(*row)
        if rows:
            console.print(table)
    for line in describe.forecast_lines(plan, settings.policy):
        console.print(line)
    for line in describe.at_risk_lines(plan):
        console.print(line, style="yellow")


def _stops(batch: Batch) -> str:
    return "\n".join([*batch.workloads, *(f"spare: {name}" for name in batch.spares)]) or "-"
