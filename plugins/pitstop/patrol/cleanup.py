"""Cleaning up after runs that died: their claims, cordons, taints and suspended jobs."""

import logging
from collections.abc import Callable
from functools import partial
from typing import Any

from pitstop.batch import cordon, queue
from pitstop.batch.jobs import kueue, resume
from pitstop.batch.release import WAY_BACK, settle
from pitstop.clients.errors import Unavailable
from pitstop.model.annotations import RESERVED_TAINT
from pitstop.model.errors import PitstopError
from pitstop.model.nodes import Node
from pitstop.model.reasons import Code
from pitstop.model.runs import RunRef
from pitstop.model.text import Json, count
from pitstop.model.workloads import Controller
from pitstop.patrol.scan import CLEAN_UP, PatrolScan, with_failures
from pitstop.rules.batch import node_patches
from pitstop.rules.batch.node_patches import quarantining, uncordoning, untainting
from pitstop.rules.drain.job_patches import forgetting
from pitstop.runtime.context import ClusterContext
from pitstop.runtime.events import alert_once, announce_action
from pitstop.state.claims import Claim, ClaimResult, Status
from pitstop.state.ledger import Ledger

log = logging.getLogger(__name__)


def settle_abandoned(ctx: ClusterContext) -> dict[str, Any]:
    """Undoes what runs that died have left behind, in every mode. Work that has begun gets a new run."""
    found = PatrolScan(ctx)
    settled, adopted = [], []
    for stale in found.abandoned:
        if (claim := _take_over(ctx, stale)) is None:
            continue
        try:
            log.info("Settled %s: %s", claim.id, settle(ctx, claim).note)
            settled.append(claim.id)
        except (PitstopError, Unavailable) as error:
            log.info("%s needs a run of its own: %s", claim.id, error)
            successor = _adopted(ctx, claim)
            if ctx.ledger.update(partial(_replacing, claim, successor)).claims.get(claim.id) == successor:
                adopted.append(successor)
    strays: list[Callable[[], object]] = [
        *(partial(_clear_orphan, ctx, node) for node in found.orphan_nodes),
        *(partial(resume.let_go, ctx, job.ref, holder) for job, holder in found.orphan_jobs),
        *(partial(kueue.give_back, ctx, *each) for each in found.orphan_quota),
        *(partial(_clear_reservation, ctx, node) for node in found.stray_reservations),
        *(partial(_tidy, ctx, node) for node in found.stale_annotations),
    ]
    for clear in strays:
        with found.attempt(CLEAN_UP):
            clear()
    with found.attempt(CLEAN_UP):
        for switch, trouble in found.resumed:
            _stop_watching(ctx, switch, trouble)
    cleared = count(len(strays), "leftover")
    note = f"Settled {count(len(settled), 'claim')}, handed on {len(adopted)}, saw to {cleared}"
    return with_failures(ctx, found, {"note": note, "launches": queue.launches(ctx, adopted)})


def _clear_reservation(ctx: ClusterContext, node: Node) -> None:
    cordon.patch_node(ctx.kube, node.name, partial(_clearing_reservation, node))
    announce_action(ctx, [node.name], "Untainted", f"{node.name} is no longer kept for a job")


def _tidy(ctx: ClusterContext, node: Node) -> None:
    cordon.patch_node(ctx.kube, node.name, node_patches.tidying)
    if node.quarantine and not node.quarantined:
        announce_action(ctx, [node.name], "QuarantineLifted", f"Somebody has uncordoned {node.name}")


def _clearing_reservation(seen: Node, node: Node) -> Json | None:
    return untainting(RESERVED_TAINT, node) if node.reserved_for == seen.reserved_for else None


def _stop_watching(ctx: ClusterContext, switch: Controller, trouble: str | None) -> None:
    annotation = switch.resumed
    assert annotation is not None
    if trouble:
        message = (
            f"Pitstop resumed a job on {ctx.policy.local(annotation.at)}, but {trouble}. Look at its events, "
            "and at its quota."
        )
        alert_once(
            ctx,
            f"resumed:{annotation.job}:{annotation.at.isoformat()}",
            None,
            "JobNotRunning",
            message,
            about=[annotation.job],
        )
    ctx.kube.change_controller(
        switch.ref, lambda found: forgetting(found) if found.resumed == annotation else None
    )


def _take_over(ctx: ClusterContext, stale: Claim) -> Claim | None:
    """From here on, a stalled task of the old run can no longer change the claim."""

    def take(ledger: Ledger) -> Ledger:
        claim = ledger.claims.get(stale.id)
        if claim is None or claim.owner != stale.owner:
            return ledger
        note = f"run {claim.owner} ended or was deleted while the claim was {claim.phase}"
        ending = claim.ending or ClaimResult(status=Status.ABANDONED, note=note)
        return ledger.putting([claim.replace(owner=ctx.run.ref, ending=ending)])

    claim = ctx.ledger.update(take).claims.get(stale.id)
    return claim if claim and claim.owner == ctx.run.ref else None


def _replacing(old: Claim, new: Claim, ledger: Ledger) -> Ledger:
    return ledger.putting([new]) if ledger.claims.get(old.id) == old else ledger


def _adopted(ctx: ClusterContext, claim: Claim) -> Claim:
    adoptions = claim.adoptions + 1
    run_id = f"{claim.id[:200]}__adopted__{adoptions}"
    return claim.replace(
        owner=RunRef(dag_id=claim.traits.dag_id, run_id=run_id),
        owned_since=ctx.now(),
        adoptions=adoptions,
        # With a receipt it is carried on to verification; without, the new run only tries the undo again.
        ending=None if claim.may_have_begun else claim.ending,
    )


def _clear_orphan(ctx: ClusterContext, seen: Node) -> None:
    """A cordon with no claim, as after the ledger was deleted. Only a node that is plainly well goes free."""
    assert seen.cordon is not None
    claim_id = seen.cordon.claim

    def clear(node: Node) -> Json | None:
        if not node.claimed_by(claim_id):
            return None
        begun = (node.receipt and node.receipt.claim == claim_id) or (seen.event and seen.event.ongoing)
        if node.quarantined or not (begun or node.unhealthy_reason or seen.unhealthy_reason):
            return uncordoning(node)
        return quarantining(
            node,
            claim_id,
            Code.CLAIM_LOST.because("the ledger lost its claim, so nothing verified it"),
            ctx.now(),
        )

    node = cordon.patch_node(ctx.kube, seen.name, clear)
    fate = "quarantined" if node and node.quarantined else "freed"
    announce_action(ctx, [seen.name], "FenceCleared", f"The ledger had lost {claim_id}, so it was {fate}")
    if node and node.quarantine and node.quarantine.claim == claim_id:
        message = f"{node.name}: {node.quarantine.reason}. {WAY_BACK}."
        alert_once(ctx, f"quarantine:{claim_id}:{node.name}", node.name, "NodeQuarantined", message)
