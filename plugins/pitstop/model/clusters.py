"""A cluster as the GKE API describes it: versions, node pools, maintenance policy and operations."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from enum import StrEnum
from typing import Any, NamedTuple, Self

from pitstop.model.machine_families import family_of
from pitstop.model.nodes import Pools
from pitstop.model.versions import Version

GPU_DRIVERS = ("default", "latest")
PDB_TIMEOUT = timedelta(hours=1)  # after which GKE's drain of a node evicts in spite of a PodDisruptionBudget


class ClusterName(NamedTuple):
    """With what a command needs to reach this cluster, whatever its user's defaults are."""

    project: str
    location: str
    name: str

    @classmethod
    def parse(cls, resource_name: str) -> Self:
        return cls(*resource_name.split("/")[1::2])

    @property
    def gcloud_flags(self) -> str:
        return f"--location={self.location} --project={self.project}"

    @property
    def kube_context(self) -> str:
        """As `gcloud container clusters get-credentials` names it."""
        return f"gke_{self.project}_{self.location}_{self.name}"


class UpgradeKind(StrEnum):
    CONTROL_PLANE_PATCH = "control-plane patch"
    CONTROL_PLANE_MINOR = "control-plane minor"
    NODE_PATCH = "node patch"
    NODE_MINOR = "node minor"

    @property
    def of_nodes(self) -> bool:
        return self in {UpgradeKind.NODE_PATCH, UpgradeKind.NODE_MINOR}


class Scope(StrEnum):
    NO_UPGRADES = "NO_UPGRADES"
    NO_MINOR_UPGRADES = "NO_MINOR_UPGRADES"
    NO_MINOR_OR_NODE_UPGRADES = "NO_MINOR_OR_NODE_UPGRADES"

    @property
    def blocks(self) -> frozenset[UpgradeKind]:
        minors = {UpgradeKind.CONTROL_PLANE_MINOR, UpgradeKind.NODE_MINOR}
        more = {
            Scope.NO_UPGRADES: set(UpgradeKind),
            Scope.NO_MINOR_OR_NODE_UPGRADES: {UpgradeKind.NODE_PATCH},
        }
        return frozenset(minors | more.get(self, set()))


@dataclass(frozen=True)
class Exclusion:
    scope: Scope | None  # None for one that Pitstop does not know, and so never counts on
    start: datetime
    end: datetime | None  # None: until the end of support

    def blocks(self, kind: UpgradeKind) -> bool:
        return self.scope is not None and kind in self.scope.blocks


@dataclass(frozen=True)
class Recurrence:
    """Any of GKE's three kinds of maintenance window."""

    first: datetime
    length: timedelta
    rule: str  # an RRULE, in UTC


@dataclass(frozen=True)
class Pool:
    name: str
    version: Version
    machine_type: str = ""
    image_type: str = ""
    strategy: str = "SURGE"
    max_surge: int = 0
    max_unavailable: int = 0
    excluded: bool = False  # it has a node-pool exclusion, which lasts until the end of support
    etag: str = ""
    autopilot: bool = False
    auto_repair: bool = False
    accelerators: tuple[Mapping[str, Any], ...] = ()  # as GKE sent them, so that a write loses nothing
    gpu_driver: str | None = None  # `default`, `latest` or a pinned version; None unless GKE installs one
    pdb_timeout: timedelta = PDB_TIMEOUT

    @property
    def short_lived(self) -> bool:
        """As flex-start pools are. An upgrade leaves its nodes running, and only new ones get the change."""
        return self.strategy == "SHORT_LIVED"

    @property
    def pins_driver(self) -> bool:
        return self.gpu_driver is not None and self.gpu_driver not in GPU_DRIVERS

    @property
    def pools(self) -> Pools:
        return {self.name: "tpu" if family_of(self.machine_type).is_tpu else "gpu"}

    @property
    def unsupported(self) -> str | None:
        """Why Pitstop does not upgrade it."""
        if family_of(self.machine_type).unsupported:
            return (
                f"Pitstop does not know {self.machine_type}, and GKE would recreate the pool under its jobs"
            )
        return "it is an Autopilot pool, which only GKE upgrades" if self.autopilot else None


@dataclass(frozen=True)
class Cluster:
    version: Version
    channel: str | None = None
    emulated_minor: tuple[int, int] | None = None  # during a two-step upgrade
    pools: Mapping[str, Pool] = field(default_factory=dict)
    window: Recurrence | None = None
    exclusions: Mapping[str, Exclusion] = field(default_factory=dict)
    policy: Mapping[str, Any] = field(default_factory=dict)  # as GKE sent it, so that a write loses nothing
    autopilot: bool = False

    @property
    def policy_version(self) -> str:
        return str(self.policy.get("resourceVersion", ""))


@dataclass(frozen=True)
class Outlook:
    """What GKE has in store for the cluster."""

    end_of_support: datetime | None = None  # 00:00 UTC on that date
    patch_target: Version | None = None
    minor_target: Version | None = None


@dataclass(frozen=True)
class Offer:
    """The versions that GKE offers in the cluster's location."""

    control_plane: frozenset[Version]
    nodes: frozenset[Version]
    channel_target: Version | None


@dataclass(frozen=True)
class ClusterOperation:
    name: str
    type: str
    pool: str | None
    done: bool
    error: str | None = None  # DONE also covers failed and cancelled
    aborting: bool = False  # it has been cancelled, and is finishing the nodes that it has begun

    def __str__(self) -> str:
        return f"{self.type} {self.name}"
