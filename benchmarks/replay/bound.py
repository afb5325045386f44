"""What a planner that knew the future could not avoid.

Take the replay with no maintenance at all. A node must go down between the announcement of its event and the
event. If one job holds the node for all of that time, the job must be stopped at least once. At best that is
just after a checkpoint, with free spares that are never due, so that it costs one restart and no more.

The planner chooses when each node goes, and where a stopped job goes. It is taken not to change when or where
any job first starts.
"""

from collections.abc import Mapping

from benchmarks.replay.cluster import HOUR, RESTART, Cluster, Node


def lower_bound(undisturbed: Cluster, notices: Mapping[Node, tuple[float, float]]) -> dict[str, float]:
    """`notices` has the announcement and the event of each node."""
    stopped = {
        job
        for job, start, end, nodes in undisturbed.runs
        if any(start < notices[node][0] and notices[node][1] < end for node in nodes)
    }
    return {"restart": sum(job.gpus for job in stopped) * RESTART / HOUR, "interruptions": len(stopped)}
