"""Leading a rollout: its approval, the gates of each step, the canary's soak, and the next run."""

import logging
from typing import Any, NoReturn

from pitstop.checks import upgrade as checks
from pitstop.checks.site import Progress, Site
from pitstop.config.settings import Mode
from pitstop.core import rollouts, upgrade_gates
from pitstop.core.claims import Claim, Decision, Status, Upgrade
from pitstop.core.errors import GaveUp, InputError, StandDown
from pitstop.core.kinds import Kind
from pitstop.core.outcomes import Outcome
from pitstop.core.plans import Batch
from pitstop.core.rollouts import Rollout, UpgradeBook
from pitstop.core.runs import UPGRADE_DAG, RunRef
from pitstop.core.text import count, grouped
from pitstop.core.upgrade_gates import Situation
from pitstop.core.windows import DAY
from pitstop.reporting import describe
from pitstop.steps import queue, rollout_form
from pitstop.steps.holding import alert_once
from pitstop.steps.request import Question, end_dry_run

log = logging.getLogger(__name__)

_PROPOSE_AGAIN_AFTER = 7 * DAY


def open_upgrade(site: Site) -> dict[str, Any]:
    if claim := site.ledger.read().held_by(site.run.ref):
        return {"note": f"Carrying on with {claim.upgrade}", "task": "await_gates"}
    latest = site.upgrades.read().rollout
    has_run = (
        site.run.planned_by
        or site.run.cleared
        or _outcome(site)
        or (
            latest
            and (
                latest.holder == site.run.ref
                or latest.began > site.run.due_at
                or latest.origin.run == site.run.ref
            )
        )
    )
    case = checks.situation(site, checks.own_rollout(site)) if has_run else _begin(site)
    asks = bool(case.steps) and _needs_approval(site, case)
    steps = "; ".join(map(str, case.steps)) or "nothing"
    return {
        "note": f"Left to take to {case.target}: {steps}",
        "task": "request_approval" if asks else "await_gates",
    }


def question(site: Site) -> Question:
    case = checks.situation(site, checks.own_rollout(site))
    rollout = _amend(
        site,
        extents={step.pool.name: rollout_form.extent(case, step) for step in case.steps if step.pool},
        decision=None,
    )
    expires = min(site.now() + site.upgrade_rules.approval_timeout, rollout.expires)
    when = (
        "at once"
        if rollout.origin.window_overridden
        else "in a maintenance window, though a long one runs past its end"
    )
    last = f"Each step starts {when}. Your approval lapses on {site.policy.local(rollout.expires)}"
    body = describe.list_request(
        [*rollout_form.described(site, case), last],
        site.policy,
        expires,
        user=rollout.origin.user,
        reason=rollout.origin.reason,
    )
    verb = "roll back" if rollout.rollback else "upgrade"
    return Question(
        f"{site.settings.name}: {verb} to {rollout.target} in {count(len(case.steps), 'step')}", body, expires
    )


def record_decision(site: Site, decision: Decision) -> None:
    _amend(site, decision=decision, not_before=None, ended=None if decision.approved else str(decision))


def await_gates(site: Site) -> Progress:
    """Holds nothing while it waits, which can be for nights on end."""
    if site.ledger.read().held_by(site.run.ref):
        return Progress("The gates were passed")
    if _outcome(site):
        raise StandDown("This step has ended, and is never run twice. Start a new run.")
    case = checks.situation(site, checks.own_rollout(site))
    if site.set_mode(Kind.UPGRADE) is Mode.DRY_RUN or site.current is None:
        _amend(site, ended="the mode became dry_run, or the cluster file unusable")
        raise StandDown("The rollout ends here: the mode has become dry_run, or the cluster file is unusable")
    if not checks.has_step(case):
        return Progress("No upgrade is due in this run")
    if not (progress := checks.gates_wait(case)).done:
        return progress
    if closed := _log_gates(case):
        _stop(site, "; ".join(closed))
    if case.now >= case.rollout.expires:
        _stop(site, "its approval has lapsed")
    if _needs_approval(site, case):
        raise StandDown(f"The approval does not cover {case.step} as it now is, so the next run asks again")
    if not queue.enqueue(site, [_claim_for(site, case)]):
        return Progress("Waiting: another run has just taken some of its nodes", case.rollout.expires)
    return Progress(f"Every gate is open for {case.step}")


def choose_step(site: Site) -> dict[str, Any]:
    claim = site.ledger.read().held_by(site.run.ref)
    if claim is None or claim.upgrade is None:
        return {"note": "There is nothing to claim", "task": None}
    return {
        "note": f"This run takes {claim.upgrade}",
        "task": "claim_pool" if claim.upgrade.size else "claim_turn",
    }


def judge_step(site: Site) -> str:
    outcome = _outcome(site)
    if outcome and outcome.status.bad and outcome.claim.upgrade:
        _stop(site, f"{outcome.note}{_way_back(site, outcome.claim.upgrade)}")
    checks.own_rollout(site)
    return "The step succeeded" if outcome and outcome.status is Status.DONE else "This run upgraded nothing"


def soak_canary(site: Site) -> Progress:
    case = checks.situation(site, checks.own_rollout(site))
    rollout = case.rollout
    if not rollouts.must_soak(case.book, rollout, case.steps):
        return Progress("There is nothing to soak")
    if rollout.soak_until is None:
        waived = [
            node.name
            for node in rollouts.nodes_of(case.fleet, rollout.canary or "")
            if rollout.waive_repairs
            and (node.in_repair or (node.quarantine and node.quarantine.reason == rollouts.SUSPECT))
        ]
        rollout = _amend(site, soak_until=site.now() + site.upgrade_rules.soak, soak_ignores=tuple(waived))
    if unwell := checks.unwell_in_canary(site, rollout):
        _stop(site, f"the canary is not well: {'; '.join(grouped(unwell))}{_downgrade(site, rollout.canary)}")
    if rollout.soak_until and site.now() < rollout.soak_until:
        return Progress(
            f"Pool {rollout.canary} soaks until {site.policy.local(rollout.soak_until)}", rollout.soak_until
        )
    site.upgrades.update(lambda book: book.but(proved=book.proved | {rollout.canary: rollout.target}))
    return Progress(f"Pool {rollout.canary} has stayed well through its soak")


def queue_next(site: Site) -> dict[str, Any]:
    rollout = site.upgrades.read().rollout
    if rollout is None or rollout.last_holder != site.run.ref:
        case = checks.situation(site, checks.own_rollout(site))
        if not case.steps:
            _amend(site, ended="complete")
            return {"note": f"The rollout to {case.target} is complete", "launches": []}
        if case.rollout.decision is None or case.now >= case.rollout.expires:
            _stop(site, "it has no approval that still holds")
        outcome = _outcome(site)
        done = outcome.claim.upgrade if outcome and outcome.status is Status.DONE else None
        if done and done.pool == (case.step.pool and case.step.pool.name):
            _stop(site, f"GKE calls the upgrade of {case.step} done, but it still runs {case.step.before}")
        soaked = outcome is None and case.rollout.soak_until is not None and case.rollout.runs == 1
        failed_try = not (done or soaked)
        rollout = _amend(
            site,
            holder=_next_run(site, case),
            last_holder=site.run.ref,
            runs=case.rollout.runs + 1,
            not_before=site.now() + site.settings.maintenance.retry_after if failed_try else None,
        )
    return {"note": f"Run {rollout.holder.run_id} takes the next step", "launches": [_launch(site, rollout)]}


def propose(site: Site) -> list[queue.Launch]:
    """For the gate: a run that asks a person to approve the channel's target, if every gate would let it."""
    if not site.upgrade_rules.propose or site.mode(Kind.UPGRADE) is Mode.DRY_RUN:
        return []
    latest = site.upgrades.read().rollout
    if latest and latest.origin.run == site.run.ref:
        return [_launch(site, latest)]
    if latest and (
        _is_under_way(site, latest)
        or (latest.ended != "complete" and site.now() < latest.began + _PROPOSE_AGAIN_AFTER)
    ):
        return []
    case = checks.situation(site, rollout_form.draft(site, proposal=True))
    if not case.steps or _log_gates(case, ignoring=upgrade_gates.WINDOW):
        return []
    rollout = case.rollout.but(holder=_next_run(site, case))
    return [_launch(site, rollout)] if _store(site, rollout, latest) else []


def _begin(site: Site) -> Situation:
    latest = site.upgrades.read().rollout
    case = checks.situation(site, rollout_form.draft(site))
    if not case.steps:
        raise StandDown(f"There is nothing to do: all that was named runs {case.target} already.")
    for line in rollout_form.described(site, case):
        log.info("%s", line)
    closed = _log_gates(case, ignoring=upgrade_gates.WINDOW)
    if latest and _is_under_way(site, latest):
        closed.append(f"run {latest.holder} leads a rollout to {latest.target}; mark it failed to end that")
    refusal = "; ".join(closed)
    if site.mode(Kind.UPGRADE) is Mode.DRY_RUN:
        end_dry_run(
            site,
            f"refuse: {refusal}."
            if closed
            else f"ask for approval to take {', then '.join(map(str, case.steps))} to {case.target}.",
        )
    if closed or not _store(site, case.rollout, latest):
        raise InputError(f"Nothing was changed: {refusal or 'another rollout has just begun'}.")
    return case


def _log_gates(case: Situation, ignoring: str | None = None) -> list[str]:
    """Returns those that are closed."""
    verdicts = upgrade_gates.judge(case)
    for verdict in verdicts:
        log.info("Gate %s", verdict)
    return [str(each) for each in verdicts if each.closed and each.gate != ignoring]


def _needs_approval(site: Site, case: Situation) -> bool:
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


def _claim_for(site: Site, case: Situation) -> Claim:
    step, rollout, members = case.step, case.rollout, case.members
    assert case.window is not None
    names = tuple(sorted(node.name for node in members))
    upgrade = Upgrade(
        pool=step.pool.name if step.pool else None,
        before=str(step.before),
        target=rollout.target,
        rollback=rollout.rollback,
        maintenance_first=rollout.maintenance_first,
        size=len(members),
        hosts_before={node.name: node.vm.host for node in members if node.vm},
        suspect_hosts=tuple(
            node.vm.host for node in step.nodes if node.vm and node.vm.host and case.in_care(node)
        ),
    )
    batch = Batch(
        nodes=names,
        workloads=tuple(str(each.ref) for each in case.fleet.workloads_on(names)),
        method="label",
        reason=f"upgrade of {upgrade}",
        deadline=rollout.expires,
        oversized=len(names) > case.policy.limit(case.fleet),
        needs_approval=True,
    )
    claim = queue.draft(
        site,
        Kind.UPGRADE,
        batch,
        case.fleet,
        case.window,
        decision=rollout.decision,
        run_id=site.run.ref.run_id,
    )
    start_by = min(claim.start_by, case.now + site.settings.maintenance.retry_after)
    origin = rollout.origin.but(run=site.run.ref)
    return claim.but(upgrade=upgrade, origin=origin, start_by=start_by, deadline=start_by)


def _outcome(site: Site) -> Outcome | None:
    return site.history.read().of_run(site.run.ref)


def _is_under_way(site: Site, rollout: Rollout) -> bool:
    return rollout.ended is None and not site.run_state(rollout.holder).over


def _store(site: Site, rollout: Rollout, replacing: Rollout | None) -> bool:
    return (
        site.upgrades.update(
            lambda book: book.but(rollout=rollout) if book.rollout == replacing else book
        ).rollout
        == rollout
    )


def _amend(site: Site, **changes: object) -> Rollout:
    def change(book: UpgradeBook) -> UpgradeBook:
        if book.rollout is None or book.rollout.holder != site.run.ref:
            raise StandDown("Another run has taken this rollout over.")
        return book.but(rollout=book.rollout.but(**changes))

    rollout = site.upgrades.update(change).rollout
    assert rollout is not None
    return rollout


def _stop(site: Site, reason: str) -> NoReturn:
    message = f"The rollout has stopped: {reason}. Once that is mended, a new run carries on from here."
    alert_once(
        site, f"rollout:{site.run.ref.run_id}", None, "RolloutStopped", f"{message} Run: {site.run.ref}"
    )
    site.upgrades.update(
        lambda book: (
            book.but(rollout=book.rollout.but(ended=reason[:1000]))
            if book.rollout and book.rollout.holder == site.run.ref
            else book
        )
    )
    raise GaveUp(message)


def _way_back(site: Site, upgrade: Upgrade) -> str:
    if upgrade.pool is None or not upgrade.sent or upgrade.rollback:
        return ""
    if upgrade.error:
        return f". The way back: run {UPGRADE_DAG} with action roll_back and pool {upgrade.pool}"
    return _downgrade(site, upgrade.pool)


def _downgrade(site: Site, pool: str | None) -> str:
    before = site.upgrades.read().versions_before.get(pool or "", "its old version")
    return f". The way back: run {UPGRADE_DAG} with target {before}, pool {pool} and waive_repairs"


def _next_run(site: Site, case: Situation) -> RunRef:
    subject = case.step.pool.name if case.step.pool else "control-plane"
    stem = f"{site.settings.name}__{Kind.UPGRADE}__{subject}__{case.target}"
    return RunRef(dag_id=UPGRADE_DAG, run_id=queue.unused_run_id(site, Kind.UPGRADE, stem))


def _launch(site: Site, rollout: Rollout) -> queue.Launch:
    return queue.launch(
        site, rollout.holder, target=rollout.target, reason=f"a step of the rollout to {rollout.target}"
    )
