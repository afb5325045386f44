"""Cloud Logging: the Xid lines in VMs' serial-port output.

Google's client for it speaks only gRPC, so this makes the one REST call itself.
"""

from collections import defaultdict
from collections.abc import Collection
from datetime import datetime
from functools import partial

from pitstop.clients.google_api import GoogleApi
from pitstop.core import xid
from pitstop.core.plans import json_time
from pitstop.core.signals import LogLine
from pitstop.core.text import parse_time

PAGE_SIZE = 1000
MAX_PAGES = 5  # newest first. A project may make only 60 such calls a minute.
_MAX_NAMED = 50  # VMs in one filter, whose length is limited
_TIMEOUT = 10  # the patrol has other signals to act on
_PERMISSION = "logging.logEntries.list"


class Logs:
    def __init__(self, api: GoogleApi) -> None:
        self._api = api

    def xid_lines(self, project: str, vm_ids: Collection[str], since: datetime) -> dict[str, list[LogLine]]:
        """By VM ID. Codes that never call for action are left out, as one bad job can log thousands."""
        clauses = [
            'resource.type="gce_instance"',
            'log_id("serialconsole.googleapis.com/serial_port_1_output")',
            f'timestamp>="{json_time(since)}"',
            f'(textPayload:"NVRM: Xid" OR textPayload:"{xid.FELL_OFF_THE_BUS}")',
            f'NOT textPayload=~"^[^X]*Xid [(][^)]*[)]: ({"|".join(map(str, xid.HARMLESS))}),[^X]*$"',
        ]
        if len(vm_ids) <= _MAX_NAMED:
            named = (f'resource.labels.instance_id="{each}"' for each in sorted(vm_ids))
            clauses.append(f"({' OR '.join(named)})")
        body = {
            "resourceNames": [f"projects/{project}"],
            "filter": "\n".join(clauses),
            "orderBy": "timestamp desc",
            "pageSize": PAGE_SIZE,
        }
        found: dict[str, list[LogLine]] = defaultdict(list)
        for _ in range(MAX_PAGES):
            page = self._api.call(
                _PERMISSION,
                partial(self._api.rest, "logging", "POST", "/v2/entries:list", body, _TIMEOUT),
                attempts=2,
            )
            for entry in page.get("entries", ()):
                at = parse_time(entry["timestamp"])
                lines = entry.get("textPayload", "").splitlines()
                found[entry["resource"]["labels"]["instance_id"]] += [LogLine(at, line) for line in lines]
            if not page.get("nextPageToken"):
                break
            body["pageToken"] = page["nextPageToken"]
        return found
