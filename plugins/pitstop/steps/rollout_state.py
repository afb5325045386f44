"""What every task of a rollout reads and changes."""

import logging
from typing import NoReturn

from pitstop.checks.site import ClusterContext
from pitstop.config.settings import Mode
from pitstop.core import upgrade_gates
from pitstop.core.errors import GaveUp, StandDown
from pitstop.core.kinds import OperationType
from pitstop.core.outcomes import Outcome
from pitstop.core.rollouts import Rollout, UpgradeState
from pitstop.core.runs import UPGRADE_DAG, RunRef
from pitstop.core.upgrade_gates import Situation
from pitstop.steps import queue, rollout_form
from pitstop.steps.holding import alert_once

log = logging.getLogger(__name__)


def amend(ctx: ClusterContext, **changes: object) -> Rollout:
    def change(state: UpgradeState) -> UpgradeState:
        if state.rollout is None or state.rollout.holder != ctx.run.ref:
            raise StandDown("Another run has taken this rollout over.")
        return state.replace(rollout=state.rollout.replace(**changes))

    rollout = ctx.upgrades.update(change).rollout
    assert rollout is not None
    return rollout


def stop(ctx: ClusterContext, reason: str) -> NoReturn:
    message = f"The rollout has stopped: {reason}. Once that is mended, a new run carries on from here."
    alert_once(ctx, f"rollout:{ctx.run.key}", None, "RolloutStopped", f"{message} Run: {ctx.run.ref}")
    ctx.upgrades.update(
        lambda state: (
            state.replace(rollout=state.rollout.replace(ended=reason[:1000]))
            if state.rollout and state.rollout.holder == ctx.run.ref
            else state
        )
    )
    raise GaveUp(message)


def next_run(ctx: ClusterContext, case: Situation) -> RunRef:
    subject = case.step.pool.name if case.step.pool else "control-plane"
    stem = f"{ctx.settings.name}__{OperationType.UPGRADE}__{subject}__{case.target}"
    return RunRef(dag_id=UPGRADE_DAG, run_id=queue.unused_run_id(ctx, OperationType.UPGRADE, stem))


def launch(ctx: ClusterContext, rollout: Rollout) -> queue.Launch:
    return queue.launch(
        ctx, rollout.holder, target=rollout.target, reason=f"a step of the rollout to {rollout.target}"
    )


def outcome_of_run(ctx: ClusterContext) -> Outcome | None:
    return ctx.history.read().of_run(ctx.run)


def log_gates(case: Situation, ignoring: str | None = None) -> list[str]:
    """Returns those that are closed."""
    verdicts = upgrade_gates.judge(case)
    for verdict in verdicts:
        log.info("Gate %s", verdict)
    return [str(each) for each in verdicts if each.closed and each.gate != ignoring]


def needs_approval(ctx: ClusterContext, case: Situation) -> bool:
    """Every rollout asks once; again for a pool that has grown, and in `approve` for new workloads."""
    rollout, step = case.rollout, case.step
    if not (rollout.decision and rollout.decision.approved):
        return True
    if step.pool is None or not step.drained:
        return False
    named, now = rollout.extents.get(step.pool.name), rollout_form.extent(case, step)
    strict = ctx.set_mode(OperationType.UPGRADE) is Mode.APPROVE
    return (
        named is None or now.size > named.size or (strict and not set(now.workloads) <= set(named.workloads))
    )
