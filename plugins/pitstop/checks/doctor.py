"""`pitstop doctor`: is this cluster ready for Pitstop? It only reads."""

from collections.abc import Callable, Iterator
from typing import Literal, NamedTuple

import yaml

from pitstop.checks import report, survey
from pitstop.checks.site import Site
from pitstop.clients import health_checks
from pitstop.clients.errors import Unavailable
from pitstop.core import gke, permissions
from pitstop.core.errors import PitstopError
from pitstop.core.text import show_list


class Finding(NamedTuple):
    level: Literal["ok", "note", "failed"]
    check: str
    detail: str
    fix: str = ""


_FEATURES = {
    "GKE's maintenance label": ((gke.SCHEDULED_TIME_SINCE,), "Compute Engine's data is used instead"),
    "Reporting a host": ((gke.REPORTS_SINCE,), "no host can be reported"),
    "Fault descriptions": (gke.DESCRIPTIONS_SINCE, "they stay in the audit record"),
    "Safe reboots": ((gke.SAFE_REBOOT_SINCE,), "a person decides on each reboot"),
}


def examine(site: Site) -> list[Finding]:
    found = _attempt(
        site, "Google Cloud connection", _google, "Mend the connection that connections.google names."
    )
    if found[0].level == "ok":
        found += _attempt(site, "IAM", _iam, "Enable the Cloud Resource Manager API in the project.")
        found += _attempt(site, "RBAC", _rbac, "Mend connections.kubernetes or connections.endpoint.")
        for name, check in (
            ("Cluster", _cluster),
            ("Graceful termination", _termination),
            ("Pitstop's state", _state),
        ):
            found += _attempt(site, name, check, "Mend the failures above first.")
    return found


def _attempt(site: Site, name: str, check: Callable[[Site], Iterator[Finding]], fix: str) -> list[Finding]:
    found: list[Finding] = []
    try:
        found.extend(check(site))
    except (PitstopError, Unavailable) as error:
        found.append(Finding("failed", name, str(error), fix))
    return found


def _google(site: Site) -> Iterator[Finding]:
    cluster = site.links.container.cluster()
    yield Finding("ok", "Google Cloud connection", f"{site.settings.resource_name} runs {cluster.version}")
    if cluster.channel:
        yield Finding("ok", "Release channel", cluster.channel)
    else:
        level: Literal["note", "failed"] = "note" if site.upgrade_rules.standing == "none" else "failed"
        yield Finding(
            level,
            "Release channel",
            "there is none, so only NO_UPGRADES can be set",
            "Enrol the cluster in one.",
        )


def _iam(site: Site) -> Iterator[Finding]:
    settings = site.settings
    needed = permissions.IAM_TO_READ | ({} if settings.read_only else permissions.IAM_TO_ACT)
    unused = {
        "container.clusters.connect": settings.connections.endpoint != "dns",
        "logging.logEntries.list": not settings.faults.logs,
        "monitoring.timeSeries.list": settings.activity.source != "managed_prometheus",
    }
    needed = {name: use for name, use in needed.items() if not unused.get(name)}
    missing = sorted(needed.keys() - site.links.container.granted(list(needed)))
    for name in missing:
        yield Finding(
            "failed",
            "IAM",
            f"{name} is missing; it is for {needed[name]}",
            f"Grant the role in include/iam/{_role(site)}.",
        )
    if not missing:
        yield Finding("ok", "IAM", f"all {len(needed)} permissions are granted")


def _rbac(site: Site) -> Iterator[Finding]:
    acts, checks = not site.settings.read_only, bool(site.settings.health_check.cron_job)
    needed = (
        permissions.RBAC_TO_READ
        + permissions.RBAC_TO_ACT * acts
        + permissions.RBAC_FOR_HEALTH_CHECKS * (acts and checks)
    )
    if missing := [right for right in needed if not site.kube.allows(right)]:
        yield Finding(
            "failed", "RBAC", f"it may not {show_list(missing, 50)}", f"Apply include/rbac/{_role(site)}."
        )
    else:
        yield Finding("ok", "RBAC", f"all {len(needed)} permissions are granted")


def _cluster(site: Site) -> Iterator[Finding]:
    nodes = list(filter(site.policy.manages, survey.survey(site.links, site.policy).nodes.values()))
    if not nodes:
        yield Finding("failed", "Nodes", "Pitstop manages none", "Check nodes.include and nodes.exclude.")
    for node in [each for each in nodes if each.defect][:5]:
        yield Finding("note", "Nodes", f"{node.name} is left alone: {node.defect}", "Mend that on the node.")
    versions = {site.links.container.version(), *(node.version for node in nodes)}
    for feature, (since, otherwise) in _FEATURES.items():
        if old := sorted(each for each in versions if not gke.at_least(each, *since)):
            yield Finding(
                "note",
                feature,
                f"not on {show_list(old)}, so {otherwise}",
                f"Upgrade to {' or '.join(map(str, since))}, or later.",
            )
        else:
            yield Finding("ok", feature, "available")
    for node in {node.vm.reservation: node for node in nodes if node.vm}.values():
        said = report.reservation_mode(site, node)[1]
        fix = "Grant compute.reservations.get in the project that owns it." * ("could not be read" in said)
        yield Finding("note" if "inferred" in said else "ok", "Reservation", said, fix)


def _termination(site: Site) -> Iterator[Finding]:
    where = permissions.GRACEFUL_TERMINATION
    found = site.kube.api.get(f"/api/v1/namespaces/{where.namespace}/configmaps/{where.name}") or {}
    try:
        rules = yaml.safe_load((found.get("data") or {}).get("maintenance-experience.yaml", ""))
    except yaml.YAMLError:
        rules = None
    if isinstance(rules, dict) and rules.get("gracefulTermination") is True:
        yield Finding("ok", "Graceful termination", "on")
    else:
        fix = (
            f"Create ConfigMap {where.namespace}/{where.name} with `maintenance-experience.yaml: "
            "'gracefulTermination: true'`."
        )
        yield Finding(
            "note",
            "Graceful termination",
            (
                "off by default on current versions, so maintenance that Pitstop misses kills pods with "
                "no warning"
            ),
            fix,
        )


def _state(site: Site) -> Iterator[Finding]:
    for store in (site.ledger, site.history, site.casebook, site.upgrades):
        store.read()
    if (cron_job := site.settings.health_check.cron_job) and not site.settings.read_only:
        health_checks.template(site.kube.api, cron_job)
    yield (
        Finding("note", "Pitstop's state", str(paused), "pitstop resume")
        if (paused := site.paused())
        else Finding("ok", "Pitstop's state", "readable")
    )


def _role(site: Site) -> str:
    return "read-only.yaml" if site.settings.read_only else "operator.yaml"
