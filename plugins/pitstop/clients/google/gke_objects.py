"""GKE's JSON for a cluster and its notifications, turned into the model's types, and some of it back."""

import copy
import re
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta

from pitstop.model.clusters import GPU_DRIVERS, PDB_TIMEOUT, Cluster, Exclusion, Pool, Recurrence, Scope
from pitstop.model.text import Json, json_time, parse_time
from pitstop.model.versions import Version
from pitstop.rules.upgrades.exclusions import OURS
from pitstop.state.upgrades import Advisory

_LONG_AGO = datetime(2024, 1, 1, tzinfo=UTC)  # for a window that names no first day
_UNTIL_END_OF_SUPPORT = "UNTIL_END_OF_SUPPORT"
_DRIVER = "gpuDriverInstallationConfig"


def cluster(raw: Json) -> Cluster:
    policy = raw.get("maintenancePolicy", {})
    window = policy.get("window", {})
    channel = raw.get("releaseChannel", {}).get("channel", "UNSPECIFIED")
    emulated = re.match(r"(\d+)\.(\d+)", raw.get("currentEmulatedVersion", ""))
    return Cluster(
        version=Version.of(raw["currentMasterVersion"]),
        channel=None if channel == "UNSPECIFIED" else channel,
        emulated_minor=(int(emulated[1]), int(emulated[2])) if emulated else None,
        pools={each["name"]: _pool(each) for each in raw.get("nodePools", ())},
        window=_recurrence(window),
        exclusions={name: _exclusion(each) for name, each in window.get("maintenanceExclusions", {}).items()},
        policy=policy,
        autopilot=raw.get("autopilot", {}).get("enabled", False),
    )


def policy_with(before: Cluster, ours: Mapping[str, Exclusion]) -> Json:
    """The whole policy, with Pitstop's exclusions replaced and every other byte as GKE sent it."""
    policy = copy.deepcopy(dict(before.policy))
    window = policy.setdefault("window", {})
    kept = {
        name: each
        for name, each in window.get("maintenanceExclusions", {}).items()
        if not name.startswith(OURS) or ours.get(name) == before.exclusions[name]
    }
    window["maintenanceExclusions"] = {name: _time_window(each) for name, each in ours.items()} | kept
    return policy


def advisory(payload: Json, channel: str | None) -> tuple[str, Advisory] | None:
    """With a key that a later notification of the same thing shares.

    None for any other kind of notification.
    """
    kind = str(payload.get("@type", "")).rpartition(".")[2]
    subject = str(payload.get("resourceTypeAffected") or payload.get("resourceType") or "")
    control_plane, nodes = "NODE" not in subject, "NODE" in subject or not subject
    if kind == "SecurityBulletinEvent":
        name = str(payload.get("bulletinId", "A bulletin"))[:60]
        severity = str(payload.get("severity", ""))[:20]
        what = str(payload.get("briefDescription", ""))[:300].rstrip(". ")
        fixed = [*payload.get("patchedVersions", ()), *filter(None, [payload.get("suggestedUpgradeTarget")])]
        uri = str(payload.get("bulletinUri", ""))[:300]
        rated = f"{name} ({severity.lower()})" if severity else name
        return f"{name} {subject}".strip(), Advisory(
            title=f"{rated}: {what}" if what else rated,
            control_plane=control_plane,
            nodes=nodes,
            fixed_in=tuple(dict.fromkeys(map(str, fixed)))[:20],
            uri=uri if uri.startswith("https://") else "",
            manual_steps=payload.get("manualStepsRequired") is True,
        )
    minor = re.match(r"v?(\d{1,4})\.(\d{1,4})", str(payload.get("currentVersion", "")), re.ASCII)
    if (kind, payload.get("eventType")) != ("UpgradeInfoEvent", "END_OF_SUPPORT") or not minor:
        return None
    end = payload.get("extendedSupportEndTime" if channel == "EXTENDED" else "standardSupportEndTime")
    pool = str(payload.get("resource", "")).rpartition("/nodePools/")[2] if "NODE" in subject else ""
    return f"support {minor[0]} {pool or subject}".strip(), Advisory(
        title=f"Support for {minor[0]} ends on {str(end)[:10]}" if end else f"Support for {minor[0]} ends",
        control_plane=control_plane,
        nodes=nodes,
        pool=pool or None,
        fixed_in=(f"{minor[1]}.{int(minor[2]) + 1}.0-gke.0",),
        is_bulletin=False,
    )


def with_driver(pool: Pool, driver: str) -> list[Json]:
    """Its accelerators, with every other setting of theirs as GKE sent it."""
    changed = []
    for each in pool.accelerators:
        config = each.get(_DRIVER, {}) | {"gpuDriverVersion": driver.upper()}
        config.pop("specificVersion", None)  # which GKE refuses beside any choice but SPECIFIC
        changed.append({**each, _DRIVER: config})
    return changed


def _driver(config: Json) -> str | None:
    choice = str(config.get("gpuDriverVersion", "")).lower()
    if choice == "specific":
        return str(config.get("specificVersion", choice))
    return choice if choice in GPU_DRIVERS else None


def _duration(text: str) -> timedelta:
    return timedelta(seconds=float(text.removesuffix("s")))


def _pool(raw: Json) -> Pool:
    config, settings = raw.get("config", {}), raw.get("upgradeSettings", {"maxSurge": 1})
    accelerators = tuple(config.get("accelerators", ()))
    pdb_timeout = _duration(raw.get("nodeDrainConfig", {}).get("pdbTimeoutDuration", "0s"))
    return Pool(
        name=raw["name"],
        version=Version.of(raw["version"]),
        machine_type=config.get("machineType", ""),
        image_type=config.get("imageType", ""),
        strategy=settings.get("strategy", "SURGE").replace("NODE_POOL_UPDATE_STRATEGY_UNSPECIFIED", "SURGE"),
        max_surge=settings.get("maxSurge", 0),
        max_unavailable=settings.get("maxUnavailable", 0),
        excluded=raw.get("maintenancePolicy", {}).get("exclusionUntilEndOfSupport", {}).get("enabled", False),
        etag=raw.get("etag", ""),
        accelerators=accelerators,
        gpu_driver=_driver(accelerators[0].get(_DRIVER, {})) if accelerators else None,
        pdb_timeout=pdb_timeout or PDB_TIMEOUT,
        auto_repair=raw.get("management", {}).get("autoRepair", False),
        autopilot=raw.get("autopilotConfig", {}).get("enabled", False),
    )


def _exclusion(raw: Json) -> Exclusion:
    options = raw.get("maintenanceExclusionOptions", {})
    scope = options.get("scope", Scope.NO_UPGRADES)  # the enum's zero, which JSON leaves out
    # GKE keeps rewriting the end time of such an exclusion.
    endless = options.get("endTimeBehavior") == _UNTIL_END_OF_SUPPORT or "endTime" not in raw
    return Exclusion(
        scope=Scope(scope) if scope in set(Scope) else None,
        start=parse_time(raw["startTime"]) if "startTime" in raw else _LONG_AGO,
        end=None if endless else parse_time(raw["endTime"]),
    )


def _time_window(exclusion: Exclusion) -> Json:
    options: Json = {"scope": exclusion.scope} | (
        {} if exclusion.end else {"endTimeBehavior": _UNTIL_END_OF_SUPPORT}
    )
    end = {"endTime": json_time(exclusion.end)} if exclusion.end else {}
    return {"startTime": json_time(exclusion.start), **end, "maintenanceExclusionOptions": options}


def _recurrence(window: Json) -> Recurrence | None:
    if daily := window.get("dailyMaintenanceWindow"):
        hours, minutes = map(int, daily["startTime"].split(":"))
        return Recurrence(
            _LONG_AGO + timedelta(hours=hours, minutes=minutes), timedelta(hours=4), "FREQ=DAILY"
        )
    if older := window.get("recurringWindow"):
        first = parse_time(older["window"]["startTime"])
        return Recurrence(first, parse_time(older["window"]["endTime"]) - first, older["recurrence"])
    if newer := window.get("recurringMaintenanceWindow"):
        day = datetime(**newer["delayUntil"], tzinfo=UTC) if "delayUntil" in newer else _LONG_AGO
        clock = newer.get("windowStartTime", {})
        first = day + timedelta(hours=clock.get("hours", 0), minutes=clock.get("minutes", 0))
        return Recurrence(first, _duration(newer["windowDuration"]), newer["recurrence"])
    return None
