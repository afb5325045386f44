"""Pitstop's share of the rate limits that it has in common with everything else in a project."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from pitstop.clients.errors import RateLimited
from pitstop.clients.scratch import Scratch

_caller: ContextVar[str] = ContextVar("caller", default="runs")
_MOST = 2 / 3  # of the share, for the runs and for the patrols, so that neither can crowd the other out


@contextmanager
def as_patrol() -> Iterator[None]:
    token = _caller.set("patrols")
    try:
        yield
    finally:
        _caller.reset(token)


@dataclass(frozen=True)
class Share:
    scratch: Scratch
    project: str
    per_minute: Mapping[str, int]  # by service

    def spend(self, service: str) -> None:
        limit = self.per_minute.get(service)
        key = f"{service} {self.project}"
        if limit and not self.scratch.count_call({key: limit, f"{key} {_caller.get()}": limit * _MOST}):
            raise RateLimited(
                f"Pitstop has used its share of {limit} calls a minute (polling.{service}_calls)"
            )
