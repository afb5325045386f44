"""The first task of gke_host_maintenance, which turns its form into a claim."""

from pitstop.batch import queue
from pitstop.batch.dry_run import end_dry_run
from pitstop.batch.opening import check_names, introduce, own_claim
from pitstop.maintenance.night import log_plan
from pitstop.maintenance.window import window_of
from pitstop.model.errors import InputError
from pitstop.model.reasons import Code, Reason
from pitstop.model.text import show_duration, show_list
from pitstop.model.windows import Window
from pitstop.rules.planning import describe, planner
from pitstop.rules.planning.plans import Plan
from pitstop.rules.policy import Policy
from pitstop.runtime import inventory
from pitstop.runtime.context import ClusterContext
from pitstop.state.claims import Batch, Claim
from pitstop.state.operation_types import Mode, OperationType

OVERRIDE_HINT = "To go ahead now, start a new run with `override_window` and a reason."


def open_batch(ctx: ClusterContext) -> str:
    """Finds the batch that was planned for this run, or plans one from the form. A dry run ends here."""
    return introduce(ctx, own_claim(ctx) or _claim_from_form(ctx))


def _claim_from_form(ctx: ClusterContext) -> Claim:
    run, now = ctx.run, ctx.now()
    if not run.nodes:
        raise InputError("Name at least one node.")
    policy = ctx.planning_policy()
    window = window_of(ctx, policy)
    fleet = inventory.read_all(ctx)
    check_names(fleet, run.nodes)
    claimed = ctx.ledger.read().unavailable(now)
    plan = planner.plan_request(fleet, ctx.policy, window, now, run.nodes, claimed)
    if plan.batches and policy.has_pool_windows and not run.override_window:
        window = _window_of_pools(ctx, policy, plan.batches[0])
        plan = planner.plan_request(fleet, ctx.policy, window, now, run.nodes, claimed)
    log_plan(ctx, plan)

    refusal = _why_not_now(ctx, plan)
    if ctx.mode(OperationType.MAINTENANCE, next(iter(plan.batches), None)) is Mode.DRY_RUN:
        nodes = [name for batch in plan.batches for name in batch.nodes]
        end_dry_run(ctx, " ".join(map(_intent, plan.batches)), refusal.text if refusal else None, nodes)
    if refusal:
        raise InputError(refusal.within("Nothing was changed: "))
    claim = queue.draft(ctx, OperationType.MAINTENANCE, plan.batches[0], fleet, window, own=True)
    claim = claim.replace(
        origin=claim.origin.replace(refused={name: why.text for name, why in plan.skipped.items()})
    )
    if not queue.enqueue(ctx, [claim]):
        raise InputError(
            Code.HELD.because("Nothing was changed: another run has just taken some of these nodes.")
        )
    return claim


def _window_of_pools(ctx: ClusterContext, policy: Policy, batch: Batch) -> Window:
    if window := policy.calendar_of(batch.pools).window_at(ctx.run.due_at):
        return window
    pools = show_list(sorted(batch.pools))
    raise InputError(
        Code.POOL_WINDOW.because(f"Nothing was changed: {pools} share no window. {OVERRIDE_HINT}")
    )


def _intent(batch: Batch) -> str:
    stops = describe.stops_of([batch])
    jobs = f" ({show_list(stops)})" if stops else ""
    said = f"take {show_list(batch.nodes, 20)}. {describe.damage(stops)}{jobs}."
    return said + (" That takes an approval." if batch.needs_approval else "")


def _why_not_now(ctx: ClusterContext, plan: Plan) -> Reason | None:
    window, policy = plan.window, ctx.policy
    if not plan.batches:
        return Reason.by_node(plan.skipped).within(after=".")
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
