"""The base of everything that is stored in the cluster."""

from typing import Any, Self

from pydantic import BaseModel, Field


class StoredModel(BaseModel, frozen=True, extra="allow"):
    """A key that a newer Pitstop added is kept and written back. A new meaning needs a new `version`."""

    def replace(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)


def unless_empty(default: Any) -> Any:
    """For a field that release 0.1.0 lacks. That refuses unknown keys, so it is stored only when in use."""
    return Field(default, exclude_if=lambda value: value == default)


class Call(StoredModel, frozen=True):
    """The receipt for a call to Compute Engine, or for a slice's labels, written before it is made."""

    request_id: str
    operation: str | None = None
