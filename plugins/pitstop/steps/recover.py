"""What a person can ask for: retry a report, return a node to service, or reset the breaker."""

from pitstop.checks.patrol import Round
from pitstop.checks.site import Progress, Site
from pitstop.config.settings import Mode
from pitstop.core import gke, recovery, reports
from pitstop.core.casebook import Casebook, Seen
from pitstop.core.claims import Claim, Decision, Phase
from pitstop.core.errors import GaveUp, InputError, StandDown
from pitstop.core.faults import Fault, Report
from pitstop.core.kinds import Kind
from pitstop.core.reports import Stage
from pitstop.core.text import count, show_list
from pitstop.reporting import describe
from pitstop.steps import fault_forms, forms, queue, report, request
from pitstop.steps.claim import claim_budget
from pitstop.steps.holding import announce_action, holding
from pitstop.steps.request import Question
from pitstop.steps.verify import begin_verifying

RETURN, RESET = "return_to_service", "reset_breaker"
ACTIONS = ("retry_report", RETURN, RESET)


def open_recovery(site: Site) -> str:
    run = site.run
    if run.action == RETURN:
        return request.introduce(site, request.own_claim(site) or _claim_for_return(site))
    forms.require_operator(site)
    forms.require_reason(site)
    if run.action == RESET and run.nodes:
        raise InputError("The breaker is for the whole cluster: leave Node empty to reset it.")
    return f"{run.user or 'Somebody'} asks for {run.action}: {run.reason}"


def after_opening(site: Site) -> str:
    if (
        site.run.action == RESET
        and site.mode(Kind.TRIAGE) is Mode.APPROVE
        and _why_reset(site, site.casebook.read())
    ):
        return "request_approval"
    return request.after_opening(site) if site.run.action == RETURN else str(site.run.action)


def question(site: Site) -> Question:
    if site.run.action != RESET:
        return request.question(site)
    expires = site.run.due_at + site.settings.faults.approval_timeout
    items = [
        f"Reset the breaker, {_why_reset(site, site.casebook.read())}",
        "If the signals that still stand would trip it again, they are set aside, and those nodes "
        "stay in service",
    ]
    body = describe.list_request(items, site.policy, expires, user=site.run.user, reason=site.run.reason)
    return Question(f"{site.settings.name}: reset the breaker", body, expires)


def record_decision(site: Site, decision: Decision) -> str | None:
    """A reset is made here, as it is approved, since it has no claim that could hold the approval."""
    if site.run.action != RESET:
        request.record_decision(site, decision)
        return None
    return _reset(site) if decision.approved else None


def claim_node(site: Site) -> Progress:
    if site.run.action != RETURN:
        raise StandDown("There is no node to claim")
    return claim_budget(site)


def retry_report(site: Site) -> str:
    if not queue.queued_by(site):
        forms.require_operator(site)
        if site.run.cleared or any(
            each.claim.origin.run == site.run.ref and each.ended_at >= site.run.due_at
            for each in site.history.read().outcomes
        ):
            raise StandDown("This run has made its retry, and never makes a second. Start a new run.")
        fleet, node = fault_forms.named_node(site)
        earlier = [each.claim for each in site.history.read().outcomes if each.claim.faulty == node.name]
        last = next((claim.report for claim in reversed(earlier) if claim.report), None)
        failed = gke.REPORT_FAILED in node.taints or reports.status_of(node)[0] in {Stage.FAILED, Stage.ERROR}
        if not (failed or (last and node.quarantined)):
            raise InputError(
                f"{node.name} has no failed report to retry. gke_report_faulty_host makes a new one."
            )
        again = (
            Report(behavior=last.behavior, description=last.description)
            if last
            else Report(behavior="unspecified")
        )
        report.submit(site, fleet, node, again, "a person asked for its report to be retried", own=False)
    return f"Queued run {show_list(claim.id for claim in queue.queued_by(site))}"


def begin_checks(site: Site) -> str:
    with holding(site, Phase.FENCED) as claim:
        begin_verifying(site)
        return f"{claim.faulty} stays cordoned until it has proved healthy"


def reset_breaker(site: Site) -> str:
    if site.mode(Kind.TRIAGE) is Mode.APPROVE and _why_reset(site, site.casebook.read()):
        raise GaveUp("The breaker is not reset, as that has not been approved. Start a new run.")
    return _reset(site)


def _why_reset(site: Site, book: Casebook) -> str | None:
    """The breaker also refuses a person's request that would trip it, without tripping."""
    if book.trip:
        return f"which tripped on {site.policy.local(book.trip.at)} as {book.trip.reason}"
    recent = site.settings.faults.breaker.rule.recent(book, site.run.due_at)
    counted = sorted(name for name, at in recent.items() if at <= site.run.due_at)
    return f"which had counted the faults of {show_list(counted)}" if counted else None


def _reset(site: Site) -> str:
    forms.require_operator(site)
    found = Round(site)
    watch, now = found.faults, site.now()
    trip, why = watch.book.trip, _why_reset(site, watch.book)
    if why is None:
        raise StandDown("The breaker is not tripped and has counted no fault, so there is nothing to reset.")
    if trip and trip.at > site.run.due_at:
        raise StandDown("The breaker tripped after this run was started. Start a new run to reset it.")
    cleared = watch.book.but(trip=None, incidents={})
    rule, size = site.settings.faults.breaker.rule, site.policy.size(found.nodes)
    # The storm's signals may still stand. They would trip it again at once, and a person has now judged them.
    storm = (
        watch.incidents
        if rule.admitting(cleared, watch.incidents.keys(), watch.faulty, size, now).trip
        else {}
    )
    aside = {
        name: Seen(boot_id=found.nodes.nodes[name].boot_id, until=now, keys=tuple(each.key for each in news))
        for name, news in storm.items()
    }
    after = f"; the patrol will take up {show_list(watch.incidents)}" if watch.incidents else ""
    if storm:
        after = f", and set aside the signals of {count(len(storm), 'node')} ({show_list(storm, 200)})"
    if site.mode(Kind.TRIAGE) is Mode.DRY_RUN:
        request.end_dry_run(site, f"reset the breaker{after}.")

    def reset(book: Casebook) -> Casebook:
        return book.but(trip=None, incidents={}, blind=(trip.at, now) if trip else book.blind).seeing(aside)

    site.casebook.update(reset)
    announce_action(site, [None], "BreakerReset", f"{site.run.user} reset the breaker: {site.run.reason}")
    return f"Reset the breaker, {why}{after}"


def _claim_for_return(site: Site) -> Claim:
    fleet, node = fault_forms.named_node(site)
    obstacles = []
    if not (node.quarantined or gke.REPORT_FAILED in node.taints):
        obstacles.append("it is neither quarantined nor tainted by a failed report")
    if ailment := recovery.ailment(node, Kind.RETURN) or node.defect:
        obstacles.append(f"it is not fit for work, as {ailment}")
    fault = Fault(node=node.name, why="a person asked for its return to service")
    claim = queue.draft_for_fault(site, Kind.RETURN, fault, fleet, own=True)
    return fault_forms.submit(site, claim, fleet, obstacles, f"verify {node.name}, and return it to service.")
