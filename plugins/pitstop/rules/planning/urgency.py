"""Which groups can wait for a later window, and which cannot."""

from bisect import bisect_left
from collections.abc import Collection, Iterator
from datetime import datetime, timedelta
from enum import IntEnum, auto
from itertools import accumulate, takewhile
from typing import NamedTuple

from pitstop.model.reasons import Code
from pitstop.model.text import show_duration
from pitstop.model.windows import Window
from pitstop.rules.planning.groups import Group
from pitstop.rules.policy import Policy

_ROUNDING = 1e-9


class Why(IntEnum):
    """Most pressing first."""

    LAST_WINDOW = auto()
    CROWDED = auto()  # the later windows cannot hold all that is due
    HORIZON = auto()
    ENDS_FIRST = auto()
    HAS_TIME = auto()
    POSTPONED = auto()


class Urgency(NamedTuple):
    group: Group
    deadline: datetime  # pulled ahead of a blackout
    why: Why

    @property
    def due(self) -> bool:
        """Whether it is worth stopping its workloads in this window."""
        return self.why <= Why.HORIZON

    def reason(self, policy: Policy, at: datetime) -> str:
        when = f"deadline {policy.local(self.group.deadline)}" + ", in a blackout" * (
            self.deadline != self.group.deadline
        )
        match self.why:
            case Why.LAST_WINDOW:
                return Code.LAST_WINDOW.because(f"this is the last window before its {when}")
            case Why.CROWDED:
                return Code.CROWDED.because(
                    f"started early, as more nodes are due than the later windows can hold ({when})"
                )
            case Why.HORIZON:
                return Code.HORIZON.because(f"within the horizon of {show_duration(policy.horizon)} ({when})")
            case Why.POSTPONED if wish := self.group.postponement:
                return Code.POSTPONED.because(
                    f"{wish.by} has postponed it until {policy.local(wish.until)} ({when}): {wish.reason}"
                )
            case Why.ENDS_FIRST if self.group.ends:
                return f"its work is expected to end on {policy.local(self.group.ends)}, in time ({when})"
        return f"there is time ({when}, {show_duration(self.deadline - at)} away)"


class _Entry(NamedTuple):
    group: Group
    deadline: datetime
    last: int  # the last window that opens before its last call would begin
    need: float  # the share of one wave that it takes up, allowing for room that it leaves unusable


def waves_in(length: timedelta, policy: Policy) -> int:
    """How many batches fit into `length`, one after another."""
    return max(0, length // policy.expected_duration)


class Backlog:
    """The groups that are waiting, earliest deadline first, against `window` and all that follow it."""

    def __init__(self, groups: list[Group], policy: Policy, window: Window, room: int) -> None:
        """`room` is how many nodes may be taken at once."""
        self._policy = policy
        calendar = policy.calendar
        dated = sorted(
            ((calendar.ahead_of_blackout(group.deadline), group) for group in groups),
            key=lambda pair: (pair[0], pair[1].deadline, pair[1].nodes),
        )
        until = dated[-1][0] if dated else window.start
        later = [w for w in takewhile(lambda w: w.start < until, calendar.windows(window.end)) if w != window]
        starts = [each.start for each in later]
        self.windows = [window, *later]
        self._waves = [0, *accumulate(waves_in(each.end - each.start, policy) for each in later)]
        self._entries = [
            _Entry(
                group,
                deadline,
                bisect_left(starts, deadline - policy.last_call_lead),
                1 / max(1, room // len(group.nodes)),
            )
            for deadline, group in dated
        ]

    def rank(self, night: int, at: datetime, *, takeable: bool = False) -> Iterator[Urgency]:
        """Judge each group in the window of that number. `takeable` leaves out busy ones with time."""
        waves = [total - self._waves[night] for total in self._waves]
        # How much of the first groups' demand must be met now, for the later windows to hold the rest.
        demand = [0.0, *accumulate(each.need for each in self._entries)]
        excess = max(
            (
                after - waves[each.last]
                for each, after in zip(self._entries, demand[1:], strict=True)
                if waves[each.last] > 0
            ),
            default=0,
        )
        near = at + self._policy.horizon
        for (group, deadline, last, _), before in zip(self._entries, demand, strict=False):
            if last <= night:
                why = Why.LAST_WINDOW
            elif before < excess - _ROUNDING:
                why = Why.CROWDED
            elif group.postponement and at < group.postponement.until:
                why = Why.POSTPONED
            elif deadline > near:
                why = Why.HAS_TIME
            elif group.ends and at < group.ends <= self.windows[last].start + self._policy.finish_wait:
                why = Why.ENDS_FIRST
            else:
                why = Why.HORIZON
            if group.ends and group.ends <= at:  # only a forecast gets here
                group = group.ended()
            if not takeable or why <= Why.HORIZON or not (group.workloads or why is Why.POSTPONED):
                yield Urgency(group, deadline, why)

    def remove(self, first_nodes: Collection[str]) -> None:
        """Take out the groups that begin with one of these nodes."""
        self._entries = [each for each in self._entries if each.group.nodes[0] not in first_nodes]
