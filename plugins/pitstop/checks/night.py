"""The questions of a nightly run: which window is it for, has that opened, have its batches ended?"""

from collections import Counter

from pitstop.checks.site import ClusterContext, Progress
from pitstop.core import orders
from pitstop.core.errors import InputError, StandDown
from pitstop.core.policy import Policy
from pitstop.core.runs import BATCH_DAG, RunRef, RunState
from pitstop.core.windows import Window


def window_of(ctx: ClusterContext, policy: Policy | None = None) -> Window:
    """Fixed by when the run was due, so that a late or cleared task cannot slip into a later window."""
    run, calendar = ctx.run, (policy or ctx.policy).calendar
    if run.override_window:
        if not run.reason.strip():
            raise InputError("Overriding the window needs a reason, which goes on record. Start a new run.")
        return orders.window_from(run.due_at, ctx.policy)
    if run.scheduled:
        window = calendar.window_near(run.due_at + ctx.settings.planning_lead)
    else:
        window = calendar.window_at(run.due_at)
    if window is None:
        raise StandDown("No window opens for this run: its date is blacked out, or the windows have changed")
    return window


def window_open(ctx: ClusterContext) -> Progress:
    window = window_of(ctx, ctx.planning_policy())
    if ctx.now() < window.start:
        return Progress(f"The window opens at {ctx.policy.local(window.start)}", window.start)
    return Progress(f"The window opened at {ctx.policy.local(window.start)}")


def batch_states(ctx: ClusterContext, run_ids: list[str]) -> dict[str, RunState]:
    return {run_id: ctx.run_state(RunRef(dag_id=BATCH_DAG, run_id=run_id)) for run_id in run_ids}


def batches_ended(ctx: ClusterContext, run_ids: list[str]) -> Progress:
    states = batch_states(ctx, run_ids)
    tally = Counter("under way" if state is RunState.ALIVE else str(state) for state in states.values())
    note = "Batches: " + ", ".join(f"{number} {state}" for state, number in sorted(tally.items()))
    if all(state.over for state in states.values()):
        return Progress(note)
    rules = ctx.settings.maintenance
    longest = rules.drain_timeout + rules.restart_timeout + rules.verify_timeout
    return Progress(note, window_of(ctx).end + longest)
