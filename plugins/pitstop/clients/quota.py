"""Pitstop's share of the rate limits that it has in common with everything else in a project."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from pitstop.clients.errors import RateLimited
from pitstop.clients.scratch import Scratch

_part: ContextVar[float] = ContextVar("part", default=2 / 3)  # of the share, that this caller may fill


@contextmanager
def whole_share() -> Iterator[None]:
    """For the patrol, which no number of waiting runs may crowd out."""
    token = _part.set(1)
    try:
        yield
    finally:
        _part.reset(token)


@dataclass(frozen=True)
class Share:
    scratch: Scratch
    project: str
    per_minute: Mapping[str, int]  # by service

    def spend(self, service: str) -> None:
        limit = self.per_minute.get(service)
        if limit and not self.scratch.count_call(f"{service} {self.project}", limit * _part.get()):
            raise RateLimited(
                f"Pitstop has used its share of {limit} calls a minute (polling.{service}_calls)"
            )
