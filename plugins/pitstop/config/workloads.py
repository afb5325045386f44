"""The keys of a cluster file that concern workloads, and how busy they keep the cluster."""

import re
from datetime import timedelta
from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from pitstop.config.fields import Duration, HttpUrl, PositiveDuration, Threshold
from pitstop.config.section import Section
from pitstop.core.workload_kinds import KNOWN, Kinds, Stop, Switch


class Workloads(Section):
    kinds: Annotated[dict[str, str], Field(max_length=50)] = {}
    reserve: bool = True
    checkpoint_wait: Duration = timedelta(minutes=30)
    finish_wait: Duration = timedelta(hours=2)
    resume_timeout: PositiveDuration = timedelta(minutes=15)
    restart_cost: Duration = timedelta(minutes=45)

    @field_validator("kinds")
    @classmethod
    def _are_well_formed(cls, kinds: dict[str, str]) -> dict[str, str]:
        for kind, way in kinds.items():
            if not re.fullmatch(r"[A-Z][A-Za-z0-9]*(\.[a-z0-9-]+){2,}", kind, re.ASCII):
                raise ValueError(f"{kind!r} should be a kind and its API group, as in MPIJob.kubeflow.org")
            if kind in KNOWN:
                raise ValueError(f"Pitstop knows {kind} already")
            if not re.fullmatch(r"evict|spec(\.[A-Za-z0-9]+){1,5}", way, re.ASCII):
                raise ValueError(
                    f"{kind}: {way!r} should be evict, or the field that suspends it, as in spec.suspend"
                )
        return kinds

    @property
    def all_kinds(self) -> Kinds:
        declared = {
            kind: Stop.EVICT if way == "evict" else Switch(tuple(way.split(".")))
            for kind, way in self.kinds.items()
        }
        return {**KNOWN, **declared}


class Activity(Section):
    threshold: Threshold = 90
    source: Literal["requests", "prometheus", "managed_prometheus"] = "requests"
    url: HttpUrl | None = None
    metric: Annotated[str, Field(min_length=1)] = "DCGM_FI_DEV_GPU_UTIL"
    query: str | None = None
    max_age: PositiveDuration = timedelta(minutes=5)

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
