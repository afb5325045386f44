"""For rank 0 of a training loop: checkpoint when Pitstop announces a stop. See docs/workloads.md."""

from datetime import UTC, datetime

from kubernetes.client import CustomObjectsApi


class StopRequests:
    def __init__(
        self, api: CustomObjectsApi, namespace: str, job_set: str, durable: tuple[str, ...] = ("gs://",)
    ) -> None:
        """`durable` has the starts of the paths that outlast the job's nodes, such as a Lustre mount's."""
        self._api = api
        self._durable = durable
        self._where = ("jobset.x-k8s.io", "v1alpha2", namespace, "jobsets", job_set)
        self._seen: str | None = None

    def is_new(self) -> bool:
        """True once for each announcement. Ask every half minute or so, not at every step."""
        job = self._api.get_namespaced_custom_object(*self._where, _request_timeout=10)
        before, self._seen = self._seen, job["metadata"].get("annotations", {}).get("pitstop/stop-by")
        return self._seen not in (None, before)

    def saved(self, path: str) -> None:
        """Call this when every rank's checkpoint is at `path`. One that only the nodes hold is not reported.

        Multi-Tier Checkpointing saves to memory and to peers, and maintenance may restart all of those.
        """
        if not path.startswith(self._durable):
            return
        patch = {"metadata": {"annotations": {"pitstop/last-checkpoint": datetime.now(UTC).isoformat()}}}
        self._api.patch_namespaced_custom_object(
            *self._where, patch, _content_type="application/merge-patch+json", _request_timeout=10
        )
