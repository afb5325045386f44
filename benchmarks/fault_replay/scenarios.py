"""What is replayed: the jobs, the standbys and the policy. And what one replay comes to."""

import random
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import partial
from itertools import accumulate

from benchmarks.fault_replay import baselines, delays, nodes
from benchmarks.fault_replay.cluster import Cluster, Job
from benchmarks.fault_replay.driver import Pitstop
from benchmarks.fault_replay.signs import CONDITIONS
from benchmarks.fault_replay.trace import TracedFault
from pitstop.config.settings import Settings
from pitstop.model import versions

MIX = (128, 64, 64, 32, 32, 16, 16, 8, 8, 4, 4)  # as many as fit, and then one-server jobs
NEW_GKE, OLD_GKE = str(versions.SAFE_REBOOT_SINCE), "1.35.6-gke.1300000"


class Approach(StrEnum):
    PERSON = "A person"
    EVICT = "Cordon and evict"
    PITSTOP = "Pitstop"
    BOUND = "The bound"


@dataclass(frozen=True)
class Scenario:
    mixed: bool
    standbys: int
    servers: int = 400  # the trace lists only those that had a fault
    version: str = NEW_GKE
    reset: bool = False

    @property
    def sizes(self) -> list[int]:
        room = self.servers - self.standbys
        fitting = [size for size, total in zip(MIX, accumulate(MIX), strict=True) if total <= room]
        return [*fitting, *[1] * (room - sum(fitting))] if self.mixed else [room]

    @property
    def settings(self) -> Settings:
        window = {"days": ["mon"], "start": "22:00", "end": "06:00"}
        return Settings.model_validate(
            dict.fromkeys(["name", "project", "location"], "replay")
            | {
                "mode": "auto",
                "maintenance": {"timezone": "UTC", "windows": [window]},
                "faults": {
                    "conditions": CONDITIONS,
                    "reset": self.reset,
                    "standbys": {nodes.POOL: self.standbys},
                },
            }
        )


@dataclass(frozen=True)
class Totals:
    """Times are in server-seconds."""

    faults: int
    owned: float  # by all servers
    offered: float  # to jobs
    trained: float
    without_spare: float
    woken: Counter[str]

    @property
    def lost(self) -> float:
        return self.offered - self.trained

    def __add__(self, other: "Totals") -> "Totals":
        return Totals(**{name: own + getattr(other, name) for name, own in vars(self).items()})


def replay(
    faults: Sequence[TracedFault], span: float, scenario: Scenario, approach: Approach, seed: int
) -> Totals:
    """The seed decides where the trace's servers are among the jobs, and when each job checkpoints."""
    chance = random.Random(seed)
    servers = [f"node-{number:03}" for number in range(scenario.servers)]
    traced = sorted({fault.server for fault in faults})
    names = dict(zip(traced, chance.sample(servers, len(traced)), strict=True))
    jobs = [
        Job(f"job-{number}", size, chance.uniform(0, delays.CHECKPOINT_INTERVAL))
        for number, size in enumerate(scenario.sizes)
    ]
    cluster = Cluster(servers, jobs, ideal=approach is Approach.BOUND)
    placed = [replace(fault, server=names[fault.server]) for fault in faults]
    cluster.run(placed, _policy(cluster, scenario, approach), span)
    return Totals(
        faults=len(faults),
        owned=len(servers) * span,
        offered=sum(scenario.sizes) * span,
        trained=sum(job.size * job.trained for job in jobs),
        without_spare=cluster.without_spare,
        woken=cluster.woken,
    )


def _policy(cluster: Cluster, scenario: Scenario, approach: Approach) -> Callable[[TracedFault], None]:
    settings = scenario.settings
    match approach:
        case Approach.PERSON:
            return partial(baselines.person, cluster)
        case Approach.EVICT:
            grace = settings.faults.not_ready_grace.total_seconds()
            return partial(baselines.cordon_and_evict, cluster, grace)
        case Approach.PITSTOP:
            return Pitstop(cluster, settings, scenario.version)
        case Approach.BOUND:
            return partial(baselines.bound, cluster)
