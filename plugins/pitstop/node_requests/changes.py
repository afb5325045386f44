"""What a hold, a postponement or a release would write on a node, or why it is refused."""

from collections.abc import Callable
from datetime import datetime, timedelta
from itertools import takewhile
from typing import NamedTuple

from pitstop.model.annotations import DO_NOT_DISTURB, NodeHold, NodeRequest, Postponement
from pitstop.model.nodes import Node
from pitstop.model.reasons import Code, Reason
from pitstop.model.text import show_duration
from pitstop.rules.drain.stopping import why_held
from pitstop.rules.planning import eligibility
from pitstop.rules.policy import Policy

USUAL_HOLD, LONGEST_HOLD = timedelta(days=1), timedelta(days=30)


class Asked(NamedTuple):
    node: Node
    by: str
    reason: str
    at: datetime
    until: datetime | None

    def request(self, kind: type[NodeRequest], until: datetime) -> dict[str, str | None]:
        return kind(by=self.by, reason=self.reason, at=self.at, until=until).annotation()


class Change(NamedTuple):
    intent: str  # as it reads after "would"
    annotations: dict[str, str | None]


def hold(asked: Asked, policy: Policy) -> Change | Reason:
    node, until = asked.node, asked.until or asked.at + USUAL_HOLD
    if until - asked.at > LONGEST_HOLD:
        return Code.INVALID_REQUEST.because(f"a hold lasts at most {show_duration(LONGEST_HOLD)}")
    if node.hold and node.hold.by != asked.by and asked.at < node.hold.until:
        return Code.ON_HOLD.because(f"{why_held(node, asked.at)}. Release that first")
    intent = f"hold {node.name} until {policy.local(until)}."
    intent += " Pitstop then leaves it and its jobs alone, but for a fault."
    if node.event and _last_window(node.event.start, node, policy, until) is None:
        intent += (
            f" That leaves no window before its deadline, {policy.local(node.event.start)}, "
            "which a hold cannot move: its work would be stopped in a last call."
        )
    return Change(intent, asked.request(NodeHold, until))


def postpone(asked: Asked, policy: Policy) -> Change | Reason:
    node = asked.node
    if (reason := eligibility.why_not_startable(node, policy, asked.at)) or node.event is None:
        return reason or Reason("")
    deadline, last = policy.local(node.event.start), _last_window(node.event.start, node, policy, asked.at)
    coming = policy.calendar_of(node.pools).window_at(asked.at)
    if last is None or last <= asked.at or (coming and last == coming.start and not policy.idle_any_time):
        return Code.LAST_WINDOW.because(
            f"no later window is left before its deadline, {deadline}, which Pitstop cannot move"
        )
    until = min(asked.until or last, last)
    intent = f"postpone the maintenance of {node.name} until {policy.local(until)}."
    if until == last:
        intent += f" That is the last window before its deadline, {deadline}, and it can go no later."
    return Change(intent, asked.request(Postponement, until))


def release(asked: Asked, policy: Policy) -> Change | Reason:
    node = asked.node
    lifted = [
        f"the {noun} of {request.by}"
        for noun, request in (("hold", node.hold), ("postponement", node.postponement))
        if request
    ]
    own = DO_NOT_DISTURB in node.annotations or DO_NOT_DISTURB in node.labels
    stays = f"{DO_NOT_DISTURB} stays on it, as that is not Pitstop's to remove"
    if not lifted:
        return Code.NOTHING_TO_DO.because(
            "it has no hold, and is not postponed" + (f"; {stays}" if own else "")
        )
    intent = f"lift {' and '.join(lifted)} from {node.name}." + (f" {stays}." if own else "")
    return Change(intent, {NodeHold.KEY: None, Postponement.KEY: None})


CHANGES: dict[str, Callable[[Asked, Policy], Change | Reason]] = {
    "hold": hold,
    "postpone": postpone,
    "release": release,
}


def _last_window(deadline: datetime, node: Node, policy: Policy, since: datetime) -> datetime | None:
    """The start of the last one that the planner could use, of those that have not ended by `since`."""
    latest = policy.calendar.ahead_of_blackout(deadline) - policy.last_call_lead
    windows = takewhile(lambda each: each.start < latest, policy.calendar_of(node.pools).windows(since))
    return max((each.start for each in windows), default=None) if since < latest else None
