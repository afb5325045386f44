"""Which window a run is for, and whether it has opened."""

from pitstop.model.errors import InputError, StandDown
from pitstop.model.reasons import Code
from pitstop.model.windows import Window
from pitstop.rules.batch import new_claim
from pitstop.rules.policy import Policy
from pitstop.runtime.context import ClusterContext, Progress


def window_of(ctx: ClusterContext, policy: Policy | None = None) -> Window:
    """Fixed by when the run was due, so that a late or cleared task cannot slip into a later window."""
    run, calendar = ctx.run, (policy or ctx.policy).calendar
    if run.override_window:
        if not run.reason.strip():
            raise InputError("Overriding the window needs a reason, which goes on record. Start a new run.")
        return new_claim.window_from(run.due_at, ctx.policy)
    if run.scheduled:
        window = calendar.window_near(run.due_at + ctx.settings.planning_lead)
    else:
        window = calendar.window_at(run.due_at)
    if window is None:
        raise StandDown(
            Code.WINDOW_CLOSED.because(
                "No window opens for this run: its date is blacked out, or the windows have changed"
            )
        )
    return window


def window_open(ctx: ClusterContext) -> Progress:
    """Waits until this run's maintenance window opens."""
    window = window_of(ctx, ctx.planning_policy())
    if ctx.now() < window.start:
        return Progress(
            Code.WINDOW_NOT_OPEN.because(f"The window opens at {ctx.policy.local(window.start)}"),
            window.start,
        )
    return Progress(f"The window opened at {ctx.policy.local(window.start)}")
