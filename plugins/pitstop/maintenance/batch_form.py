"""The first task of gke_host_maintenance, which turns its form into a claim."""

from pitstop.batch import queue
from pitstop.batch.request import check_names, end_dry_run, introduce, own_claim
from pitstop.config.settings import Mode
from pitstop.maintenance.night import log_plan
from pitstop.maintenance.window import window_of
from pitstop.model.errors import InputError
from pitstop.model.reasons import Code, reworded, together
from pitstop.model.text import show_duration, show_list
from pitstop.rules.planning import describe, planner
from pitstop.rules.planning.plans import Plan
from pitstop.runtime import inventory
from pitstop.runtime.context import ClusterContext
from pitstop.state.claims import Batch, Claim
from pitstop.state.operation_types import OperationType

OVERRIDE_HINT = "To go ahead now, start a new run with `override_window` and a reason."


def open_batch(ctx: ClusterContext) -> str:
    """Finds the batch that was planned for this run, or plans one from the form. A dry run ends here."""
    return introduce(ctx, own_claim(ctx) or _claim_from_form(ctx))


def _claim_from_form(ctx: ClusterContext) -> Claim:
    run, now = ctx.run, ctx.now()
    if not run.nodes:
        raise InputError("Name at least one node.")
    dry_run = ctx.mode(OperationType.MAINTENANCE) is Mode.DRY_RUN
    window = window_of(ctx, ctx.planning_policy())
    fleet = inventory.read_all(ctx.clients, ctx.policy)
    check_names(fleet, run.nodes)
    plan = planner.plan_request(fleet, ctx.policy, window, now, run.nodes, ctx.ledger.read().holds(now))
    log_plan(ctx, plan)

    refusal = _why_not_now(ctx, plan)
    if dry_run:
        nodes = [name for batch in plan.batches for name in batch.nodes]
        end_dry_run(ctx, " ".join(map(_intent, plan.batches)), refusal, nodes)
    if refusal:
        raise InputError(reworded(refusal, f"Nothing was changed: {refusal}"))
    claim = queue.draft(ctx, OperationType.MAINTENANCE, plan.batches[0], fleet, window, own=True)
    claim = claim.replace(origin=claim.origin.replace(refused=dict(plan.skipped)))
    if not queue.enqueue(ctx, [claim]):
        raise InputError(
            Code.HELD.because("Nothing was changed: another run has just taken some of these nodes.")
        )
    return claim


def _intent(batch: Batch) -> str:
    stops = describe.stops_of([batch])
    jobs = f" ({show_list(stops)})" if stops else ""
    said = f"take {show_list(batch.nodes, 20)}. {describe.damage(stops)}{jobs}."
    return said + " That takes an approval." * batch.needs_approval


def _why_not_now(ctx: ClusterContext, plan: Plan) -> str | None:
    window, policy = plan.window, ctx.policy
    if not plan.batches:
        return reworded(reason := together(plan.skipped), f"{reason}.")
    if plan.at < window.start:
        return Code.WINDOW_NOT_OPEN.because(
            f"the next window opens at {policy.local(window.start)}. {OVERRIDE_HINT}"
        )
    if plan.at >= window.end:
        return Code.WINDOW_CLOSED.because(
            f"this run's window closed at {policy.local(window.end)}. {OVERRIDE_HINT}"
        )
    if window.end - plan.at < policy.expected_duration and not plan.batches[0].urgent:
        duration = show_duration(policy.expected_duration)
        return Code.WINDOW_TOO_SHORT.because(
            f"a batch takes about {duration}, and the window closes sooner than that. {OVERRIDE_HINT}"
        )
    return None
