"""Postgres from conda-forge, on loopback, for what SQLite's one writer cannot show."""

import os
import secrets
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pitstop_sandbox.cluster.binaries import find_program
from pitstop_sandbox.errors import SandboxError
from pitstop_sandbox.processes import LOOPBACK, Processes, free_port, wait_for


@contextmanager
def postgres(logs: Path, password: str | None = None) -> Iterator[str]:
    """Yields the URL of an empty database."""
    port, password = free_port(), password or secrets.token_hex()
    with tempfile.TemporaryDirectory() as name, Processes(logs, grace=0) as processes:
        folder, user = Path(name), None
        if os.geteuid() == 0:  # Postgres refuses root, and nobody else can read root's cache
            user = "nobody"
            shutil.chown(folder, user)
        prefix = find_program("postgres", "postgresql 17.*", folder if user else None).parents[1]
        (folder / "password").write_text(password)
        (folder / "password").chmod(0o644)
        options = [
            "--username=airflow",
            f"--pwfile={folder}/password",
            "--auth=scram-sha-256",
            "--encoding=UTF8",
            "--locale=C",
            "--no-sync",
        ]
        made = subprocess.run(
            [prefix / "bin/initdb", *options, folder / "data"],
            user=user,
            cwd=folder,
            capture_output=True,
            text=True,
            timeout=120,
            check=False,
        )
        if made.returncode:
            raise SandboxError(f"initdb failed: {made.stderr}")
        server: list[str | Path] = [
            prefix / "bin/postgres",
            "-D",
            folder / "data",
            "-h",
            LOOPBACK,
            "-p",
            str(port),
            "-k",
            "",
            "-F",
        ]
        processes.start("postgres", server, cwd=folder, user=user)

        def is_ready() -> bool:
            processes.check()
            return "ready to accept" in (logs / "postgres.log").read_text()

        wait_for(is_ready, 60, "Postgres")
        yield f"postgresql+psycopg2://airflow:{password}@{LOOPBACK}:{port}/postgres"
