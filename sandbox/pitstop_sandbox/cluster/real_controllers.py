"""Runs the real controllers that CONTROLLER_ASSETS holds, with their CRDs and webhooks."""

import base64
import os
import shutil
import socket
from collections.abc import Iterable
from pathlib import Path

import yaml

from pitstop_sandbox.cluster.controller_settings import CONTROLLERS, Launch
from pitstop_sandbox.cluster.kube import Json, Kube
from pitstop_sandbox.cluster.pki import Pki
from pitstop_sandbox.errors import SandboxError
from pitstop_sandbox.processes import LOOPBACK, Processes, free_port, wait_for


def assets() -> dict[str, Path]:
    """By controller, the folder with its programs, and with its manifests as YAML files."""
    if not (named := os.environ.get("CONTROLLER_ASSETS")):
        return {}
    found = {each.name: each for each in Path(named).resolve().glob("*/")}
    if not found or found.keys() - CONTROLLERS.keys():
        raise SandboxError(
            f"CONTROLLER_ASSETS is {named}. Its folders must be among {', '.join(CONTROLLERS)}."
        )
    for name, folder in found.items():
        lacks = [
            f"the program {each}"
            for each in CONTROLLERS[name].programs
            if not os.access(folder / each, os.X_OK)
        ]
        lacks += [f"a folder {each} beside it" for each in CONTROLLERS[name].needs if each not in found]
        if lacks := lacks + ([] if any(folder.glob("*.yaml")) else ["its manifests (*.yaml)"]):
            raise SandboxError(f"{folder} lacks {' and '.join(lacks)}.")
    return found


class RealControllers:
    """Each is started when a scenario first needs it."""

    def __init__(self, processes: Processes, kubeconfig: Path, pki: Pki) -> None:
        self._folders = assets()
        self._processes = processes
        self._kubeconfig = kubeconfig
        self._pki = pki
        self._ports = {name: free_port() for name in self._folders}
        self._manifests = {name: _manifests(folder) for name, folder in self._folders.items()}
        self._running: dict[str, Launch] = {}
        self.kinds = {kind for name in self._folders for kind in CONTROLLERS[name].kinds}

    def definitions(self) -> list[Json]:
        """Only the stored version is served. Kueue will not start unless a conversion webhook is named."""
        found = []
        for name in self._folders:
            for each in self._of_kind(name, "CustomResourceDefinition"):
                found.append(each)
                each["spec"]["versions"] = [
                    version for version in each["spec"]["versions"] if version["storage"]
                ]
                if name == "kueue":
                    webhook = {
                        "clientConfig": self._client(name, "/convert"),
                        "conversionReviewVersions": ["v1"],
                    }
                    each["spec"]["conversion"] = {"strategy": "Webhook", "webhook": webhook}
        return found

    def run(self, admin: Kube, kinds: Iterable[str], wait_for_pods_ready: int) -> None:
        """Those for these kinds. Kueue is started again for a scenario that needs other settings."""
        wanted = [name for name in self._folders if not set(kinds).isdisjoint(CONTROLLERS[name].kinds)]
        needed = [each for name in wanted for each in (*CONTROLLERS[name].needs, name)]
        for name in needed:
            folder, patience = self._processes.directory / name, wait_for_pods_ready if name == "kueue" else 0
            launch = Launch(
                folder, self._ports[name], self._pki.ca, self._kubeconfig, [*self._folders], patience
            )
            if self._running.get(name) != launch:
                self._start(admin, name, launch)
                self._running[name] = launch

    def _start(self, admin: Kube, name: str, launch: Launch) -> None:
        launch.certificates.mkdir(parents=True, exist_ok=True)
        shutil.copy(self._pki.certificate, launch.certificates / "tls.crt")
        shutil.copy(self._pki.key, launch.certificates / "tls.key")
        webhooks = self._of_kind(name, "WebhookConfiguration")
        for each in webhooks if name not in self._running else ():
            self._register(admin, name, each)
        if (secret := CONTROLLERS[name].secret) and name not in self._running:
            admin.create("/api/v1/namespaces/default/secrets", {"metadata": {"name": secret}})
        nowhere = f"http://{LOOPBACK}:{free_port()}"  # Go sends all but loopback's requests to its proxy
        env = {"KUBECONFIG": str(self._kubeconfig), "TMPDIR": str(launch.folder), "GOMAXPROCS": "1"}
        env |= {"HTTP_PROXY": nowhere, "HTTPS_PROXY": nowhere, "DEBUG_SOCKET_DIR": str(launch.folder)}
        for program, flags in CONTROLLERS[name].programs.items():
            argv = [str(self._folders[name] / program), *flags(launch)]
            if name in self._running:
                self._processes.restart(program)
            else:
                self._processes.start(program, argv, env)
            if webhooks:
                wait_for(lambda: self._serves(launch.port), 120, f"{program}'s webhooks")

    def _register(self, admin: Kube, name: str, configuration: Json) -> None:
        """Kubebuilder gives every project's the same name."""
        if not configuration["metadata"]["name"].startswith(name):
            configuration["metadata"]["name"] = f"sandbox-{name}-{configuration['metadata']['name']}"
        for webhook in configuration["webhooks"]:
            webhook["clientConfig"] = self._client(name, webhook["clientConfig"]["service"]["path"])
        admin.create(f"/apis/{configuration['apiVersion']}/{configuration['kind'].lower()}s", configuration)

    def _of_kind(self, name: str, kind: str) -> list[Json]:
        return [each for each in self._manifests[name] if each["kind"].endswith(kind)]

    def _client(self, name: str, path: str) -> Json:
        authority = base64.b64encode(self._pki.ca.read_bytes()).decode()
        return {"url": f"https://{LOOPBACK}:{self._ports[name]}{path}", "caBundle": authority}

    def _serves(self, port: int) -> bool:
        self._processes.check()
        with socket.socket() as probe:
            return probe.connect_ex((LOOPBACK, port)) == 0


def _manifests(folder: Path) -> list[Json]:
    texts = (path.read_text() for path in sorted(folder.glob("*.yaml")))
    return [each for text in texts for each in yaml.load_all(text, yaml.CSafeLoader) if each]
