"""The keys of a cluster file that say how busy the cluster may be for a drain that can wait."""

from datetime import timedelta
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from pitstop.config.fields import HttpUrl, PositiveDuration, Threshold
from pitstop.config.section import Section


class Activity(Section):
    threshold: Threshold = 90
    """A drain that can wait does so until activity is below this. Or `none`."""
    source: Literal["requests", "prometheus", "managed_prometheus"] = "requests"
    """Where activity comes from: the pods' `requests`, a `prometheus`, or `managed_prometheus` for Google's,
    in the cluster's project."""
    url: HttpUrl | None = None
    """The address of a plain Prometheus."""
    metric: Annotated[str, Field(min_length=1)] = "DCGM_FI_DEV_GPU_UTIL"
    """A selector for utilisation in percent. Add `{cluster="NAME"}` if the Prometheus has several."""
    query: str | None = None
    """PromQL that gives one number, in percent. By default, the `avg` of `metric`."""
    max_age: PositiveDuration = timedelta(minutes=5)
    """If the metric's newest sample is older, the cluster does not count as quiet."""

    @model_validator(mode="after")
    def _suits_its_source(self) -> Self:
        if (self.source == "prometheus") != (self.url is not None):
            raise ValueError("`url` and `source: prometheus` go together")
        if self.source == "requests" and self.model_fields_set & {"metric", "query", "max_age"}:
            raise ValueError("`metric`, `query` and `max_age` need a Prometheus as the `source`")
        return self

    @property
    def promql(self) -> str:
        return self.query or f"avg({self.metric})"
