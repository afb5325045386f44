"""What Pitstop keeps in Airflow's Variables, since it must be there when a cluster is out of reach."""

from datetime import datetime
from typing import Any, ClassVar

from pydantic import BaseModel


class VariableValue(BaseModel, extra="allow"):
    """The JSON value of one Variable."""

    KIND: ClassVar[str]  # in its key


class Heartbeat(VariableValue):
    KIND = "heartbeat"
    looked_at: datetime
    scanned_at: datetime | None = None  # the last look at which the patrol could see everything


class LastValid(VariableValue):
    """A cluster file as it last was when valid, under the file's name."""

    KIND = "lastvalid"
    file: dict[str, Any]


class SentReminders(VariableValue):
    KIND = "told"
    at: dict[str, datetime] = {}  # when each recent reminder was sent


class Unsent(VariableValue):
    """An alert, for the channels that take it and are not among `others`."""

    KIND = "unsent"
    at: datetime
    alert: dict[str, str]
    others: tuple[str, ...] = ()  # the addresses of those that have it, or have a Variable of their own
