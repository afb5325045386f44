"""The keys of a cluster file that give node pools a policy of their own."""

from pitstop.config.fields import Duration, NodeBudget
from pitstop.config.modes import Modes, strictest, unless_urgent
from pitstop.config.section import Section, Windows
from pitstop.model.text import show_duration
from pitstop.rules.pools import PoolPolicy
from pitstop.state.operation_types import Mode, OperationType


class PoolSettings(Section):
    mode: Mode | None = None
    """Its mode, in place of the cluster's `mode`. A TPU pool with none is in `dry_run`."""
    modes: Modes = Modes()
    """Its modes for single kinds of work, with the same keys as the cluster's `modes`."""
    windows: Windows | None = None
    """Its windows, in place of `maintenance.windows`. The cluster's time zone and blackouts hold."""
    max_unavailable: NodeBudget | None = None
    """How many of its nodes may be out at once. The cluster's `max_unavailable` holds as well."""
    horizon: Duration | None = None
    """Its horizon, in place of `maintenance.horizon`."""
    min_ready_replicas: NodeBudget | None = None
    """How many replicas of each service must stay ready when planned work evicts one from this pool: a count,
    or a share rounded up."""

    def mode_for(self, kind: OperationType, clusters: Mode | None) -> Mode | None:
        """`clusters` is what the cluster's `modes` say of this work, which `mode` alone cannot loosen."""
        own: Mode | None = getattr(self.modes, kind.traits.mode_key)
        return own or (self.mode and strictest([unless_urgent(self.mode, kind), clusters]))

    def policy(self, pattern: str) -> PoolPolicy:
        named = {key: own or self.mode for key, own in self.modes}
        return PoolPolicy(
            pattern=pattern,
            weekly=tuple(each.weekly for each in self.windows) if self.windows else None,
            budget=self.max_unavailable,
            horizon=self.horizon,
            floor=self.min_ready_replicas,
            acts={key: mode is not Mode.DRY_RUN for key, mode in named.items() if mode},
        )

    def __str__(self) -> str:
        modes = [f"{key.replace('_', ' ')} in {mode}" for key, mode in self.modes if mode]
        parts = [
            self.mode and f"mode {self.mode}",
            *modes,
            self.max_unavailable and f"budget {self.max_unavailable}",
            self.horizon is not None and f"horizon {show_duration(self.horizon)}",
            self.min_ready_replicas and f"{self.min_ready_replicas} replicas stay ready",
            self.windows and f"windows on {' and '.join(map(str, self.windows))}",
        ]
        return "; ".join(str(each) for each in parts if each) or "as the cluster"
