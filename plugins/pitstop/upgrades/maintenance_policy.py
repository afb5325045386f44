"""Reading the cluster's maintenance policy, and the reasons to keep upgrades away."""

from collections.abc import Callable
from dataclasses import dataclass

from pitstop.model.clusters import Cluster, Outlook, Scope
from pitstop.model.fleet import Fleet, Workload
from pitstop.model.reasons import Code
from pitstop.model.text import show_list
from pitstop.model.workloads import Ref
from pitstop.rules.upgrades import freezes
from pitstop.rules.upgrades.exclusions import ExclusionPlan, Want, plan_exclusions
from pitstop.runtime import inventory
from pitstop.runtime.context import ClusterContext, Progress
from pitstop.state.upgrades import UpgradeState


@dataclass(frozen=True)
class PolicyReview:
    cluster: Cluster
    outlook: Outlook
    state: UpgradeState
    plan: ExclusionPlan


def review(
    ctx: ClusterContext, supposing: Callable[[UpgradeState], UpgradeState] = lambda state: state
) -> PolicyReview:
    # The policy is read first. If another run stores a freeze after that, our write of it is refused.
    cluster = ctx.clients.container.cluster()
    outlook = ctx.clients.container.outlook(cluster.channel)
    state, rules = supposing(ctx.upgrades.read()), ctx.upgrade_rules
    wants = freezes_and_holds(ctx, state, inventory.with_workloads(ctx.clients, ctx.policy, Fleet({})))
    if rules.standing != "none":
        wants.append(freezes.standing_want(Scope(rules.standing), ctx.now()))
    return PolicyReview(
        cluster,
        outlook,
        state,
        plan_exclusions(cluster, wants, outlook.end_of_support, ctx.now(), rules.lookahead),
    )


def freezes_and_holds(ctx: ClusterContext, state: UpgradeState, fleet: Fleet) -> list[Want]:
    rules = ctx.upgrade_rules
    # A job that Pitstop has suspended has no pods for now, but has not ended.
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
            Code.GKE_BUSY.because(f"Waiting: GKE is busy with {show_list(running)}"),
            ctx.run.due_at + ctx.upgrade_rules.approval_timeout,
        )
    return Progress("GKE has no operation running")
