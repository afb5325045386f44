"""Plain questions about Kubernetes objects."""

from pitstop_sandbox.cluster.kube import Json

MIRROR = "kubernetes.io/config.mirror"


def name_of(item: Json) -> str:
    return str(item["metadata"]["name"])


def uid_of(item: Json) -> str:
    return str(item["metadata"]["uid"])


def labels_of(item: Json) -> dict[str, str]:
    return dict(item["metadata"].get("labels", {}))


def annotations_of(item: Json) -> dict[str, str]:
    return dict(item["metadata"].get("annotations", {}))


def owner_of(item: Json) -> Json:
    """The reference to the object's controller, or an empty dict."""
    return next(
        (owner for owner in item["metadata"].get("ownerReferences", []) if owner.get("controller")), {}
    )


def has_condition(item: Json, kind: str) -> bool:
    return any(
        c.get("type") == kind and c["status"] == "True"
        for c in item.get("status", {}).get("conditions") or []
    )


def is_ready(item: Json) -> bool:
    return has_condition(item, "Ready")


def is_cordoned(node: Json) -> bool:
    return bool(node["spec"].get("unschedulable"))


def is_terminating(item: Json) -> bool:
    return "deletionTimestamp" in item["metadata"]


def is_finished(pod: Json) -> bool:
    return pod["status"]["phase"] in ("Succeeded", "Failed")


def is_live_workload(pod: Json) -> bool:
    """Whether switching the node off would cost somebody work. A terminating pod may still be saving it."""
    belongs_to_node = MIRROR in annotations_of(pod) or owner_of(pod).get("kind") == "DaemonSet"
    return not belongs_to_node and not is_finished(pod)


def selects(selector: Json | None, item: Json) -> bool:
    if selector is None:
        return False
    labels = labels_of(item)
    for term in selector.get("matchExpressions", []):
        found = labels.get(term["key"]) in term["values"] if term.get("values") else term["key"] in labels
        if found != (term["operator"] in ("In", "Exists")):
            return False
    return all(labels.get(key) == value for key, value in selector.get("matchLabels", {}).items())


def is_stopped(item: Json) -> bool:
    """Whether a job of any kind is suspended, a Kueue Workload deactivated, or a ClusterQueue held."""
    spec = item["spec"]
    return bool(
        spec.get("runPolicy", spec).get("suspend")
        or spec.get("active") is False
        or spec.get("stopPolicy", "None") != "None"
        or volcano_phase(item) in ("Aborting", "Aborted")
    )


def volcano_phase(item: Json) -> str | None:
    state = item.get("status", {}).get("state")
    return state.get("phase") if isinstance(state, dict) else None


def suspending(kind: str, suspend: bool) -> Json:
    field = {"suspend": suspend}
    return {"spec": {"runPolicy": field} if kind in ("PyTorchJob", "TFJob", "MPIJob") else field}
