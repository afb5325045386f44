"""Reading what the upgrade gate needs: the cluster's policy, and the reasons to keep upgrades away."""

from collections.abc import Callable
from dataclasses import dataclass

from pitstop.checks import survey
from pitstop.checks.site import ClusterContext, Progress
from pitstop.core import freezes
from pitstop.core.clusters import Cluster, Outlook, Scope
from pitstop.core.exclusions import ExclusionPlan, Want, plan_exclusions
from pitstop.core.fleet import Fleet, Workload
from pitstop.core.rollouts import UpgradeState
from pitstop.core.text import show_list
from pitstop.core.workloads import Ref


@dataclass(frozen=True)
class Look:
    cluster: Cluster
    outlook: Outlook
    state: UpgradeState
    plan: ExclusionPlan


def look(
    ctx: ClusterContext, supposing: Callable[[UpgradeState], UpgradeState] = lambda state: state
) -> Look:
    # The policy is read first. If another run stores a freeze after that, our write of it is refused.
    cluster = ctx.clients.container.cluster()
    outlook = ctx.clients.container.outlook(cluster.channel)
    state, rules = supposing(ctx.upgrades.read()), ctx.upgrade_rules
    wants = freezes_and_holds(ctx, state, survey.with_workloads(ctx.clients, ctx.policy, Fleet({})))
    if rules.standing != "none":
        wants.append(freezes.standing_want(Scope(rules.standing), ctx.now()))
    return Look(
        cluster,
        outlook,
        state,
        plan_exclusions(cluster, wants, outlook.end_of_support, ctx.now(), rules.lookahead),
    )


def freezes_and_holds(ctx: ClusterContext, state: UpgradeState, fleet: Fleet) -> list[Want]:
    rules = ctx.upgrade_rules
    # A job that Pitstop has paused has no pods for now, but has not ended.
    refs = [
        Ref.parse(each.suspended_by.job)
        for each in ctx.kube.annotated()
        if each.suspended_by and each.suspended_by.job
    ]
    suspended = [Workload(job.ref, (), (job,)) for job in map(ctx.kube.controller, refs) if job]
    return [
        *freezes.freeze_wants(state.in_force(rules.declared_freezes), ctx.policy.calendar.zone),
        *freezes.hold_wants(
            rules.hold_rules, [*fleet.workloads.values(), *suspended], ctx.now(), rules.lookahead
        ),
    ]


def cluster_is_free(ctx: ClusterContext, **_: object) -> Progress:
    if running := [each for each in ctx.clients.container.operations() if not each.done]:
        return Progress(
            f"Waiting: GKE is busy with {show_list(running)}",
            ctx.run.due_at + ctx.upgrade_rules.approval_timeout,
        )
    return Progress("GKE has no operation running")
