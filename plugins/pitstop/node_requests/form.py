"""A run of gke_node_request: check the form, have it approved if need be, and write it on the node."""

from datetime import datetime
from typing import Any

from pitstop.batch.dry_run import end_dry_run
from pitstop.faults import forms
from pitstop.model.errors import GaveUp, InputError, StandDown
from pitstop.model.nodes import Node
from pitstop.model.reasons import Code, Reason
from pitstop.model.text import parse_until
from pitstop.node_requests import reboot
from pitstop.node_requests.changes import CHANGES, Asked, Change
from pitstop.rules.batch.revalidation import GONE
from pitstop.runtime import approvals
from pitstop.runtime.approvals import Question
from pitstop.runtime.authorization import require_operator, require_reason
from pitstop.runtime.context import ClusterContext
from pitstop.runtime.events import announce_action
from pitstop.state.claims import Decision
from pitstop.state.operation_types import Mode, OperationType

REBOOT = "reboot"
REQUEST_ACTIONS = (*CHANGES, REBOOT)


def open_request(ctx: ClusterContext) -> str:
    """Checks the form against the node as it is. A dry run ends here, with what a real run would do."""
    _check_form(ctx)
    if ctx.run.action == REBOOT:
        return reboot.open_reboot(ctx)
    change = _change(ctx, node := forms.named_node(ctx)[1])
    refusal = change if isinstance(change, Reason) else None
    if refusal and refusal.code is Code.NOTHING_TO_DO:
        raise StandDown(refusal.within(f"{ctx.run.nodes[0]}: ", "."))
    if ctx.set_mode(OperationType.MAINTENANCE, node) is Mode.DRY_RUN:
        intent = "" if isinstance(change, Reason) else change.intent
        end_dry_run(ctx, intent, f"{ctx.run.nodes[0]}: {refusal}." if refusal else None)
    return f"{ctx.run.user or 'Somebody'} asks to {_granted(ctx, change).intent}"


def choose_request(ctx: ClusterContext) -> str:
    """A reboot is approved in its own run, which knows the jobs that it stops."""
    if ctx.run.action == REBOOT:
        return "queue_reboot"
    asks = ctx.set_mode(OperationType.MAINTENANCE, ctx.kube.node(ctx.run.nodes[0])) is Mode.APPROVE
    return "request_approval" if asks else "apply_request"


def request_question(ctx: ClusterContext) -> Question:
    run, expires = ctx.run, ctx.run.due_at + ctx.settings.faults.approval_timeout
    intent = _granted(ctx, _change(ctx, forms.named_node(ctx)[1])).intent
    body = approvals.list_request(
        [intent[:1].upper() + intent[1:]], ctx.policy, expires, user=run.user, reason=run.reason
    )
    return Question(f"{ctx.settings.name}: {run.action} {run.nodes[0]}", body, expires)


def apply_request(ctx: ClusterContext, decision: dict[str, Any] | None) -> str:
    """Writes the hold or the postponement on the node, or lifts both. It works during a pause too."""
    _check_form(ctx)
    name, node = ctx.run.nodes[0], forms.named_node(ctx)[1]
    mode = ctx.set_mode(OperationType.MAINTENANCE, node)
    if mode is Mode.DRY_RUN or (mode is Mode.APPROVE and not (decision and Decision(**decision).approved)):
        raise StandDown(Code.NOT_APPROVED.because("It has not been approved, or the mode has become dry_run"))
    change = _change(ctx, node)
    if isinstance(change, Reason) and change.code is Code.NOTHING_TO_DO:
        return f"{name} is released already"
    intent, annotations = _granted(ctx, change)
    if ctx.kube.change_node(name, lambda _: {"metadata": {"annotations": annotations}}) is None:
        raise GaveUp(GONE)
    announce_action(
        ctx, [name], "RequestApplied", f"{ctx.run.user} asked to {intent} {ctx.run.reason}", once=True
    )
    return "It is on the node"


def _check_form(ctx: ClusterContext) -> None:
    require_operator(ctx)
    require_reason(ctx)
    if ctx.run.cleared:  # it would undo whatever has been asked for since
        raise StandDown(Code.ALREADY_RAN.because("A request is never run twice. Start a new run."))
    if ctx.run.options.get("until") and ctx.run.action not in {"hold", "postpone"}:
        raise InputError(f"Nothing was changed: Until is filled in, but a {ctx.run.action} has no end.")


def _change(ctx: ClusterContext, node: Node) -> Change | Reason:
    """Times count from the start of the run, so that every try asks for the same."""
    run, policy = ctx.run, ctx.planning_policy()
    if reason := policy.why_not_managed(node):
        return reason.within("Pitstop does not manage it: ")
    holder = next((each for each in ctx.ledger.read().live if node.name in each.nodes), None)
    if holder and holder.traits.drains and run.action != "release":
        return Code.HELD.because(f"it is in the hands of run {holder.owner}; mark that failed to stop it")
    asked = Asked(node, run.user or "somebody", run.reason.strip(), run.due_at, _until(ctx))
    return CHANGES[str(run.action)](asked, policy)


def _until(ctx: ClusterContext) -> datetime | None:
    if not (text := str(ctx.run.options.get("until") or "").strip()):
        return None
    try:
        until = parse_until(text, ctx.run.due_at, ctx.policy.calendar.zone)
    except ValueError as error:
        raise InputError(f"Nothing was changed. Until: {error}.") from None
    if until <= ctx.now():
        raise InputError(f"Nothing was changed. Until: {ctx.policy.local(until)} is not in the future.")
    return until


def _granted(ctx: ClusterContext, change: Change | Reason) -> Change:
    if isinstance(change, Reason):
        raise InputError(change.within(f"Nothing was changed. {ctx.run.nodes[0]}: ", "."))
    return change
