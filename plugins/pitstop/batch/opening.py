"""The first task of a run: finding its claim, or checking the form that asks for one."""

from pitstop.batch.admit import needs_approval
from pitstop.batch.ownership import amend
from pitstop.config.fields import suggestion
from pitstop.model.errors import InputError, StandDown
from pitstop.model.fleet import Fleet
from pitstop.model.reasons import Code
from pitstop.model.runs import BATCH_DAG
from pitstop.model.text import grouped, show_list
from pitstop.runtime.authorization import require_operator, require_reason
from pitstop.runtime.context import ClusterContext
from pitstop.state.claims import Claim, Phase


def own_claim(ctx: ClusterContext) -> Claim | None:
    """None for a run that a person has just started."""
    run = ctx.run
    claim = ctx.ledger.read().owned_by(run.ref)
    # The history forgets, so a cleared run is not trusted to be in it.
    if claim is None and (run.planned_by or run.cleared or ctx.history.read().of_run(run)):
        raise StandDown(
            Code.ALREADY_RAN.because(
                "This work has ended or was withdrawn, and is never run twice. Start a new run."
            )
        )
    if claim is None:
        require_operator(ctx)
        require_reason(ctx)
    return claim


def introduce(ctx: ClusterContext, claim: Claim) -> str:
    if needs_approval(ctx, claim) and claim.phase is Phase.QUEUED:
        claim = amend(ctx, lambda c: c.replace(batch=c.batch.model_copy(update={"needs_approval": True})))
    stops = f", stopping {show_list(claim.batch.workloads)}" if claim.batch.workloads else ""
    approval = f"; {claim.decision}" if claim.decision else ""
    refused = "".join(f"; leaving out {line}" for line in grouped(claim.origin.refused))
    return f"{show_list(claim.nodes, 20)}{stops}: {claim.batch.reason}{approval}{refused}"


def after_opening(ctx: ClusterContext) -> str:
    """The task to go on with."""
    claim = ctx.claim()
    if claim.batch.needs_approval and not claim.decision:
        return "request_approval"
    return "claim_budget" if claim.owner.dag_id == BATCH_DAG else "claim_node"


def check_names(fleet: Fleet, names: tuple[str, ...]) -> None:
    unknown = [name for name in names if name not in fleet.nodes]
    if unknown:
        hint = suggestion(unknown[0], list(fleet.nodes)) or "."
        raise InputError(f"The cluster has no node called {show_list(map(repr, unknown))}{hint}")
