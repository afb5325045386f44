"""The start of a run: who may ask, finding its claim, and getting that approved."""

from collections.abc import Iterable, Sequence
from typing import NoReturn

from pitstop.batch.admit import needs_approval
from pitstop.batch.holding import amend
from pitstop.config.fields import suggestion
from pitstop.model.errors import DryRun, InputError, StandDown
from pitstop.model.fleet import Fleet
from pitstop.model.reasons import Code
from pitstop.model.runs import BATCH_DAG
from pitstop.model.text import count, grouped, show_list
from pitstop.rules.faults.reports import LOCAL_SSD_WARNING
from pitstop.rules.planning import describe
from pitstop.runtime import approvals
from pitstop.runtime.approvals import Question
from pitstop.runtime.context import ClusterContext
from pitstop.state.claims import Claim, ClaimResult, Decision, Phase, Status

_WARNINGS: dict[str | None, str] = {
    "reset": "A reset is no clean shutdown, and can damage the file systems on the node's Local SSD.",
    "report_host": "The host is away for days. If it is in a multi-host slice, so is the whole slice.",
    "report": "Every node of the sub-block goes down, perhaps for weeks, and loses its Local SSD data.",
}


def own_claim(ctx: ClusterContext) -> Claim | None:
    """None for a run that a person has just started."""
    run = ctx.run
    claim = ctx.ledger.read().held_by(run.ref)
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
    return "claim_budget" if claim.holder.dag_id == BATCH_DAG else "claim_node"


def claim_question(ctx: ClusterContext) -> Question:
    claim = ctx.claim()
    said = [each.text for each in claim.fault.signals if each.text] if claim.fault else []
    remarks = [f"The node says: {text}" for text in said[:3]]
    if claim.report:
        remarks = [f"Description: {claim.report.description or 'none'}", LOCAL_SSD_WARNING]
    if claim.traits.call in _WARNINGS:
        remarks.append(_WARNINGS[claim.traits.call])
    remarks += _also_asking(ctx, claim.nodes) if claim.origin.by_person else []
    return Question(
        f"{ctx.settings.name}: {claim.traits.phrase} {claim.faulty or count(len(claim.nodes), 'node')}",
        approvals.approval_request(
            [claim.batch],
            ctx.policy,
            claim.start_by,
            user=claim.origin.user,
            reason=claim.origin.reason,
            remarks=remarks,
        ),
        claim.start_by,
        describe.stops_of([claim.batch]),
    )


def record_claim_decision(ctx: ClusterContext, decision: Decision) -> str | None:
    ending = None if decision.approved else ClaimResult(status=Status.NOT_APPROVED, note=str(decision))

    def decide(claim: Claim) -> Claim:
        is_open = claim.phase is Phase.QUEUED and not claim.ending  # not so if the task was cleared later
        return claim.replace(decision=decision, ending=ending) if is_open else claim

    claim = amend(ctx, decide)
    return claim.ending.note if claim.ending and claim.decision is None else None


def check_names(fleet: Fleet, names: tuple[str, ...]) -> None:
    unknown = [name for name in names if name not in fleet.nodes]
    if unknown:
        hint = suggestion(unknown[0], list(fleet.nodes)) or "."
        raise InputError(f"The cluster has no node called {show_list(map(repr, unknown))}{hint}")


def end_dry_run(
    ctx: ClusterContext, intent: str, refusal: str | None = None, nodes: Sequence[str] = ()
) -> NoReturn:
    """`intent` follows "would". A real run that the stop switch holds ends here too."""
    verdict = f"A real run would be refused: {refusal}" if refusal else f"A real run would {intent}"
    warnings = _also_asking(ctx, nodes) if nodes else []
    verdict = " ".join([verdict, *warnings])
    if not ctx.run.dry_run and (pause := ctx.paused()):
        note = Code.PAUSED.because(f"{pause}. Nothing was changed. {verdict}")
    else:
        cause = "as asked" if ctx.run.dry_run else "as the mode is dry_run"
        code = Code.WOULD_BE_REFUSED if refusal else Code.DRY_RUN
        note = code.because(f"Dry run, {cause}; nothing was changed. {verdict}")
    raise DryRun(note, intent, refusal, warnings)


def _also_asking(ctx: ClusterContext, nodes: Iterable[str]) -> list[str]:
    """A warning for each other run that waits for approval to take some of these nodes."""
    return [
        f"Run {other.holder.run_id} {approvals.ALSO_ASKING} of the {other.traits.phrase} "
        f"{show_list(other.nodes)}. Once either has done the work, the other closes."
        for other in ctx.ledger.read().asking_for(nodes)
        if other.holder != ctx.run.ref
    ]


def may_act(ctx: ClusterContext) -> bool:
    """Airflow's own access control stops at the DAG, and most DAGs serve every cluster."""
    run, operators = ctx.run, ctx.live_settings.operators
    return not operators or run.scheduled or run.dry_run or run.user in operators


def require_operator(ctx: ClusterContext) -> None:
    run, operators = ctx.run, ctx.live_settings.operators
    if not may_act(ctx):
        raise InputError(
            Code.NOT_OPERATOR.because(
                f"Nothing was changed: {run.user or 'a run with no user'} is not among the operators of "
                f"{ctx.settings.name} ({', '.join(operators)}). Anybody may start a dry run."
            )
        )


def require_reason(ctx: ClusterContext) -> None:
    if not ctx.run.reason.strip():
        raise InputError("Nothing was changed: give a reason, which goes on record.")
