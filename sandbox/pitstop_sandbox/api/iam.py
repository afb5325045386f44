"""IAM: each account has exactly the permissions of its role file, and each call needs one."""

import re
from pathlib import Path

import yaml

from pitstop_sandbox.api.tokens import PERSON
from pitstop_sandbox.api.traffic import Request
from pitstop_sandbox.errors import SandboxError
from pitstop_sandbox.simulator.cloud import Cloud

USE_SERVICES = "serviceusage.services.use"
_ROLE_FILES = (
    ("pitstop", "operator.yaml"),
    ("pitstop", "tpu-reports.yaml"),
    ("pitstop-reader", "read-only.yaml"),
)
_IMPERSONATE = "iam.serviceAccounts.getAccessToken"
# The first pattern that matches the end of "METHOD path" gives the permission.
_NEEDS = {
    r":generateAccessToken": _IMPERSONATE,
    r"GET /compute/.*/instances": "compute.instances.list",
    r"GET /compute/.*/instances/[^/]+": "compute.instances.get",
    r"/instances/[^/]+/start": "compute.instances.start",
    r"/instances/[^/]+/reset": "compute.instances.reset",
    r"/instances/[^/]+/reportHostAsFaulty": "compute.instances.update",
    r"/reservations/[^/]+": "compute.reservations.get",
    r"/reservationBlocks": "compute.reservationBlocks.list",
    r"/reservationBlocks/[^/]+/performMaintenance": "compute.reservationBlocks.performMaintenance",
    r"/reservationSubBlocks": "compute.reservationSubBlocks.list",
    r"/reservationSubBlocks/[^/]+": "compute.reservationSubBlocks.get",
    r"/reservationSubBlocks/[^/]+/performMaintenance": "compute.reservationSubBlocks.performMaintenance",
    r"/reservationSubBlocks/[^/]+/reportFaulty": "compute.reservationSubBlocks.reportFaulty",
    r"/compute/.*/operations/[^/]+": "compute.zoneOperations.get",
    r"/entries:list": "logging.logEntries.list",
    r"/prometheus/.*|/timeSeries": "monitoring.timeSeries.list",
    r"/serverConfig": "container.clusters.list",
    r"/operations": "container.operations.list",
    r"/operations/[^/]+:cancel": "container.clusters.update",
    r"/operations/[^/]+": "container.operations.get",
    r"GET .*/clusters/[^/]+": "container.clusters.get",
    r"/clusters/.*": "container.clusters.update",
}
_OPEN = re.compile(r"/token|.*:testIamPermissions")


def permission_for(request: Request) -> str | None:
    """None for a call that needs none. A route that the table lacks is granted to nobody."""
    if _OPEN.fullmatch(request.path):
        return None
    call = f"{request.method} {request.path}"
    return next((each for pattern, each in _NEEDS.items() if re.search(f"({pattern})$", call)), "unknown")


def project_of(request: Request) -> str | None:
    found = re.search(r"/projects/(?!-/)([^/:]+)", request.path)
    return found[1] if found else None


class Iam:
    def __init__(self, cloud: Cloud, folder: Path) -> None:
        self._cloud = cloud
        # The person may do only what the manual has them set up: impersonate, and bill their quota project.
        self._roles = {PERSON: {_IMPERSONATE, USE_SERVICES}}
        for account, name in _ROLE_FILES:
            try:
                role = yaml.safe_load((folder / name).read_text())["includedPermissions"]
            except (OSError, yaml.YAMLError, KeyError) as error:
                raise SandboxError(f"Cannot read the IAM role {folder / name}: {error}") from error
            self._roles.setdefault(f"{account}@{cloud.project}.iam.gserviceaccount.com", set()).update(role)

    def allows(self, principal: str | None, permission: str, project: str | None = None) -> bool:
        """In another project the role is granted only if a reservation there is `readable`."""
        cloud = self._cloud
        bound = {None, cloud.project} | {
            each.project for each in cloud.scenario.reservations.values() if each.readable
        }
        return (
            project in bound
            and permission in self._roles.get(principal or "", ())
            and permission not in cloud.scenario.denied
        )
