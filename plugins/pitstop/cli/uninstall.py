"""`pitstop uninstall`."""

import getpass
import sys
from typing import Annotated

import typer

from pitstop.cli.common import Config, live
from pitstop.cli.on_call import NameOption
from pitstop.uninstall import take_back


def uninstall(
    config: Config,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would be taken back.")] = False,
    by: NameOption = None,
) -> None:
    """Pause Pitstop, and take back all its marks and exclusions. Refused while a host is down for it."""
    with live(config, "uninstall", by or getpass.getuser(), even_if_broken=True) as ctx:
        from pitstop.airflow import archive

        said, left = take_back(ctx, archive.store, dry_run=dry_run)
    if dry_run:
        print("This is a dry run. Afterwards:" if said else "There is nothing to take back.")
    for line in said:
        print(line)
    for line in left:
        print(line, file=sys.stderr)
    if left:
        raise typer.Exit(1)
    if not dry_run:
        print(
            f"{ctx.settings.name}: Pitstop is paused, and has no mark left. Now remove its cluster file, and "
            "then its state and rights: kubectl delete -f include/rbac/operator.yaml"
        )
