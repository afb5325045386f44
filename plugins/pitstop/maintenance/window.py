"""Which window a run is for, and whether it has opened."""

from pitstop.model.errors import InputError, StandDown
from pitstop.model.reasons import Code
from pitstop.model.windows import Window
from pitstop.rules.batch import new_claim
from pitstop.rules.policy import Policy
from pitstop.runtime.context import ClusterContext, Progress
from pitstop.state.operation_types import Mode


def window_of(ctx: ClusterContext, policy: Policy | None = None) -> Window:
    """Fixed by when the run was due, so that a late or cleared task cannot slip into a later window."""
    run, policy = ctx.run, policy or ctx.policy
    if run.override_window:
        if not run.reason.strip():
            raise InputError("Overriding the window needs a reason, which goes on record. Start a new run.")
        return new_claim.window_from(run.due_at, ctx.policy)
    window = _scheduled_for(ctx, policy)[1] if run.scheduled else policy.window_at(run.due_at)
    if window is None:
        raise StandDown(
            Code.WINDOW_CLOSED.because(
                "No window opens for this run: its date is blacked out, or the windows have changed"
            )
        )
    return window


def mode_of(ctx: ClusterContext) -> Mode | None:
    """Where some pools ask and others do not, a window has a scheduled run for each mode.

    None means any pool.
    """
    split = ctx.run.scheduled and len(ctx.settings.planning_leads) > 1
    return _scheduled_for(ctx, ctx.policy)[0] if split else None


def _scheduled_for(ctx: ClusterContext, policy: Policy) -> tuple[Mode | None, Window | None]:
    found = []
    for mode, lead in ctx.settings.planning_leads.items():
        if window := policy.all_windows.window_near(ctx.run.due_at + lead):
            found.append(
                (abs(window.start - ctx.run.due_at - lead), mode, policy.spanning(window, window.start))
            )
    return min(found)[1:] if found else (None, None)


def window_open(ctx: ClusterContext) -> Progress:
    """Waits until this run's maintenance window opens."""
    window = window_of(ctx, ctx.planning_policy())
    if ctx.now() < window.start:
        return Progress(
            Code.WINDOW_NOT_OPEN.because(f"The window opens at {ctx.policy.local(window.start)}"),
            window.start,
        )
    return Progress(f"The window opened at {ctx.policy.local(window.start)}")
