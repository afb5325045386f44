"""What the patrol looks for."""

from collections.abc import Sized
from dataclasses import replace
from datetime import timedelta
from functools import cached_property, partial

from pitstop.checks import resumed, survey
from pitstop.checks.faults import FaultWatch
from pitstop.checks.site import Progress, Site
from pitstop.config.settings import Mode
from pitstop.core import admission, due_fence, eligibility, last_call, orders, planner
from pitstop.core.claims import Claim, Ledger, Phase
from pitstop.core.fleet import Fleet
from pitstop.core.kinds import Kind
from pitstop.core.marks import reservation_of
from pitstop.core.nodes import Node
from pitstop.core.outcomes import History
from pitstop.core.plans import Batch
from pitstop.core.runs import RunState
from pitstop.core.text import count, show_duration, show_list
from pitstop.core.windows import Window
from pitstop.core.workloads import Controller, Ref
from pitstop.reporting.alerts import Notice

_TIME_TO_APPEAR = timedelta(minutes=10)  # between queueing a batch and Airflow knowing its run
_NIGHTLY_HEAD_START = timedelta(minutes=15)  # so that idle nodes do not take the budget of due ones
_TIME_TO_LAND = timedelta(minutes=2)
_OVERDUE_AFTER = timedelta(minutes=10)
_LONGEST_ADOPTION_DELAY = timedelta(hours=1)


class Round:
    """One look at the cluster. Pods are listed only if a decision turns on them, and not at every poll."""

    def __init__(self, site: Site) -> None:
        self._site = site
        self._policy = site.planning_policy()
        self.now = site.now()
        # Marks are read before the ledger. A claim is stored before its marks and removed after them,
        # so a mark whose claim is missing is either an orphan or has just been cleared.
        self.nodes = survey.survey_nodes(site.links, site.policy)
        self._paused = site.kube.marked()
        self.ledger: Ledger = site.ledger.read()

    @cached_property
    def fleet(self) -> Fleet:
        read = partial(survey.with_workloads, self._site.links, self._policy, self.nodes)
        return replace(
            self._site.shared("workloads", self._site.settings.polling.pod_interval, read),
            nodes=self.nodes.nodes,
        )

    @cached_property
    def stray_reservations(self) -> list[Node]:
        known = set(map(reservation_of, self.ledger.claims))
        return [node for node in self.nodes.nodes.values() if node.reserved_for not in {None, *known}]

    @cached_property
    def due_fences(self) -> dict[str, bool]:
        """The nodes whose fence should go up, or come down. Nobody is asked, so it needs `auto`."""
        present, wanted = due_fence.fenced(self.nodes), set()
        if self._site.mode(Kind.MAINTENANCE) is Mode.AUTO and due_fence.any_near(
            self.nodes, self._policy, self.now
        ):
            held = {name: claim.id for claim in self.ledger.live for name in claim.nodes}
            wanted = due_fence.wanted(self.fleet, self._policy, self.now, held)
        return {name: name in wanted for name in present ^ wanted}

    @cached_property
    def resumed(self) -> list[tuple[Controller, str | None]]:
        """Resumed jobs that need no more watching: each runs, or is out of time and comes with the cause."""
        found, settings = [], self._site.settings
        for switch in self._paused:
            if mark := switch.resumed:
                job = Ref.parse(mark.job)
                trouble = resumed.why_not_running(
                    self._site,
                    job,
                    mark.pods,
                    resumed.as_it_is(self._site, job, settings.polling.pod_interval),
                )
                if switch.suspended or not trouble or self.now >= mark.at + settings.workloads.resume_timeout:
                    found.append((switch, None if switch.suspended else trouble))
        return found

    @cached_property
    def history(self) -> History:
        return self._site.history.read()

    @cached_property
    def faults(self) -> FaultWatch:
        return FaultWatch(self._site, self.nodes, self.ledger, self.history)

    @cached_property
    def abandoned(self) -> list[Claim]:
        return [claim for claim in self.ledger.claims.values() if self._is_abandoned(claim)]

    @cached_property
    def orphan_nodes(self) -> list[Node]:
        nodes = self.nodes.nodes.values()
        return [node for node in nodes if node.fence and node.fence.claim not in self.ledger.claims]

    @cached_property
    def orphan_jobs(self) -> list[tuple[Controller, str]]:
        holds = [(job, holder) for job in self._paused if job.pause for holder in job.pause.holders]
        return [(job, holder) for job, holder in holds if holder not in self.ledger.claims]

    @cached_property
    def last_calls(self) -> list[Batch]:
        asked = [claim for claim in self.ledger.claims.values() if claim.kind is Kind.LAST_CALL]
        held = {name for claim in (*self.ledger.live, *asked) for name in claim.nodes}
        imminent = {
            name
            for name, node in self.nodes.nodes.items()
            if last_call.is_imminent(node, self._policy, self.now)
        }
        if imminent - held:
            held |= self.history.back_offs(Kind.LAST_CALL, self.now).keys()
        return last_call.plan_last_calls(self.fleet, self._policy, self.now, held) if imminent - held else []

    @cached_property
    def idle_window(self) -> Window | None:
        """The window within which idle nodes may be caught now, if they may."""
        calendar, mode = self._policy.calendar, self._site.mode(Kind.MAINTENANCE)
        window = calendar.window_at(self.now)
        if window and window.is_open(self.now):
            planned = self.ledger.planned_window == window.start
            # In `approve`, a window's work is what was approved for it.
            if mode is Mode.APPROVE or not (planned or self.now >= window.start + _NIGHTLY_HEAD_START):
                return None
            if not self._policy.idle_any_time:
                return window
        if not self._policy.idle_any_time:
            return None
        window = calendar.cut_at_blackout(orders.window_from(self.now, self._policy))
        return window if window.is_open(self.now) else None

    @cached_property
    def idle_batches(self) -> list[Batch]:
        policy, window = self._policy, self.idle_window
        # The nodes of a job that has just been resumed only look idle.
        if window is None or any(
            each.resumed and self.now < each.resumed.at + _TIME_TO_LAND for each in self._paused
        ):
            return []
        held = {name: claim.id for claim in self.ledger.claims.values() for name in claim.nodes}
        held |= self.ledger.holds(self.now)
        held |= {name: "last call" for batch in self.last_calls for name in batch.nodes}
        startable = [
            node
            for node in self.nodes.nodes.values()
            if node.event
            and node.name not in held
            and not eligibility.why_not_startable(node, policy, self.now)
        ]
        if not startable or self._site.halt():
            return []
        out, limit = policy.out(self.nodes), policy.limit(self.nodes)
        down = admission.spoken_for(self.ledger, out, limit)
        if len(down) >= limit and not any(node.out for node in startable):
            return []
        held |= self.history.back_offs(Kind.MAINTENANCE, self.now)
        plan = planner.plan_window(self.fleet, policy, window, self.now, held=held, down=down, idle_now=True)
        return [batch for batch in plan.batches if not batch.needs_approval]  # the nightly run asks for those

    @cached_property
    def notices(self) -> list[Notice]:
        """The alerts that are due. Remembering one takes a write, so a read-only cluster has none."""
        if self._site.settings.read_only:
            return []
        found = [
            self._overdue(claim) for claim in self.ledger.live if self.now > claim.deadline + _OVERDUE_AFTER
        ]
        found += self.faults.notices
        if self._site.mode(Kind.LAST_CALL) is Mode.DRY_RUN:
            found += [
                Notice(
                    f"last-call:{batch.nodes[0]}:{batch.deadline.timestamp():.0f}",
                    batch.nodes[0],
                    "LastCallBlocked",
                    f"{show_list(batch.nodes)}: {batch.reason}, and last calls are paused or in dry_run. "
                    f"Stop by hand: {show_list(batch.workloads) or 'nothing runs there'}.",
                )
                for batch in self.last_calls
            ]
        return [notice for notice in found if notice.key not in self.history.notices]

    def _overdue(self, claim: Claim) -> Notice:
        key, nodes = f"overdue:{claim.id}:{claim.phase}", show_list(claim.nodes)
        if claim.report and claim.phase in {Phase.TRIGGERED, Phase.REPAIRING}:
            age = show_duration(self.now - claim.times[Phase.TRIGGERED])
            message = (
                f"{nodes} was reported {age} ago, and is not back "
                f"(GKE's status: {claim.report.status or 'none'}; "
                f"operation: {claim.report.operation or 'none'}). Run {claim.holder} goes on waiting. "
                "Ask Cloud Customer Care how the repair stands."
            )
            return Notice(key, claim.nodes[0], "RepairOverdue", message, claim.holder)
        message = (
            f"Run {claim.holder} is still {claim.phase} past its deadline. It holds {nodes}. "
            "Check that its DAG is not paused, and that the triggerer runs."
        )
        return Notice(key, next(iter(claim.members), None), "BatchOverdue", message, claim.holder)

    def _is_abandoned(self, claim: Claim) -> bool:
        """Only Airflow's word counts. Time can delay settling a claim, but never causes it."""
        if claim.holder == self._site.run.ref:
            return True  # an earlier try of this very patrol took it over
        state = self._site.run_state(claim.holder)
        age = self.now - claim.held_since
        if state is RunState.GONE and claim.phase is Phase.QUEUED:
            return age >= _TIME_TO_APPEAR or self._site.run_state(claim.origin.run).over
        delay = self._site.settings.polling.patrol_interval * (2 ** min(claim.adoptions, 10) - 1)
        return state.over and age >= min(delay, _LONGEST_ADOPTION_DELAY)

    def work(self) -> list[str]:
        acts = {kind: self._site.mode(kind) is not Mode.DRY_RUN for kind in Kind}
        found: dict[str, Sized] = {
            "faulty node": self.faults.incidents if acts[Kind.TRIAGE] and not self.faults.book.trip else [],
            "external report": self.faults.external if acts[Kind.REPORT] else [],
            "GPU count change": self.faults.gpu_changes if acts[Kind.TRIAGE] else [],
            "abandoned claim": self.abandoned,
            "stray mark": [*self.orphan_nodes, *self.orphan_jobs, *self.stray_reservations],
            "resumed job": self.resumed,
            "fence": self.due_fences,
            "last call": self.last_calls if acts[Kind.LAST_CALL] else [],
            "idle batch": self.idle_batches if acts[Kind.MAINTENANCE] else [],
            "alert": self.notices,
        }
        return [count(len(items), what) for what, items in found.items() if items]


def has_work(site: Site) -> Progress:
    polling = site.settings.polling
    ends = site.run.due_at + max(polling.patrol_round, polling.patrol_interval)
    # A continuous schedule starts the next run at once, so this rest is all that keeps a failing patrol
    # from spinning. It comes before anything that could fail.
    if site.run.scheduled and site.now() < site.run.due_at + polling.patrol_interval:
        return Progress("Resting between rounds", ends)
    if work := Round(site).work():
        return Progress(f"Found {', '.join(work)}")
    if site.now() >= ends or not site.run.scheduled:
        return Progress("All quiet")
    return Progress("All quiet so far", ends)
