"""Pitstop's clients pointed straight at an API server, as kubectl is, and kubectl itself."""

import os
import subprocess
import time
from pathlib import Path

from google.auth.credentials import AnonymousCredentials
from google.oauth2.credentials import Credentials
from kubernetes.config import new_client_from_config

from pitstop.airflow.clients import AirflowClients
from pitstop.clients.google.api import GoogleApi
from pitstop.clients.kubernetes.api import KubeApi
from pitstop.clients.kubernetes.kube import Kube
from pitstop.config.files import ClusterFile
from pitstop_sandbox.cluster.binaries import KUBERNETES, find_program

EVERY_DAY = ["mon", "tue", "wed", "thu", "fri", "sat", "sun"]


def cluster_file(start: str = "22:00", end: str = "06:00", **keys: object) -> ClusterFile:
    maintenance = {"timezone": "UTC", "windows": [{"days": EVERY_DAY, "start": start, "end": end}]}
    data = {
        "name": "sandbox",
        "project": "sandbox-project",
        "location": "us-central1",
        "maintenance": maintenance,
    }
    return ClusterFile.thaw({"path": "benchmark", "sha256": "", "data": data | keys})


def clients(
    file: ClusterFile, kubeconfig: Path, google_url: str, credentials: Credentials | None = None
) -> AirflowClients:
    found = AirflowClients(file.settings)
    found.kube = Kube(KubeApi(new_client_from_config(str(kubeconfig))))
    found._google = GoogleApi(credentials or AnonymousCredentials(), {"compute": google_url})
    return found


def kubectl(kubeconfig: Path, *arguments: str) -> float:
    """Returns the seconds that it took."""
    program = find_program("kubectl", f"kubernetes-client {KUBERNETES}.*")
    command = [
        str(program),
        f"--kubeconfig={kubeconfig}",
        f"--cache-dir={kubeconfig.parent}/kubectl",
        *arguments,
    ]
    began = time.monotonic()
    subprocess.run(
        command,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        env={"PATH": os.defpath},
        check=True,
        timeout=1200,
    )
    return time.monotonic() - began
