"""Security bulletins and ends of support, from the notifications that GKE writes to Cloud Logging."""

from collections.abc import Collection, Mapping
from datetime import timedelta
from typing import Any

from pitstop.clients.errors import NotFound, Refused, Unavailable
from pitstop.clients.google import gke_objects
from pitstop.model.clusters import Cluster
from pitstop.model.fleet import Fleet
from pitstop.rules.upgrades import advisories
from pitstop.rules.upgrades.exclusions import Want
from pitstop.runtime.context import ClusterContext
from pitstop.state.operation_types import Mode, OperationType
from pitstop.state.upgrades import Advisory
from pitstop.upgrades.maintenance_policy import PolicyReview

_RETENTION = timedelta(days=30)  # Cloud Logging's, by default
_MOST = 100  # the newest


def read(ctx: ClusterContext, cluster: Cluster, fleet: Fleet) -> tuple[dict[str, Advisory], str | None]:
    """Those that still apply, and why new ones may be missing.

    Nothing shows that a bulletin's manual steps were taken, so it applies for as long as the log has it.
    """
    known = dict(ctx.upgrades.read().advisories)
    unread = None
    settings = ctx.settings
    where = settings.project, settings.location, settings.gke_name or settings.name
    try:
        payloads = ctx.clients.logs.notifications(*where, ctx.now() - _RETENTION)
    except (Refused, NotFound, Unavailable) as error:
        payloads, unread = [], f"GKE's notifications cannot be read: {error}"
    logged = dict(filter(None, (gke_objects.advisory(each, cluster.channel) for each in reversed(payloads))))
    applying = [
        (key, each)
        for key, each in (known | logged).items()
        if advisories.exposed(each, cluster, fleet) or (each.manual_steps and (unread or key in logged))
    ]
    return dict(applying[-_MOST:]), unread


def described(
    ctx: ClusterContext,
    found: Mapping[str, Advisory],
    cluster: Cluster,
    fleet: Fleet,
    wants: Collection[Want],
) -> list[dict[str, Any]]:
    rows = []
    for key, advisory in found.items():
        exposed = advisories.exposed(advisory, cluster, fleet)
        fix = max(filter(None, (each.fix for each in exposed)), default=None)
        rows.append(
            {
                "id": key,
                **advisory.model_dump(include={"title", "uri", "is_bulletin"}),
                "manual_steps": advisory.manual_steps,
                "affected": [str(each.step) for each in exposed],
                "fix": fix and (str(fix) if advisory.is_bulletin else f"{fix.major}.{fix.minor}"),
                "held_back_by": advisories.held_back_by(exposed, cluster, wants, ctx.now()),
            }
        )
    return rows


def keep_up(ctx: ClusterContext, review: PolicyReview) -> dict[str, Any]:
    """For the gate's status. They are stored, since a fix may be held back for longer than the log lasts."""
    found, unread = read(ctx, review.cluster, review.fleet)
    if found != review.state.advisories and ctx.set_mode(OperationType.UPGRADE) is not Mode.DRY_RUN:
        ctx.upgrades.update(lambda state: state.replace(advisories=found))
    rows = described(ctx, found, review.cluster, review.fleet, review.wants)
    return {"advisories": rows, "notifications_unread": unread}
