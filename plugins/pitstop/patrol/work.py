"""Whether the patrol has anything to do, and so needs a worker."""

from pitstop.clients.errors import Unavailable
from pitstop.model.errors import PitstopError
from pitstop.patrol.alerts import BROKEN_FILE, FAILED
from pitstop.patrol.scan import PatrolScan
from pitstop.runtime.context import ClusterContext, Progress


def has_work(ctx: ClusterContext) -> Progress:
    polling = ctx.settings.polling
    ends = ctx.run.due_at + max(polling.patrol_round, polling.patrol_interval)
    # A continuous schedule starts the next run at once, so this rest is all that keeps a failing patrol
    # from spinning. It comes before anything that could fail.
    if ctx.run.scheduled and ctx.now() < ctx.run.due_at + polling.patrol_interval:
        return Progress("Resting between runs", ends)
    if ctx.live_config is None and not ctx.on_call.was_told(BROKEN_FILE):
        return Progress("The cluster file is unusable")
    if ctx.live_config and ctx.live_config.sha256 != ctx.pinned_config.sha256:
        return Progress("The cluster file has changed")
    try:
        found = PatrolScan(ctx)
        work, failures = found.work(), found.failures
        blind = not (failures or ctx.settings.read_only) and found.faults.search_failed
    except (PitstopError, Unavailable) as error:
        # The tasks that follow fail too, and that raises the alert.
        work = [f"that it cannot look: {error}"] * (not ctx.on_call.was_told(FAILED))
        failures, blind = {"look": str(error)}, True
    ctx.on_call.looked(saw_all=not (failures or blind) and ctx.live_config is not None)
    if work:
        return Progress(f"Found {', '.join(work)}")
    note = f"It cannot {'; or '.join(failures)}" if failures else "All quiet"
    if ctx.now() >= ends or not ctx.run.scheduled:
        return Progress(note)
    return Progress(f"{note} so far", ends)
