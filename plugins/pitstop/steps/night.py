"""A nightly run: plan the window, have the plan approved if need be, and queue its batches."""

from dataclasses import replace
from typing import Any

from pitstop.checks import survey
from pitstop.checks.night import batches_ended, window_of
from pitstop.checks.site import ClusterContext, Progress
from pitstop.config.settings import Mode
from pitstop.core import planner
from pitstop.core.claims import Decision
from pitstop.core.errors import GaveUp, StandDown
from pitstop.core.fleet import Fleet
from pitstop.core.kinds import OperationType
from pitstop.core.plans import Batch, Plan
from pitstop.core.text import count, grouped, show_list
from pitstop.reporting import describe
from pitstop.steps import forms, queue
from pitstop.steps.request import Question, check_names, log_plan

Summary = dict[str, Any]
MAX_SKIPPED = 200  # in a summary, which travels through XCom; the task log has them all


def plan_night(ctx: ClusterContext) -> Summary:
    """Reads only."""
    forms.require_operator(ctx)
    plan, _ = _plan(ctx)
    _warn_of_deadlines(ctx, plan)
    note = describe.headline(plan)
    if ctx.set_mode(OperationType.MAINTENANCE) is Mode.DRY_RUN:
        note = f"Dry run, so nothing is started: {note}"
    return {"note": note, "plan": _summary(plan)}


def after_plan(ctx: ClusterContext, plan: Summary) -> str | None:
    """The task to go on with, if any. A pause may be over by the time that the window opens."""
    mode = ctx.set_mode(OperationType.MAINTENANCE)
    if mode is Mode.DRY_RUN or (mode is Mode.APPROVE and not plan["batches"]):
        return None
    return "request_approval" if mode is Mode.APPROVE else "await_window"


def question(ctx: ClusterContext, plan: Summary) -> Question:
    batches = _batches(plan)
    window = window_of(ctx, ctx.planning_policy())
    nodes = sum(len(batch.nodes) for batch in batches)
    return Question(
        f"{ctx.settings.name}: maintenance of {count(nodes, 'node')} from {ctx.policy.local(window.start)}",
        describe.approval_request(batches, ctx.policy, window.end, user=ctx.run.user, reason=ctx.run.reason),
        window.end,
    )


def queue_batches(ctx: ClusterContext, plan: Summary | None, decision: Summary | None) -> Summary:
    """Plan afresh, since hours may have passed, and queue what is allowed."""
    forms.require_operator(ctx)
    mode = ctx.mode(OperationType.MAINTENANCE)
    answer = Decision.model_validate(decision) if decision else None
    if mode is Mode.DRY_RUN or ctx.live_config is None:
        raise StandDown(
            f"Nothing is started: {ctx.why_stopped() if ctx.live_config else 'the cluster file is unusable'}"
        )
    if answer and not answer.approved:
        raise StandDown(f"Nothing is started: {answer}")
    fresh, fleet = _plan(ctx, _batches(plan or {"batches": []}) if answer else None)
    if ctx.now() < fresh.window.start:
        raise GaveUp("The window has not opened yet, so nothing is started")
    window = ctx.live_settings.policy.calendar.window_at(ctx.now())
    if not ctx.run.override_window and not (window and window.is_open(ctx.now())):
        raise StandDown("The cluster file no longer has a window that is open now, so nothing is started")
    if fresh.batches and (halt := ctx.halt()):
        raise GaveUp(f"Nothing is started: {halt}")

    claims = [
        queue.draft(ctx, OperationType.MAINTENANCE, batch, fleet, fresh.window, decision=answer)
        for batch in fresh.batches
    ]
    whole_window = not (ctx.run.override_window or ctx.run.nodes)
    queued = queue.enqueue(ctx, claims, **({"planned_window": fresh.window.start} if whole_window else {}))
    return {
        "note": f"Queued {count(len(queued), 'batch')}",
        "plan": _summary(replace(fresh, batches=tuple(claim.batch for claim in queued))),
        "launches": queue.launches(ctx, queued),
        "run_ids": [claim.id for claim in queued],
    }


def await_batches(ctx: ClusterContext, run_ids: list[str] | None) -> Progress:
    if not run_ids:
        raise StandDown("No batch was started")
    progress = batches_ended(ctx, run_ids)
    if progress.until and ctx.now() >= progress.until:
        raise GaveUp(f"{progress.note}, long after the window closed. Is gke_host_maintenance paused?")
    return progress


def _plan(ctx: ClusterContext, approved: list[Batch] | None = None) -> tuple[Plan, Fleet]:
    policy = ctx.planning_policy()
    window, now = window_of(ctx, policy), ctx.now()
    if now >= window.end:
        raise StandDown(f"This run's window closed at {ctx.policy.local(window.end)}, so nothing is started")
    ledger = ctx.ledger.read()
    fleet = survey.survey(ctx.clients, ctx.policy)
    check_names(fleet, ctx.run.nodes)
    held = ledger.holds(now)
    if approved is not None:
        held = _outside_approval(fleet, approved) | held
    down = ledger.lasting(ctx.policy.out(fleet))
    plan = planner.plan_window(
        fleet, policy, window, now, held=held, down=down, only=ctx.run.nodes, look_ahead=approved is None
    )
    if approved is not None:  # an idle batch may have been regrouped, but nothing else may have grown
        plan = _within(plan, approved)
    log_plan(ctx, plan)
    return plan, fleet


def _warn_of_deadlines(ctx: ClusterContext, plan: Plan) -> None:
    """Once a night. It writes nothing to the cluster, so it works in `dry_run` too."""
    near = plan.window.end + ctx.policy.horizon
    at_risk = plan.forecast.at_risk if plan.forecast and ctx.run.scheduled else {}
    if risks := {name: why for name, (deadline, why) in at_risk.items() if deadline <= near}:
        message = (
            f"By {ctx.policy.local(near)} Compute Engine will start maintenance that Pitstop cannot "
            "bring forward. "
            f"{show_list(grouped(risks), 10)}. Remove the cause or raise max_unavailable; otherwise "
            "each node that Pitstop manages gets a last call."
        )
        ctx.notify("DeadlineAtRisk", message, ctx.run.ref)


def _outside_approval(fleet: Fleet, approved: list[Batch]) -> dict[str, str]:
    reasons = dict.fromkeys(fleet.nodes, "it was not in the approved plan")
    for batch in approved:
        together = batch.workloads or batch.method == "sub_block"
        for nodes in [batch.nodes] if together else [(name,) for name in batch.nodes]:
            added = [each.ref for each in fleet.workloads_on(nodes) if str(each.ref) not in batch.workloads]
            for name in nodes:
                reasons.pop(name, None)
                if added:
                    reasons[name] = f"the approval is void: it does not name {added[0]}"
    return reasons


def _within(plan: Plan, approved: list[Batch]) -> Plan:
    """Leave out a batch that exceeds the budget, unless it was approved as such."""
    allowed = [set(batch.nodes) for batch in approved if batch.oversized]
    grown = [
        b for b in plan.batches if b.needs_approval and not any(set(b.nodes) <= each for each in allowed)
    ]
    reason = "it has come to exceed the budget, which the approval did not cover"
    return replace(
        plan,
        batches=tuple(batch for batch in plan.batches if batch not in grown),
        skipped={**plan.skipped, **{name: reason for batch in grown for name in batch.nodes}},
    )


def _batches(plan: Summary) -> list[Batch]:
    return [Batch.model_validate(batch) for batch in plan["batches"]]


def _summary(plan: Plan) -> Summary:
    summary = plan.to_json()
    if forecast := summary["forecast"]:
        nights = [
            {"start": each["start"], "nodes": sum(len(batch["nodes"]) for batch in each["batches"])}
            for each in forecast["nights"]
        ]
        summary["forecast"] = forecast | {"nights": nights, "at_risk": forecast["at_risk"][:MAX_SKIPPED]}
    return summary | {"skipped": summary["skipped"][:MAX_SKIPPED], "skipped_count": len(plan.skipped)}
