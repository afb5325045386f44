"""The base of everything that is stored in the cluster."""

from typing import Any, Self

from pydantic import BaseModel


class StoredModel(BaseModel, frozen=True, extra="allow", validate_by_name=True, serialize_by_alias=True):
    """A key that a newer Pitstop added is kept and written back. A new meaning needs a new `version`.

    A stored key never changes, so a field that has been renamed has its key as an alias.
    """

    def replace(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)


class Call(StoredModel, frozen=True):
    """The receipt for a call to Compute Engine, or for a slice's labels, written before it is made."""

    request_id: str
    operation: str | None = None
