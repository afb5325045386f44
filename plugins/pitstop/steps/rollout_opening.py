"""Beginning a rollout, from the form or as the gate's proposal, and getting it approved."""

import logging
from typing import Any

from pitstop.checks import upgrade as checks
from pitstop.checks.site import Site
from pitstop.config.settings import Mode
from pitstop.core import upgrade_gates
from pitstop.core.claims import Decision
from pitstop.core.errors import InputError, StandDown
from pitstop.core.kinds import Kind
from pitstop.core.rollouts import Rollout
from pitstop.core.text import count
from pitstop.core.upgrade_gates import Situation
from pitstop.core.windows import DAY
from pitstop.reporting import describe
from pitstop.steps import forms, queue, rollout_form
from pitstop.steps.request import Question, end_dry_run
from pitstop.steps.rollout_state import (
    amend,
    launch,
    log_gates,
    needs_approval,
    next_run,
    outcome_of_run,
)

log = logging.getLogger(__name__)

_PROPOSE_AGAIN_AFTER = 7 * DAY


def open_upgrade(site: Site) -> dict[str, Any]:
    if claim := site.ledger.read().held_by(site.run.ref):
        return {"note": f"Carrying on with {claim.upgrade}", "task": "await_gates"}
    latest = site.upgrades.read().rollout
    has_run = (
        site.run.planned_by
        or site.run.cleared
        or outcome_of_run(site)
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
    asks = bool(case.steps) and needs_approval(site, case)
    steps = "; ".join(map(str, case.steps)) or "nothing"
    return {
        "note": f"Left to take to {case.target}: {steps}.{rollout_form.left_out(case)}".removesuffix("."),
        "task": "request_approval" if asks else "await_gates",
    }


def question(site: Site) -> Question:
    case = checks.situation(site, checks.own_rollout(site))
    rollout = amend(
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
    amend(site, decision=decision, not_before=None, ended=None if decision.approved else str(decision))


def propose(site: Site) -> list[queue.Launch]:
    """For the gate: a run that asks a person to approve the channel's target, if every gate would let it."""
    if not site.upgrade_rules.propose or site.mode(Kind.UPGRADE) is Mode.DRY_RUN:
        return []
    latest = site.upgrades.read().rollout
    if latest and latest.origin.run == site.run.ref:
        return [launch(site, latest)]
    if latest and (
        _is_under_way(site, latest)
        or (latest.ended != "complete" and site.now() < latest.began + _PROPOSE_AGAIN_AFTER)
    ):
        return []
    case = checks.situation(site, rollout_form.draft(site, proposal=True))
    if not case.steps or log_gates(case, ignoring=upgrade_gates.WINDOW):
        return []
    rollout = case.rollout.but(holder=next_run(site, case))
    return [launch(site, rollout)] if _store(site, rollout, latest) else []


def _begin(site: Site) -> Situation:
    forms.require_operator(site)
    forms.require_reason(site)
    latest = site.upgrades.read().rollout
    case = checks.situation(site, rollout_form.draft(site))
    left_out = rollout_form.left_out(case)
    if not case.steps:
        raise StandDown(f"There is nothing to do: all that was named runs {case.target} already.{left_out}")
    for line in rollout_form.described(site, case):
        log.info("%s", line)
    closed = log_gates(case, ignoring=upgrade_gates.WINDOW)
    if latest and _is_under_way(site, latest):
        closed.append(f"run {latest.holder} leads a rollout to {latest.target}; mark it failed to end that")
    refusal = "; ".join(closed)
    if site.mode(Kind.UPGRADE) is Mode.DRY_RUN:
        intent = f"ask for approval to take {', then '.join(map(str, case.steps))} to {case.target}"
        end_dry_run(site, f"refuse: {refusal}." if closed else f"{intent}.{left_out}")
    if closed or not _store(site, case.rollout, latest):
        raise InputError(f"Nothing was changed: {refusal or 'another rollout has just begun'}.")
    return case


def _is_under_way(site: Site, rollout: Rollout) -> bool:
    return rollout.ended is None and not site.run_state(rollout.holder).over


def _store(site: Site, rollout: Rollout, replacing: Rollout | None) -> bool:
    return (
        site.upgrades.update(
            lambda book: book.but(rollout=rollout) if book.rollout == replacing else book
        ).rollout
        == rollout
    )
