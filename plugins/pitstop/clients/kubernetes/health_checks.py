"""Health-check Jobs, each made from a suspended CronJob as `kubectl create job --from` would."""

from contextlib import suppress
from datetime import timedelta

from pitstop.clients.errors import Conflict, NotFound
from pitstop.clients.kubernetes.api import KubeApi
from pitstop.model.annotations import NAMESPACE
from pitstop.model.text import Json

_BATCH = f"/apis/batch/v1/namespaces/{NAMESPACE}"
_KEPT_FOR = timedelta(days=3)  # so that a person can read a failed one's log after a weekend


def template(api: KubeApi, cron_job: str) -> Json:
    found = api.get(f"{_BATCH}/cronjobs/{cron_job}")
    if found is None:
        raise NotFound(
            f"health_check.cron_job names {cron_job}, but namespace {NAMESPACE} has no such CronJob"
        )
    return dict(found["spec"]["jobTemplate"])


def start(api: KubeApi, cron_job: str, name: str, node: str, timeout: timedelta) -> None:
    """Naming the node bypasses the scheduler, and so the cordon."""
    job = template(api, cron_job)
    pod = job["spec"]["template"]
    pod["spec"] |= {"nodeName": node, "restartPolicy": "Never"}
    limits = {
        "backoffLimit": 0,
        "activeDeadlineSeconds": max(1, round(timeout.total_seconds())),
        "suspend": False,
    }
    body = {
        "metadata": {**job.get("metadata", {}), "name": name},
        "spec": {**job["spec"], **limits, "ttlSecondsAfterFinished": round(_KEPT_FOR.total_seconds())},
    }
    with suppress(Conflict):  # an earlier try made it
        api.call("POST", f"{_BATCH}/jobs", body)


def state(api: KubeApi, name: str) -> str | None:
    """`Complete`, `Failed` or `Running`; None if there is no such Job."""
    job = api.get(f"{_BATCH}/jobs/{name}")
    if job is None:
        return None
    met = {each["type"] for each in job["status"].get("conditions", ()) if each["status"] == "True"}
    return min(met & {"Complete", "Failed"}, default="Running")
