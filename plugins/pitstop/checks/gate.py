"""Reading what the upgrade gate needs: the cluster's policy, and the reasons to keep upgrades away."""

from collections.abc import Callable
from dataclasses import dataclass

from pitstop.checks import survey
from pitstop.checks.site import Progress, Site
from pitstop.core import freezes
from pitstop.core.clusters import Cluster, Outlook, Scope
from pitstop.core.exclusions import ExclusionPlan, Want, plan_exclusions
from pitstop.core.fleet import Fleet, Workload
from pitstop.core.rollouts import UpgradeBook
from pitstop.core.text import show_list
from pitstop.core.workloads import Ref


@dataclass(frozen=True)
class Look:
    cluster: Cluster
    outlook: Outlook
    book: UpgradeBook
    plan: ExclusionPlan


def look(site: Site, supposing: Callable[[UpgradeBook], UpgradeBook] = lambda book: book) -> Look:
    # The policy is read first. If another run stores a freeze after that, our write of it is refused.
    cluster = site.links.container.cluster()
    outlook = site.links.container.outlook(cluster.channel)
    book, rules = supposing(site.upgrades.read()), site.upgrade_rules
    wants = freezes_and_holds(site, book, survey.with_workloads(site.links, site.policy, Fleet({})))
    if rules.standing != "none":
        wants.append(freezes.standing_want(Scope(rules.standing), site.now()))
    return Look(
        cluster,
        outlook,
        book,
        plan_exclusions(cluster, wants, outlook.end_of_support, site.now(), rules.lookahead),
    )


def freezes_and_holds(site: Site, book: UpgradeBook, fleet: Fleet) -> list[Want]:
    rules = site.upgrade_rules
    # A job that Pitstop has paused has no pods for now, but has not ended.
    refs = [Ref.parse(each.pause.job) for each in site.kube.marked() if each.pause and each.pause.job]
    paused = [Workload(job.ref, (), (job,)) for job in map(site.kube.controller, refs) if job]
    return [
        *freezes.freeze_wants(book.in_force(rules.declared_freezes), site.policy.calendar.zone),
        *freezes.hold_wants(
            rules.hold_rules, [*fleet.workloads.values(), *paused], site.now(), rules.lookahead
        ),
    ]


def cluster_is_free(site: Site, **_: object) -> Progress:
    if running := [each for each in site.links.container.operations() if not each.done]:
        return Progress(
            f"Waiting: GKE is busy with {show_list(running)}",
            site.run.due_at + site.upgrade_rules.approval_timeout,
        )
    return Progress("GKE has no operation running")
