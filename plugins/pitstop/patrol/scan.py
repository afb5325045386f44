"""One scan of the cluster by the patrol, and all that it can find there."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import timedelta
from functools import partial
from typing import Any

from propcache.api import cached_property

from pitstop.batch.jobs import resume
from pitstop.clients.errors import Conflict, Unavailable
from pitstop.clients.google import quota
from pitstop.config.modes import Mode
from pitstop.faults.scan import FaultScan
from pitstop.model.annotations import PENDING_TAINT, excluded_by, reservation_of
from pitstop.model.errors import PitstopError
from pitstop.model.fleet import Fleet
from pitstop.model.nodes import Node
from pitstop.model.reasons import Code
from pitstop.model.runs import RunState
from pitstop.model.windows import Window
from pitstop.model.workloads import Controller, Ref
from pitstop.rules.batch import admission, new_claim
from pitstop.rules.faults import recreated
from pitstop.rules.planning import due_taint, eligibility, last_call, planner
from pitstop.runtime import inventory
from pitstop.runtime.context import ClusterContext
from pitstop.state.claims import Batch, Claim, Phase
from pitstop.state.history import History
from pitstop.state.ledger import Ledger
from pitstop.state.operation_types import OperationType

_TIME_TO_APPEAR = timedelta(minutes=10)  # between queueing a batch and Airflow knowing its run
_NIGHTLY_HEAD_START = timedelta(minutes=15)  # so that idle nodes do not take the budget of due ones
_TIME_TO_LAND = timedelta(minutes=2)
_LONGEST_ADOPTION_DELAY = timedelta(hours=1)
# Its duties, as they read after "it cannot".
FAULTS = "see to faults"
RECREATED = "check recreated nodes"
CLEAN_UP = "clean up"
LAST_CALLS = "make last calls"
IDLE = "catch idle nodes"
NEXT_STOPS = "tell jobs of their next stop"
SET_ASIDE = "see to standbys and probation"


class PatrolScan:
    """One look at the cluster. Pods are listed only if a decision turns on them, and not at every poll.

    It needs the nodes and the ledger. Anything else that fails costs only the duties that need it.
    """

    def __init__(self, ctx: ClusterContext) -> None:
        self.ctx = ctx
        self.failures: dict[str, str] = {}  # by what could not be done
        self.now = ctx.now()
        self.policy = ctx.policy
        with self.attempt("read the freezes"):
            self.policy = ctx.planning_policy()
        # Annotations are read before the ledger. A claim is stored before them and removed after them,
        # so one whose claim is missing is either an orphan or has just been cleared.
        nodes = ctx.kube.nodes()
        self.nodes = Fleet({node.name: node for node in nodes})
        with self.attempt("read Compute Engine, so it goes by GKE's labels"), quota.as_patrol():
            self.nodes = Fleet(inventory.with_recent_vms(ctx, nodes))
        with self.attempt(FAULTS):
            self.nodes = inventory.with_health(ctx.kube, self.policy, self.nodes.nodes.values())
        self._suspended: list[Controller] = []
        with self.attempt("find the jobs that it has suspended"):
            self._suspended = ctx.kube.annotated()
        self._queues: list[Controller] = []
        with self.attempt("find the quota that it has withheld"):
            self._queues = ctx.kube.withheld_queues()
        self._sees_all = not self.failures  # work that is not urgent waits for that
        self.ledger: Ledger = ctx.ledger.read()

    @contextmanager
    def attempt(self, what: str) -> Iterator[None]:
        try:
            yield
        except (PitstopError, Unavailable, Conflict) as error:
            self.failures.setdefault(what, str(error))

    @cached_property
    def fleet(self) -> Fleet:
        read = partial(inventory.with_workloads, self.ctx.clients, self.policy, self.nodes)
        return replace(
            self.ctx.shared("workloads", self.ctx.settings.polling.pod_interval, read), nodes=self.nodes.nodes
        )

    @cached_property
    def plannable(self) -> Fleet:
        read = partial(inventory.plannable, self.ctx.clients, self.policy, self.nodes)
        found = self.ctx.shared("plannable", self.ctx.settings.polling.pod_interval, read)
        return replace(self.fleet, sub_block_use=found.sub_block_use, local_data=found.local_data)

    @cached_property
    def stale_annotations(self) -> list[Node]:
        """Nodes whose quarantine somebody has lifted, or whose exemptions are out of step."""
        return [
            node
            for node in self.nodes.nodes.values()
            if not (node.defect or node.cordon or node.name in self.ledger.faulty)
            if (node.quarantine and not node.quarantined)
            or (node.exemptions and not (node.held and self.ctx.settings.read_only))
        ]

    @cached_property
    def recreated(self) -> dict[str, str]:
        since = self.now - self.ctx.settings.faults.memory
        found = recreated.unchecked(self.nodes.nodes, self.ledger, self.history, since)
        return {
            name: claim
            for name, claim in found.items()
            if self.policy.manages(node := self.nodes.nodes[name])
            if not self.policy.dry_run(OperationType.TRIAGE, node.pools)
        }

    @cached_property
    def to_check(self) -> list[str]:
        """The recreated nodes that no run has. One that shows a fault goes to triage instead."""
        claimed = {name for claim in self.ledger.live for name in claim.nodes}.union(self.ledger.faulty)
        return [name for name in self.recreated if name not in claimed and name not in self.faults.incidents]

    @cached_property
    def stray_reservations(self) -> list[Node]:
        known = {value(claim) for claim in self.ledger.claims for value in (reservation_of, excluded_by)}
        return [node for node in self.nodes.nodes.values() if node.reserved_for not in {None, *known}]

    @cached_property
    def due_taints(self) -> dict[str, bool]:
        """The nodes that should be tainted as due, or untainted. Nobody is asked, so it needs `auto`."""
        present, wanted = due_taint.tainted(self.nodes), set()
        if not self._sees_all:
            return {}
        if self._any_in_auto and due_taint.any_near(self.nodes, self.policy, self.now):
            claimed = {
                name: Code.HELD.because(claim.id) for claim in self.ledger.live for name in claim.nodes
            }
            wanted = due_taint.wanted(self.plannable, self.policy, self.now, claimed, self._is_in_auto)
        return {name: name in wanted for name in present ^ wanted}

    @cached_property
    def _any_in_auto(self) -> bool:
        kind = OperationType.MAINTENANCE
        return self.ctx.mode(kind) is not Mode.DRY_RUN and Mode.AUTO in self.ctx.live_settings.acting_modes(
            kind
        )

    def _is_in_auto(self, node: Node) -> bool:
        return self._any_in_auto and self.ctx.set_mode(OperationType.MAINTENANCE, node) is Mode.AUTO

    @cached_property
    def resumed(self) -> list[tuple[Controller, str | None]]:
        """Resumed jobs that need no more watching: each runs, or is out of time and comes with the cause."""
        found, settings = [], self.ctx.settings
        for switch in self._suspended:
            if annotation := switch.resumed:
                job = Ref.parse(annotation.job)
                trouble = resume.why_not_running(
                    self.ctx,
                    job,
                    annotation.pods,
                    resume.as_it_is(self.ctx, job, settings.polling.pod_interval),
                    ready=True,  # by which Kueue's waitForPodsReady goes
                )
                if (
                    switch.suspended
                    or not trouble
                    or self.now >= annotation.at + settings.workloads.resume_timeout
                ):
                    found.append((switch, None if switch.suspended else trouble))
        return found

    @cached_property
    def history(self) -> History:
        return self.ctx.history.read()

    @cached_property
    def faults(self) -> FaultScan:
        return FaultScan(self.ctx, self.nodes, self.ledger, self.history)

    @cached_property
    def abandoned(self) -> list[Claim]:
        return [claim for claim in self.ledger.claims.values() if self._is_abandoned(claim)]

    @cached_property
    def orphan_nodes(self) -> list[Node]:
        nodes = self.nodes.nodes.values()
        return [node for node in nodes if node.cordon and node.cordon.claim not in self.ledger.claims]

    @cached_property
    def orphan_jobs(self) -> list[tuple[Controller, str]]:
        holds = [
            (job, holder)
            for job in self._suspended
            if job.suspended_by
            for holder in job.suspended_by.holders
        ]
        return [(job, holder) for job, holder in holds if holder not in self.ledger.claims]

    @cached_property
    def orphan_quota(self) -> list[tuple[Ref, str, str]]:
        """Each queue, Workload and lost claim. Quota stays withheld for a job that another claim holds."""
        claimed = {
            str(job.ref)
            for job in self._suspended
            if job.suspended_by and not self.ledger.claims.keys().isdisjoint(job.suspended_by.holders)
        }
        return [
            (queue.ref, workload, share.claim)
            for queue in self._queues
            for workload, share in queue.quota.withheld.shares.items()
            if share.claim not in self.ledger.claims and workload not in claimed
        ]

    @cached_property
    def pending_taints(self) -> dict[str, bool]:
        """The nodes that the scheduler should begin or cease to avoid. Nobody is asked: it needs `auto`."""
        if not self._sees_all:
            return {}
        wanted = {
            name: due_taint.is_avoided(node, self.policy) and self._is_in_auto(node)
            for name, node in self.nodes.nodes.items()
        }
        return {
            name: on
            for name, on in wanted.items()
            if on != (PENDING_TAINT in self.nodes.nodes[name].taints) and not self.nodes.nodes[name].cordon
        }

    @cached_property
    def last_calls(self) -> list[Batch]:
        claimed = {
            name
            for claim in self.ledger.claims.values()
            if claim.holds_off_last_calls
            for name in claim.nodes
        }
        claimed |= {
            host.name for pool in self.ledger.followed_slices for host in self.nodes.slices.get(pool, ())
        }
        imminent = {
            name
            for name, node in self.nodes.nodes.items()
            if last_call.may_be_imminent(node, self.policy, self.now)
        }
        if imminent - claimed:
            with self.attempt("read its history"):
                claimed |= self.history.back_offs(OperationType.LAST_CALL, self.now).keys()
        return (
            last_call.plan_last_calls(self.fleet, self.policy, self.now, claimed)
            if imminent - claimed
            else []
        )

    @cached_property
    def idle_window(self) -> Window | None:
        """The window within which idle nodes may be caught now, if they may."""
        calendar, window = self.policy.calendar, self.policy.window_at(self.now)
        if window and window.is_open(self.now):
            planned = self.ledger.planned_window == window.start
            only_asks = self.ctx.mode(OperationType.MAINTENANCE) is Mode.APPROVE and not self._any_in_auto
            if only_asks or not (planned or self.now >= window.start + _NIGHTLY_HEAD_START):
                return None
            if not self.policy.idle_any_time:
                return window
        if not self.policy.idle_any_time:
            return None
        window = calendar.cut_at_blackout(new_claim.window_from(self.now, self.policy))
        return window if window.is_open(self.now) else None

    @property
    def can_tell_idle(self) -> bool:
        """The nodes of a job that has just been resumed only look idle."""
        landing = (each.resumed and self.now < each.resumed.at + _TIME_TO_LAND for each in self._suspended)
        return self._sees_all and not any(landing)

    @cached_property
    def idle_batches(self) -> list[Batch]:
        policy, window = self.policy, self.idle_window
        if window is None or not self.can_tell_idle:
            return []
        claimed = {
            name: Code.HELD.because(claim.id) for claim in self.ledger.claims.values() for name in claim.nodes
        }
        claimed |= self.ledger.unavailable(self.now)
        claimed |= {name: Code.HELD.because("last call") for batch in self.last_calls for name in batch.nodes}
        startable = [
            node
            for node in self.nodes.nodes.values()
            if node.event
            and node.name not in claimed
            and not eligibility.why_not_startable(node, policy, self.now)
            and not policy.dry_run(OperationType.MAINTENANCE, node.pools)
        ]
        if not startable or self.ctx.halt():
            return []
        limit, pools, out = policy.capacity(self.nodes)
        down = admission.spoken_for(self.ledger, out, limit, pools)
        if len(down) >= limit and not any(node.out for node in startable):
            return []
        claimed |= self.history.back_offs(OperationType.MAINTENANCE, self.now)
        plan = planner.plan_window(
            self.plannable,
            policy,
            window,
            self.now,
            claimed=claimed,
            down=down,
            idle_now=True,
            any_time=policy.idle_any_time,
        )
        return [batch for batch in plan.to_start if not self._is_left_to_the_night(batch)]

    def _is_left_to_the_night(self, batch: Batch) -> bool:
        """The nightly run asks for a batch that exceeds a budget; and in `approve`, for a window's work."""
        window = self.policy.calendar_of(batch.pools).window_at(self.now)
        asks = self.ctx.mode(OperationType.MAINTENANCE, batch) is Mode.APPROVE
        return batch.needs_approval or bool(asks and window and window.is_open(self.now))

    def _is_abandoned(self, claim: Claim) -> bool:
        """Only Airflow's word counts. Time can delay settling a claim, but never causes it."""
        if claim.owner == self.ctx.run.ref:
            return True  # an earlier try of this very patrol took it over
        state = self.ctx.run_state(claim.owner)
        age = self.now - claim.owned_since
        if state is RunState.GONE and claim.phase is Phase.QUEUED:
            if self.ctx.run_state(claim.origin.run).over:
                return True
            # The task that starts its run may still be waiting for a worker.
            return age >= _TIME_TO_APPEAR and not self.ctx.is_starting_runs(claim.origin.run)
        delay = self.ctx.settings.polling.patrol_interval * (2 ** min(claim.adoptions, 10) - 1)
        return state.over and age >= min(delay, _LONGEST_ADOPTION_DELAY)


def with_failures(ctx: ClusterContext, found: PatrolScan, result: dict[str, Any]) -> dict[str, Any]:
    """A task's result, with all that it could not do. Each such duty raises an alert."""
    failures = {what: f"It cannot {what}: {error}" for what, error in found.failures.items()}
    for what, text in failures.items():
        message = f"The patrol is failing, and goes on with its other duties. {text}"
        ctx.on_call.remind(what, "PatrolFailing", message, ctx.run.ref)
    return result | {
        "note": ". ".join([result["note"], *failures.values()]),
        "failures": list(failures.values()),
    }
