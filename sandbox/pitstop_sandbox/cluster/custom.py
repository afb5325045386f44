"""The custom resources of the ML operators, with their real names and versions but no schemas."""

from collections.abc import Sequence

from pitstop_sandbox.cluster.kube import CUSTOM, Json, Kube, served_as
from pitstop_sandbox.cluster.objects import has_condition, name_of
from pitstop_sandbox.processes import wait_for

_DEFINITIONS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
_KUEUE = ("Workload", "ClusterQueue")


def install(kube: Kube, real: Sequence[Json] = ()) -> None:
    """`real` are definitions to use in place of these."""
    for definition in real:
        kube.create(_DEFINITIONS, definition)
    for kind, (group, version) in CUSTOM.items():
        if any(name_of(each) == _name(kind) for each in real):
            continue
        spec = {
            "group": group,
            "scope": "Cluster" if kind == "ClusterQueue" else "Namespaced",
            "names": {"kind": served_as(kind), "plural": f"{served_as(kind).lower()}s"},
            "versions": [_version(version, storage=True)],
        }
        kube.create(_DEFINITIONS, {"metadata": {"name": _name(kind)}, "spec": spec})
    wait_for(
        lambda: all(has_condition(each, "Established") for each in kube.list(_DEFINITIONS)), 60, "the CRDs"
    )


def serve_kueue(kube: Kube, version: str) -> None:
    """Serve Kueue's kinds under this version alone."""
    stored = CUSTOM["Workload"][1]
    if _served(kube) != [version]:
        versions = [_version(stored, storage=True) | {"served": version == stored}]
        versions += [_version(version, storage=False)] if version != stored else []
        for kind in _KUEUE:
            kube.patch(f"{_DEFINITIONS}/{_name(kind)}", {"spec": {"versions": versions}})
        wait_for(lambda: _served(kube) == [version], 60, f"Kueue's {version}")


def _served(kube: Kube) -> list[str]:
    group = next(
        each for each in kube.call("GET", "/apis")["groups"] if each["name"] == CUSTOM["Workload"][0]
    )
    return [each["version"] for each in group["versions"]]


def _name(kind: str) -> str:
    return f"{served_as(kind).lower()}s.{CUSTOM[kind][0]}"


def _version(name: str, *, storage: bool) -> Json:
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    return {"name": name, "served": True, "storage": storage, "schema": schema}
