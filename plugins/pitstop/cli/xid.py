"""`pitstop xid`: from one node's kernel log to what it calls for."""

import json
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from pitstop.cli.common import AsJson, plain_errors
from pitstop.clients import kernel_logs
from pitstop.model.errors import InputError
from pitstop.rules.faults.xid import judge_log
from pitstop.state.faults import Action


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
        found = kernel_logs.KernelLog(path)
        verdict = judge_log(found.lines())
        all_clear = verdict.action is Action.NONE and not verdict.xids
        if all_clear and found.is_binary:
            raise InputError(f"{path}: is not text, so it says nothing about the node")
    # An empty one comes of `dmesg | grep Xid` on a good node, but also of a failed export.
    if all_clear and not found.is_kernels:
        what = "is empty" if found.is_empty else "does not look like a kernel log"
        print(f"{path}: {what}, which says nothing about the node", file=sys.stderr)
    if as_json:
        print(json.dumps(asdict(verdict), indent=2))
    else:
        codes = ", ".join(map(str, verdict.xids)) or "none"
        print(f"Xids:   {codes}\nAction: {verdict.action}\nReason: {verdict.reason}")
