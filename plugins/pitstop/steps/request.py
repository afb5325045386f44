"""The start of a batch run: finding its claim, or planning one from the form, and getting it approved."""

import logging
from dataclasses import dataclass
from datetime import datetime
from typing import NoReturn

from pitstop.checks import survey
from pitstop.checks.batch import needs_approval
from pitstop.checks.night import window_of
from pitstop.checks.site import ClusterContext
from pitstop.config.fields import suggestion
from pitstop.config.settings import Mode
from pitstop.core import planner
from pitstop.core.claims import Claim, ClaimResult, Decision, Phase, Status
from pitstop.core.errors import GaveUp, InputError, StandDown
from pitstop.core.fleet import Fleet
from pitstop.core.kinds import OperationType
from pitstop.core.plans import Plan
from pitstop.core.reports import LOCAL_SSD_WARNING
from pitstop.core.runs import BATCH_DAG
from pitstop.core.text import count, digest, grouped, show_duration, show_list
from pitstop.reporting import describe
from pitstop.steps import forms, queue
from pitstop.steps.holding import amend

log = logging.getLogger(__name__)

OVERRIDE_HINT = "To go ahead now, start a new run with `override_window` and a reason."


@dataclass(frozen=True)
class Question:
    subject: str
    body: str
    expires: datetime


def open_batch(ctx: ClusterContext) -> str:
    return introduce(ctx, own_claim(ctx) or _claim_from_form(ctx))


def own_claim(ctx: ClusterContext) -> Claim | None:
    """None for a run that a person has just started."""
    run = ctx.run
    claim = ctx.ledger.read().held_by(run.ref)
    # The history forgets, so a cleared run is not trusted to be in it.
    if claim is None and (run.planned_by or run.cleared or ctx.history.read().of_run(run)):
        raise StandDown("This work has ended or was withdrawn, and is never run twice. Start a new run.")
    if claim is None:
        forms.require_operator(ctx)
        forms.require_reason(ctx)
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


def question(ctx: ClusterContext) -> Question:
    claim = ctx.claim()
    said = [each.text for each in claim.fault.signals if each.text] if claim.fault else []
    remarks = [f"The node says: {text}" for text in said[:3]]
    if claim.report:
        remarks = [f"Description: {claim.report.description or 'none'}", LOCAL_SSD_WARNING]
    return Question(
        f"{ctx.settings.name}: {claim.kind.phrase} {claim.faulty or count(len(claim.nodes), 'node')}",
        describe.approval_request(
            [claim.batch],
            ctx.policy,
            claim.start_by,
            user=claim.origin.user,
            reason=claim.origin.reason,
            remarks=remarks,
        ),
        claim.start_by,
    )


def pin(ctx: ClusterContext, task_id: str, question: Question) -> None:
    """Airflow goes on showing a task's first question through retries and clears, so it may not change."""
    text = question.body.replace(ctx.policy.local(question.expires), "")
    stem = f"asked:{ctx.run.key}:{task_id}:"
    if any(key.startswith(stem) and key != stem + digest(text) for key in ctx.history.read().notices):
        raise GaveUp("The work has changed since this run first asked for approval. Start a new run.")
    ctx.history.update(lambda history: history.noting(stem + digest(text)))


def record_decision(ctx: ClusterContext, decision: Decision) -> None:
    ending = None if decision.approved else ClaimResult(status=Status.NOT_APPROVED, note=str(decision))

    def decide(claim: Claim) -> Claim:
        is_open = claim.phase is Phase.QUEUED and not claim.ending  # not so if the task was cleared later
        return claim.replace(decision=decision, ending=ending) if is_open else claim

    amend(ctx, decide)


def check_names(fleet: Fleet, names: tuple[str, ...]) -> None:
    unknown = [name for name in names if name not in fleet.nodes]
    if unknown:
        hint = suggestion(unknown[0], list(fleet.nodes)) or "."
        raise InputError(f"The cluster has no node called {show_list(map(repr, unknown))}{hint}")


def end_dry_run(ctx: ClusterContext, verdict: str) -> NoReturn:
    cause = "as asked" if ctx.run.dry_run else f"""as {ctx.paused() or "the cluster's mode is dry_run"}"""
    raise StandDown(f"Dry run, {cause}; nothing was changed. A real run would {verdict}")


def log_plan(ctx: ClusterContext, plan: Plan) -> None:
    for line in describe.plan_lines(plan, ctx.policy):
        log.info("%s", line)


def _claim_from_form(ctx: ClusterContext) -> Claim:
    run, now = ctx.run, ctx.now()
    if not run.nodes:
        raise InputError("Name at least one node.")
    dry_run = ctx.mode(OperationType.MAINTENANCE) is Mode.DRY_RUN
    window = window_of(ctx, ctx.planning_policy())
    fleet = survey.survey(ctx.clients, ctx.policy)
    check_names(fleet, run.nodes)
    plan = planner.plan_request(fleet, ctx.policy, window, now, run.nodes, ctx.ledger.read().holds(now))
    log_plan(ctx, plan)

    refusal = _why_not_now(ctx, plan)
    if dry_run:
        end_dry_run(ctx, f"refuse: {refusal}" if refusal else f"take {show_list(plan.batches[0].nodes, 20)}.")
    if refusal:
        raise InputError(f"Nothing was changed: {refusal}")
    claim = queue.draft(ctx, OperationType.MAINTENANCE, plan.batches[0], fleet, window, own=True)
    claim = claim.replace(origin=claim.origin.replace(refused=dict(plan.skipped)))
    if not queue.enqueue(ctx, [claim]):
        raise InputError("Nothing was changed: another run has just taken some of these nodes.")
    return claim


def _why_not_now(ctx: ClusterContext, plan: Plan) -> str | None:
    window, policy = plan.window, ctx.policy
    if not plan.batches:
        return "; ".join(grouped(plan.skipped)) + "."
    if plan.at < window.start:
        return f"the next window opens at {policy.local(window.start)}. {OVERRIDE_HINT}"
    if plan.at >= window.end:
        return f"this run's window closed at {policy.local(window.end)}. {OVERRIDE_HINT}"
    if window.end - plan.at < policy.expected_duration and not plan.batches[0].urgent:
        duration = show_duration(policy.expected_duration)
        return f"a batch takes about {duration}, and the window closes sooner than that. {OVERRIDE_HINT}"
    return None
