"""`pitstop xid`: from one node's kernel log to what it calls for."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from pitstop.cli.common import AsJson, plain_errors
from pitstop.clients import kernel_logs
from pitstop.rules.faults.xid import judge_log


def xid(
    path: Annotated[
        Path,
        typer.Argument(
            metavar="FILE", help="One node's kernel log, or an export of it. `-` is standard input."
        ),
    ],
    as_json: AsJson = False,
) -> None:
    """Say what the Xid errors in a kernel log call for: none, reboot, maintenance, report or review."""
    with plain_errors():
        verdict = judge_log(kernel_logs.KernelLog(path).lines())
    if as_json:
        print(json.dumps(asdict(verdict), indent=2))
    else:
        codes = ", ".join(map(str, verdict.xids)) or "none"
        print(f"Xids:   {codes}\nAction: {verdict.action}\nReason: {verdict.reason}")
