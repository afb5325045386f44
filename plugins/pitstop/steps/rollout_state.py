"""What every task of a rollout reads and changes."""

import logging
from typing import NoReturn

from pitstop.checks.site import Site
from pitstop.config.settings import Mode
from pitstop.core import upgrade_gates
from pitstop.core.errors import GaveUp, StandDown
from pitstop.core.kinds import Kind
from pitstop.core.outcomes import Outcome
from pitstop.core.rollouts import Rollout, UpgradeBook
from pitstop.core.runs import UPGRADE_DAG, RunRef
from pitstop.core.upgrade_gates import Situation
from pitstop.steps import queue, rollout_form
from pitstop.steps.holding import alert_once

log = logging.getLogger(__name__)


def amend(site: Site, **changes: object) -> Rollout:
    def change(book: UpgradeBook) -> UpgradeBook:
        if book.rollout is None or book.rollout.holder != site.run.ref:
            raise StandDown("Another run has taken this rollout over.")
        return book.but(rollout=book.rollout.but(**changes))

    rollout = site.upgrades.update(change).rollout
    assert rollout is not None
    return rollout


def stop(site: Site, reason: str) -> NoReturn:
    message = f"The rollout has stopped: {reason}. Once that is mended, a new run carries on from here."
    alert_once(site, f"rollout:{site.run.key}", None, "RolloutStopped", f"{message} Run: {site.run.ref}")
    site.upgrades.update(
        lambda book: (
            book.but(rollout=book.rollout.but(ended=reason[:1000]))
            if book.rollout and book.rollout.holder == site.run.ref
            else book
        )
    )
    raise GaveUp(message)


def next_run(site: Site, case: Situation) -> RunRef:
    subject = case.step.pool.name if case.step.pool else "control-plane"
    stem = f"{site.settings.name}__{Kind.UPGRADE}__{subject}__{case.target}"
    return RunRef(dag_id=UPGRADE_DAG, run_id=queue.unused_run_id(site, Kind.UPGRADE, stem))


def launch(site: Site, rollout: Rollout) -> queue.Launch:
    return queue.launch(
        site, rollout.holder, target=rollout.target, reason=f"a step of the rollout to {rollout.target}"
    )


def outcome_of_run(site: Site) -> Outcome | None:
    return site.history.read().of_run(site.run)


def log_gates(case: Situation, ignoring: str | None = None) -> list[str]:
    """Returns those that are closed."""
    verdicts = upgrade_gates.judge(case)
    for verdict in verdicts:
        log.info("Gate %s", verdict)
    return [str(each) for each in verdicts if each.closed and each.gate != ignoring]


def needs_approval(site: Site, case: Situation) -> bool:
    """Every rollout asks once; again for a pool that has grown, and in `approve` for new workloads."""
    rollout, step = case.rollout, case.step
    if not (rollout.decision and rollout.decision.approved):
        return True
    if step.pool is None or not step.drained:
        return False
    named, now = rollout.extents.get(step.pool.name), rollout_form.extent(case, step)
    strict = site.set_mode(Kind.UPGRADE) is Mode.APPROVE
    return (
        named is None or now.size > named.size or (strict and not set(now.workloads) <= set(named.workloads))
    )
