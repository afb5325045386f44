"""Runs Kueue itself against the sandbox's API server, if KUEUE_ASSETS names it."""

import base64
import os
import shutil
from pathlib import Path

import yaml

from pitstop_sandbox.cluster.kube import CUSTOM, Json, Kube, KubeError
from pitstop_sandbox.cluster.objects import name_of
from pitstop_sandbox.cluster.pki import Pki
from pitstop_sandbox.errors import SandboxError
from pitstop_sandbox.processes import LOOPBACK, Processes, free_port, wait_for

GROUP, VERSION = CUSTOM["Workload"]
API = f"/apis/{GROUP}/{VERSION}"
_NAMESPACE = "kueue-system"
_CHECKED = ("clusterqueue", "workload")  # by Kueue's own webhooks


def assets() -> Path | None:
    """The folder with the program `kueue`, and with its CRDs as YAML files."""
    if not (named := os.environ.get("KUEUE_ASSETS")):
        return None
    folder = Path(named).resolve()
    if not (os.access(folder / "kueue", os.X_OK) and any(folder.glob("*.yaml"))):
        raise SandboxError(
            f"KUEUE_ASSETS is {named}, which should hold the program kueue and its CRDs (*.yaml)."
        )
    return folder


class KueueProcess:
    def __init__(self, folder: Path, processes: Processes, kubeconfig: Path, pki: Pki) -> None:
        self._folder = folder
        self._processes = processes
        self._kubeconfig = kubeconfig
        self._pki = pki
        self._port = free_port()
        self._timeout: int | None = None

    def definitions(self) -> list[Json]:
        """Only the stored version is served. Kueue will not start unless a conversion webhook is named."""
        found = [yaml.safe_load(path.read_text()) for path in sorted(self._folder.glob("*.yaml"))]
        for spec in (each["spec"] for each in found):
            spec["versions"] = [each for each in spec["versions"] if each["storage"]]
            webhook = {"clientConfig": self._client("convert"), "conversionReviewVersions": ["v1"]}
            spec["conversion"] = {"strategy": "Webhook", "webhook": webhook}
        return found

    def run(self, admin: Kube, wait_for_pods_ready: int) -> None:
        """It is started when a scenario first needs it, and again for one that needs other settings."""
        if wait_for_pods_ready == self._timeout:
            return
        path = self._processes.directory / "kueue.yaml"
        path.write_text(yaml.safe_dump(self._settings(wait_for_pods_ready)))
        if self._timeout is None:
            self._install(admin)
            flags = [f"--config={path}", f"--kubeconfig={self._kubeconfig}"]
            self._processes.start("kueue", [self._folder / "kueue", *flags], env={"GOMAXPROCS": "1"})
        else:
            self._processes.restart("kueue")
        self._timeout = wait_for_pods_ready
        wait_for(lambda: self._answers(admin), 120, f"Kueue (its log is in {self._processes.directory})")

    def _settings(self, timeout: int) -> Json:
        return {
            "apiVersion": f"config.{GROUP}/{VERSION}",
            "kind": "Configuration",
            "namespace": _NAMESPACE,
            "health": {"healthProbeBindAddress": "0"},
            "metrics": {"bindAddress": "0"},
            "webhook": {"host": LOOPBACK, "port": self._port, "certDir": str(self._certificates)},
            "leaderElection": {"leaderElect": False},
            "clientConnection": {"qps": 1000, "burst": 1000},
            "featureGates": {"VisibilityOnDemand": False},  # which would listen on every address
            "integrations": {"frameworks": ["batch/job"], "labelKeysToCopy": ["app.kubernetes.io/name"]},
            "waitForPodsReady": {"timeout": f"{timeout}s", "requeuingStrategy": {"backoffBaseSeconds": 1}},
        }

    @property
    def _certificates(self) -> Path:
        return self._processes.directory / "kueue-certificates"

    def _install(self, admin: Kube) -> None:
        self._certificates.mkdir(exist_ok=True)
        shutil.copy(self._pki.certificate, self._certificates / "tls.crt")
        shutil.copy(self._pki.key, self._certificates / "tls.key")
        admin.create("/api/v1/namespaces", {"metadata": {"name": _NAMESPACE}})
        admin.create(
            f"/api/v1/namespaces/{_NAMESPACE}/secrets", {"metadata": {"name": "kueue-webhook-server-cert"}}
        )
        rule = {"apiGroups": [GROUP], "apiVersions": [VERSION], "operations": ["CREATE", "UPDATE"]}
        webhooks = [
            {
                "name": f"{kind}.sandbox.test",
                "clientConfig": self._client(f"validate-{GROUP.replace('.', '-')}-{VERSION}-{kind}"),
                "rules": [rule | {"resources": [f"{kind}s"]}],
                "sideEffects": "None",
                "admissionReviewVersions": ["v1"],
            }
            for kind in _CHECKED
        ]
        admin.create(
            "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations",
            {"metadata": {"name": "sandbox"}, "webhooks": webhooks},
        )

    def _client(self, path: str) -> Json:
        authority = base64.b64encode(self._pki.ca.read_bytes()).decode()
        return {"url": f"https://{LOOPBACK}:{self._port}/{path}", "caBundle": authority}

    def _answers(self, admin: Kube) -> bool:
        """Whether its webhook refuses a queue that lends without a cohort."""
        self._processes.check()
        quota = {"name": "cpu", "nominalQuota": "1", "lendingLimit": "2"}
        groups = [{"coveredResources": ["cpu"], "flavors": [{"name": "any", "resources": [quota]}]}]
        probe = {"apiVersion": f"{GROUP}/{VERSION}", "kind": "ClusterQueue", "metadata": {"name": "probe"}}
        try:
            admin.create(
                f"{API}/clusterqueues?dryRun=All",
                probe | {"spec": {"cohortName": "any", "resourceGroups": groups}},
            )
        except KubeError as error:
            return "denied the request" in str(error)
        return False


def clear(admin: Kube) -> bool:
    """Deletes all that a scenario gave Kueue. Returns whether there was anything."""
    found = False
    for plural in ("workloads", "localqueues", "clusterqueues", "resourceflavors", "topologies"):
        for item in admin.list(f"{API}/{plural}"):
            namespace = item["metadata"].get("namespace")
            admin.delete(f"{API}{f'/namespaces/{namespace}' if namespace else ''}/{plural}/{name_of(item)}")
            found = True
    return found
