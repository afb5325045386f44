"""Runs a pod's command as a local process, with its environment and its files.

A process has no mounts of its own. So each volume is a folder, and an argument or variable that is a mount's
path names that folder instead.
"""

import re
import shutil
import signal
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from pitstop_sandbox.cluster.kube import Json, Kube
from pitstop_sandbox.cluster.objects import name_of, uid_of
from pitstop_sandbox.cluster.pki import write_secret
from pitstop_sandbox.processes import Processes

SERVICE_ACCOUNT = "/var/run/secrets/kubernetes.io/serviceaccount"
_FIELD = re.compile(r"(\w+)\.(\w+)(?:\['(.+)'\])?")


@dataclass(frozen=True)
class _Container:
    node: str
    group: Processes  # of one, whose folder has its log and its volumes
    process: subprocess.Popen[bytes]

    def kill(self) -> None:
        self.process.kill()
        self.group.stop()


class Containers:
    def __init__(self, kube: Kube, directory: Path, api_server: str, ca: Path) -> None:
        self._kube = kube
        self._directory = directory
        self._api_server = urlsplit(api_server)
        self._ca = ca
        self._running: dict[str, _Container] = {}  # by pod's UID
        shutil.rmtree(directory, ignore_errors=True)

    def __contains__(self, pod: Json) -> bool:
        return uid_of(pod) in self._running

    def start(self, pod: Json) -> None:
        self._directory.mkdir(exist_ok=True)
        folder, container = (
            Path(tempfile.mkdtemp("", f"{name_of(pod)}.", self._directory)),
            pod["spec"]["containers"][0],
        )
        _write_volumes(pod, folder)
        paths = {each["mountPath"]: str(folder / each["name"]) for each in container.get("volumeMounts", ())}
        paths[SERVICE_ACCOUNT] = str(self._write_service_account(pod, folder / "serviceaccount"))
        env = {
            "KUBERNETES_SERVICE_HOST": str(self._api_server.hostname),
            "KUBERNETES_SERVICE_PORT": str(self._api_server.port),
        }
        for each in container.get("env", ()):
            value = _field(pod, each["valueFrom"]) if "valueFrom" in each else each.get("value", "")
            env[each["name"]] = paths.get(value, value)
        group = Processes(folder, grace=0)
        process = group.start("main", [paths.get(each, each) for each in container["command"]], env, folder)
        self._running[uid_of(pod)] = _Container(pod["spec"]["nodeName"], group, process)

    def update(self, pod: Json) -> None:
        _write_volumes(pod, self._running[uid_of(pod)].group.directory)

    def send(self, pod: Json, number: signal.Signals) -> None:
        if container := self._running.get(uid_of(pod)):
            container.process.send_signal(number)

    def exit_code(self, pod: Json) -> int | None:
        """As a shell gives it, once the process has ended."""
        status = self._running[uid_of(pod)].process.poll()
        return status if status is None or status >= 0 else 128 - status

    def remove(self, pod: Json) -> None:
        """With all that it has started."""
        if container := self._running.pop(uid_of(pod), None):
            container.kill()

    def kill(self, node: str | None = None) -> None:
        """Those of this node, or all."""
        for uid in [uid for uid, each in self._running.items() if node in (None, each.node)]:
            self._running.pop(uid).kill()

    def _write_service_account(self, pod: Json, folder: Path) -> Path:
        """An account that does not exist gets no token."""
        namespace, name = pod["metadata"]["namespace"], pod["spec"].get("serviceAccountName", "default")
        account = f"/api/v1/namespaces/{namespace}/serviceaccounts/{name}"
        folder.mkdir()
        (folder / "namespace").write_text(namespace)
        shutil.copy(self._ca, folder / "ca.crt")
        if self._kube.get(account):
            write_secret(
                folder / "token", self._kube.create(f"{account}/token", {"spec": {}})["status"]["token"]
            )
        return folder


def _write_volumes(pod: Json, folder: Path) -> None:
    for volume in pod["spec"].get("volumes", ()):
        (folder / volume["name"]).mkdir(exist_ok=True)
        for item in volume.get("downwardAPI", {}).get("items", ()):
            (new := folder / "new").write_text(_field(pod, item))
            new.replace(folder / volume["name"] / item["path"])


def _field(pod: Json, source: Json) -> str:
    found = _FIELD.fullmatch(source["fieldRef"]["fieldPath"])
    assert found  # the API server has checked it
    part, name, key = found.groups()
    return str(pod[part].get(name, {}).get(key, "") if key else pod[part].get(name, ""))
