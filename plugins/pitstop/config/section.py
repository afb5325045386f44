"""The base of every part of a cluster file, and what several parts share."""

from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator
from pydantic_core import PydanticCustomError

from pitstop.config import fields
from pitstop.model.selectors import Requirement, Selector

MAX_DAYS = 366
Labels = dict[str, Annotated[tuple[str, ...], fields.OneOrMore, Field(min_length=1)]]


class Section(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", str_strip_whitespace=True, use_attribute_docstrings=True
    )

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, data: Any) -> Any:
        if isinstance(data, dict):
            known = [field.alias or name for name, field in cls.model_fields.items()]
            for key in data:
                if key not in known:
                    hint = fields.suggestion(key, known) or f"; the keys here are {', '.join(known)}"
                    raise PydanticCustomError("unknown_key", "unknown key{hint}", {"key": key, "hint": hint})
        return data


class Dates(Section):
    first: fields.Date = Field(alias="from")
    last: fields.Date = Field(alias="to")

    @model_validator(mode="before")
    @classmethod
    def _one_day(cls, data: Any) -> Any:
        return {"from": data, "to": data} if isinstance(data, str) else data

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if not 0 <= (self.last - self.first).days < MAX_DAYS:
            raise ValueError(f"`to` should be on or after `from`, and within {MAX_DAYS} days of it")
        return self


def selector(labels: Labels) -> Selector:
    return Selector(tuple(Requirement(key, "In", values) for key, values in labels.items()))
