"""The questions of a nightly run: which window is it for, has that opened, have its batches ended?"""

from collections import Counter

from pitstop.checks.site import Progress, Site
from pitstop.core import orders
from pitstop.core.errors import InputError, StandDown
from pitstop.core.policy import Policy
from pitstop.core.runs import BATCH_DAG, RunRef, RunState
from pitstop.core.windows import Window


def window_of(site: Site, policy: Policy | None = None) -> Window:
    """Fixed by when the run was due, so that a late or cleared task cannot slip into a later window."""
    run, calendar = site.run, (policy or site.policy).calendar
    if run.override_window:
        if not run.reason.strip():
            raise InputError("Overriding the window needs a reason, which goes on record. Start a new run.")
        return orders.window_from(run.due_at, site.policy)
    if run.scheduled:
        window = calendar.window_near(run.due_at + site.settings.planning_lead)
    else:
        window = calendar.window_at(run.due_at)
    if window is None:
        raise StandDown("No window opens for this run: its date is blacked out, or the windows have changed")
    return window


def window_open(site: Site) -> Progress:
    window = window_of(site, site.planning_policy())
    if site.now() < window.start:
        return Progress(f"The window opens at {site.policy.local(window.start)}", window.start)
    return Progress(f"The window opened at {site.policy.local(window.start)}")


def batch_states(site: Site, run_ids: list[str]) -> dict[str, RunState]:
    return {run_id: site.run_state(RunRef(dag_id=BATCH_DAG, run_id=run_id)) for run_id in run_ids}


def batches_ended(site: Site, run_ids: list[str]) -> Progress:
    states = batch_states(site, run_ids)
    tally = Counter("under way" if state is RunState.ALIVE else str(state) for state in states.values())
    note = "Batches: " + ", ".join(f"{number} {state}" for state, number in sorted(tally.items()))
    if all(state.over for state in states.values()):
        return Progress(note)
    rules = site.settings.maintenance
    longest = rules.drain_timeout + rules.restart_timeout + rules.verify_timeout
    return Progress(note, window_of(site).end + longest)
