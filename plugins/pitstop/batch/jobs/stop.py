"""Stopping work, once its claim has made its checks: suspending a job as a whole, or evicting a pod."""

import logging
from collections.abc import Iterable
from functools import partial

from pitstop.batch.ownership import update
from pitstop.clients.kubernetes.api import EvictionDenied, NamespaceTerminating
from pitstop.model.fleet import Fleet, Workload
from pitstop.model.reasons import Code, Reason
from pitstop.model.text import Json
from pitstop.model.workloads import Controller, Pod, Ref
from pitstop.reconcile import marks
from pitstop.rules.drain import stopping
from pitstop.rules.marks.workloads import suspending
from pitstop.rules.moves import causes
from pitstop.runtime.context import ClusterContext
from pitstop.runtime.events import announce_action
from pitstop.state.claims import Claim
from pitstop.state.ledger import Ledger
from pitstop.state.moves import MoveStep

log = logging.getLogger(__name__)


def stop_jobs(ctx: ClusterContext, claim: Claim, workloads: Iterable[Workload]) -> None:
    """Their nodes and quota are kept first, or a backlog would take those the moment that they stop.

    Of a workload that is not suspended, the caller then evicts the pods.
    """
    if not (jobs := {str(each.ref): each for each in workloads}):
        return

    def stopping_now(ledger: Ledger, own: Claim) -> Ledger:
        moves = (move for move in ledger.moves_of(own.id) if move.job in jobs)
        return ledger.moving(
            causes.stopping_now(move, jobs[move.job], ctx.policy, ctx.now()) for move in moves
        )

    moves = [move for move in update(ctx, stopping_now).moves_of(claim.id) if move.job in jobs]
    marks.reconcile(ctx, moves)
    for move in moves:
        if move.switch and ctx.kube.change_controller(
            Ref.parse(move.switch), partial(_suspending, ctx, move.job)
        ):
            log.info("Suspended %s", move.job)
            ctx.ledger.update(partial(_stopped, ctx, move.job))
            announce_action(ctx, claim.nodes[:1], "JobPaused", f"Suspended {move.job}")


def _suspending(ctx: ClusterContext, job: str, found: Controller) -> Json | None:
    """Another cause may have stopped it meanwhile, and even started it again."""
    move = ctx.ledger.read().moves.get(job)
    if move is None or move.step is not MoveStep.STOPPING or move.uid not in {"", found.uid}:
        return None
    return suspending(ctx.kube.switch(found.ref.kind), move, found)


def _stopped(ctx: ClusterContext, job: str, ledger: Ledger) -> Ledger:
    move = ledger.moves.get(job)
    if move is None or move.step is not MoveStep.STOPPING:
        return ledger
    return ledger.moving([move.entering(MoveStep.STOPPED, ctx.now())])


def evict(ctx: ClusterContext, fleet: Fleet, pod: Pod) -> Reason | None:
    """Returns the refusal, if there is one. A worker asks even where the budget's status foretells one."""
    budgets, foretold = fleet.budgets_of(pod), stopping.eviction_refusal(fleet, pod)
    if foretold and (ctx.polling or len(budgets) > 1):
        return foretold
    try:
        ctx.kube.evict(pod)
    except EvictionDenied as denial:
        return foretold or Code.DISRUPTION_BUDGET.because(
            f"{budgets[0] if budgets else denial} does not allow pod {pod} to be evicted"
        )
    except NamespaceTerminating:
        return Reason(f"pod {pod} is going with its namespace")
    log.info("Evicted pod %s from %s", pod, pod.node)
    announce_action(ctx, [pod.node], "PodEvicted", f"Evicted {pod}")
    return None
