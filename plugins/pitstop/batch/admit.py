"""Claiming a batch's share of the budget: all of it, or none."""

from datetime import datetime

from pitstop.batch.holding import end, holding
from pitstop.config.settings import Mode
from pitstop.model.fleet import Fleet
from pitstop.model.text import count
from pitstop.rules.batch import admission
from pitstop.rules.planning.activity import NOT_QUIET
from pitstop.rules.planning.planner import no_budget
from pitstop.runtime import activity
from pitstop.runtime.context import ClusterContext, LostClaim, Progress
from pitstop.state.claims import Claim, ClaimResult, Phase, Status
from pitstop.state.ledger import Ledger
from pitstop.state.operation_types import OperationType


def claim_budget(ctx: ClusterContext) -> Progress:
    verdict: ClaimResult | str | None = None

    def attempt(ledger: Ledger) -> Ledger:
        nonlocal verdict
        claim = ledger.held_by(ctx.run.ref)
        if claim is None:
            raise LostClaim
        verdict = None if claim.reached(Phase.CLAIMED) else judge_claim(ctx, claim, ledger)
        if isinstance(verdict, str):  # while it waits for quiet, no budget is kept for it
            return ledger.putting([claim.replace(awaits_quiet=verdict.startswith(NOT_QUIET))])
        if verdict or claim.reached(Phase.CLAIMED):
            return ledger
        return ledger.putting([claim.entering(Phase.CLAIMED, ctx.now())])

    with holding(ctx, Phase.QUEUED) as claim:
        ctx.ledger.update(attempt)
        if isinstance(verdict, ClaimResult):
            end(ctx, verdict.status, verdict.note)
        if verdict:
            return Progress(f"Waiting: {verdict}", claim.start_by)
        return Progress(f"Claimed {count(len(claim.nodes), 'node')}")


def budget_now(ctx: ClusterContext) -> tuple[frozenset[str], int]:
    """The nodes that are out, and how many may be."""

    def read() -> tuple[frozenset[str], int]:
        fleet = Fleet({node.name: node for node in ctx.kube.nodes()})
        return ctx.policy.out(fleet), ctx.policy.limit(fleet)

    return ctx.shared("budget", ctx.settings.polling.interval / 2, read)


def needs_approval(ctx: ClusterContext, claim: Claim) -> bool:
    """Following an external report disrupts nothing that has not been disrupted."""
    return claim.batch.needs_approval or (ctx.mode(claim.kind) is Mode.APPROVE and not claim.external)


def judge_claim(ctx: ClusterContext, claim: Claim, ledger: Ledger) -> ClaimResult | str | None:
    """How a queued batch ends without claiming, or what it waits for, or None if it may claim now."""
    now = ctx.now()
    if needs_approval(ctx, claim) and not claim.approved:
        return ClaimResult(status=Status.NOT_APPROVED, note=str(claim.decision or "it has not been approved"))
    refusal = None
    if ctx.mode(claim.kind) is Mode.DRY_RUN:
        refusal = ctx.why_stopped()
    elif claim.kind is not OperationType.RETURN and (
        standstill := ledger.paused(now)
    ):  # in the very write that claims
        refusal = str(standstill)
    elif ctx.live_config is None:
        refusal = "the cluster file has become unusable, so nothing new starts"
    elif now > claim.start_by:
        refusal = f"it had not started by {ctx.policy.local(claim.start_by)}"
        refusal += "" if claim.fault else ", so it is left for a later window"
    elif (
        claim.kind is OperationType.MAINTENANCE
        and _is_blacked_out(ctx, now)
        and not claim.origin.window_overridden
    ):
        refusal = "today has been blacked out"
    elif claim.kind is OperationType.MAINTENANCE and not claim.origin.by_person:
        refusal = ctx.shared("halt", ctx.settings.polling.interval, ctx.halt)
    if refusal:
        return ClaimResult(status=Status.STOOD_DOWN, note=refusal)
    if claim.not_before and now < claim.not_before:
        return f"it may not start before {ctx.policy.local(claim.not_before)}"
    if claim.batch.may_wait and (reason := activity.why_not_quiet(ctx)):
        return reason

    return _judge_budget(ctx, claim, ledger, now)


def _judge_budget(
    ctx: ClusterContext, claim: Claim, ledger: Ledger, now: datetime
) -> ClaimResult | str | None:
    out, limit = budget_now(ctx)
    size = len(claim.nodes)
    if (
        claim.voluntary
        and claim.batch.oversized
        and not claim.approved
        and size > max(limit, ctx.policy.max_oversized_batch)
    ):
        return ClaimResult(
            status=Status.STOOD_DOWN, note=f"max_oversized_batch has been lowered to below its {size} nodes"
        )
    divisible = not claim.batch.workloads and claim.batch.method == "label" and len(claim.nodes) > 1
    if divisible and admission.is_hopeless(claim, ledger, out, limit):
        # Waiting would keep these nodes from being planned again in smaller batches.
        note = no_budget(len(set(claim.nodes) - out), limit, ledger.lasting(out))
        return ClaimResult(status=Status.STOOD_DOWN, note=note)
    return admission.why_wait(claim, ledger, out, limit, now)


def _is_blacked_out(ctx: ClusterContext, now: datetime) -> bool:
    calendar = ctx.shared("policy", ctx.settings.polling.interval, ctx.planning_policy).calendar
    return now.astimezone(calendar.zone).date() in calendar.blackouts


def may_claim(ctx: ClusterContext) -> Progress:
    ledger = ctx.shared("ledger", ctx.settings.polling.interval / 4, ctx.ledger.read)
    claim = ledger.held_by(ctx.run.ref)
    wait = judge_claim(ctx, claim, ledger) if claim and claim.phase is Phase.QUEUED else None
    if claim and isinstance(wait, str) and wait.startswith(NOT_QUIET) == claim.awaits_quiet:
        return Progress(f"Waiting: {wait}", claim.start_by)
    return Progress("The claim can be decided")
