"""The base of every part of a cluster file, and what several parts share."""

from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator
from pydantic_core import PydanticCustomError

from pitstop.config import fields
from pitstop.model.selectors import Requirement, Selector
from pitstop.model.windows import DAY, WeeklyWindow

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


class WindowSettings(Section):
    days: Annotated[tuple[fields.Day, ...], fields.OneOrMore, Field(min_length=1)]
    start: fields.Clock
    end: fields.Clock

    @model_validator(mode="after")
    def _has_length(self) -> Self:
        if self.start == DAY:
            raise ValueError('a window cannot start at "24:00"; start it at "00:00" on the next day')
        if self.start == self.end:
            raise ValueError('start and end are the same; for a whole day use "00:00" to "24:00"')
        return self

    @property
    def weekly(self) -> WeeklyWindow:
        end = self.end if self.end > self.start else self.end + DAY
        return WeeklyWindow(frozenset(self.days), self.start, end)

    def __str__(self) -> str:
        start, end = (
            "{:02}:{:02}".format(*divmod(int(at.total_seconds()) // 60, 60)) for at in (self.start, self.end)
        )
        return f"{', '.join(fields.DAYS[day][:3] for day in sorted(set(self.days)))} from {start} to {end}"


Windows = Annotated[tuple[WindowSettings, ...], Field(min_length=1, max_length=50)]
