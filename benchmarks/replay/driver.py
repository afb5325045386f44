"""Pitstop in the replay. Every decision is the shipped code's; this only plays the part of the DAGs."""

import itertools
from datetime import datetime
from functools import cache, partial

from benchmarks.replay import cluster as model
from benchmarks.replay.baselines import clock
from benchmarks.replay.cluster import GPUS, MAINTENANCE, Cluster, Job
from pitstop.config.settings import Settings
from pitstop.model.annotations import LAST_CHECKPOINT, RESERVED_TAINT, Receipt
from pitstop.model.fleet import Fleet
from pitstop.model.nodes import MaintenanceEvent, Node, Vm
from pitstop.model.runs import RunRef
from pitstop.model.windows import Window
from pitstop.model.workloads import Controller, Pod, Ref
from pitstop.rules.batch import admission, new_claim, revalidation
from pitstop.rules.drain import draining, gathering, spares, timing
from pitstop.rules.planning import activity, due_taint, last_call, planner
from pitstop.state.claims import Batch, Claim, Origin, Phase
from pitstop.state.ledger import Ledger
from pitstop.state.operation_types import OperationType

_ORIGIN = Origin(run=RunRef(dag_id="replay", run_id="replay"))


class Pitstop:
    def __init__(self, cluster: Cluster, settings: Settings, *, checkpoints: bool) -> None:
        self._cluster = cluster
        self._nodes = {node.name: node for node in cluster.nodes}
        self._policy = settings.policy
        self._threshold = settings.activity.threshold
        self._limit = self._policy.budget.of(len(cluster.nodes))
        self._own_annotations = {LAST_CHECKPOINT: "never"} if checkpoints else {}
        self._ledger = Ledger()
        self._suspended: dict[str, list[Job]] = {}
        self._numbers = itertools.count()

    def __call__(self) -> None:
        now, policy = clock(self._cluster.now), self._policy
        window = policy.calendar.window_at(now)
        window = window if window and window.is_open(now) else None
        pending = [node for node in self._cluster.nodes if node.event and not node.out]
        for node in self._cluster.nodes:
            if node.avoided != bool(node.event):
                node.avoided = due_taint.is_avoided(_node(node), policy)
        if any(clock(node.event or 0) - now <= policy.last_call_lead for node in pending):
            fleet, live = self._fleet(), {name for claim in self._ledger.live for name in claim.nodes}
            for batch in last_call.plan_last_calls(fleet, policy, now, live):
                self._queue(OperationType.LAST_CALL, batch, fleet, new_claim.last_call_window(batch, now))
        if pending and window and window.start != self._ledger.planned_window:
            self._ledger = self._ledger.replace(planned_window=window.start)
            self._plan(window, now, self._ledger.lasting(self._out()), idle_now=False)
        self._start_what_may(now)
        window = new_claim.window_from(now, policy) if policy.idle_any_time else window
        held = self._ledger.unavailable(now)
        down = admission.spoken_for(self._ledger, self._out(), self._limit)
        if (
            window
            and len(down) < self._limit
            and any(not node.jobs and node.name not in held for node in pending)
        ):
            self._plan(window, now, down, idle_now=True)
            self._start_what_may(now)
        for claim_id in [claim.id for claim in self._ledger.live if claim.phase is Phase.CLAIMED]:
            self._gather(self._ledger.claims[claim_id], now)
        for claim_id in [key for key, jobs in self._suspended.items() if jobs]:
            self._move_jobs(self._ledger.claims[claim_id], now)

    def _plan(self, window: Window, now: datetime, down: frozenset[str], *, idle_now: bool) -> None:
        fleet = self._fleet()
        plan = planner.plan_window(
            fleet,
            self._policy,
            window,
            now,
            claimed=self._ledger.unavailable(now),
            down=down,
            idle_now=idle_now,
        )
        for batch in plan.batches:
            self._queue(OperationType.MAINTENANCE, batch, fleet, window)

    def _queue(self, kind: OperationType, batch: Batch, fleet: Fleet, window: Window) -> None:
        claim = new_claim.queued_claim(
            f"{next(self._numbers):05}",
            kind,
            batch,
            fleet=fleet,
            policy=self._policy,
            window=window,
            origin=_ORIGIN,
            decision=None,
            fault=None,
            now=clock(self._cluster.now),
        )
        self._ledger = self._ledger.putting([claim])

    def _start_what_may(self, now: datetime) -> None:
        for claim in [each for each in self._ledger.claims.values() if each.phase is Phase.QUEUED]:
            if now > claim.start_by:
                self._ledger = self._ledger.removing(claim.id)
                continue
            claim = claim.replace(awaits_quiet=claim.batch.may_wait and not self._is_quiet())
            self._ledger = self._ledger.putting([claim])
            if not (
                claim.awaits_quiet
                or admission.why_wait(claim, self._ledger, self._out(), self._limit, now)
                or admission.too_many_gpus(claim, self._ledger, self._policy.max_stopped_gpus)
            ):
                self._store(claim.entering(Phase.CLAIMED, now))

    def _store(self, claim: Claim) -> Claim:
        self._ledger = self._ledger.putting([claim])
        self._taint()
        return claim

    def _taint(self) -> None:
        """The kept nodes that a stopped job does not hold itself: its spares, and those that come back."""
        own = (
            name
            for claim in self._ledger.live
            for each in claim.suspensions.values()
            for name in set(each.nodes).intersection(claim.nodes)
        )
        self._cluster.keep(self._nodes[name] for name in self._ledger.spares.union(own))

    def _gather(self, claim: Claim, now: datetime) -> None:
        fleet = self._fleet()
        found = gathering.before_drain(fleet, claim, self._ledger, self._policy, now)
        claim = self._store(claim.replace(spares=found.nodes))
        if found.until is None and gathering.another_night(fleet, claim, found.ready, self._policy):
            self._release(claim.id)
        elif found.until is None:
            self._start(claim, now)

    def _start(self, claim: Claim, now: datetime) -> None:
        cluster, fleet = self._cluster, self._fleet()
        claim = claim.without(revalidation.revalidate(fleet, claim, self._policy, now))
        pauses = {
            str(each.ref): timing.plan_suspension(fleet, each, claim, self._policy, now)
            for each in fleet.workloads_on(claim.nodes)
        }
        nodes = [self._nodes[name] for name in claim.nodes]
        self._store(claim.entering(Phase.TRIGGERED, now).replace(suspensions=pauses))
        self._suspended[claim.id] = list(
            dict.fromkeys(job for node in nodes for job in node.jobs if job.since is not None)
        )
        for job in self._suspended[claim.id]:
            paused = pauses[str(_ref(job))]
            cluster.stop(job, on_request=paused.waits_for == "checkpoint")
            cluster.vacate(job, [node for node in job.nodes if node.name not in paused.nodes])
        begins = max([cluster.now, *(node.event or 0 for node in nodes if claim.traits.forced)])
        for node in nodes:
            cluster.cordon(node) if claim.traits.forced else cluster.maintain(node)
        cluster.at(begins + (MAINTENANCE + 1 if nodes else 0), partial(self._release, claim.id))

    def _move_jobs(self, claim: Claim, now: datetime) -> None:
        fleet, waiting = self._fleet(), {str(_ref(job)): job for job in self._suspended[claim.id]}
        jobs = [
            spares.Job(Controller(_ref(job), parallelism=job.width), frozenset(claim.suspensions[name].nodes))
            for name, job in waiting.items()
        ]
        found = gathering.after_drain(fleet, claim, jobs, self._ledger, self._policy, now)
        moving = {
            str(job.controller.ref): [self._nodes[found.ready[home]] for home in job.homes(claim.nodes)]
            for job in jobs
            if job.can_move(claim.nodes, found.ready)
        }
        controllers = [job.controller for job in jobs]
        for each in draining.fits_elsewhere(fleet, controllers, claim, self._ledger, self._policy, now):
            moving[str(each.ref)] = []
        for name, nodes in moving.items():
            self._suspended[claim.id].remove(waiting[name])
            self._cluster.restart(waiting[name], nodes)
            claim = claim.suspending(name, nodes=(), waited=now - claim.times[Phase.TRIGGERED])
        self._store(claim.replace(spares=tuple(set(found.nodes).difference(found.ready.values()))))

    def _release(self, claim_id: str) -> None:
        claim, self._ledger = self._ledger.claims[claim_id], self._ledger.removing(claim_id)
        for job in self._suspended.pop(claim_id, ()):
            self._cluster.restart(
                job, [self._nodes[name] for name in claim.suspensions[str(_ref(job))].nodes]
            )
        self._taint()

    def _is_quiet(self) -> bool:
        if self._threshold is None:
            return True
        waiting = sum(job.gpus for job in self._cluster.queue)
        return (
            activity.from_requests(self._fleet(), waiting, self._policy).why_not_quiet(self._threshold)
            is None
        )

    def _out(self) -> frozenset[str]:
        return frozenset(node.name for node in self._cluster.nodes if node.out)

    def _fleet(self) -> Fleet:
        nodes, pods, controllers = {}, [], {}
        for node in self._cluster.nodes:
            nodes[node.name] = _node(node)
            for job in node.jobs:
                if job.since is not None or job in self._cluster.queue:
                    name = f"{job.name}-{node.name}"
                    pods.append(Pod("ml", name, node.name, owner=_ref(job), gpus=job.share))
                    controllers[_ref(job)] = Controller(_ref(job), annotations=self._own_annotations)
        return Fleet(nodes, tuple(pods), controllers)


def _node(node: model.Node) -> Node:
    vm = Vm("RUNNING", event=MaintenanceEvent(clock(node.event)) if node.event else None)
    kept = ({"key": RESERVED_TAINT},) if node.kept or any(job.since is None for job in node.jobs) else ()
    return Node(
        node.name,
        gpu_capacity=GPUS,
        gpus=GPUS,
        cordoned=node.out,
        vm=vm,
        taint_specs=kept,
        receipt=_receipt(node.maintained) if node.maintained else None,
    )


@cache
def _receipt(at: float) -> Receipt:
    return Receipt(claim="replay", at=clock(at), event_start=clock(at), verified=True)


def _ref(job: Job) -> Ref:
    return Ref("Job", "ml", job.name)
