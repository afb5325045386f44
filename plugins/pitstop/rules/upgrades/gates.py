"""The gates of a manual upgrade. GKE checks few of these, and lets one pass every exclusion."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from pitstop.model import gke
from pitstop.model.clusters import Cluster, ClusterName, ClusterOperation, Offer, Scope
from pitstop.model.fleet import Fleet
from pitstop.model.nodes import Node
from pitstop.model.reasons import Reason
from pitstop.model.text import count, show_duration, show_list
from pitstop.model.versions import Version
from pitstop.model.windows import Window
from pitstop.model.workload_kinds import Stop
from pitstop.rules.batch import admission
from pitstop.rules.drain import stopping
from pitstop.rules.planning import eligibility
from pitstop.rules.policy import Policy
from pitstop.rules.upgrades.exclusions import OURS, Want
from pitstop.rules.upgrades.rollouts import RolloutStep, last_upgrade, versions_in, why_left_out
from pitstop.state.ledger import Ledger
from pitstop.state.upgrades import Rollout, UpgradeState

MAX_SKEW = 2  # minor versions by which nodes may trail the control plane
WINDOW = "window"
_LATE_START = timedelta(hours=1)  # for a step that is longer than its whole window


@dataclass(frozen=True)
class BadVersions:
    first: Version
    fixed: Version
    machine_types: tuple[str, ...]  # empty for all
    why: str


# From cloud.google.com/kubernetes-engine/docs/troubleshooting/known-issues, as of November 2026.
KNOWN_BAD = tuple(
    BadVersions(
        Version.of(first), Version.of(fixed), ("a4x-maxgpu-4g-metal",), "it breaks the GPUs of A4X Max"
    )
    for first, fixed in (
        ("1.34.9-gke.1065000", "1.34.10-gke.1328000"),
        ("1.35.6-gke.1049000", "1.35.8-gke.1026000"),
        ("1.36.0-gke.0", "1.36.4-gke.1058000"),
        ("1.37.0-gke.0", "1.38.0-gke.0"),
    )
)


@dataclass(frozen=True)
class GateVerdict:
    gate: str
    closed: str | None  # why
    passes: bool  # if closed: whether waiting can open it

    def __str__(self) -> str:
        return f"{self.gate}: closed, as {self.closed}" if self.closed else f"{self.gate}: open"


@dataclass(frozen=True)
class Situation:
    """All that the gates look at. `steps` is not empty."""

    rollout: Rollout
    steps: list[RolloutStep]
    state: UpgradeState
    name: ClusterName
    cluster: Cluster
    offer: Offer
    operations: list[ClusterOperation]  # newest first
    wants: list[Want]  # freezes and holds
    bad_versions: tuple[BadVersions, ...]
    fleet: Fleet
    ledger: Ledger
    policy: Policy
    window: Window | None  # that is open, or the next
    now: datetime
    reads_logs: bool = False  # whether a node's release needs its serial log

    @property
    def step(self) -> RolloutStep:
        return self.steps[0]

    @property
    def target(self) -> Version:
        return self.rollout.version

    @property
    def later(self) -> list["Situation"]:
        """Until a rollout has begun, each later step as if it were next: a control plane has no way back.

        A pool that is held goes last, and is judged when its turn has come.
        """
        first = self.rollout.runs == 1 or self.step.pool is None
        later = (index for index, step in enumerate(self.steps) if index and first and not step.held)
        return [replace(self, steps=self.steps[index:]) for index in later]

    def in_care(self, node: Node) -> bool:
        """Whether it is out of service for a reason that its replacement would erase."""
        by_person = node.foreign_taint or (node.has_accelerators and node.cordoned and node.cordon is None)
        is_faulty = node.fault or node.reported or node.quarantined or node.name in self.ledger.faulty
        return bool(by_person or is_faulty)

    @property
    def members(self) -> list[Node]:
        """The nodes that the step claims. A waived repair stays with its own run."""
        return [node for node in self.step.nodes if self.step.drained and node.name not in self.ledger.faulty]


def judge(case: Situation) -> list[GateVerdict]:
    """What cannot change by waiting is judged for every step that is left, so that none begins in vain."""
    same_version = case.rollout.driver or all(step.before == case.target for step in case.steps)
    asked = {name: row for name, row in _GATES.items() if not (same_version and row[0] in _OF_VERSIONS)}
    return [GateVerdict(name, gate(case), passes) for name, (gate, passes) in asked.items()]


def closed_by_freeze(case: Situation) -> str | None:
    """A freeze counts for every step that is left.

    A hold counts for the next, unless it leaves no pool free.
    """
    end, found = case.now + case.step.duration(case.rollout, case.policy), []
    some_pool_is_free = any(step.pool and not step.held for step in case.steps)
    for want in (
        each for each in case.wants if each.start < end and (each.end is None or each.end > case.now)
    ):
        steps = case.steps[:1] if want.rolling and some_pool_is_free else case.steps
        kinds = [(step.kind(step.target(case.rollout)), step.pool_name) for step in steps]
        if forbidden := {kind for kind, pool in kinds if want.forbids(kind, pool)}:
            found.append(f"{want.why} forbids {show_list(sorted(forbidden))} upgrades")
    # Somebody else's NO_UPGRADES is a freeze too. Their narrower scopes only keep automatic upgrades away.
    found += [
        f"somebody's exclusion {name} forbids all upgrades until {case.policy.local(each.end)}"
        for name, each in case.cluster.exclusions.items()
        if not name.startswith(OURS)
        and each.scope is Scope.NO_UPGRADES
        and each.start < end
        and each.end
        and each.end > case.now
    ]
    return "; ".join(found) or None


def _target(case: Situation) -> str | None:
    if case.rollout.rollback:
        last = last_upgrade(case.rollout.pools[0], case.operations)
        failed = last is not None and last.error is not None
        return (
            None
            if failed
            else "only an upgrade that failed can be rolled back; after one that finished, downgrade"
        )
    # GKE's lists leave out deprecated patches, which stay usable for a while.
    known = {case.cluster.version, *map(Version.of, case.state.versions_before.values())}
    for step in case.steps:
        offered = case.offer.nodes if step.pool else case.offer.control_plane
        if case.target not in offered and not (step.pool and case.target in known):
            return (
                f"GKE does not offer {case.target} for {step}; it offers "
                f"{show_list(sorted(offered, reverse=True))}"
            )
    return None


def _supported(case: Situation) -> str | None:
    if case.cluster.autopilot:
        return "this is an Autopilot cluster, which only GKE upgrades"
    reasons = ((step, step.pool and why_left_out(step.pool, case.policy)) for step in case.steps)
    return "; ".join(f"{step}: {reason}" for step, reason in reasons if reason) or None


def _one_minor(case: Situation) -> str | None:
    have = case.cluster.version
    if case.target[:2] > (have.major, have.minor + 1):
        return f"the control plane runs {have}, and must go to {have.major}.{have.minor + 1} first"
    return None


def _skew(case: Situation) -> str | None:
    control_plane = max(case.cluster.version, case.target)
    ends = {step.pool.name: case.target for step in case.steps if step.pool}
    if case.step.pool is None:  # the control plane goes first, with every pool as it is now
        ends = {pool.name: min(versions_in(pool, case.fleet)) for pool in case.cluster.pools.values()}
    behind = [
        f"{name} ({version})"
        for name, version in ends.items()
        if control_plane.minor - version.minor > MAX_SKEW
    ]
    return (
        f"{show_list(behind)} would be more than {MAX_SKEW} minors behind {control_plane}" if behind else None
    )


def _emulation(case: Situation) -> str | None:
    emulated = case.cluster.emulated_minor
    if emulated is None or emulated >= case.cluster.version[:2] or case.target[:2] <= emulated:
        return None
    if case.step.pool is None and case.target[:2] == case.cluster.version[:2]:
        return None
    return f"the control plane still emulates {emulated[0]}.{emulated[1]}, which nothing may pass yet"


def _bad_version(case: Situation) -> str | None:
    # Every pool counts for the control plane, as GKE creates and upgrades nodes at its version.
    pools = (
        case.cluster.pools.values()
        if case.step.pool is None
        else [step.pool for step in case.steps if step.pool]
    )
    types = {pool.machine_type for pool in pools}
    for bad in case.bad_versions:
        if bad.first <= case.target < bad.fixed and (
            not bad.machine_types or types.intersection(bad.machine_types)
        ):
            return f"{case.target} is listed as bad: {bad.why}"
    return None


def _surge(case: Situation) -> str | None:
    for step in (each for each in case.steps if each.drained and not each.is_slice):
        assert step.pool is not None
        pool = step.pool
        turns = stopping.in_turns(case.fleet, [node.name for node in step.nodes], case.policy)
        if pool.strategy != "SURGE" or pool.max_surge or not pool.max_unavailable:
            has = (
                f"maxSurge {pool.max_surge}" if pool.strategy == "SURGE" else f"the {pool.strategy} strategy"
            )
            fault = f"{has}, which needs spare machines that a full reservation lacks"
        elif turns and min(pool.max_unavailable, len(step.nodes)) > 1:
            fault = (
                f"maxUnavailable {pool.max_unavailable}, so GKE would begin nodes whose replicas must wait "
                "their turn, and might evict those by force"
            )
        else:
            continue
        return (
            f"{step} has {fault}. Pitstop will not change that; run `gcloud container node-pools update "
            f"{pool.name} --cluster={case.name.name} {case.name.gcloud_flags} --enable-surge-upgrade "
            f"--max-surge-upgrade=0 --max-unavailable-upgrade={1 if turns else min(len(step.nodes), 100)}`"
        )
    return None


def _window(case: Situation) -> str | None:
    window, needs = case.window, case.step.duration(case.rollout, case.policy)
    if window is None:
        return "every window ahead is blacked out"
    if not window.is_open(case.now):
        return f"the next window opens at {case.policy.local(window.start)}"
    if case.now > max(window.end - needs, window.start + _LATE_START):
        return f"{case.step} takes about {show_duration(needs)}, and the window closes sooner"
    return None


def _operations(case: Situation) -> str | None:
    running = [each for each in case.operations if not each.done]
    return f"GKE is busy with {show_list(running)}" if running else None


def _host_work(case: Situation) -> str | None:
    for node in (node for each in (case, *case.later) for node in each.step.nodes if case.in_care(node)):
        long_repair = node.name not in case.ledger.faulty or node.reported
        if not (case.rollout.waive_repairs and (long_repair or node not in case.step.nodes)):
            return f"{node.name} is cordoned, quarantined or in repair, which `waive_repairs` can waive"
    held = case.ledger.unavailable(case.now)
    for node in (each for each in case.step.nodes if not case.in_care(each)):
        if node.name in held:
            return f"{node.name} is {held[node.name]}"
        if (node.event and node.event.ongoing) or node.disruption in gke.DISRUPTION_LABELS:
            return f"host maintenance or a reboot is under way on {node.name}"
    return None


def _budget(case: Situation) -> str | None:
    limit, pools, out = capacity = case.policy.capacity(case.fleet)
    upgraded = {node.name for node in case.members}
    checks = [(case, admission.taken(case.ledger, out))]
    for each in case.later:  # only what will still be out by then counts
        checks.append((each, case.ledger.lasting(out) - upgraded))
        upgraded |= {node.name for node in each.members}
    for each, taken in checks:
        names = {node.name for node in each.members}
        # A larger pool is indivisible, and the approval says that it exceeds the budget.
        if not capacity.exceeded_by(names) and (reason := admission.over_budget(names, taken, limit, pools)):
            return f"for {each.step}, {reason}"
    return None


def _workloads(case: Situation) -> str | None:
    return next(map(str, filter(None, map(_workloads_of_step, (case, *case.later)))), None)


def _workloads_of_step(case: Situation) -> str | Reason | None:
    fleet, policy = case.fleet, case.policy
    groups = Counter(
        str(each.ref).rpartition("/")[0]
        for each in fleet.workloads_on(node.name for node in case.members)
        if stopping.how_to_stop(each, policy) is Stop.GROUP
    )
    for parent, number in groups.items():
        if number > 1:
            return (
                f"{parent} has {number} groups in {case.step}, which go one at a time; scale it down to one"
            )
    for node in case.members:
        reason = eligibility.why_not_member(node, policy)
        reason = (
            reason.within(f"{node.name}: ")
            if reason
            else stopping.blocker(fleet, node.name, policy, case.now)
        )
        if reason := reason or stopping.lasting_eviction_refusal(fleet, node.name, policy):
            return reason
    if reason := stopping.joint_refusal(fleet, [node.name for node in case.members], policy):
        return reason
    if reason := stopping.pool_refusal(fleet, [node.name for node in case.members], policy):
        return reason
    return None if case.step.drained else _harm_of_gkes_drain(case)


def _harm_of_gkes_drain(case: Situation) -> str | None:
    fleet = case.fleet
    policy = case.policy
    names = {node.name for node in case.step.nodes}
    for pod in (each for each in fleet.pods if each.node in names and not each.ends_by):
        if reason := stopping.eviction_refusal(fleet, pod, for_good=True):
            return f"{reason}, and GKE would evict it by force"
    for workload in fleet.workloads_on(sorted(names)):
        more = [name for name in workload.nodes if name in fleet.nodes and fleet.nodes[name].has_accelerators]
        if more and stopping.how_to_stop(workload, policy) not in (Stop.EVICT, Stop.DRAIN):
            others = count(len(more), "accelerator node")
            return f"GKE would evict a pod of {workload.ref}, which also runs on {others}"
    return None


def _serial_logs(case: Situation) -> str | None:
    members = [node for each in (case, *case.later) for node in each.members]
    off = [node.name for node in members if node.has_gpus and node.vm and node.vm.serial_logging is False]
    if not (off and case.reads_logs):
        return None
    return (
        f"serial-port logging is off for {show_list(off)}, so no new node could be released; "
        "turn it on, or turn faults.logs off"
    )


_OF_VERSIONS = (_target, _one_minor, _skew, _emulation, _bad_version)
_GATES: dict[str, tuple[Callable[[Situation], str | None], bool]] = {
    "valid target": (_target, False),
    "supported pools": (_supported, False),
    "one minor at a time": (_one_minor, False),
    "version skew": (_skew, False),
    "emulated version": (_emulation, True),
    "bad versions": (_bad_version, False),
    "surge settings": (_surge, False),
    "freezes and holds": (closed_by_freeze, True),
    "stop switch": (lambda case: str(case.ledger.paused(case.now) or "") or None, True),
    WINDOW: (_window, True),
    "other operations": (_operations, True),
    "host maintenance and repairs": (_host_work, True),
    "serial-port logs": (_serial_logs, True),
    "budget": (_budget, True),
    "workloads": (_workloads, True),
}
