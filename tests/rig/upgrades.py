"""Parts of scenarios about exclusions and upgrades."""

from datetime import UTC, datetime, timedelta

from pitstop_sandbox.simulator.policy_rules import exclusions_of, scope_of

OLD, PATCH, MINOR = "1.35.6-gke.1300000", "1.35.8-gke.1100000", "1.36.4-gke.1100000"
TOTAL, NO_MINOR, NO_NODES = "NO_UPGRADES", "NO_MINOR_UPGRADES", "NO_MINOR_OR_NODE_UPGRADES"
NO_STANDING = {"upgrades": {"standing": "none"}}
BULLETIN = {
    "type": "SecurityBulletinEvent",
    "bulletinId": "GCP-2026-041",
    "severity": "High",
    "briefDescription": "A flaw in the kernel lets a container escape to its node.",
    "bulletinUri": "https://bulletins.example.test/gcp-2026-041",
    "resourceTypeAffected": "RESOURCE_TYPE_NODE",
    "patchedVersions": [PATCH, MINOR],
}
END_OF_SUPPORT = {
    "type": "UpgradeInfoEvent",
    "eventType": "END_OF_SUPPORT",
    "resourceType": "MASTER",
    "currentVersion": OLD,
    "standardSupportEndTime": "2027-04-11T00:00:00Z",
}


def day(offset):
    return f"{datetime.now(UTC) + timedelta(days=offset):%F}"


def freeze(first, last, scope=TOTAL, **more):
    return {"from": day(first), "to": day(last), "scope": scope} | more


def exclusion(first, last, scope=None):
    """In the REST API's form. With no last day it lasts until the end of support."""
    options = ({"scope": scope} if scope else {}) | (
        {"endTimeBehavior": "UNTIL_END_OF_SUPPORT"} if last is None else {}
    )
    end = {} if last is None else {"endTime": f"{day(last)}T00:00:00Z"}
    return {"startTime": f"{day(first)}T00:00:00Z", **end} | (
        {"maintenanceExclusionOptions": options} if options else {}
    )


def policy(**exclusions):
    return {"window": {"maintenanceExclusions": exclusions}}


def scopes(rig):
    return {name: scope_of(each) for name, each in exclusions_of(rig.box.cloud.policy).items()}


def end_of(rig, name):
    return exclusions_of(rig.box.cloud.policy)[name]["endTime"][:10]


def is_policy_write(request):
    return request.path.endswith(":setMaintenancePolicy")


def is_pool_update(request):
    return request.method == "PUT" and "/nodePools/" in request.path


def is_cancellation(request):
    return request.path.endswith(":cancel")
