"""Claiming a batch's share of the budget: all of it, or none."""

from pitstop.checks.batch import judge_claim
from pitstop.checks.site import ClusterContext, LostClaim, Progress
from pitstop.core.activity import NOT_QUIET
from pitstop.core.claims import ClaimResult, Ledger, Phase
from pitstop.core.text import count
from pitstop.steps.holding import end, holding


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
