"""The Cloud Monitoring API: Google's prediction of which GPUs will fail."""

from pitstop_sandbox.api.errors import error
from pitstop_sandbox.api.google import Route
from pitstop_sandbox.api.traffic import Reply, Request
from pitstop_sandbox.cluster.kube import Json
from pitstop_sandbox.simulator.clock import timestamp
from pitstop_sandbox.simulator.cloud import Cloud, Vm

_METRIC = "compute.googleapis.com/instance/gpu/failure_prediction_status"


class Monitoring:
    def __init__(self, cloud: Cloud) -> None:
        self._cloud = cloud
        self.routes: list[Route] = [("GET", f"/v3/projects/{cloud.project}/timeSeries", self._list)]

    def _list(self, request: Request) -> Reply:
        if not request.query.keys() >= {"filter", "interval.startTime", "interval.endTime"}:
            return error(400, "A filter and an interval are required")
        if request.query["filter"] != f'metric.type="{_METRIC}"':
            return error(404, "Cannot find the metric")
        vms = [vm for vm in self._cloud.vms.values() if vm.machine.gpus]
        start = int(request.query.get("pageToken", 0))
        end = start + self._cloud.page_size
        page = {
            "timeSeries": list(map(_series, vms[start:end])),
            "nextPageToken": str(end) * (end < len(vms)),
        }
        return Reply.of({key: value for key, value in page.items() if value})


def _series(vm: Vm) -> Json:
    status = "DEGRADATION_PREDICTED" if vm.spec.failure_predicted else "NO_DEGRADATION_PREDICTED"
    return {
        "metric": {"type": _METRIC, "labels": {"Value": status}},
        "resource": {"type": "gce_instance", "labels": {"instance_id": str(vm.id)}},
        "points": [{"interval": {"endTime": timestamp()}, "value": {"int64Value": "1"}}],
    }
