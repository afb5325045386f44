"""Aborting and resuming a Volcano job, which takes a Command where other kinds have a field."""

from collections.abc import Callable
from contextlib import suppress

import tenacity

from pitstop.clients.errors import Conflict, NotFound, Unavailable
from pitstop.clients.kubernetes.api import KubeApi
from pitstop.model.workload_kinds import VOLCANO_BUS
from pitstop.model.workloads import Controller

PATIENCE = 30  # seconds


def command(api: KubeApi, job: Controller, action: str, is_done: Callable[[], bool]) -> None:
    """Returns once Volcano has obeyed. One that it does not take is withdrawn, or it would act unwatched."""
    path = f"/apis/{VOLCANO_BUS}/v1alpha1/namespaces/{job.ref.namespace}/commands"
    name = f"pitstop-{action.lower()}-{job.uid}"
    target = {
        "apiVersion": "batch.volcano.sh/v1alpha1",
        "kind": "Job",
        "name": job.ref.name,
        "uid": job.uid,
        "controller": True,
    }
    body = {
        "apiVersion": f"{VOLCANO_BUS}/v1alpha1",
        "kind": "Command",
        "metadata": {"name": name, "ownerReferences": [target]},
        "action": action,
        "target": target,
    }
    with suppress(Conflict):  # an earlier try has made it
        api.call("POST", path, body)
    try:
        tenacity.Retrying(
            retry=tenacity.retry_if_not_result(bool),
            stop=tenacity.stop_after_delay(PATIENCE),
            wait=tenacity.wait_exponential(0.05, max=2),
        )(is_done)
    except tenacity.RetryError:
        with suppress(NotFound):
            api.call("DELETE", f"{path}/{name}")
        raise Unavailable(f"Volcano did not carry out {action} for {job.ref} in {PATIENCE} s") from None
