"""The base of everything that is stored in the cluster."""

from typing import Any, Self

from pydantic import BaseModel


class StoredModel(BaseModel, frozen=True, extra="allow"):
    """A key that a newer Pitstop added is kept and written back. A new meaning needs a new `version`."""

    def replace(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)


class Call(StoredModel, frozen=True):
    """The receipt for a call to Compute Engine, or for a slice's labels, written before it is made."""

    request_id: str
    operation: str | None = None
