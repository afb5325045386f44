"""Cloud Monitoring: Google's prediction of which VMs' GPUs will degrade."""

from datetime import datetime
from functools import partial
from urllib.parse import urlencode

from pitstop.clients.google.api import GoogleApi
from pitstop.model.text import Json, json_time

_METRIC = "compute.googleapis.com/instance/gpu/failure_prediction_status"


class Monitoring:
    def __init__(self, api: GoogleApi) -> None:
        self._api = api

    def predicted_failures(self, project: str, since: datetime, until: datetime) -> set[str]:
        """The IDs of those VMs. A degradation that Google calls only possible does not count."""
        query = {
            "filter": f'metric.type="{_METRIC}"',
            "interval.startTime": json_time(since),
            "interval.endTime": json_time(until),
        }
        found: set[str] = set()
        while True:
            path = f"/v3/projects/{project}/timeSeries?{urlencode(query)}"
            page = self._api.call(
                "monitoring.timeSeries.list", partial(self._api.rest, "monitoring", "GET", path), attempts=2
            )
            series = filter(_predicts, page.get("timeSeries", ()))
            found |= {str(each["resource"]["labels"].get("instance_id")) for each in series}
            if not page.get("nextPageToken"):
                return found
            query["pageToken"] = page["nextPageToken"]


def _predicts(series: Json) -> bool:
    """Google does not publish the label's name, or the type of the points. The newest point comes first."""
    newest = (series.get("points") or [{}])[0].get("value", {}).values()
    named = "DEGRADATION_PREDICTED" in series["metric"].get("labels", {}).values()
    return named and not any(value in (0, "0") for value in newest)
