"""Leading a rollout: the gates of each step, the canary's soak, and the next run."""

from typing import Any

from pitstop.batch import queue
from pitstop.model.clusters import PDB_TIMEOUT
from pitstop.model.errors import StandDown
from pitstop.model.reasons import Code, Reason
from pitstop.model.runs import UPGRADE_DAG
from pitstop.model.text import grouped
from pitstop.rules.planning.groups import stops_on
from pitstop.rules.upgrades import gates, rollouts
from pitstop.rules.upgrades.gates import Situation
from pitstop.runtime import inventory
from pitstop.runtime.context import ClusterContext, Progress
from pitstop.state.claims import Batch, Claim, Status, Upgrade
from pitstop.state.operation_types import Mode, OperationType
from pitstop.state.upgrades import COMPLETE, Rollout
from pitstop.upgrades import rollout_state
from pitstop.upgrades.rollout_state import (
    amend_rollout,
    has_step,
    launch_step,
    log_gates,
    next_run,
    outcome_of_run,
    rollout_needs_approval,
    stop,
)


def await_gates(ctx: ClusterContext) -> Progress:
    """Waits until every gate is open for the next step. It holds nothing meanwhile, which can be for days."""
    if ctx.ledger.read().owned_by(ctx.run.ref):
        return Progress("The gates were passed")
    if outcome_of_run(ctx):
        raise StandDown(
            Code.ALREADY_RAN.because("This step has ended, and is never run twice. Start a new run.")
        )
    case = rollout_state.situation(ctx, rollout_state.own_rollout(ctx))
    if ctx.set_mode(OperationType.UPGRADE) is Mode.DRY_RUN or ctx.live_config.error:
        amend_rollout(ctx, ended="the mode became dry_run, or the cluster file unusable")
        raise StandDown(
            Code.DRY_RUN.because(
                "The rollout ends here: the mode has become dry_run, or the cluster file is unusable"
            )
        )
    if not rollout_state.has_step(case):
        return Progress("No upgrade is due in this run")
    if not (progress := gates_wait(case)).done:
        return progress
    if closed := log_gates(case):
        stop(ctx, Reason.joined(closed).text)
    if case.now >= case.rollout.expires:
        stop(ctx, "its approval has lapsed")
    if rollout_needs_approval(ctx, case):
        raise StandDown(
            Code.APPROVAL_VOID.because(
                f"The approval does not cover {case.step} as it now is, so the next run asks again"
            )
        )
    if not queue.enqueue(ctx, [_claim_for(ctx, case)]):
        return Progress(
            Code.HELD.because("Waiting: another run has just taken some of its nodes"), case.rollout.expires
        )
    return Progress(f"Every gate is open for {case.step}")


def choose_step(ctx: ClusterContext) -> dict[str, Any]:
    """Chooses a branch: a GPU or TPU pool is drained first, and anything else goes straight to GKE."""
    claim = ctx.ledger.read().owned_by(ctx.run.ref)
    if claim is None or claim.upgrade is None:
        return {"note": "There is nothing to claim", "task": None}
    return {
        "note": f"This run takes {claim.upgrade}",
        "task": "claim_pool" if claim.upgrade.size else "claim_turn",
    }


def judge_step(ctx: ClusterContext) -> str:
    """Stops the rollout if this step failed, and says how to go back."""
    outcome = outcome_of_run(ctx)
    if outcome and outcome.status.bad and outcome.claim.upgrade:
        stop(ctx, f"{outcome.note}{_way_back(ctx, outcome.claim.upgrade)}")
    rollout_state.own_rollout(ctx)
    return "The step succeeded" if outcome and outcome.status is Status.DONE else "This run upgraded nothing"


def soak_canary(ctx: ClusterContext) -> Progress:
    """After the canary pool's upgrade, watches its nodes for `upgrades.soak`. A fault stops the rollout."""
    case = rollout_state.situation(ctx, rollout_state.own_rollout(ctx))
    rollout = case.rollout
    if not rollouts.must_soak(case.state, rollout, case.steps):
        return Progress("There is nothing to soak")
    if rollout.soak_until is None:
        waived = [
            node.name
            for node in rollouts.nodes_of(case.fleet, rollout.canary or "")
            if rollout.waive_repairs
            and (node.in_repair or (node.quarantine and node.quarantine.cause == Code.SUSPECT_HOST))
        ]
        rollout = amend_rollout(
            ctx, soak_until=ctx.now() + ctx.upgrade_rules.soak, soak_ignores=tuple(waived)
        )
    if unwell := unwell_in_canary(ctx, rollout):
        stop(ctx, f"the canary is not well: {'; '.join(grouped(unwell))}{_downgrade(ctx, rollout.canary)}")
    if rollout.soak_until and ctx.now() < rollout.soak_until:
        return Progress(
            f"Pool {rollout.canary} soaks until {ctx.policy.local(rollout.soak_until)}", rollout.soak_until
        )
    ctx.upgrades.update(lambda state: state.replace(proved=state.proved | {rollout.canary: rollout.goal}))
    return Progress(f"Pool {rollout.canary} has stayed well through its soak")


def queue_next(ctx: ClusterContext) -> dict[str, Any]:
    """Queues the run for the next step, or ends the rollout if no step is left."""
    rollout = ctx.upgrades.read().rollout
    if rollout is None or rollout.last_holder != ctx.run.ref:
        case = rollout_state.situation(ctx, rollout_state.own_rollout(ctx))
        if not case.steps:
            amend_rollout(ctx, ended=COMPLETE)
            return {"note": f"The rollout to {case.rollout.goal} is complete", "launches": []}
        if case.rollout.decision is None or case.now >= case.rollout.expires:
            stop(ctx, "it has no approval that still holds")
        outcome = outcome_of_run(ctx)
        done = outcome.claim.upgrade if outcome and outcome.status is Status.DONE else None
        for step in (each for each in case.steps if done and done.pool == each.pool_name):
            stop(ctx, f"GKE calls the upgrade of {step} done, but it is not at {case.rollout.goal}")
        soaked = outcome is None and case.rollout.soak_until is not None and case.rollout.runs == 1
        # A try that a gate stopped waits for that gate to open, and not for a back-off as well.
        gated = any(each.closed for each in gates.judge(case))
        failed_try = not (done or soaked or gated)
        rollout = amend_rollout(
            ctx,
            owner=next_run(ctx, case),
            last_holder=ctx.run.ref,
            runs=case.rollout.runs + 1,
            not_before=ctx.now() + ctx.settings.maintenance.retry_after if failed_try else None,
        )
    return {
        "note": f"Run {rollout.owner.run_id} takes the next step",
        "launches": [launch_step(ctx, rollout)],
    }


def _claim_for(ctx: ClusterContext, case: Situation) -> Claim:
    step = case.step
    rollout = case.rollout
    members = case.members
    assert case.window is not None
    names = tuple(sorted(node.name for node in members))
    upgrade = Upgrade(
        pool=step.pool_name,
        before=str(step.before),
        target=str(step.target(rollout)),
        driver=rollout.driver,
        driver_before=step.pool.gpu_driver if step.pool and rollout.driver else None,
        rollback=rollout.rollback,
        maintenance_first=rollout.maintenance_first,
        size=len(members),
        pdb_timeout=step.pool.pdb_timeout if step.pool else PDB_TIMEOUT,
        hosts_before={node.name: node.vm.host for node in members if node.vm},
        suspect_hosts=tuple(
            node.vm.host for node in step.nodes if node.vm and node.vm.host and case.in_care(node)
        ),
    )
    batch = Batch(
        nodes=names,
        workloads=tuple(str(each.ref) for each in case.fleet.workloads_on(names)),
        method="slice" if step.is_slice else "label",
        reason=f"upgrade of {upgrade}",
        deadline=rollout.expires,
        oversized=case.policy.capacity(case.fleet).exceeded_by(names) is not None,
        needs_approval=True,
        stops=stops_on(case.fleet, names, case.policy),
    )
    claim = queue.draft(
        ctx, OperationType.UPGRADE, batch, case.fleet, case.window, decision=rollout.decision, own=True
    )
    start_by = min(claim.start_by, case.now + ctx.settings.maintenance.retry_after)
    origin = rollout.origin.replace(run=ctx.run.ref)
    return claim.replace(upgrade=upgrade, origin=origin, start_by=start_by, deadline=start_by)


def _way_back(ctx: ClusterContext, upgrade: Upgrade) -> str:
    if upgrade.pool is None or not upgrade.sent or upgrade.rollback or upgrade.only_recreates:
        return ""
    if upgrade.error and not upgrade.driver:
        return f". The way back: run {UPGRADE_DAG} with action roll_back and pool {upgrade.pool}"
    return _downgrade(ctx, upgrade.pool)


def _downgrade(ctx: ClusterContext, pool: str | None) -> str:
    state = ctx.upgrades.read()
    if state.rollout and state.rollout.driver:
        return f". The way back: run {UPGRADE_DAG} with the other GPU driver, pool {pool} and waive_repairs"
    if state.rollout and state.rollout.to_recreate:
        return ""
    before = state.versions_before.get(pool or "", "its old version")
    return f". The way back: run {UPGRADE_DAG} with target {before}, pool {pool} and waive_repairs"


def gates_wait(case: Situation) -> Progress:
    """Done if the gates are open, or if waiting will not open them."""
    rollout = case.rollout
    closed = [each for each in gates.judge(case) if each.closed] if has_step(case) else []
    if not all(each.passes for each in closed) or case.now >= rollout.expires:
        return Progress("The gates will not open")
    if closed:
        return Progress(Code.GATE_CLOSED.because(f"Waiting. {'; '.join(map(str, closed))}"), rollout.expires)
    if rollout.not_before and case.now < rollout.not_before:
        return Progress(
            Code.NOT_BEFORE.because(
                f"The last try stood down, so the next is at {case.policy.local(rollout.not_before)}"
            ),
            rollout.expires,
        )
    return Progress("The gates are open")


def unwell_in_canary(ctx: ClusterContext, rollout: Rollout) -> dict[str, str]:
    ledger = ctx.ledger.read()
    serviced = {name for claim in ledger.live if not claim.fault for name in claim.nodes}
    found = {}
    for node in rollouts.nodes_of(inventory.read_nodes(ctx.clients, ctx.policy), rollout.canary or ""):
        claim = ledger.faulty.get(node.name)
        reason = (node.quarantine.reason if node.quarantine and node.quarantined else None) or (
            claim and claim.batch.reason
        )
        if not (node.name in serviced or (node.event and node.event.ongoing)):
            reason = reason or node.unhealthy_reason
        if reason and node.name not in rollout.soak_ignores:
            found[node.name] = reason
    return found
