"""The base of everything that is stored in the cluster."""

from typing import Any, Self

from pydantic import BaseModel


class Record(BaseModel, frozen=True, extra="forbid"):
    """An unknown key is an error, as writing the record back would lose it."""

    def but(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)


class Call(Record, frozen=True):
    """The receipt for a call to Compute Engine, written before it is made."""

    request_id: str
    operation: str | None = None
