"""What every step of a batch does with its claim."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime
from typing import NoReturn

from pitstop.checks.site import LostClaim, Site
from pitstop.clients import permit
from pitstop.clients.errors import Conflict, Refused, Unavailable
from pitstop.config.settings import Mode
from pitstop.core.claims import Claim, Ending, Ledger, Phase, Status
from pitstop.core.errors import GaveUp, PitstopError, StandDown
from pitstop.core.kinds import Kind
from pitstop.core.runs import RunRef
from pitstop.reporting import alerts

_MAX_EVENTS = 100  # for one action on a large pool


def amend(site: Site, change: Callable[[Claim], Claim]) -> Claim:
    """Change this run's claim, provided that it still is this run's."""

    changed: list[Claim] = []

    def apply(ledger: Ledger) -> Ledger:
        claim = ledger.held_by(site.run.ref)
        if claim is None:
            raise LostClaim
        changed[:] = [change(claim)]
        return ledger.putting(changed)

    site.ledger.update(apply)
    return changed[0]


def enter(site: Site, phase: Phase, deadline: datetime | None = None, **changes: object) -> Claim:
    """Move on to `phase`. A step that runs again neither moves back nor gains time."""
    now = site.now()
    return amend(site, lambda c: c if c.reached(phase) else c.entering(phase, now, deadline).but(**changes))


def end(site: Site, status: Status, note: str) -> NoReturn:
    """Go no further. The clean-up finds the reason in the claim."""
    ending = amend(site, lambda c: c.but(ending=c.ending or Ending(status=status, note=note))).ending
    assert ending is not None
    raise _signal(ending)


@contextmanager
def holding(site: Site, needs: Phase) -> Iterator[Claim]:
    """This run's claim, for a step that must not run before `needs`, as when a task was marked by hand."""
    claim = site.claim()
    if claim.ending:
        raise _signal(claim.ending)
    if not claim.reached(needs):
        end(site, Status.FAILED, f"a step was passed over: the claim is {claim.phase}, not {needs}")
    try:
        with permit.required(site.claim):  # a task that stalls may lose its claim before any write
            yield claim
    except PitstopError as error:
        if not isinstance(error, GaveUp):
            with suppress(PitstopError, Unavailable):
                end(site, Status.FAILED, str(error))
        raise


def why_too_late(site: Site, claim: Claim) -> str | None:
    """Why no further disruption may begin."""
    if site.mode(claim.kind) is Mode.DRY_RUN:
        return site.why_stopped()
    if claim.kind not in {Kind.MAINTENANCE, Kind.UPGRADE}:
        return None
    if site.now() >= claim.trigger_by:
        return f"the window closed at {site.policy.local(claim.trigger_by)}"
    if not claim.reached(Phase.DRAINING) and site.now() > claim.deadline:
        return "its tasks ran too late for the maintenance to fit in the window"
    return None


def alert_once(
    site: Site, key: str, node: str | None, reason: str, message: str, run: RunRef | None = None
) -> None:
    """Once for each key; or once an hour, if the history that holds the keys cannot be used."""
    try:
        raised = key in site.history.read().notices
    except (PitstopError, Unavailable):
        site.on_call.remind(key, reason, message, run or site.run.ref)
        return
    if not (raised or site.on_call.was_told(key)):
        alerts.alert(site.kube.api, node, reason, message)
        site.notify(reason, message, run or site.run.ref)
        try:
            site.history.update(lambda history: history.noting(key))
        except (Refused, Unavailable, Conflict):
            site.on_call.note_told(key)


def announce_action(
    site: Site, nodes: Sequence[str | None], reason: str, what: str, *, once: bool = False
) -> None:
    """An Event on each node, or with None on Pitstop's namespace."""
    for node in nodes[:_MAX_EVENTS]:
        site.actions.append((node, what))
        alerts.event(site.kube.api, node, reason, f"{what}. Run: {site.run.ref}", once=once)


def _signal(ending: Ending) -> Exception:
    return GaveUp(f"Gave up: {ending.note}") if ending.status.bad else StandDown(f"Stood down: {ending.note}")
