"""Putting planned batches into the ledger's queue, each under the id of the run that will take it."""

import logging
from collections.abc import Iterable
from itertools import count
from typing import Any

from pitstop.checks.site import Site
from pitstop.clients.errors import Unavailable
from pitstop.config.settings import Mode
from pitstop.core import orders
from pitstop.core.claims import Claim, Decision, Ledger, Origin, Phase
from pitstop.core.faults import Fault, Report
from pitstop.core.fleet import Fleet
from pitstop.core.kinds import Kind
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
    own: bool = False,
    fault: Fault | None = None,
) -> Claim:
    """A queued claim for a new run; or with `own`, for this one, which a person started."""
    run = site.run
    if site.mode(kind) is Mode.APPROVE:
        batch = batch.model_copy(update={"needs_approval": True})
    claim = orders.queued_claim(
        run.ref.run_id
        if own
        else unused_run_id(site, kind, orders.run_id_stem(site.settings.name, kind, batch, fleet)),
        kind,
        batch,
        fleet=fleet,
        policy=site.policy,
        window=window,
        origin=Origin(
            run=run.ref,
            user=run.user,
            reason=run.reason,
            by_person=own,
            window_overridden=run.override_window,
        ),
        decision=decision,
        fault=fault,
        now=site.now(),
    )
    return claim.but(id=run.key) if own else claim


def draft_for_fault(
    site: Site,
    kind: Kind,
    fault: Fault,
    fleet: Fleet,
    *,
    report: Report | None = None,
    own: bool = False,
) -> Claim:
    """Faults are seen to at any hour, so its only time limit is that for an approval."""
    now = site.now()
    batch = orders.fault_batch(kind, fault, fleet, site.policy, now)
    window = Window(now, now + site.settings.faults.approval_timeout)
    claim = draft(site, kind, batch, fleet, window, own=own, fault=fault).but(report=report)
    return claim.but(batch=batch) if claim.external else claim


def enqueue(site: Site, claims: list[Claim], **changes: object) -> list[Claim]:
    """Store the claims in one write, so that the most urgent goes first whichever run starts first.

    Returns every claim that this run has queued, on this try or an earlier one.
    """

    def add(ledger: Ledger) -> Ledger:
        own = ledger.held_by(site.run.ref)
        held = ledger.holds(site.now()).keys()
        in_care = (ledger.removing(own.id) if own else ledger).faulty

        def is_free(claim: Claim) -> bool:
            if claim.fault:  # it goes ahead of queued maintenance, and waits for any that is under way
                return claim.fault.node not in in_care
            return claim.kind is Kind.LAST_CALL or held.isdisjoint(claim.nodes)

        return ledger.putting(each for each in claims if is_free(each) and each.id not in ledger.claims).but(
            **changes
        )

    return [claim for claim in site.ledger.update(add).claims.values() if claim.origin.run == site.run.ref]


def queued_by(site: Site) -> list[Claim]:
    """The claims that this run has queued for other runs, and that have not begun."""
    return [
        claim
        for claim in site.ledger.read().claims.values()
        if claim.origin.run == site.run.ref != claim.holder and claim.phase is Phase.QUEUED
    ]


def launches(site: Site, claims: Iterable[Claim]) -> list[Launch]:
    """The conf only points at the claim. What a run may do is in the ledger, where a form cannot forge it."""
    found = []
    for claim in claims:
        log.info("Run %s takes %s: %s", claim.holder.run_id, ", ".join(claim.nodes), claim.batch.reason)
        reason = claim.batch.reason[:1000] if claim.phase is Phase.QUEUED else f"carries on from {claim.id}"
        form: dict[str, Any] = {"reason": claim.report.behavior if claim.report else reason}
        if claim.holder.dag_id == BATCH_DAG:
            form["nodes"] = list(claim.members)
        elif claim.faulty:
            form |= {"node": claim.faulty} | (
                {"action": "return_to_service"} if claim.kind is Kind.RETURN else {}
            )
        found.append(launch(site, claim.holder, **form))
    return found


def launch(site: Site, run: RunRef, **form: object) -> Launch:
    conf = {"cluster": site.settings.name, **form, "dry_run": False, "planned_by": str(site.run.ref)}
    return {"trigger_dag_id": run.dag_id, "trigger_run_id": run.run_id, "conf": conf}


def unused_run_id(site: Site, kind: Kind, stem: str) -> str:
    history = site.history.read()
    for attempt in count(1):
        run_id = f"{stem}__{attempt}"
        if history.outcome_of(run_id):
            continue
        state = site.run_state(RunRef(dag_id=kind.dag_id, run_id=run_id))
        if state is RunState.UNKNOWN:
            raise Unavailable(f"Airflow did not say whether run {run_id} exists")
        if state is RunState.GONE:
            break
    return run_id
