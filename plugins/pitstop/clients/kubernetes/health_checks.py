"""Health-check Jobs, each made from a suspended CronJob as `kubectl create job --from` would."""

from contextlib import suppress
from datetime import timedelta

from pitstop.clients.errors import Conflict, NotFound
from pitstop.clients.kubernetes.api import KubeApi
from pitstop.model.annotations import NAMESPACE
from pitstop.model.errors import InputError
from pitstop.model.text import Json

_BATCH = f"/apis/batch/v1/namespaces/{NAMESPACE}"
_KEPT_FOR = timedelta(days=3)  # so that a person can read a failed one's log after a weekend


def template(api: KubeApi, cron_job: str) -> Json:
    found = api.get(f"{_BATCH}/cronjobs/{cron_job}")
    if found is None:
        raise NotFound(f"health_check names {cron_job}, but namespace {NAMESPACE} has no such CronJob")
    return dict(found["spec"]["jobTemplate"])


def start_pair(api: KubeApi, cron_job: str, name: str, node: str, peer: str, timeout: timedelta) -> None:
    """One Job on each node. The peer's comes first, so that a later try finds it and keeps to that peer."""
    for rank, job_name, place in ((1, f"{name}-peer", peer), (0, name, node)):
        job = template(api, cron_job)
        pod = job["spec"]["template"]["spec"]
        if "subdomain" not in pod:
            raise InputError(f"The pods of CronJob {cron_job} need a subdomain, under which two can meet")
        pod["hostname"] = job_name
        given = {"NODE_RANK": str(rank), "MASTER_ADDR": f"{name}.{pod['subdomain']}"}
        container = pod["containers"][0]
        container["env"] = [*({"name": key, "value": given[key]} for key in given), *container.get("env", ())]
        _create(api, job, job_name, place, timeout)


def peer_of(api: KubeApi, name: str) -> str | None:
    job = api.get(f"{_BATCH}/jobs/{name}-peer")
    return job["spec"]["template"]["spec"]["nodeName"] if job else None


def bandwidth(api: KubeApi, name: str) -> float | None:
    """In GB/s: the number that the Job left as its termination message, if it left one."""
    pods = api.collect(f"/api/v1/namespaces/{NAMESPACE}/pods", dict, labelSelector=f"job-name={name}")
    for container in (each for pod in pods for each in pod["status"].get("containerStatuses", ())):
        with suppress(KeyError, ValueError):
            return float(container["state"]["terminated"]["message"])
    return None


def start(api: KubeApi, cron_job: str, name: str, node: str, timeout: timedelta) -> None:
    _create(api, template(api, cron_job), name, node, timeout)


def _create(api: KubeApi, job: Json, name: str, node: str, timeout: timedelta) -> None:
    """Naming the node bypasses the scheduler, and so the cordon."""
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
