"""Which groups can wait for a later window, and which cannot."""

from bisect import bisect_left
from dataclasses import dataclass
from datetime import datetime, timedelta
from fractions import Fraction
from itertools import accumulate, takewhile

from pitstop.core.groups import Group
from pitstop.core.policy import Policy
from pitstop.core.text import show_duration
from pitstop.core.windows import Window


@dataclass(frozen=True)
class Urgency:
    group: Group
    deadline: datetime  # pulled ahead of a blackout
    reason: str
    due: bool  # worth stopping its workloads in this window
    last_window: bool = False  # its deadline forbids waiting, even for room in the window


def rounds_in(length: timedelta, policy: Policy) -> int:
    """How many batches fit into `length`, one after another."""
    return max(0, length // policy.expected_duration)


def rank(groups: list[Group], policy: Policy, window: Window, at: datetime, room: int) -> list[Urgency]:
    """Judge each group, earliest deadline first. `room` is how many nodes may be taken at once."""
    calendar = policy.calendar
    deadlines = sorted(
        ((calendar.ahead_of_blackout(group.deadline), group) for group in groups),
        key=lambda pair: (pair[0], pair[1].deadline, pair[1].nodes),
    )
    if not deadlines:
        return []
    until = deadlines[-1][0]
    later = [w for w in takewhile(lambda w: w.start < until, calendar.windows(window.end)) if w != window]
    starts = [each.start for each in later]
    rounds = [0, *accumulate(rounds_in(each.end - each.start, policy) for each in later)]
    # How many later windows open before each group's last call would begin.
    left = [bisect_left(starts, deadline - policy.last_call_lead) for deadline, _ in deadlines]

    # Find how many of the first groups must go now for the later windows to hold all the others.
    demand = [Fraction(), *accumulate(_rounds_needed(group, room) for _, group in deadlines)]
    excess = max(
        (demand[i + 1] - rounds[windows] for i, windows in enumerate(left) if rounds[windows]), default=0
    )

    ranked = []
    for index, (deadline, group) in enumerate(deadlines):
        when = f"deadline {policy.local(group.deadline)}"
        if deadline != group.deadline:
            when += ", in a blackout"
        away = deadline - at
        due, last = True, left[index] == 0
        if last:
            reason = f"this is the last window before its {when}"
        elif away <= policy.horizon:
            reason = f"within the horizon of {show_duration(policy.horizon)} ({when})"
        elif demand[index] < excess:
            reason = f"started early, as more nodes are due than the later windows can hold ({when})"
        else:
            due, reason = False, f"there is time ({when}, {show_duration(away)} away)"
        ranked.append(Urgency(group, deadline, reason, due, last))
    return ranked


def _rounds_needed(group: Group, room: int) -> Fraction:
    """The share of one round that a group takes up, allowing for room that it leaves unusable."""
    return Fraction(1, max(1, room // len(group.nodes)))
