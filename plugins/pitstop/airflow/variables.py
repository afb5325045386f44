"""What Pitstop keeps in Airflow's Variables, since it must be there when a cluster is out of reach.

None of it decides what is done to a cluster, so a failure to read or write it is only logged.
"""

import logging
from collections.abc import Callable
from datetime import datetime
from typing import Any, TypeVar

from airflow.sdk import Variable
from pydantic import BaseModel

log = logging.getLogger(__name__)

T = TypeVar("T")


class Stored(BaseModel, extra="allow"):
    """The JSON value of one Variable."""


class Heartbeat(Stored):
    looked_at: datetime
    scanned_at: datetime | None = None  # the last look at which the patrol could see everything
    file: dict[str, Any] | None = None  # the last valid cluster file, for its alert channels


class Told(Stored):
    at: dict[str, datetime] = {}  # when each recent reminder was sent


class Unsent(Stored):
    at: datetime
    alert: dict[str, str]


S = TypeVar("S", bound=Stored)


def read(model: type[S], name: str) -> S | None:
    def get() -> S | None:
        text = Variable.get(_key(model, name), default=None)
        return model.model_validate_json(text) if text else None

    return _tried(get)


def write(name: str, value: Stored) -> None:
    _tried(lambda: Variable.set(_key(type(value), name), value.model_dump_json(), "Kept by Pitstop"))


def delete(model: type[Stored], name: str) -> None:
    _tried(lambda: Variable.delete(_key(model, name)))


def names(model: type[Stored], prefix: str = "") -> list[str]:
    keys = _tried(lambda: sorted(Variable.keys(_key(model, prefix)))) or []
    return [key.removeprefix(_key(model, "")) for key in keys if key.startswith(_key(model, prefix))]


def _key(model: type[Stored], name: str) -> str:
    return f"pitstop.{model.__name__.lower()}.{name}"


def _tried(call: Callable[[], T]) -> T | None:
    try:
        return call()
    except Exception as error:
        log.warning("Airflow's Variables could not be used: %s", error)
        return None
