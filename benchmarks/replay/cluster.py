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
_BACKFILL = 30  # how far down the queue small jobs may overtake, into nodes that are partly used


@dataclass(eq=False)
class Job:
    name: str
    gpus: int
    left: float
    long: bool = False
    nodes: list["Node"] = field(default_factory=list)  # that it runs on, or holds idle while it is stopped
    since: float | None = None  # when it last started; None while it does not run
    interrupted: bool = False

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
    free: int = GPUS


class Cluster:
    def __init__(self, size: int) -> None:
        self.now = 0.0
        self.nodes = [Node(f"n{number:03}") for number in range(size)]
        self.queue: deque[Job] = deque()
        self.tally: dict[str, float] = defaultdict(float)
        self._stopped: set[Job] = set()
        self._cordoned: set[Node] = set()
        self._agenda: list[tuple[float, int, Callable[[], object]]] = []
        self._order = itertools.count()

    def at(self, when: float, step: Callable[[], object]) -> None:
        heapq.heappush(self._agenda, (when, next(self._order), step))

    def run(self, until: float) -> None:
        while self._agenda and self._agenda[0][0] <= until:
            when, _, step = heapq.heappop(self._agenda)
            for job in self._stopped:
                self._charge("held idle", job, GPUS * len(job.nodes) * (when - self.now))
            self.tally["held idle"] += GPUS * len(self._cordoned) * (when - self.now) / HOUR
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
        job.since, job.interrupted = None, True
        self._charge("lost work", job, job.gpus * lost)
        self._charge("restart", job, job.gpus * RESTART)
        self.tally["interruptions"] += 1
        self.tally["kills"] += not announced
        self._stopped.add(job)
        if job.width == 1:
            self.vacate(job, job.nodes)

    def resume(self, job: Job) -> None:
        """It goes to the head of the queue."""
        if job in self._stopped and job not in self.queue:
            self.queue.appendleft(job)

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
        node.event = None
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
        """First come, first served, on the fullest nodes that will do."""
        while self.queue and self._place(self.queue[0], backfill=False):
            self.queue.popleft()
        if self.queue and any(0 < node.free < GPUS and not node.out for node in self.nodes):
            for job in list(itertools.islice(self.queue, 1, _BACKFILL)):
                if job.gpus < GPUS and self._place(job, backfill=True):
                    self.queue.remove(job)

    def _place(self, job: Job, *, backfill: bool) -> bool:
        share, needs = job.share, job.width - len(job.nodes)
        room = [node for node in self.nodes if share <= node.free <= GPUS - backfill and not node.out]
        fits = len(room) >= needs
        if fits or job.interrupted:  # one that was stopped takes nodes as they come free
            for node in sorted(room, key=lambda each: each.free)[:needs]:
                job.nodes.append(node)
                node.jobs.append(job)
                node.free -= share
        if fits:
            job.since = began = self.now
            self._stopped.discard(job)
            self.at(self.now + job.left, lambda: self.vacate(job, job.nodes) if job.since == began else None)
        return fits
