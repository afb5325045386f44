"""What the forms for one node share: finding the node, and refusing before anything changes."""

from pitstop.batch import queue
from pitstop.batch.dry_run import end_dry_run
from pitstop.batch.opening import check_names
from pitstop.faults import quarantine
from pitstop.faults.evidence import out_for_faults
from pitstop.model.errors import InputError
from pitstop.model.fleet import Fleet
from pitstop.model.nodes import Node
from pitstop.model.reasons import Code, Reason
from pitstop.runtime import inventory
from pitstop.runtime.context import ClusterContext
from pitstop.state.claims import Claim
from pitstop.state.fault_history import Trip
from pitstop.state.operation_types import Mode


def named_node(ctx: ClusterContext) -> tuple[Fleet, Node]:
    names = ctx.run.nodes
    if len(names) != 1:
        raise InputError(f"Name exactly one node; the form names {len(names)}.")
    fleet = inventory.read_all(ctx)
    check_names(fleet, names)
    return fleet, fleet.nodes[names[0]]


def submit(ctx: ClusterContext, claim: Claim, fleet: Fleet, obstacles: list[Reason], intent: str) -> Claim:
    """Queue the claim, unless anything stands in its way or this is a dry run. `intent` follows "would"."""
    name = claim.faulty or claim.nodes[0]
    ledger = ctx.ledger.read()
    size = ctx.policy.size(fleet)
    faulty = out_for_faults(fleet, ledger)
    obstacles = list(obstacles)
    if reason := ctx.policy.why_not_managed(fleet.nodes[name]):
        obstacles.append(reason.within("Pitstop does not manage it: "))
    if other := ledger.faulty.get(name) or next((each for each in ledger.live if name in each.nodes), None):
        obstacles.append(Code.HELD.because(f"it is in the hands of run {other.owner}"))
    # Whoever asks, and however many ask at once, the breaker caps how many nodes are taken for faults.
    capped = claim.fault is not None and not claim.traits.gives_back and name not in faulty
    rule = ctx.settings.faults.breaker.rule

    def breaker_refusal(trip: Trip) -> Reason:
        way_on = rule.way_on(ctx.fault_history.read(), name, faulty, size, ctx.now())
        return Code.BREAKER.because(
            f"the breaker lets no further node out, as {trip.reason}; to go on, {way_on}"
        )

    if capped and (trip := rule.admitting(ctx.fault_history.read(), {name}, faulty, size, ctx.now()).trip):
        obstacles.append(breaker_refusal(trip))
    if reason := ctx.why_file_forbids(claim.kind):
        obstacles.append(reason)

    listed = " ".join(f"({number}) {text}." for number, text in enumerate(obstacles, 1))
    refusal = f"{name}: {obstacles[0]}." if len(obstacles) == 1 else f"{name}: {listed}"
    if ctx.mode(claim.kind, claim) is Mode.DRY_RUN:
        end_dry_run(ctx, intent, refusal if obstacles else None, claim.nodes)
    if obstacles:
        raise InputError(Reason(f"Nothing was changed. {refusal}", obstacles[0].code))
    if capped and (trip := quarantine.pass_breaker(ctx, {name}, faulty, size).trip):
        raise InputError(Code.BREAKER.because(f"Nothing was changed. {name}: {breaker_refusal(trip)}."))
    if not queue.enqueue(ctx, [claim]):
        raise InputError(Code.HELD.because(f"Nothing was changed: another run has just taken {name}."))
    return claim
