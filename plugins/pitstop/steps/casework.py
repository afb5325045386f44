"""Keeping the casebook: letting a node past the breaker, and noting how its claim ended."""

from collections.abc import Set

from pitstop.checks.site import Site
from pitstop.core import xid
from pitstop.core.casebook import Casebook, Seen, Treatment
from pitstop.core.claims import Claim, Phase, Status
from pitstop.core.kinds import Kind
from pitstop.core.nodes import Node
from pitstop.core.recovery import Standing, State


def admit(site: Site, nodes: Set[str], faulty: Set[str], size: int) -> Casebook:
    """Let these nodes through, or trip the breaker."""
    rule = site.settings.faults.breaker.rule
    return site.casebook.update(lambda book: rule.admitting(book, nodes, faulty, size, site.now()))


def treatment(site: Site, claim: Claim, node: Node | None) -> Treatment:
    assert claim.fault is not None
    return Treatment(
        kind=claim.kind,
        node=claim.fault.node,
        host=claim.members[claim.fault.node].host,
        reservation=node.vm.reservation if node and node.vm else None,
        hardware=not claim.fault.signals or xid.is_hardware(claim.fault.signals),
        at=claim.times.get(Phase.TRIGGERED, site.now()),
    )


def close(site: Site, claim: Claim, node: Node | None, standing: Standing) -> None:
    """Note what the host went through, and which of its signals need no further run."""
    treated = claim.kind is not Kind.RETURN and standing.state is not State.UNTOUCHED
    # A report that Compute Engine never accepted treated nothing, and gives its place in the allowance back.
    treated &= (
        claim.reached(Phase.REPAIRING if claim.report else Phase.TRIGGERED) or standing.state is State.BACK
    )
    seen = _seen(site, claim, node, standing) if node else {}
    entry = treatment(site, claim, node) if treated else None
    site.casebook.update(lambda book: book.treating(claim.id, entry).seeing(seen))


def may_recur(claim: Claim, status: Status) -> bool:
    """Whether the patrol could find the very same reason for a run again, and so needs a back-off."""
    if claim.external:
        return not claim.reached(Phase.TRIGGERED)
    return claim.kind is Kind.TRIAGE and not claim.reached(Phase.FENCED) and status is not Status.NOT_APPROVED


def _seen(site: Site, claim: Claim, node: Node, standing: Standing) -> dict[str, Seen]:
    assert claim.fault is not None
    member = claim.members[node.name]
    same_boot = node.boot_id == member.boot_id
    keys = {f"xid:{code}" for code in member.xids if same_boot}
    if standing.state is State.BACK:
        until = claim.times.get(Phase.VERIFYING, site.now())
        return {node.name: Seen(boot_id=node.boot_id, until=until, keys=tuple(sorted(keys)))}
    refused = claim.ending is not None and claim.ending.status is Status.NOT_APPROVED
    if claim.phase is Phase.QUEUED and not (refused or node.quarantined):
        return {}  # nobody has dealt with it
    if not same_boot:  # whatever it shows since is a fault that has returned
        return {
            node.name: Seen(boot_id=member.boot_id, until=claim.times.get(Phase.TRIGGERED, claim.held_since))
        }
    keys |= {each.key for each in claim.fault.signals}
    refused &= not node.quarantined  # it stays in service, and nobody has seen what it logged since
    until = claim.held_since if refused else site.now()
    return {node.name: Seen(boot_id=node.boot_id, until=until, keys=tuple(sorted(keys)), refused=refused)}
