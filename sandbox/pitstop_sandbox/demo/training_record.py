"""What a training run logged, and what each event cost it."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple, Self

from pitstop_sandbox.cluster.kube import Json


class Point(NamedTuple):
    seconds: float  # since the first step
    step: int


class Cost(NamedTuple):
    steps: int  # that were trained again
    seconds: float  # until it had got further than before


@dataclass(frozen=True)
class Record:
    points: list[Point]
    stops: dict[str, Point]  # by event, the last step before it took effect
    costs: dict[str, Cost]  # of the events that it has got over
    weights: str | None

    @classmethod
    def of(cls, lines: Iterable[Json], events: dict[str, float]) -> Self:
        logged = list(lines)
        steps = [each for each in logged if "step" in each]
        began = steps[0]["at"] if steps else 0
        points = [Point(each["at"] - began, each["step"]) for each in steps]
        restarts = [
            (last, point)
            for (last, point), each in zip(pairwise(points), steps[1:], strict=True)
            if each["first"]
        ]
        stops, costs = {}, {}
        for event, at in events.items():
            for last, first in [each for each in restarts if each[1].seconds > at - began][:1]:
                stops[event] = last
                if further := next((each for each in points if each.step > last.step), None):
                    costs[event] = Cost(last.step + 1 - first.step, further.seconds - last.seconds)
        return cls(
            points, stops, costs, next((each["weights"] for each in logged if "weights" in each), None)
        )

    @property
    def step(self) -> int:
        return self.points[-1].step if self.points else 0

    def step_at(self, seconds: float) -> int:
        return next((each.step for each in reversed(self.points) if each.seconds <= seconds), 0)
