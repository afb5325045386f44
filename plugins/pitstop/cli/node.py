"""`pitstop node`: the everyday requests, each of which starts a DAG run through Airflow's API."""

import os
import time
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import quote

import requests
import typer

from pitstop.cli.common import TIME_HELP, Config, plain_errors
from pitstop.config import files
from pitstop.model.errors import InputError, PitstopError
from pitstop.state.audit import AuditRecord
from pitstop.status import outcomes
from pitstop.status.actions import ACTIONS
from pitstop.status.outcomes import RunOutcome

URL, TOKEN = "AIRFLOW__API__BASE_URL", "AIRFLOW_CLI_TOKEN"
app = typer.Typer(
    help=f"Ask for something on one node, as the Airflow user whose token is in {TOKEN}.",
    no_args_is_help=True,
)

Name = Annotated[str, typer.Argument(metavar="NODE", help="Its name, as kubectl shows it.")]
Reason = Annotated[str, typer.Option(help="Why, for the record.")]
Until = Annotated[str | None, typer.Option(metavar="TIME", help=f"A duration such as 4h, or {TIME_HELP}")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Start a run that only says what it would do.")]
Wait = Annotated[
    bool, typer.Option(help="Wait until the run has ended or asks for approval, and print its outcome.")
]


@app.command()
def hold(
    node: Name,
    config: Config,
    reason: Reason,
    until: Until = None,
    dry_run: DryRun = False,
    wait: Wait = True,
) -> None:
    """Have Pitstop leave a node and its jobs alone: by default for a day, and for 30 days at most."""
    _ask("hold", node, config, reason, dry_run, wait, until)


@app.command()
def postpone(
    node: Name,
    config: Config,
    reason: Reason,
    until: Until = None,
    dry_run: DryRun = False,
    wait: Wait = True,
) -> None:
    """Leave a node's maintenance for a later window, and at most for the last before its deadline."""
    _ask("postpone", node, config, reason, dry_run, wait, until)


@app.command()
def release(node: Name, config: Config, reason: Reason, dry_run: DryRun = False, wait: Wait = True) -> None:
    """Lift a node's hold or postponement."""
    _ask("release", node, config, reason, dry_run, wait)


@app.command()
def reboot(node: Name, config: Config, reason: Reason, dry_run: DryRun = False, wait: Wait = True) -> None:
    """Drain a node now, reboot it and check it. That goes on in a run of its own."""
    _ask("reboot", node, config, reason, dry_run, wait)


@app.command()
def check(node: Name, config: Config, reason: Reason, dry_run: DryRun = False, wait: Wait = True) -> None:
    """Run the cluster's health checks on an idle node."""
    _ask("check", node, config, reason, dry_run, wait)


def _ask(
    name: str, node: str, config: Path, reason: str, dry_run: bool, wait: bool, until: str | None = None
) -> None:
    action = ACTIONS[name]
    with plain_errors():
        conf = action.conf(files.load(config).settings.name, node, reason, {"until": until})
        runs = f"dags/{action.dag_id}/dagRuns"
        run_id = _call("POST", runs, {"logical_date": None, "conf": conf | {"dry_run": dry_run}})[
            "dag_run_id"
        ]
        print(f"Started {_base()}/dags/{action.dag_id}/runs/{quote(run_id, safe='')}", flush=True)
        if wait:
            _await(f"{runs}/{quote(run_id, safe='')}")


def _await(run: str) -> None:
    while (state := _call("GET", run)["state"]) not in {"success", "failed"}:
        if _call("GET", f"{run}/taskInstances?state=awaiting_input")["total_entries"]:
            print("It waits for approval, under Required Actions.")
            return
        time.sleep(2)
    stored = _call("GET", f"{run}/taskInstances/record_outcome/xcomEntries/audit_record?deserialize=true")
    verdict = outcomes.of_run(AuditRecord.model_validate(stored["value"]))
    if state == "failed":
        raise (InputError if verdict.ending is RunOutcome.REFUSED else PitstopError)(str(verdict))
    print(verdict)
    raise typer.Exit(verdict.ending not in {RunOutcome.DONE, RunOutcome.DRY_RUN, RunOutcome.NOTHING_TO_DO})


def _base() -> str:
    if missing := [name for name in (URL, TOKEN) if not os.environ.get(name)]:
        raise InputError(
            f"Set {' and '.join(missing)}: Airflow's address, and your token from its /auth/token."
        )
    return os.environ[URL].rstrip("/")


def _call(method: str, path: str, body: object = None) -> Any:
    url, headers = f"{_base()}/api/v2/{path}", {"Authorization": f"Bearer {os.environ[TOKEN].strip()}"}
    try:
        reply = requests.request(method, url, json=body, headers=headers, timeout=60)
    except requests.RequestException as error:
        raise PitstopError(f"Airflow did not answer at {_base()}: {type(error).__name__}") from None
    if not reply.ok:
        error_type = PitstopError if reply.status_code >= 500 else InputError
        raise error_type(f"Airflow answered {reply.status_code} to {method} {path}: {reply.text[:500]}")
    return reply.json()
