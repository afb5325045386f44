"""Plays Pitstop's part through the front door and Google's real clients, well or badly."""

import json
from typing import Any

import requests
import yaml
from google.cloud import compute_v1
from google.oauth2 import service_account

from pitstop_sandbox import Sandbox, wait_for

PERFORM = "cloud.google.com/perform-maintenance"
SCHEDULED = "cloud.google.com/scheduled-maintenance-time"
ACTIVE = "cloud.google.com/active-node-maintenance"
ZONE = "us-central1-a"
SCOPES = ["https://www.googleapis.com/auth/cloud-platform", "https://www.googleapis.com/auth/userinfo.email"]
A4X = "a4x-highgpu-4g"

NEVER = 3600
INSTANT = {"label_removed": 0, "shutdown": 0, "down": 0, "ongoing_lingers": 0}


def load(box: Sandbox, *nodes: dict[str, Any], **scenario: Any) -> "Actor":
    """Load nodes that are due for maintenance, in which each phase ends at once unless told otherwise."""
    timing = INSTANT | scenario.pop("timing", {})
    box.load({"nodes": [{"maintenance": {}} | node for node in nodes], "timing": timing, **scenario})
    return Actor(box)


def labels(box: Sandbox, node: str) -> dict[str, str]:
    return box.kube.node(node)["metadata"]["labels"]


def taints(box: Sandbox, node: str) -> set[str]:
    return {taint["key"] for taint in box.kube.node(node)["spec"].get("taints", [])}


def ready(box: Sandbox, node: str) -> str:
    return box.kube.node(node)["status"]["conditions"][0]["status"]


def boot_id(box: Sandbox, node: str) -> str:
    return box.kube.node(node)["status"]["nodeInfo"]["bootID"]


def running(box: Sandbox) -> list[str]:
    """The node of each running pod."""
    return sorted(pod["spec"]["nodeName"] for pod in box.kube.pods() if pod["status"]["phase"] == "Running")


def broken(box: Sandbox, settled: bool = False) -> set[tuple[int, str]]:
    return {(violation.promise, violation.rule) for violation in box.referee.verdict(settled)}


def await_maintenance(box: Sandbox, *nodes: str) -> None:
    wait_for(lambda: box.maintained() == set(nodes), 30, "maintenance to end")


class Actor:
    def __init__(self, box: Sandbox, read_only: bool = False) -> None:
        self.box = box
        config = yaml.safe_load(box.kubernetes_connection(read_only)["extra"]["kube_config"])
        self.server = config["clusters"][0]["cluster"]["server"]
        self.token = config["users"][0]["user"]["token"]

    def call(self, method: str, path: str, body: object = None) -> requests.Response:
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": kind}
        return requests.request(
            method, self.server + path, json=body, headers=headers, verify=str(self.box.ca_file), timeout=30
        )

    def patch_node(self, name: str, patch: object) -> None:
        self.call("PATCH", f"/api/v1/nodes/{name}", patch).raise_for_status()

    def cordon(self, *names: str) -> None:
        for name in names:
            self.patch_node(name, {"spec": {"unschedulable": True}})

    def uncordon(self, *names: str) -> None:
        for name in names:
            self.patch_node(name, {"spec": {"unschedulable": None}})

    def trigger(self, name: str) -> None:
        self.patch_node(name, {"metadata": {"labels": {PERFORM: "true"}}})

    def suspend(self, job: str, suspend: bool = True) -> None:
        path = f"/apis/batch/v1/namespaces/ml/jobs/{job}"
        self.call("PATCH", path, {"spec": {"suspend": suspend}}).raise_for_status()

    def evict(self, node: str, **options: object) -> int:
        name = self.box.kube.pods(node)[0]["metadata"]["name"]
        body = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
        path = f"/api/v1/namespaces/ml/pods/{name}/eviction"
        return self.call("POST", path, {**body, "deleteOptions": options}).status_code

    def credentials(self) -> service_account.Credentials:
        key = json.loads(self.box.google_connection()["extra"]["keyfile_dict"])
        return service_account.Credentials.from_service_account_info(key, scopes=SCOPES)

    def google(self, client: type) -> Any:
        options = {"api_endpoint": self.box.google_url}
        return client(credentials=self.credentials(), transport="rest", client_options=options)

    def instance(self, name: str) -> compute_v1.Instance:
        return self.google(compute_v1.InstancesClient).get(project=self.box.project, zone=ZONE, instance=name)

    def sub_block_of(self, node: str) -> dict[str, str]:
        consumed = self.instance(node).resource_status.reservation_consumption_info
        _, project, _, zone, *parent, _, name = consumed.consumed_reservation_sub_block.split("/")
        return {
            "project": project,
            "zone": zone,
            "parent_name": "/".join(parent),
            "reservation_sub_block": name,
        }

    def trigger_sub_block(self, node: str, **more: str) -> str:
        client = self.google(compute_v1.ReservationSubBlocksClient)
        return client.perform_maintenance_unary(request=self.sub_block_of(node) | more).name
