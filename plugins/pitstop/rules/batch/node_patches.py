"""The patches that cordon, taint and free a node. Each keeps track of whose cordon it is."""

from collections.abc import Mapping
from dataclasses import replace
from datetime import datetime
from typing import Any

from pitstop.model import gke
from pitstop.model.annotations import (
    DUE_TAINT,
    OUT_OF_SERVICE,
    PROBATION_TAINT,
    RESERVED_TAINT,
    STANDBY_TAINT,
    Cleared,
    Cordon,
    Quarantine,
    Receipt,
    excluded_by,
)
from pitstop.model.nodes import Node
from pitstop.model.reasons import Reason
from pitstop.model.text import Json
from pitstop.state.claims import Claim, Phase

Annotations = dict[str, str | None]


def cordoning(claim: Claim, now: datetime, node: Node) -> Json | None:
    if not claim.same_node(node.name, node) or node.claimed_by(claim.id):
        return None
    if node.name == claim.faulty:  # it stays out, whatever becomes of the claim
        cordon = Cordon(claim=claim.id, our_cordon=False).annotation()
        return quarantining(node, claim.id, Reason(claim.batch.reason), now, cordon)
    annotations = Cordon(
        claim=claim.id, our_cordon=not node.cordoned or _claim_owns_cordon(node)
    ).annotation()
    if node.quarantine and not node.quarantined:
        annotations[Quarantine.KEY] = None  # a person lifted it, and our cordon must not revive it
    spec = {"taints": list(node.taints_without(DUE_TAINT))} if DUE_TAINT in node.taints else {}
    return {"metadata": {"annotations": annotations}, "spec": {"unschedulable": True, **spec}}


def uncordoning(node: Node, annotations: Annotations | None = None) -> Json:
    """Let go of the node. It is uncordoned only if the cordon is still our own."""
    patch: Json = {"metadata": {"annotations": {Cordon.KEY: None, **(annotations or {})}}}
    if _claim_owns_cordon(node):
        patch["spec"] = {"unschedulable": None}
    return patch


def quarantining(
    node: Node, claim_id: str, reason: Reason, now: datetime, more: Annotations | None = None
) -> Json:
    ours = not node.cordoned or _claim_owns_cordon(node) or _quarantine_owns_cordon(node)
    annotation = Quarantine(
        claim=claim_id, at=now, reason=reason.text, code=reason.code, our_cordon=ours
    ).annotation()
    return {
        "metadata": {"annotations": {Cordon.KEY: None, **annotation, **(more or {})}},
        "spec": {"unschedulable": True},
    }


def lifting_quarantine(node: Node) -> Json:
    """Also for one that a person has lifted, so that no later cordon revives it."""
    spec = {"spec": {"unschedulable": None}} if _quarantine_owns_cordon(node) else {}
    return {"metadata": {"annotations": {Quarantine.KEY: None}}, **spec}


def quarantining_at_once(node: Node, claim_id: str, reason: str, now: datetime) -> Json:
    """A batch that has cordoned the node keeps it, but can no longer uncordon it."""
    cordon = node.cordon.model_copy(update={"our_cordon": False}).annotation() if node.cordon else None
    return quarantining(node, claim_id, Reason(reason), now, cordon)


def returning(node: Node, annotations: Annotations, taint: Mapping[str, str] | None = None) -> Json:
    """Lift our cordon and quarantine, and the taints that its fault left. `taint` goes on in their place."""
    spec: Json = {"unschedulable": None} if _quarantine_owns_cordon(node) else {}
    left = [gke.REPORT_FAILED, STANDBY_TAINT, PROBATION_TAINT]
    if node.tainted_out_of_service:
        left.append(OUT_OF_SERVICE["key"])
    if taint or node.taints.intersection(left):
        spec["taints"] = [*node.taints_without(*left), *filter(None, [taint])]
    return {
        "metadata": {"annotations": {Cordon.KEY: None, Quarantine.KEY: None, **annotations}},
        "spec": spec,
    }


def excluding(claim: Claim, node: Node) -> Json | None:
    return tainting({"key": RESERVED_TAINT, "value": excluded_by(claim.id), "effect": "NoSchedule"}, node)


def tainting(taint: Mapping[str, str], node: Node) -> Json | None:
    return None if taint["key"] in node.taints else {"spec": {"taints": [*node.taint_specs, taint]}}


def receipt(claim: Claim, node: Node, now: datetime, *, verified: bool = False) -> Annotations:
    """A reboot or a report starts no event, and must not make the node forget the last that was started."""
    event_start = claim.members[node.name].event_start or (node.receipt.event_start if node.receipt else None)
    at = claim.times.get(Phase.TRIGGERED, now)
    cleared, member = node.cleared, claim.members[node.name]
    if verified and node.name == claim.faulty:
        xids = member.xids if node.boot_id == member.boot_id else ()
        cleared = Cleared(boot_id=node.boot_id, until=claim.times.get(Phase.VERIFYING, now), xids=xids)
    return Receipt(
        claim=claim.id, at=at, event_start=event_start, verified=verified, cleared=cleared
    ).annotation()


def with_exemption(node: Node, patch: Json | None) -> Json | None:
    if patch is None:
        return None
    metadata, spec = patch.get("metadata", {}), patch.get("spec", {})
    annotations = metadata.get("annotations", {})
    parsed: dict[str, Any] = {
        field: annotations[annotation.KEY] and annotation.model_validate_json(annotations[annotation.KEY])
        for field, annotation in (("cordon", Cordon), ("quarantine", Quarantine))
        if annotation.KEY in annotations
    }
    after = replace(
        node,
        **parsed,
        cordoned=bool(spec.get("unschedulable", node.cordoned)),
        taint_specs=tuple(spec.get("taints", node.taint_specs)),
    )
    exempting = {place: metadata.get(place, {}) | changes for place, changes in after.exemptions.items()}
    return patch | {"metadata": metadata | exempting}


def _claim_owns_cordon(node: Node) -> bool:
    return node.cordon is not None and node.cordon.our_cordon and node.cordoned and not node.cordoned_by_other


def _quarantine_owns_cordon(node: Node) -> bool:
    return (
        node.quarantine is not None
        and node.quarantine.our_cordon
        and node.cordoned
        and not node.cordoned_by_other
    )
