"""A report run, once the host is reported: wait for the VM however long it takes, and start it if need be."""

import logging
import uuid
from typing import Any

from pitstop.checks import report as checks
from pitstop.checks.site import ClusterContext, Progress
from pitstop.clients.errors import NotFound, Refused
from pitstop.config.settings import Mode
from pitstop.core import gke
from pitstop.core.claims import Claim, Decision, Phase, Status
from pitstop.core.errors import StandDown
from pitstop.core.kinds import OperationType
from pitstop.core.nodes import Node, VmName
from pitstop.core.records import Call
from pitstop.core.reports import ReservationMode
from pitstop.steps.holding import alert_once, announce_action, end, holding
from pitstop.steps.report import note_in_report, present
from pitstop.steps.request import Question
from pitstop.steps.verify import begin_verifying

log = logging.getLogger(__name__)


def read_reservation_mode(ctx: ClusterContext) -> dict[str, Any]:
    with holding(ctx, Phase.REPAIRING) as claim:
        node = present(ctx, claim)
        mode, source = checks.reservation_mode(ctx, node)
        note_in_report(ctx, mode=mode)
        if mode is ReservationMode.ALL_CAPACITY:
            outlook = "The VM waits for its own host, whose repair takes 3 to 14 days or more"
        else:
            live = node.machine_type in gke.LIVE_MIGRATING_MACHINE_TYPES
            how = "migrates live to a spare host, or restarts on one" if live else "restarts on a spare host"
            outlook = f"The VM {how}; if there is none, that can take 3 to 14 days or more"
        task = "await_same_host" if mode is ReservationMode.ALL_CAPACITY else "await_spare_host"
        return {"note": f"{source}. {outlook}", "task": task}


def await_repair(ctx: ClusterContext) -> Progress:
    with holding(ctx, Phase.REPAIRING):
        return checks.repair_has_news(ctx)


def read_vm_state(ctx: ClusterContext) -> dict[str, Any]:
    with holding(ctx, Phase.REPAIRING) as claim:
        node = _in_repair(ctx, claim)
        if not checks.needs_start(ctx, node):
            return {"note": "The VM needs no start", "task": "await_vm"}
        if _may_start(ctx, claim):
            return {"note": "The VM is TERMINATED, and will be started", "task": "start_vm"}
        message = (
            f"The VM of {node.name} stays TERMINATED until it is started. Approve that in run {claim.holder}."
        )
        alert_once(ctx, f"start:{claim.id}", node.name, "VmNeedsStart", message)
        return {"note": "The VM is TERMINATED, and starting it needs approval", "task": "approve_start"}


def start_question(ctx: ClusterContext) -> Question:
    name, expires = ctx.claim().faulty, ctx.now() + ctx.settings.faults.approval_timeout
    body = (
        f"The host of `{name}` was reported, and its VM has stayed `TERMINATED`. "
        "If you approve, Pitstop starts it, and tries again for as long as capacity is lacking.\n\n"
        f"No answer by {ctx.policy.local(expires)} means no. The run then waits for you to start it."
    )
    return Question(f"{ctx.settings.name}: start the VM of {name}", body, expires)


def record_start_decision(ctx: ClusterContext, decision: Decision) -> None:
    note_in_report(ctx, start_decision=str(decision), start_approved=decision.approved)


def start_vm(ctx: ClusterContext) -> Progress:
    with holding(ctx, Phase.REPAIRING) as claim:
        assert claim.report is not None
        node = _in_repair(ctx, claim)
        if node.vm_name is None or checks.is_started(node):
            return Progress(f"The VM is {node.vm.status if node.vm else 'gone'}")
        if not (progress := checks.start_can_move(ctx)).done:
            return progress
        if (call := claim.report.start) and call.operation:
            error = ctx.clients.compute.operation(*node.vm_name[:2], call.operation).error
            if error is None and checks.is_started(present(ctx, claim)):
                return Progress("The VM has started")
            return _try_later(ctx, claim, error or "it started, and stopped again")
        if ctx.set_mode(OperationType.REPORT) is Mode.DRY_RUN or not _may_start(ctx, claim):
            raise StandDown(
                "The VM is not started: that has not been approved, or the mode has become dry_run"
            )
        return _start(ctx, claim, node.vm_name, call or Call(request_id=str(uuid.uuid4())))


def await_vm(ctx: ClusterContext) -> Progress:
    with holding(ctx, Phase.REPAIRING) as claim:
        progress = checks.vm_is_back(ctx)
        if progress.done:
            _in_repair(ctx, claim)
            begin_verifying(ctx)
        return progress


def _in_repair(ctx: ClusterContext, claim: Claim) -> Node:
    node = present(ctx, claim)
    if (stage := checks.stage_of(ctx, claim, node)).failed:
        end(ctx, Status.FAILED, f"the report was accepted, but its label has gone, and the status is {stage}")
    return node


def _may_start(ctx: ClusterContext, claim: Claim) -> bool:
    return ctx.settings.reports.start_vm == "auto" or bool(claim.report and claim.report.start_approved)


def _start(ctx: ClusterContext, claim: Claim, vm: VmName, call: Call) -> Progress:
    note_in_report(ctx, start=call)
    try:
        operation = ctx.clients.compute.start(vm, call.request_id)
    except (Refused, NotFound) as error:
        return _try_later(ctx, claim, str(error))
    note_in_report(ctx, start=call.replace(operation=operation.name))
    announce_action(ctx, claim.nodes, "VmStarted", f"Asked for the VM to start: operation {operation.name}")
    return checks.waiting(ctx, f"Asked Compute Engine to start the VM: operation {operation.name}")


def _try_later(ctx: ClusterContext, claim: Claim, error: str) -> Progress:
    at = ctx.now() + ctx.settings.reports.start_retry
    note_in_report(ctx, start=None, start_after=at)
    message = f"The VM of {claim.faulty} did not start: {error}. Run {claim.holder} keeps trying."
    alert_once(ctx, f"start-failed:{claim.id}", claim.nodes[0], "VmStartFailed", message)
    return checks.waiting(ctx, f"The start failed ({error}); the next try is at {ctx.policy.local(at)}")
