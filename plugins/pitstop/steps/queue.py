"""Putting planned batches into the ledger's queue, each under the id of the run that will take it."""

import logging
from collections.abc import Iterable
from itertools import count
from typing import Any

from pitstop.checks.site import Site
from pitstop.clients.errors import Unavailable
from pitstop.config.settings import Mode
from pitstop.core import orders
from pitstop.core.claims import Claim, Decision, Kind, Ledger, Origin, Phase
from pitstop.core.fleet import Fleet
from pitstop.core.plans import Batch
from pitstop.core.runs import BATCH_DAG, RunRef, RunState
from pitstop.core.windows import Window

log = logging.getLogger(__name__)

Launch = dict[str, Any]  # the arguments of one TriggerDagRunOperator


def draft(
    site: Site,
    kind: Kind,
    batch: Batch,
    fleet: Fleet,
    window: Window,
    *,
    decision: Decision | None = None,
    run_id: str | None = None,
) -> Claim:
    """A queued claim for a new run; or with `run_id`, for the run that a person started."""
    run = site.run
    if site.mode(kind) is Mode.APPROVE:
        batch = batch.model_copy(update={"needs_approval": True})
    return orders.queued_claim(
        run_id or _unused_run_id(site, orders.run_id_stem(site.settings.name, kind, batch, fleet)),
        kind,
        batch,
        fleet=fleet,
        policy=site.policy,
        window=window,
        origin=Origin(
            run=run.ref,
            user=run.user,
            reason=run.reason,
            by_person=run_id is not None,
            window_overridden=run.override_window,
        ),
        decision=decision,
        now=site.now(),
    )


def enqueue(site: Site, claims: list[Claim], **changes: object) -> list[Claim]:
    """Store the claims in one write, so that the most urgent goes first whichever run starts first.

    Returns every claim that this run has queued, on this try or an earlier one.
    """

    def add(ledger: Ledger) -> Ledger:
        held = ledger.holds(site.now()).keys()
        new = [each for each in claims if each.kind is Kind.LAST_CALL or held.isdisjoint(each.nodes)]
        return ledger.putting(each for each in new if each.id not in ledger.claims).but(**changes)

    return [claim for claim in site.ledger.update(add).claims.values() if claim.origin.run == site.run.ref]


def launches(site: Site, claims: Iterable[Claim]) -> list[Launch]:
    """The conf only points at the claim. What a run may do is in the ledger, where a form cannot forge it."""
    found = []
    for claim in claims:
        log.info("Run %s takes %s: %s", claim.holder.run_id, ", ".join(claim.nodes), claim.batch.reason)
        conf = {
            "cluster": site.settings.name,
            "nodes": list(claim.members),
            "reason": claim.batch.reason if claim.phase is Phase.QUEUED else f"carries on from {claim.id}",
            "dry_run": False,
            "planned_by": str(site.run.ref),
        }
        found.append({"trigger_run_id": claim.holder.run_id, "conf": conf})
    return found


def _unused_run_id(site: Site, stem: str) -> str:
    history = site.history.read()
    for attempt in count(1):
        run_id = f"{stem}__{attempt}"
        if history.outcome_of(run_id):
            continue
        state = site.run_state(RunRef(dag_id=BATCH_DAG, run_id=run_id))
        if state is RunState.UNKNOWN:
            raise Unavailable(f"Airflow did not say whether run {run_id} exists")
        if state is RunState.GONE:
            break
    return run_id
