"""`pitstop init` and `pitstop demo`, which work from the DAGs and manifests that come with the package."""

import os
import shutil
import sys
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
) -> None:
    """Write the DAGs, a starter cluster file and the roles into a folder. Only the DAGs are replaced."""
    source = bundle()
    found = [
        path
        for top in ("dags", "include")
        for path in sorted((source / top).rglob("*"))
        if path.suffix in {".py", ".yaml", ".json"}
    ]
    has_clusters = any((directory / "include/clusters").glob("*.y*ml"))
    with plain_errors():
        try:
            for path in found:
                relative = path.relative_to(source)
                target, is_dag = directory / relative, relative.parts[0] == "dags"
                if (target.exists() and (not is_dag or target.samefile(path))) or (
                    has_clusters and "clusters" in relative.parts
                ):
                    continue
                target.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(path, target)
                print(f"Wrote {target}")
        except OSError as error:
            raise InputError(f"{error.filename}: cannot be written: {error.strerror}") from None
    print(f"Next: edit a file in {directory / 'include/clusters'}, and run `pitstop check` on it.")


def demo(
    directory: Annotated[Path, typer.Option(help="Where its state and logs go.")] = Path(".sandbox/demo"),
) -> None:
    """Run one maintenance night on a local cluster and a real Airflow, and judge it. Needs Linux."""
    command = [sys.executable, "-m", "pitstop_sandbox", "demo", "--directory", str(directory.resolve())]
    os.chdir(bundle())
    os.execv(sys.executable, command)
