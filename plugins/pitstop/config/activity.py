"""The keys of a cluster file that say how busy the cluster may be for a drain that can wait."""

import re
from collections.abc import Mapping
from datetime import timedelta
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from pitstop.config.fields import HttpUrl, PositiveDuration, Threshold
from pitstop.config.section import Section

# A metric's name, its matchers in braces, or both. A brace within a quoted value does not end them.
_QUOTED = r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|`[^`]*`"""
_SELECTOR = re.compile(rf"""\s*(?P<name>[\w:]*)\s*(?:\{{(?P<matchers>(?:[^{{}}"'`]|{_QUOTED})*)\}}\s*)?""")


class Activity(Section):
    threshold: Threshold = 90
    """A drain that can wait does so until activity is below this. Or `none`."""
    source: Literal["requests", "prometheus", "managed_prometheus"] = "requests"
    """Where activity comes from: the pods' `requests`, a `prometheus`, or `managed_prometheus` for Google's,
    in the cluster's project."""
    url: HttpUrl | None = None
    """The address of a plain Prometheus."""
    metric: Annotated[str, Field(min_length=1)] = "DCGM_FI_DEV_GPU_UTIL"
    """A selector for utilisation in percent. `managed_prometheus` narrows it to this cluster. For a plain
    Prometheus that has several, add `{cluster="NAME"}`."""
    query: str | None = None
    """PromQL that gives one number, in percent, and is sent as it is. By default, the `avg` of `metric`."""
    max_age: PositiveDuration = timedelta(minutes=5)
    """If the metric's newest sample is older, the cluster does not count as quiet."""

    @model_validator(mode="after")
    def _suits_its_source(self) -> Self:
        if (self.source == "prometheus") != (self.url is not None):
            raise ValueError("`url` and `source: prometheus` go together")
        if self.source == "requests" and self.model_fields_set & {"metric", "query", "max_age"}:
            raise ValueError("`metric`, `query` and `max_age` need a Prometheus as the `source`")
        if self.source == "managed_prometheus" and not _SELECTOR.fullmatch(self.metric):
            raise ValueError('`metric` should be a selector, such as NAME{gpu="0"}; put the rest in `query`')
        return self

    def selector(self, cluster: Mapping[str, str]) -> str:
        """Google's service answers for a whole metrics scope, so there it gains the cluster's labels."""
        found = _SELECTOR.fullmatch(self.metric)
        if self.source != "managed_prometheus" or found is None:
            return self.metric
        ours = [f'{label}="{value}"' for label, value in cluster.items()]
        matchers = ",".join(filter(None, [*ours, (found["matchers"] or "").strip()]))
        return f"{found['name']}{{{matchers}}}"
