"""A cluster of 8-GPU nodes that runs a trace. It charges every policy for an interruption alike."""

import heapq
import itertools
from collections import defaultdict, deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

MINUTE, HOUR, DAY = 60, 3600, 86400
GPUS = 8
MAINTENANCE = 4 * HOUR
CHECKPOINT_EVERY = HOUR
CHECKPOINT_ON_REQUEST = 2 * MINUTE  # the work that is lost even so
RESTART = 15 * MINUTE
COSTS = ("lost work", "restart", "held idle", "requeued")
_BACKFILL = 30  # how far down the queue small jobs may overtake, into nodes that are partly used


@dataclass(eq=False)
class Job:
    name: str
    gpus: int
    left: float
    long: bool = False
    nodes: list["Node"] = field(default_factory=list)  # that it runs on, or holds idle while it is stopped
    since: float | None = None  # when it last started; None while it does not run
    first: bool = False  # it takes nodes as they come free, ahead of the queue

    @property
    def width(self) -> int:
        return -(-self.gpus // GPUS)

    @property
    def share(self) -> int:
        return min(GPUS, self.gpus)


@dataclass(eq=False)
class Node:
    name: str
    event: float | None = None  # once it has been announced, and until it has begun
    out: bool = False
    jobs: list[Job] = field(default_factory=list)
    maintained: float | None = None
    free: int = GPUS
    kept: bool = False  # it takes no new job
    avoided: bool = False  # it takes a new job only if no other node will do


class Cluster:
    def __init__(self, size: int) -> None:
        self.now = 0.0
        self.nodes = [Node(f"n{number:03}") for number in range(size)]
        self.queue: deque[Job] = deque()
        self.tally: dict[str, float] = defaultdict(float)
        self._stopped: set[Job] = set()
        self._runs: dict[tuple[Job, float], tuple[float, list[Node]]] = {}  # by job and start
        self._cordoned: set[Node] = set()
        self._kept: set[Node] = set()
        self._requeued: set[Job] = set()
        self._agenda: list[tuple[float, int, Callable[[], object]]] = []
        self._order = itertools.count()

    def at(self, when: float, step: Callable[[], object]) -> None:
        heapq.heappush(self._agenda, (when, next(self._order), step))

    def run(self, until: float) -> None:
        while self._agenda and self._agenda[0][0] <= until:
            when, _, step = heapq.heappop(self._agenda)
            for job in self._stopped:
                self._charge("held idle", job, GPUS * len(job.nodes) * (when - self.now))
            for job in self._requeued:
                self._charge("requeued", job, job.gpus * (when - self.now))
            idle = GPUS * len(self._cordoned) + sum(node.free for node in self._kept if not node.out)
            self.tally["held idle"] += idle * (when - self.now) / HOUR
            self.now = when
            step()
            self._schedule()

    def stop(self, job: Job, *, announced: bool = True, on_request: bool = False) -> None:
        """A multi-node job keeps those of its nodes that stay up, until it can run again."""
        if job.since is None:
            return
        ran = self.now - job.since
        lost = min(ran, CHECKPOINT_ON_REQUEST) if on_request else ran % CHECKPOINT_EVERY
        job.left += lost + RESTART - ran
        job.since = None
        self._charge("lost work", job, job.gpus * lost)
        self._charge("restart", job, job.gpus * RESTART)
        self.tally["interruptions"] += 1
        self.tally["kills"] += not announced
        self._stopped.add(job)
        if job.width == 1:
            self.vacate(job, job.nodes)

    def crash(self, node: Node) -> None:
        """Its jobs fail, and start again at once where the scheduler puts them. That is not charged."""
        for job in [job for job in node.jobs if job.since is not None]:
            began, own = job.since or 0, list(job.nodes)
            self._runs[job, began] = self.now, own
            job.left -= self.now - began
            self.vacate(job, own)
            room = [each for each in self.nodes if each.free >= job.share and not (each.out or each.kept)]
            choice = sorted({*room, *own}, key=lambda each: (each.avoided, each not in own, each.name))
            self._occupy(job, choice[: job.width])

    @property
    def runs(self) -> list[tuple[Job, float, float, list[Node]]]:
        """Each job's spells on one set of nodes, with their start and end, if maintenance stops nothing."""
        return [(job, start, end, nodes) for (job, start), (end, nodes) in self._runs.items()]

    def resume(self, job: Job) -> None:
        """For a job that has lost a pod and stays admitted. The new pod is waiting, so it is first."""
        if job in self._stopped and job not in self.queue:
            job.first = True
            self.queue.appendleft(job)

    def restart(self, job: Job, nodes: Iterable[Node]) -> None:
        """For a suspended job. It is first only on the nodes that were kept for it, and otherwise last."""
        if job not in self._stopped or job in self.queue:
            return
        room = [node for node in nodes if node.free >= job.share and not node.out and node not in job.nodes]
        if len(job.nodes) + len(room) >= job.width:
            self._occupy(job, room[: job.width - len(job.nodes)])
        else:
            self.vacate(job, job.nodes)
            job.first = False
            self._requeued.add(job)
            self.queue.append(job)

    def keep(self, nodes: Iterable[Node]) -> None:
        """These nodes, and no others. Whatever is free on them counts as held idle."""
        wanted = set(nodes)
        for node in wanted ^ self._kept:
            node.kept = node in wanted
        self._kept = wanted

    def cordon(self, node: Node) -> None:
        """Take an emptied node out, to stand idle until its maintenance begins."""
        node.out = True
        self._cordoned.add(node)
        for job in list(node.jobs):
            self.vacate(job, [node])

    def maintain(self, node: Node, *, announced: bool = True) -> None:
        """Whatever still runs there is stopped, and tries to start again at once."""
        for job in list(node.jobs):
            if job.since is not None:
                self.stop(job, announced=announced)
                self.resume(job)
        self.cordon(node)
        self._cordoned.discard(node)
        node.event, node.maintained = None, self.now
        self.at(self.now + MAINTENANCE, lambda: setattr(node, "out", False))

    def vacate(self, job: Job, nodes: Iterable[Node]) -> None:
        for node in list(nodes):
            job.nodes.remove(node)
            node.jobs.remove(job)
            node.free += job.share

    def _charge(self, what: str, job: Job, gpu_seconds: float) -> None:
        self.tally[what] += gpu_seconds / HOUR
        self.tally["on long jobs"] += gpu_seconds / HOUR * job.long

    def _schedule(self) -> None:
        """First come, first served, on the fullest nodes that will do. A soft taint outweighs fullness."""
        while self.queue and self._place(self.queue[0], backfill=False):
            self.queue.popleft()
        if self.queue and any(0 < node.free < GPUS and not node.out for node in self.nodes):
            for job in list(itertools.islice(self.queue, 1, _BACKFILL)):
                if job.gpus < GPUS and self._place(job, backfill=True):
                    self.queue.remove(job)

    def _place(self, job: Job, *, backfill: bool) -> bool:
        share, needs = job.share, job.width - len(job.nodes)
        room = [
            node
            for node in self.nodes
            if share <= node.free <= GPUS - backfill and not (node.out or node.kept)
        ]
        fits = len(room) >= needs
        if fits or job.first:
            self._occupy(job, sorted(room, key=lambda each: (each.avoided, each.free))[:needs])
        return fits

    def _occupy(self, job: Job, nodes: list[Node]) -> None:
        for node in nodes:
            job.nodes.append(node)
            node.jobs.append(job)
            node.free -= job.share
        if len(job.nodes) == job.width:
            job.since = began = self.now
            self._stopped.discard(job)
            self._requeued.discard(job)
            self._runs[job, began] = began + job.left, list(job.nodes)
            self.at(self.now + job.left, lambda: self.vacate(job, job.nodes) if job.since == began else None)
