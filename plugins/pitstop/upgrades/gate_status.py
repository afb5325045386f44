"""What the upgrade gate says on each run: what is blocked, what is waiting, and how long support lasts."""

from datetime import datetime
from typing import Any

from pitstop.model.clusters import Cluster, Outlook, UpgradeKind
from pitstop.model.text import count, json_time, show_time

NOT_STOPPED = (
    "Exclusions do not stop host maintenance, nor manual upgrades, critical security patches or "
    "the upgrade at the end of support. One that blocks node upgrades also holds back changes that recreate "
    "nodes, such as a credential rotation: run gke_upgrade_cluster with the nodes' own version as the target."
)


def status(cluster: Cluster, outlook: Outlook, now: datetime) -> dict[str, Any]:
    end = outlook.end_of_support
    waiting = [
        f"control-plane {what} {version}"
        for what, version in (("patch", outlook.patch_target), ("minor", outlook.minor_target))
        if version and version > cluster.version
    ]
    waiting += [
        f"pool {pool.name} from {pool.version}"
        for pool in cluster.pools.values()
        if pool.version < cluster.version
    ]
    return {
        "version": str(cluster.version),
        "channel": cluster.channel,
        "upgrades": {kind: _blocking(kind, cluster, end, now) for kind in UpgradeKind},
        "waiting": waiting,
        "end_of_support": end and f"{end:%F}",
        "days_of_support": end and (end.date() - now.date()).days,
    }


def lines(found: dict[str, Any]) -> list[str]:
    return [
        f"Version {found['version']}, in release channel {found['channel'] or 'none'}",
        *automatic_upgrades(found),
        f"Waiting: {', '.join(found['waiting']) or 'nothing'}",
        support(found),
        *map(advisory_line, found.get("advisories", ())),
        *filter(None, [found.get("notifications_unread")]),
        NOT_STOPPED,
    ]


def advisory_line(each: dict[str, Any]) -> str:
    held = (
        "; ".join(each["held_back_by"]) or "nothing; run gke_upgrade_cluster, or wait for GKE's own upgrade"
    )
    fix = (
        f"The fix is {each['fix']}. Holding it back: {held}"
        if each["fix"]
        else "GKE names no fixed version yet"
    )
    parts = [each["title"]]
    if each["affected"]:
        parts += [f"It affects {', '.join(each['affected'])}", fix]
    if each.get("manual_steps"):
        parts.append("No version is enough by itself: take the bulletin's manual steps")
    return f"{'. '.join(parts)}. {each['uri']}".strip()


def automatic_upgrades(found: dict[str, Any]) -> list[str]:
    said = []
    for kind, block in found["upgrades"].items():
        verdict = "allowed"
        if block["by"]:
            until = (
                show_time(datetime.fromisoformat(block["until"])) if block["until"] else "the end of support"
            )
            verdict = f"blocked by {', '.join(block['by'])} until {until}"
        elif block["pools"]:
            verdict = f"allowed, except in pools with an exclusion of their own: {', '.join(block['pools'])}"
        said.append(f"Automatic {kind} upgrades: {verdict}")
    return said


def support(found: dict[str, Any]) -> str:
    days = found["days_of_support"]
    if days is None:
        return "GKE does not say when support ends"
    return (
        f"Support ends on {found['end_of_support']}, in {count(days, 'day')}"
        if days >= 0
        else f"Support ended on {found['end_of_support']}"
    )


def _blocking(
    kind: UpgradeKind, cluster: Cluster, end_of_support: datetime | None, now: datetime
) -> dict[str, Any]:
    """Exclusions that follow on from one another count as one stretch."""
    never = datetime.max.replace(tzinfo=now.tzinfo)
    spans = [
        (each.start, each.end or end_of_support or never, name)
        for name, each in cluster.exclusions.items()
        if each.blocks(kind)
    ]
    pools = [pool.name for pool in cluster.pools.values() if pool.excluded and kind.of_nodes]
    if pools and len(pools) == len(cluster.pools):
        spans.append((now, end_of_support or never, "the node pools' own exclusions"))
    by, until = [], now
    for start, end, name in sorted(spans):
        if start <= until and end > now:
            by.append(name)
            until = max(until, end)
    return {"by": by, "until": json_time(until) if by and until != never else None, "pools": pools}
