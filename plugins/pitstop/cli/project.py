"""`pitstop init` and `pitstop demo`, which work from the DAGs and manifests that come with the package."""

import difflib
import os
import shutil
import sys
from itertools import count
from pathlib import Path
from typing import Annotated

import typer

from pitstop.cli.common import plain_errors
from pitstop.model.errors import InputError


def bundle() -> Path:
    """The folder that holds dags/ and include/: in the installed package, or else the checkout."""
    package = Path(__file__).resolve().parents[1]
    return package / "bundle" if (package / "bundle").is_dir() else package.parents[1]


def init(
    directory: Annotated[Path, typer.Argument(metavar="DIR", help="An Airflow project, new or not.")],
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Write nothing, and show each difference.")
    ] = False,
) -> None:
    """Write the DAGs, a starter cluster file and the roles into a folder, or refresh the DAGs there."""
    source = bundle()
    has_clusters = any((directory / "include/clusters").glob("*.y*ml"))
    shipped = [
        path
        for top in ("dags", "include")
        for path in sorted((source / top).rglob("*"))
        if path.suffix in {".py", ".yaml", ".json"} and not (has_clusters and path.parent.name == "clusters")
    ]
    with plain_errors():
        try:
            differ = [
                _refresh(
                    path,
                    directory / path.relative_to(source),
                    is_dag=path.parent == source / "dags",
                    dry_run=dry_run,
                )
                for path in shipped
            ]
        except OSError as error:
            raise InputError(f"{error.filename}: cannot be written: {error.strerror}") from None
    if not any(differ):
        print("Everything is up to date.")
    elif not (has_clusters or dry_run):
        print(f"Next: edit a file in {directory / 'include/clusters'}, and run `pitstop check` on it.")


def _refresh(shipped: Path, target: Path, *, is_dag: bool, dry_run: bool) -> bool:
    """Returns whether the two differed. Only a DAG file is ever replaced, and a copy of it is kept."""
    if not target.exists():
        if not dry_run:
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(shipped, target)
        print(f"{'Would write' if dry_run else 'Wrote'} {target}")
        return True
    theirs, ours = (each.read_text("utf-8-sig", "replace").splitlines() for each in (target, shipped))
    diff = list(difflib.unified_diff(theirs, ours, str(target), "this release", lineterm=""))
    if not diff:
        return False
    added, removed = (sum(line.startswith(sign) for line in diff[2:]) for sign in "+-")
    if not is_dag:
        print(f"Kept {target}, which differs from this release's; --dry-run shows how")
    elif dry_run:
        print(f"Would update {target} (+{added} -{removed} lines)")
    else:
        names = (target.with_name(f"{target.name}.{number}.bak") for number in count(1))
        backup = shutil.copyfile(target, next(name for name in names if not name.exists()))
        shutil.copyfile(shipped, target)
        print(f"Updated {target} (+{added} -{removed} lines); the old one is {backup.name}")
    if dry_run:
        print(*diff, sep="\n")
    return True


def demo(
    directory: Annotated[Path, typer.Option(help="Where its state and logs go.")] = Path(".sandbox/demo"),
) -> None:
    """Run one maintenance night on a local cluster and a real Airflow, and judge it. Needs Linux."""
    command = [sys.executable, "-m", "pitstop_sandbox", "demo", "--directory", str(directory.resolve())]
    os.chdir(bundle())
    os.execv(sys.executable, command)
