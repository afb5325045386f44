"""What a person can ask for: retry a report, return a node to service, or reset the breaker."""

from pitstop.checks.patrol import Round
from pitstop.checks.site import Site
from pitstop.config.settings import Mode
from pitstop.core import gke, recovery, reports
from pitstop.core.casebook import Casebook, Seen
from pitstop.core.claims import Claim, Phase
from pitstop.core.errors import InputError, StandDown
from pitstop.core.faults import Fault, Report
from pitstop.core.kinds import Kind
from pitstop.core.reports import Stage
from pitstop.core.text import count, show_list
from pitstop.steps import fault_forms, queue, report, request
from pitstop.steps.holding import announce_action, holding
from pitstop.steps.verify import begin_verifying

RETURN, RESET = "return_to_service", "reset_breaker"
ACTIONS = ("retry_report", RETURN, RESET)


def open_recovery(site: Site) -> str:
    run = site.run
    if run.action == RETURN:
        return request.introduce(site, request.own_claim(site) or _claim_for_return(site))
    if run.action == RESET and run.nodes:
        raise InputError("The breaker is for the whole cluster: leave Node empty to reset it.")
    return f"{run.user or 'Somebody'} asks for {run.action}: {run.reason}"


def after_opening(site: Site) -> str:
    return request.after_opening(site) if site.run.action == RETURN else str(site.run.action)


def retry_report(site: Site) -> str:
    if not queue.queued_by(site):
        if site.run.cleared or any(
            each.claim.origin.run == site.run.ref for each in site.history.read().outcomes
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
        report.submit(site, fleet, node, again, "a person asked for its report to be retried", None)
    return f"Queued run {show_list(claim.id for claim in queue.queued_by(site))}"


def begin_checks(site: Site) -> str:
    with holding(site, Phase.FENCED) as claim:
        begin_verifying(site)
        return f"{claim.faulty} stays cordoned until it has proved healthy"


def reset_breaker(site: Site) -> str:
    found = Round(site)
    watch, now = found.faults, site.now()
    trip = watch.book.trip
    if trip is None:
        raise StandDown("The breaker is not tripped, so there is nothing to reset.")
    if trip.at > site.run.due_at:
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
        return book.but(trip=None, incidents={}, blind=(trip.at, now)).seeing(aside)

    site.casebook.update(reset)
    announce_action(site, [None], "BreakerReset", f"{site.run.user} reset the breaker: {site.run.reason}")
    return f"Reset the breaker, which tripped on {site.policy.local(trip.at)} as {trip.reason}{after}"


def _claim_for_return(site: Site) -> Claim:
    fleet, node = fault_forms.named_node(site)
    obstacles = []
    if not (node.quarantined or gke.REPORT_FAILED in node.taints):
        obstacles.append("it is neither quarantined nor tainted by a failed report")
    if ailment := recovery.ailment(node, Kind.RETURN) or node.defect:
        obstacles.append(f"it is not fit for work, as {ailment}")
    fault = Fault(node=node.name, why="a person asked for its return to service")
    claim = queue.draft_for_fault(site, Kind.RETURN, fault, fleet, run_id=site.run.ref.run_id)
    return fault_forms.submit(site, claim, fleet, obstacles, f"verify {node.name}, and return it to service.")
