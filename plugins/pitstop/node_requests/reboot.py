"""A reboot that a person asks for. It gets a run of gke_host_maintenance, which drains the node first."""

from typing import Any

from pitstop.batch import queue
from pitstop.faults import forms
from pitstop.model.errors import StandDown
from pitstop.model.fleet import Fleet
from pitstop.model.nodes import Node
from pitstop.model.reasons import Code, Reason
from pitstop.model.text import show_list
from pitstop.rules.batch import new_claim
from pitstop.rules.drain import stopping
from pitstop.rules.faults import remedies
from pitstop.rules.planning import describe
from pitstop.runtime.context import ClusterContext
from pitstop.state.claims import Claim
from pitstop.state.faults import Fault
from pitstop.state.operation_types import OperationType


def open_reboot(ctx: ClusterContext) -> str:
    if not queue.queued_by(ctx):
        fleet, node = forms.named_node(ctx)
        claim, obstacles = _draft(ctx, fleet, node)
        stops = describe.stops_of([claim.batch])
        jobs = f" ({show_list(stops)})" if stops else ""
        verb = "reset" if claim.kind is OperationType.RESET else "reboot"
        intent = f"drain {node.name} now, {verb} it, and check it."
        forms.submit(ctx, claim, fleet, obstacles, f"{intent} {describe.damage(stops)}{jobs}.")
    return f"{ctx.run.user or 'Somebody'} asks for a reboot of {ctx.run.nodes[0]}"


def queue_reboot(ctx: ClusterContext) -> dict[str, Any]:
    """Hands the reboot on to its own run, which asks for any approval, and waits for the budget."""
    if not (claims := queue.queued_by(ctx)):
        raise StandDown(Code.ALREADY_RAN.because("The reboot has begun or was withdrawn."))
    note = Code.HANDED_ON.because(f"Run {claims[0].id} takes it from here")
    return {"note": note, "launches": queue.launches(ctx, claims)}


def _draft(ctx: ClusterContext, fleet: Fleet, node: Node) -> tuple[Claim, list[Reason]]:
    """For a quarantined node it is a remedy. For any other it is planned work, within the budget."""
    policy, now = ctx.policy, ctx.now()
    fault = Fault(node=node.name, why="a person asked for a reboot")
    refusal = remedies.why_not_reboot(node, str(ctx.clients.container.cluster().version))
    if node.quarantined:
        resets = refusal and not remedies.why_not_reset(node, policy)
        claim = queue.draft_for_fault(
            ctx, OperationType.RESET if resets else OperationType.REBOOT, fault, fleet
        )
        refusal = None if resets else refusal
    else:
        kind = OperationType.PLANNED_REBOOT
        batch = new_claim.fault_batch(kind, fault, fleet, policy, now)
        claim = queue.draft(ctx, kind, batch, fleet, new_claim.window_from(now, policy))
    spacing = node.ready_since + remedies.REBOOT_SPACING if node.ready_since else None
    claim = claim.replace(origin=claim.origin.replace(by_person=True), not_before=spacing)
    reported = Code.REPORTED.because("its host has been reported") if node.reported else None
    return claim, list(filter(None, [refusal, reported, stopping.blocker(fleet, node.name, policy, now)]))
