"""The questions that a batch waits on: may it claim, is it drained, are its nodes back?"""

from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timedelta

from pitstop.checks import activity, health, resumed, survey
from pitstop.checks.site import ClusterContext, Progress
from pitstop.clients.errors import NotFound, Refused, Unavailable
from pitstop.config.settings import Mode
from pitstop.core import admission, draining, recovery, stopping
from pitstop.core.activity import NOT_QUIET
from pitstop.core.claims import Claim, ClaimResult, Ledger, Phase, Status
from pitstop.core.draining import Drain
from pitstop.core.fleet import Fleet
from pitstop.core.kinds import OperationType
from pitstop.core.nodes import Node
from pitstop.core.planner import no_budget
from pitstop.core.recovery import Standing, State
from pitstop.core.text import grouped

_BLIND_FOR = timedelta(minutes=5)
_ONWARD = timedelta(days=1)


def budget_now(ctx: ClusterContext) -> tuple[frozenset[str], int]:
    """The nodes that are out, and how many may be."""

    def read() -> tuple[frozenset[str], int]:
        fleet = Fleet({node.name: node for node in ctx.kube.nodes()})
        return ctx.policy.out(fleet), ctx.policy.limit(fleet)

    return ctx.shared("budget", ctx.settings.polling.interval / 2, read)


def needs_approval(ctx: ClusterContext, claim: Claim) -> bool:
    """Following an external report disrupts nothing that has not been disrupted."""
    return claim.batch.needs_approval or (ctx.mode(claim.kind) is Mode.APPROVE and not claim.external)


def judge_claim(ctx: ClusterContext, claim: Claim, ledger: Ledger) -> ClaimResult | str | None:
    """How a queued batch ends without claiming, or what it waits for, or None if it may claim now."""
    now = ctx.now()
    if needs_approval(ctx, claim) and not claim.approved:
        return ClaimResult(status=Status.NOT_APPROVED, note=str(claim.decision or "it has not been approved"))
    refusal = None
    if ctx.mode(claim.kind) is Mode.DRY_RUN:
        refusal = ctx.why_stopped()
    elif claim.kind is not OperationType.RETURN and (
        standstill := ledger.paused(now)
    ):  # in the very write that claims
        refusal = str(standstill)
    elif ctx.live_config is None:
        refusal = "the cluster file has become unusable, so nothing new starts"
    elif now > claim.start_by:
        refusal = f"it had not started by {ctx.policy.local(claim.start_by)}"
        refusal += "" if claim.fault else ", so it is left for a later window"
    elif (
        claim.kind is OperationType.MAINTENANCE
        and _is_blacked_out(ctx, now)
        and not claim.origin.window_overridden
    ):
        refusal = "today has been blacked out"
    elif claim.kind is OperationType.MAINTENANCE and not claim.origin.by_person:
        refusal = ctx.shared("halt", ctx.settings.polling.interval, ctx.halt)
    if refusal:
        return ClaimResult(status=Status.STOOD_DOWN, note=refusal)
    if claim.not_before and now < claim.not_before:
        return f"it may not start before {ctx.policy.local(claim.not_before)}"
    if claim.batch.may_wait and (reason := activity.why_not_quiet(ctx)):
        return reason

    return _judge_budget(ctx, claim, ledger, now)


def _judge_budget(
    ctx: ClusterContext, claim: Claim, ledger: Ledger, now: datetime
) -> ClaimResult | str | None:
    out, limit = budget_now(ctx)
    size = len(claim.nodes)
    if (
        claim.voluntary
        and claim.batch.oversized
        and not claim.approved
        and size > max(limit, ctx.policy.max_oversized_batch)
    ):
        return ClaimResult(
            status=Status.STOOD_DOWN, note=f"max_oversized_batch has been lowered to below its {size} nodes"
        )
    divisible = not claim.batch.workloads and claim.batch.method == "label" and len(claim.nodes) > 1
    if divisible and admission.is_hopeless(claim, ledger, out, limit):
        # Waiting would keep these nodes from being planned again in smaller batches.
        note = no_budget(len(set(claim.nodes) - out), limit, ledger.lasting(out))
        return ClaimResult(status=Status.STOOD_DOWN, note=note)
    return admission.why_wait(claim, ledger, out, limit, now)


def _is_blacked_out(ctx: ClusterContext, now: datetime) -> bool:
    calendar = ctx.shared("policy", ctx.settings.polling.interval, ctx.planning_policy).calendar
    return now.astimezone(calendar.zone).date() in calendar.blackouts


def may_claim(ctx: ClusterContext) -> Progress:
    ledger = ctx.shared("ledger", ctx.settings.polling.interval / 4, ctx.ledger.read)
    claim = ledger.held_by(ctx.run.ref)
    wait = judge_claim(ctx, claim, ledger) if claim and claim.phase is Phase.QUEUED else None
    if claim and isinstance(wait, str) and wait.startswith(NOT_QUIET) == claim.awaits_quiet:
        return Progress(f"Waiting: {wait}", claim.start_by)
    return Progress("The claim can be decided")


def drain_can_move(ctx: ClusterContext) -> Progress:
    claim = ctx.claim()
    if ctx.mode(claim.kind) is Mode.DRY_RUN and not claim.external:
        return Progress(ctx.why_stopped())
    fleet, drain = look_at_drain(ctx, claim)
    refusals = [stopping.eviction_refusal(fleet, pod) for pod in drain.evict]
    drain.blocked += filter(None, refusals)
    returned = drain.returned and claim.kind is not OperationType.LAST_CALL
    news = drain.lost or drain.suspend or drain.sooner or returned or drain.must_give_way(ctx.now())
    if drain.done or news or not all(refusals):
        return Progress("The drain can go on")
    return Progress(f"Waiting: {drain.note}", drain.deadline(claim.deadline))


def look_at_drain(ctx: ClusterContext, claim: Claim) -> tuple[Fleet, Drain]:
    """Compute Engine is asked only about a wait that its events could cut short, and need not answer."""
    fleet = survey.around(ctx, claim)
    drain = draining.assess(fleet, claim, ctx.policy, ctx.now())
    if (
        drain.blocked
        or drain.waiting
        or drain.may_return
        or drain.sooner
        or any(stopping.eviction_refusal(fleet, pod) for pod in drain.evict)
    ):
        with suppress(Refused, NotFound, Unavailable):
            fleet = replace(fleet, nodes=survey.joined(ctx, fleet.nodes.values()))
            drain = draining.assess(fleet, claim, ctx.policy, ctx.now())
    return fleet, drain


def look_for_restart(ctx: ClusterContext, claim: Claim) -> tuple[dict[str, Node], dict[str, Standing]]:
    """As `look`, but no log is read until there may be nodes to release without the rest."""
    if ctx.now() >= stragglers_from(ctx, claim):
        return look(ctx, claim)
    nodes = survey.members(ctx, claim.members)
    return nodes, recovery.standings(nodes, claim, ctx.policy, ctx.now())


def look(ctx: ClusterContext, claim: Claim) -> tuple[dict[str, Node], dict[str, Standing]]:
    """A fresh read of the members, and how each stands."""
    nodes = survey.members(ctx, claim.members)
    return nodes, health.standings(ctx, claim, nodes)


def awaited(claim: Claim, found: dict[str, Standing], *states: State) -> dict[str, str]:
    """The members in these states, with their notes. Those that were down beforehand are not waited for."""
    return {
        name: each.note
        for name, each in found.items()
        if each.state in states and not claim.members[name].was_down
    }


def unsettled(claim: Claim, found: dict[str, Standing]) -> dict[str, str]:
    return awaited(claim, found, State.AWAY, State.UNPROVEN)


def failed_calls(ctx: ClusterContext, claim: Claim) -> dict[str, str]:
    """The error of each sub-block call that Compute Engine accepted and then did not carry out."""
    operations = {
        name: ctx.clients.compute.sub_block_operation(name, call.operation)
        for name, call in claim.calls.items()
        if call.operation and claim.in_sub_block(name)
    }
    errors = {name: each.error for name, each in operations.items() if each.done and each.error}
    return {name: error for name, error in errors.items() if not sub_block_began(ctx, claim, name)}


def sub_block_began(ctx: ClusterContext, claim: Claim, sub_block: str) -> bool:
    nodes = survey.members(ctx, claim.in_sub_block(sub_block))
    return any(
        (node.event and node.event.ongoing) or claim.members[name].restarted(node)
        for name, node in nodes.items()
        if not claim.members[name].was_down
    )


def stragglers_from(ctx: ClusterContext, claim: Claim) -> datetime:
    """When the nodes that are back stop waiting for the rest."""
    began = claim.times[Phase.TRIGGERED]
    if claim.kind is OperationType.LAST_CALL:
        began = max(began, claim.batch.deadline)
    return began + ctx.settings.maintenance.straggler_timeout


def restart_can_move(ctx: ClusterContext) -> Progress:
    claim = ctx.claim()
    nodes, found = look_for_restart(ctx, claim)
    away = awaited(claim, found, State.AWAY)
    held_back = ctx.now() >= stragglers_from(ctx, claim) and any(
        (each.state is State.BACK or each.check_due) and nodes[name].claimed_by(claim.id)
        for name, each in found.items()
    )
    if not away or held_back or failed_calls(ctx, claim):
        return Progress("There is news of the restart")
    if resumed.with_room_elsewhere(ctx, claim):
        return Progress("A paused job has room elsewhere")
    return waiting_for(away, claim)


def verdict_can_move(ctx: ClusterContext) -> Progress:
    claim = ctx.claim()
    nodes, found = look(ctx, claim)
    unproven, unknown = unsettled(claim, found), awaited(claim, found, State.UNKNOWN)
    late = unknown and ctx.now() >= claim.deadline
    held_back = late and any(
        each.state is State.BACK and nodes[name].claimed_by(claim.id) for name, each in found.items()
    )
    if held_back or not (unproven or unknown) or any(each.check_due for each in found.values()):
        return Progress("There is news of the nodes' health")
    if unknown and unverified_key(claim) not in ctx.history.read().notices and ctx.now() >= blind_from(claim):
        return Progress("It is time to say that evidence is missing")
    if (
        late
        and resumed.still_suspended(ctx, claim)
        and jobs_resumed_key(claim) not in ctx.history.read().notices
    ):
        return Progress("The jobs have waited long enough for their nodes")
    return waiting_for_evidence(ctx, claim, unproven | unknown) if unknown else waiting_for(unproven, claim)


def unverified_key(claim: Claim) -> str:
    return f"unverified:{claim.id}"


def jobs_resumed_key(claim: Claim) -> str:
    return f"unverified-jobs:{claim.id}"


def blind_from(claim: Claim) -> datetime:
    """From when missing evidence is worth an alert."""
    return min(claim.deadline, claim.times[Phase.VERIFYING] + _BLIND_FOR)


def waiting_for_evidence(ctx: ClusterContext, claim: Claim, notes: dict[str, str]) -> Progress:
    """It never runs out: a node that cannot be judged is neither released nor quarantined."""
    stops = [each for each in (blind_from(claim), claim.deadline) if each > ctx.now()]
    return replace(waiting_for(notes, claim), until=min(stops, default=ctx.now() + _ONWARD))


def waiting_for(notes: dict[str, str], claim: Claim) -> Progress:
    return Progress(f"Waiting for {'; '.join(grouped(notes))}", claim.deadline)
