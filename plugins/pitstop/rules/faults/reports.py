"""Reporting a faulty host through GKE: what it requires, and how far one has got."""

from datetime import datetime
from enum import StrEnum

from pitstop.model import gke, versions
from pitstop.model.machine_families import ReservationMode
from pitstop.model.nodes import Node
from pitstop.rules.policy import Policy
from pitstop.state.claims import Claim, Phase

LOCAL_SSD_WARNING = "Reporting a host destroys the data on the node's Local SSD."

# Labelling again cannot help with these. Any other error is taken for a passing one.
_LASTING_ERRORS = {
    "RATE_LIMIT_EXCEEDED": "Google's allowance of reports is used up; ask your account team, and retry later",
    "QUOTA_EXCEEDED": "raise the quota, then retry",
    "INSTANCE_SHOULD_BE_RUNNING": "get the VM running, then retry",
    "MACHINE_TYPE_NOT_SUPPORTED": "this machine type cannot be reported; contact your account team",
    "INSTANCES_WITHOUT_RESERVATION_NOT_SUPPORTED": "it has no reservation; contact your account team",
    "FAILED_WITH_UNEXPECTED_STATUS": "another report of this host is under way; wait for it to end",
}


class Stage(StrEnum):
    """GKE's statuses in their order, between two of Pitstop's own."""

    REQUESTED = "requested"
    PODS_EVICTED = "PodsEvicted"
    RUNNING = "OperationRUNNING"
    DONE = "OperationDONE"
    FAILED = "OperationFAILED"
    ERROR = "Error"
    LOST = "lost"  # the label went, and nothing came of it

    @property
    def failed(self) -> bool:
        return self in {Stage.FAILED, Stage.ERROR, Stage.LOST}

    def reached(self, other: "Stage") -> bool:
        return list(Stage).index(self) >= list(Stage).index(other)


def unmet(node: Node, control_plane: str, machine_types: tuple[str, ...]) -> list[str]:
    """Every one of Google's requirements that this node does not meet."""
    found = [
        f"{whose} runs {version or 'an unknown version'}, and reports need {versions.REPORTS_SINCE} or later"
        for whose, version in (("the control plane", control_plane), ("the node", node.version))
        if not versions.at_least(version, versions.REPORTS_SINCE)
    ]
    if node.machine_type not in machine_types:
        found.append(f"its machine type is {node.machine_type}, not one of {', '.join(machine_types)}")
    return found + _unmet_by_vm(node)


def unmet_by_tpu(node: Node, mode: ReservationMode) -> list[str]:
    found = []
    if node.machine_type not in node.family.reportable:
        found.append(f"Google takes no report of a {node.family.name} host")
    if mode is not ReservationMode.ALL_CAPACITY:
        found.append("its reservation is not in All Capacity mode")
    if node.vm and node.vm.provisioning != "RESERVATION_BOUND":
        found.append("its VM is not reservation-bound")
    return found or _unmet_by_vm(node)


def _unmet_by_vm(node: Node) -> list[str]:
    found = []
    if node.vm is None:
        found.append("Compute Engine has no VM for it")
    elif node.vm.provisioning == "FLEX_START":
        found.append("it is a flex-start VM, which only your account team can report: contact them")
    elif node.vm.provisioning != "RESERVATION_BOUND" and not node.vm.reservation:
        model = node.vm.provisioning or "of an unknown model"
        found.append(f"its VM is not reservation-bound, but {model}, and consumes no reservation")
    if node.vm and node.vm.status != "RUNNING":
        found.append(f"its VM is {node.vm.status}, and must be RUNNING")
    if node.reported:
        found.append("a report of it is under way already")
    return found


def status_of(node: Node) -> tuple[str | None, str | None]:
    """GKE's status and operation ID.

    Google's guide has spelt the statuses in several ways. It calls the ID a label, which has been seen as an
    annotation.
    """
    places = (where.get(key) for key in gke.REPORT_OPERATIONS for where in (node.labels, node.annotations))
    status = node.labels.get(gke.REPORT_STATUS)
    known = (each.value for each in Stage if status and each.lower() == status.lower())
    return next(known, status), next(filter(None, places), None)


def stage(node: Node, claim: Claim, policy: Policy, now: datetime) -> Stage:
    """How far this claim's report has got. GKE leaves an earlier report's status on the node."""
    status, operation = status_of(node)
    fresh = (status, operation) != claim.require_report.stale
    accepted = claim.reached(Phase.REPAIRING)
    begun = _is_back(node, claim) or node.vm is None or node.vm.status != "RUNNING"
    if not node.reported:
        # GKE removes the label on failure, so a failure beside the label is an earlier one.
        if status in {Stage.FAILED, Stage.ERROR} and (fresh or claim.require_report.status):
            return Stage(status)
        if begun:
            return Stage.DONE
        if claim.external and gke.REPORT_FAILED in node.taints:
            return Stage.FAILED
        if now > max(claim.times.values()) + policy.status_timeout:
            return Stage.LOST
    if accepted or (status == Stage.DONE and (fresh or begun)):
        return Stage.DONE
    return Stage(status) if fresh and status in {Stage.PODS_EVICTED, Stage.RUNNING} else Stage.REQUESTED


def why_in_repair(node: Node, claim: Claim) -> str | None:
    """None once the VM runs on a repaired host, or on another one."""
    if node.vm is None:
        return "Compute Engine does not know its VM"
    if node.vm.status != "RUNNING":
        return f"its VM is {node.vm.status}"
    return None if _is_back(node, claim) else "its VM still runs on the faulty host"


def next_step(error: str) -> str | None:
    """What a person must do about an error that labelling again cannot mend; None for a passing one."""
    return next((advice for code, advice in _LASTING_ERRORS.items() if code in error), None)


def _is_back(node: Node, claim: Claim) -> bool:
    """A live migration keeps the boot ID, and a repair in place keeps the host, so either change will do."""
    member = claim.members[node.name]
    if node.reported:  # a crash gives a new boot ID too, and GKE has not said that it has finished
        return member.moved(node) or (node.vm is not None and node.vm.started_at != member.vm_started_at)
    # An external report may have been adopted after the move, which leaves only GKE's word for it.
    status = status_of(node)
    finished = (
        claim.report is not None
        and claim.external
        and status[0] == Stage.DONE
        and status != claim.report.stale
    )
    return member.restarted(node) or member.moved(node) or finished
