"""`make demo` and `make up`."""

import signal
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console

from pitstop_sandbox.demo import stack, summary
from pitstop_sandbox.demo.airflow import USER
from pitstop_sandbox.demo.progress import Progress
from pitstop_sandbox.errors import SandboxError
from pitstop_sandbox.processes import LOOPBACK

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, no_args_is_help=True)
console = Console(markup=False, highlight=False, emoji=False)

Directory = Annotated[Path, typer.Option(help="Where state and logs go. Those of the last run are removed.")]
_NIGHT_TIMEOUT = 600
_USUAL_PORT = 8080


@contextmanager
def _plain_endings(interrupted: int) -> Iterator[None]:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    except SandboxError as error:
        console.print(str(error), style="red")
        raise typer.Exit(1) from None
    except KeyboardInterrupt:
        console.print("\nStopped.")
        raise typer.Exit(interrupted) from None


def _if_free(port: int) -> int | None:
    try:
        socket.create_server((LOOPBACK, port)).close()
    except OSError:
        return None
    return port


@app.command()
def demo(directory: Directory = Path(".sandbox/demo")) -> None:
    """Let Airflow's scheduler run one maintenance night, and judge it."""
    began = time.monotonic()
    with _plain_endings(interrupted=130), stack.running(Path.cwd(), directory, console) as running:
        console.print(f"Watch at {running.airflow.url} ({USER} / {running.airflow.password})\n")
        progress = Progress(running, console, began)
        while not (night := progress.update()):
            if time.monotonic() - began > _NIGHT_TIMEOUT:
                raise SandboxError(
                    f"The night did not end in {_NIGHT_TIMEOUT} s; the logs are in {directory}"
                )
            time.sleep(2)
        result = summary.read(running, night)
    summary.show(result, console)
    verdict = "went wrong" if result.problems() else "went as it should"
    console.print(
        f"The night {verdict}, in {time.monotonic() - began:.0f} s. Logs: {directory}", style="bold"
    )
    raise typer.Exit(1 if result.problems() else 0)


@app.command()
def up(directory: Directory = Path(".sandbox/up")) -> None:
    """Run the same stack until Ctrl-C."""
    began = time.monotonic()
    with (
        _plain_endings(interrupted=0),
        stack.running(Path.cwd(), directory, console, _if_free(_USUAL_PORT)) as running,
    ):
        airflow = running.airflow
        console.print(
            f"\nAirflow UI:    {airflow.url}\n"
            f"Login:         {USER} / {airflow.password}\n"
            f"Cluster file:  {airflow.clusters / 'sandbox.yaml'} (edit it as Airflow runs)\n"
            f"kubectl:       export KUBECONFIG={running.box.admin_kubeconfig}\n\n"
            "The night begins in a moment. Ctrl-C stops everything.\n",
            soft_wrap=True,
        )
        progress = Progress(running, console, began)
        while True:
            progress.update()
            time.sleep(2)


app()
