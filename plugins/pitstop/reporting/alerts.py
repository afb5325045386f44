"""Kubernetes Events: one for each action, and one for each alert."""

import hashlib
import logging
import secrets
from dataclasses import dataclass
from datetime import UTC, datetime

from pitstop.clients.errors import Conflict, Unavailable
from pitstop.clients.kube_api import KubeApi
from pitstop.core.errors import PitstopError
from pitstop.core.marks import NAMESPACE
from pitstop.core.plans import json_time
from pitstop.core.runs import RunRef

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Notice:
    key: str  # an alert is raised once for each key
    node: str | None  # None if it concerns the whole cluster
    reason: str
    message: str
    run: RunRef | None = None  # that it is about, if not the one that raises it


def alert(api: KubeApi, node: str | None, reason: str, message: str) -> None:
    """An alert that cannot be delivered never fails the work."""
    log.warning("%s: %s", reason, message)
    event(api, node, reason, message, "Warning")


def event(
    api: KubeApi, node: str | None, reason: str, message: str, kind: str = "Normal", *, once: bool = False
) -> None:
    """With `once`, a task that runs again does not make it look as if the action was taken twice."""
    name = (
        hashlib.sha256(f"{node} {reason} {message}".encode()).hexdigest()[:16]
        if once
        else secrets.token_hex(8)
    )
    now = json_time(datetime.now(UTC).replace(microsecond=0))
    body = {
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": {"name": f"pitstop-{name}"},
        # `kubectl describe node` finds events whose UID is the node's name, as the kubelet writes them.
        "involvedObject": {"kind": "Node", "name": node, "uid": node}
        if node
        else {"kind": "Namespace", "name": NAMESPACE},
        "type": kind,
        "reason": reason,
        "message": message[:1000],
        "source": {"component": "pitstop"},
        "firstTimestamp": now,
        "lastTimestamp": now,
    }
    try:
        api.call("POST", "/api/v1/namespaces/default/events", body)
    except Conflict:
        pass  # an earlier try wrote it
    except (PitstopError, Unavailable) as error:
        log.warning("The Kubernetes Event %s could not be written: %s", reason, error)
