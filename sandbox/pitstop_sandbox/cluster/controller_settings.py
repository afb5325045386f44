"""How each real controller is started, so that it listens on loopback alone."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

import yaml

from pitstop_sandbox.cluster.kube import Json
from pitstop_sandbox.processes import LOOPBACK

_NO_SERVERS = ("--metrics-bind-address=0", "--health-probe-bind-address=0")


@dataclass(frozen=True)
class Launch:
    folder: Path  # the controller's own, and its TMPDIR
    port: int  # of its webhooks
    ca: Path
    kubeconfig: Path
    real: Collection[str]  # the names of all the real controllers
    wait_for_pods_ready: int

    @property
    def certificates(self) -> Path:
        """Where controller-runtime looks by default."""
        return self.folder / "k8s-webhook-server/serving-certs"

    @property
    def webhook(self) -> Json:
        return {"host": LOOPBACK, "port": self.port, "certDir": str(self.certificates)}

    def config(self, api_version: str, **more: object) -> list[str]:
        settings: Json = {
            "apiVersion": api_version,
            "kind": "Configuration",
            "health": {"healthProbeBindAddress": "0"},
            "metrics": {"bindAddress": "0"},
            "webhook": {"host": LOOPBACK, "port": self.port},
            "leaderElection": {"leaderElect": False},
            "clientConnection": {"qps": 1000, "burst": 1000},
        }
        (path := self.folder / "config.yaml").write_text(yaml.safe_dump(settings | more))
        return [f"--config={path}"]

    def with_own_certificates(self, api_version: str) -> list[str]:
        return self.config(api_version, webhook=self.webhook, internalCertManagement={"enable": False})


@dataclass(frozen=True)
class RealController:
    kinds: tuple[str, ...]  # whose stand-ins it replaces
    programs: Mapping[str, Callable[[Launch], list[str]]]  # each with its flags
    needs: tuple[str, ...] = ()
    secret: str | None = None  # that must exist, for it to put its certificates into


def _kueue(launch: Launch) -> list[str]:
    """It must be allowed to make certificates, or it wants some for metrics. It serves with ours."""
    return launch.config(
        "config.kueue.x-k8s.io/v1beta2",
        namespace="default",
        webhook=launch.webhook,
        featureGates={"VisibilityOnDemand": False},  # which would listen on every address
        integrations={
            "frameworks": ["batch/job", *(["jobset.x-k8s.io/jobset"] if "jobset" in launch.real else [])],
            "labelKeysToCopy": ["app.kubernetes.io/name"],
        },
        waitForPodsReady={
            "timeout": f"{launch.wait_for_pods_ready}s",
            "requeuingStrategy": {"backoffBaseSeconds": 1},
        },
    )


def _trainer(launch: Launch) -> list[str]:
    return launch.config("config.trainer.kubeflow.org/v1alpha1", certManagement={"enable": False})


def _training_operator(launch: Launch) -> list[str]:
    kinds = ["--enable-scheme=pytorchjob", "--enable-scheme=tfjob"]
    return [*_NO_SERVERS, *kinds, f"--webhook-server-port={launch.port}"]


def _kuberay(launch: Launch) -> list[str]:
    """Through the API server's proxy, it looks up no Ray dashboard in DNS."""
    return ["--metrics-addr=0", _NO_SERVERS[1], "--enable-leader-election=false", "--use-kubernetes-proxy"]


def _volcano(launch: Launch) -> list[str]:
    return [f"--kubeconfig={launch.kubeconfig}", "--leader-elect=false"]


def _volcano_admission(launch: Launch) -> list[str]:
    return [
        f"--kubeconfig={launch.kubeconfig}",
        f"--listen-address={LOOPBACK}",
        f"--port={launch.port}",
        f"--webhook-url=https://{LOOPBACK}:{launch.port}",
        f"--ca-cert-file={launch.ca}",
        f"--tls-cert-file={launch.certificates / 'tls.crt'}",
        f"--tls-private-key-file={launch.certificates / 'tls.key'}",
        "--enabled-admission=/jobs/mutate,/jobs/validate,/podgroups/validate,/queues/mutate,/queues/validate",
    ]


CONTROLLERS = {
    "jobset": RealController(
        ("JobSet",),
        {"jobset": lambda launch: launch.with_own_certificates("config.jobset.x-k8s.io/v1alpha1")},
    ),
    "kueue": RealController(
        ("Workload", "ClusterQueue"), {"kueue": _kueue}, secret="kueue-webhook-server-cert"
    ),
    "trainer": RealController(("TrainJob",), {"trainer": _trainer}, needs=("jobset",)),
    "training-operator": RealController(("PyTorchJob", "TFJob"), {"training-operator": _training_operator}),
    "lws": RealController(
        ("LeaderWorkerSet",),
        {"lws": lambda launch: launch.with_own_certificates("config.lws.x-k8s.io/v1alpha1")},
    ),
    "kuberay": RealController(("RayJob", "RayCluster", "RayService"), {"kuberay": _kuberay}),
    "mpi-operator": RealController(
        ("MPIJob",), {"mpi-operator": lambda launch: ["--lock-namespace=default", "--kube-api-qps=1000"]}
    ),
    "volcano": RealController(
        ("VolcanoJob",),
        {"volcano-admission": _volcano_admission, "volcano-scheduler": _volcano, "volcano": _volcano},
    ),
}
