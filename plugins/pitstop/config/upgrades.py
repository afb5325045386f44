"""The keys of a cluster file that concern upgrades."""

from datetime import timedelta
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from pitstop.config.fields import Duration, GkeVersion, OneOrMore, PositiveDuration, ShortName
from pitstop.config.section import Dates, Labels, Section, selector
from pitstop.core.clusters import Scope
from pitstop.core.exclusion_limits import LONGEST_TOTAL_FREEZE
from pitstop.core.freezes import Freeze, Hold
from pitstop.core.gke import Version
from pitstop.core.upgrade_gates import KNOWN_BAD, BadVersions


class FreezeSettings(Dates):
    name: ShortName | None = None
    scope: Scope = Scope.NO_UPGRADES

    @model_validator(mode="after")
    def _within_gkes_limit(self) -> Self:
        if self.scope is Scope.NO_UPGRADES and self.last - self.first >= LONGEST_TOTAL_FREEZE:
            raise ValueError(
                "GKE lets a NO_UPGRADES freeze last 90 days; shorten it, or choose a narrower scope"
            )
        return self

    @property
    def key(self) -> str:
        return self.name or str(self.first)

    @property
    def freeze(self) -> Freeze:
        return Freeze(scope=self.scope, first=self.first, last=self.last)


class HoldSettings(Section):
    labels: Annotated[Labels, Field(min_length=1)]
    scope: Scope | None = None


class BadVersionSettings(Section):
    first: GkeVersion = Field(alias="from")
    fixed: GkeVersion | None = None  # without it, only that one version
    machine_types: Annotated[tuple[str, ...], OneOrMore] = ()

    @model_validator(mode="before")
    @classmethod
    def _one_version(cls, data: object) -> object:
        return {"from": data} if isinstance(data, str) else data

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if self.rule.fixed <= self.rule.first:
            raise ValueError("`fixed` should be a later version than `from`")
        return self

    @property
    def rule(self) -> BadVersions:
        first = Version.of(self.first)
        fixed = Version.of(self.fixed) if self.fixed else first._replace(build=first.build + 1)
        return BadVersions(first, fixed, self.machine_types, "the cluster file says so")


class Upgrades(Section):
    standing: Literal["NO_MINOR_OR_NODE_UPGRADES", "NO_MINOR_UPGRADES", "none"] = "NO_MINOR_OR_NODE_UPGRADES"
    freezes: Annotated[tuple[FreezeSettings, ...], OneOrMore, Field(max_length=100)] = ()
    holds: Annotated[tuple[HoldSettings, ...], Field(max_length=100)] = ()
    hold_scope: Scope = Scope.NO_MINOR_OR_NODE_UPGRADES
    lookahead: Annotated[Duration, Field(ge=timedelta(days=2), le=timedelta(days=60))] = timedelta(days=14)
    gate_interval: Annotated[Duration, Field(ge=timedelta(seconds=10), le=timedelta(days=1))] = timedelta(
        hours=1
    )
    support_warning: Duration = timedelta(days=60)
    propose: bool = False
    bad_versions: Annotated[tuple[BadVersionSettings, ...], OneOrMore] = ()
    good_versions: Annotated[tuple[GkeVersion, ...], OneOrMore] = ()
    canary_pool: ShortName | None = None
    soak: Duration = timedelta(hours=12)
    control_plane_duration: PositiveDuration = timedelta(minutes=30)
    node_duration: PositiveDuration = timedelta(minutes=20)
    approval_timeout: PositiveDuration = timedelta(days=3)
    rollout_timeout: PositiveDuration = timedelta(days=14)

    @model_validator(mode="after")
    def _names_differ(self) -> Self:
        names = [each.key for each in self.freezes]
        if repeated := next((name for name in names if names.count(name) > 1), None):
            raise ValueError(f"two freezes are called {repeated}; give each a `name` of its own")
        return self

    @property
    def declared_freezes(self) -> dict[str, Freeze]:
        return {each.key: each.freeze for each in self.freezes}

    @property
    def hold_rules(self) -> list[Hold]:
        named = [Hold(selector(each.labels), each.scope or self.hold_scope) for each in self.holds]
        return [Hold(None, self.hold_scope), *named]

    def bad_for(self, target: Version) -> tuple[BadVersions, ...]:
        if target in map(Version.of, self.good_versions):
            return ()
        return (*KNOWN_BAD, *(each.rule for each in self.bad_versions))
