"""Beginning a rollout, from the form or as the gate's proposal, and getting it approved."""

import logging
from typing import Any

from pitstop.batch import queue
from pitstop.batch.dry_run import end_dry_run
from pitstop.model.errors import InputError, StandDown
from pitstop.model.reasons import Code, Reason
from pitstop.model.text import count
from pitstop.model.windows import DAY
from pitstop.rules.planning.groups import stops_on
from pitstop.rules.upgrades import gates
from pitstop.rules.upgrades.gates import Situation
from pitstop.runtime import approvals
from pitstop.runtime.approvals import Question
from pitstop.runtime.authorization import require_operator, require_reason
from pitstop.runtime.context import ClusterContext
from pitstop.state.claims import Decision
from pitstop.state.operation_types import Mode, OperationType
from pitstop.state.upgrades import COMPLETE, Rollout
from pitstop.upgrades import rollout_form, rollout_state
from pitstop.upgrades.rollout_state import (
    amend_rollout,
    launch_step,
    log_gates,
    next_run,
    outcome_of_run,
    rollout_needs_approval,
)

log = logging.getLogger(__name__)

_PROPOSE_AGAIN_AFTER = 7 * DAY


def open_upgrade(ctx: ClusterContext) -> dict[str, Any]:
    """Begins a rollout from the form, or carries on with one. The log has every step and every gate."""
    if claim := ctx.ledger.read().owned_by(ctx.run.ref):
        return {"note": f"Carrying on with {claim.upgrade}", "task": "await_gates"}
    latest = ctx.upgrades.read().rollout
    has_run = (
        ctx.run.planned_by
        or ctx.run.cleared
        or outcome_of_run(ctx)
        or (
            latest
            and (
                latest.owner == ctx.run.ref
                or latest.began > ctx.run.due_at
                or latest.origin.run == ctx.run.ref
            )
        )
    )
    case = rollout_state.situation(ctx, rollout_state.own_rollout(ctx)) if has_run else _begin(ctx)
    asks = bool(case.steps) and rollout_needs_approval(ctx, case)
    steps = "; ".join(map(str, case.steps)) or "nothing"
    return {
        "note": f"Left to take to {case.rollout.goal}: {steps}.{rollout_form.left_out(case)}".removesuffix(
            "."
        ),
        "task": "request_approval" if asks else "await_gates",
    }


def rollout_question(ctx: ClusterContext) -> Question:
    case = rollout_state.situation(ctx, rollout_state.own_rollout(ctx))
    rollout = amend_rollout(
        ctx,
        extents={step.pool.name: rollout_form.extent(case, step) for step in case.steps if step.pool},
        decision=None,
    )
    expires = min(ctx.now() + ctx.upgrade_rules.approval_timeout, rollout.expires)
    when = (
        "at once"
        if rollout.origin.window_overridden
        else "in a maintenance window, though a long one runs past its end"
    )
    last = f"Each step starts {when}. Your approval lapses on {ctx.policy.local(rollout.expires)}"
    body = approvals.list_request(
        [*rollout_form.described(ctx, case), last],
        ctx.policy,
        expires,
        user=rollout.origin.user,
        reason=rollout.origin.reason,
    )
    verb = "roll back" if rollout.rollback else "upgrade"
    return Question(
        f"{ctx.settings.name}: {verb} to {rollout.goal} in {count(len(case.steps), 'step')}",
        body,
        expires,
        stops_on(
            case.fleet, [node.name for step in case.steps if step.drained for node in step.nodes], case.policy
        ),
    )


def record_rollout_decision(ctx: ClusterContext, decision: Decision) -> None:
    amend_rollout(ctx, decision=decision, not_before=None, ended=None if decision.approved else str(decision))


def propose(ctx: ClusterContext) -> list[queue.Launch]:
    """For the gate: a run that asks a person to approve the channel's target, if every gate would let it."""
    if not ctx.upgrade_rules.propose or ctx.mode(OperationType.UPGRADE) is Mode.DRY_RUN:
        return []
    latest = ctx.upgrades.read().rollout
    if latest and latest.origin.run == ctx.run.ref:
        return [launch_step(ctx, latest)]
    if latest and (
        _is_under_way(ctx, latest)
        or (latest.ended != COMPLETE and ctx.now() < latest.began + _PROPOSE_AGAIN_AFTER)
    ):
        return []
    case = rollout_state.situation(ctx, rollout_form.draft(ctx, proposal=True))
    if not case.steps or log_gates(case, ignoring=gates.WINDOW):
        return []
    rollout = case.rollout.replace(owner=next_run(ctx, case))
    return [launch_step(ctx, rollout)] if _store(ctx, rollout, latest) else []


def _begin(ctx: ClusterContext) -> Situation:
    require_operator(ctx)
    require_reason(ctx)
    latest = ctx.upgrades.read().rollout
    case = rollout_state.situation(ctx, rollout_form.draft(ctx))
    left_out = rollout_form.left_out(case)
    if not case.steps:
        if ctx.run.action == rollout_form.RESUME and ctx.mode(OperationType.UPGRADE) is not Mode.DRY_RUN:
            _complete(ctx, latest)
        note = f"There is nothing to do: all that was named runs {case.rollout.goal} already.{left_out}"
        if ctx.run.action == rollout_form.UPGRADE:
            note += " To recreate the nodes, as for a credential rotation, give their version as the target."
        raise StandDown(Code.NOTHING_TO_DO.because(note))
    for line in rollout_form.described(ctx, case):
        log.info("%s", line)
    closed = log_gates(case, ignoring=gates.WINDOW)
    if latest and _is_under_way(ctx, latest):
        closed.append(
            Code.ROLLOUT_UNDER_WAY.because(
                f"run {latest.owner} leads a rollout to {latest.goal}; mark it failed to end that"
            )
        )
    refusal = Reason.joined(closed)
    if ctx.mode(OperationType.UPGRADE) is Mode.DRY_RUN:
        intent = f"ask for approval to take {', then '.join(map(str, case.steps))} to {case.rollout.goal}"
        end_dry_run(ctx, f"{intent}.{left_out}", f"{refusal}." if closed else None)
    if closed:
        raise InputError(refusal.within("Nothing was changed: ", "."))
    if not _store(ctx, case.rollout, latest):
        raise InputError("Nothing was changed: another rollout has just begun.")
    return case


def _complete(ctx: ClusterContext, rollout: Rollout | None) -> None:
    """For one whose last step was done, but whose run did not get to say so."""
    if rollout and rollout_state.is_abandoned(ctx, rollout):
        _store(ctx, rollout.replace(ended=COMPLETE), rollout)


def _is_under_way(ctx: ClusterContext, rollout: Rollout) -> bool:
    return rollout.ended is None and not ctx.run_state(rollout.owner).over


def _store(ctx: ClusterContext, rollout: Rollout, replacing: Rollout | None) -> bool:
    return (
        ctx.upgrades.update(
            lambda state: state.replace(rollout=rollout) if state.rollout == replacing else state
        ).rollout
        == rollout
    )
