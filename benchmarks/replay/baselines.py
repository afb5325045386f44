"""What other tools would do, each within the same budget. Each is called every five minutes."""

from collections.abc import Callable
from datetime import UTC, datetime, timedelta

from benchmarks.replay.cluster import MAINTENANCE, MINUTE, Cluster, Node
from pitstop.rules.policy import Policy

Tick = Callable[[], None]
EPOCH = datetime(2027, 1, 4, tzinfo=UTC)  # a Monday


def clock(seconds: float) -> datetime:
    return EPOCH + timedelta(seconds=seconds)


def nothing(cluster: Cluster, policy: Policy) -> Tick:
    return lambda: None


def deadline_order(cluster: Cluster, policy: Policy) -> Tick:
    """As kured would: in each window, the earliest deadlines, busy or not."""

    def tick() -> None:
        window = policy.calendar.window_at(now := clock(cluster.now))
        if window and window.start <= now <= window.end - timedelta(seconds=MAINTENANCE):
            for node in _pending(cluster)[: _room(cluster, policy)]:
                cluster.maintain(node)

    return tick


def just_before(cluster: Cluster, policy: Policy) -> Tick:
    """As NVSentinel does: drain half an hour before Compute Engine starts."""

    def tick() -> None:
        near = [node for node in _pending(cluster) if node.event and node.event - cluster.now <= 30 * MINUTE]
        for node in near[: _room(cluster, policy)]:
            for job in list(node.jobs):
                cluster.stop(job)
                cluster.resume(job)
            cluster.cordon(node)

    return tick


def idle_only(cluster: Cluster, policy: Policy) -> Tick:
    """As GKE's opportunistic maintenance does: idle nodes, at any hour."""

    def tick() -> None:
        for node in [node for node in _pending(cluster) if not node.jobs][: _room(cluster, policy)]:
            cluster.maintain(node)

    return tick


def _pending(cluster: Cluster) -> list[Node]:
    return sorted(
        (node for node in cluster.nodes if node.event and not node.out), key=lambda node: node.event or 0
    )


def _room(cluster: Cluster, policy: Policy) -> int:
    return max(0, policy.budget.of(len(cluster.nodes)) - sum(node.out for node in cluster.nodes))
