"""Cloud Logging: what VMs have written to their serial ports, and what Google has logged itself.

Google's client for it speaks only gRPC, so this makes the one REST call itself.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from typing import Any

from pitstop.clients.errors import NotFound, Refused, Unavailable
from pitstop.clients.google.api import GoogleApi
from pitstop.model.text import json_time, parse_time, unescaped
from pitstop.rules.faults import driver_messages, xid
from pitstop.rules.faults.detectors import LogLine

PAGE_SIZE = 1000
MAX_PAGES = 10  # of one search, newest first
_MAX_NAMED = 300  # VMs in one filter, which holds 20,000 characters
_TIMEOUT = 10  # the patrol has other signals to act on
_SERIAL_PORT = "serialconsole.googleapis.com/serial_port_1_output"
_PERMISSION = "logging.logEntries.list"


class _TooManyPages(Unavailable):
    pass


@dataclass
class Search:
    """The lines that were found count even if the search did not finish. Their absence does not."""

    lines: dict[str, list[LogLine]] = field(default_factory=lambda: defaultdict(list))  # by VM ID
    unfinished: Exception | None = None  # why


class Logs:
    def __init__(self, api: GoogleApi) -> None:
        self._api = api

    def fault_lines(self, project: str, vm_ids: Collection[str], since: datetime) -> Search:
        """With each boot's first line."""
        found, known = Search(), [f'textPayload:"{each}"' for each in (*xid.MARKERS, xid.BOOT_BANNER)]
        xids = f"Xid [(]|{xid.NAMES_AN_XID}"
        try:
            try:
                wanted = [*known, _matching(f"{xids}|{driver_messages.MAY_BE_ERROR}")]
                self._read_into(found, project, since, [*_of_vms(vm_ids), _any_of(wanted)])
            except _TooManyPages as error:  # a failing GPU can bury its Xid, and those of other nodes
                found.unfinished = error
                self._read_into(found, project, since, [*_of_vms(vm_ids), _any_of([*known, _matching(xids)])])
        except (Refused, NotFound, Unavailable) as error:
            found.unfinished = error
        return found

    def heard_from(self, project: str, vm_ids: Collection[str], since: datetime) -> set[str]:
        """The VMs among the newest lines of any kind. It is empty only if none of them has a line."""
        for page in self._pages(project, _SERIAL_PORT, since, _of_vms(vm_ids)):
            if found := set(map(_vm_id, page)).intersection(vm_ids):
                return found
        return set()

    def host_errors(
        self, project: str, vm_ids: Collection[str], since: datetime
    ) -> dict[str, list[datetime]]:
        """By VM ID."""
        clauses = [*_of_vms(vm_ids), 'protoPayload.methodName="compute.instances.hostError"']
        found = defaultdict(list)
        for page in self._pages(project, "cloudaudit.googleapis.com/system_event", since, clauses):
            for entry in page:
                found[_vm_id(entry)].append(parse_time(entry["timestamp"]))
        return found

    def stragglers(self, project: str, since: datetime) -> set[str]:
        """The IDs of the VMs that Google suspects of slowing a job."""
        return {
            str(node.get("instanceId"))
            for page in self._pages(project, "compute.googleapis.com/workload_diagnostic", since, [])
            for entry in page
            for node in entry.get("jsonPayload", {}).get("suspectedStragglersDetection", {}).get("nodes", ())
        }

    def notifications(
        self, project: str, location: str, cluster: str, since: datetime
    ) -> list[dict[str, Any]]:
        """The payloads of GKE's own about one cluster, newest first."""
        clauses = [f'resource.labels.cluster_name="{cluster}"', f'resource.labels.location="{location}"']
        pages = self._pages(project, "container.googleapis.com/notifications", since, clauses)
        return [entry.get("jsonPayload", {}) for page in pages for entry in page]

    def _read_into(self, found: Search, project: str, since: datetime, clauses: list[str]) -> None:
        for page in self._pages(project, _SERIAL_PORT, since, [*clauses, _not_only_harmless()]):
            for entry in page:
                escaped = entry.get("labels", {}).get("is_text_escaped") == "true"
                text, at = entry.get("textPayload", ""), parse_time(entry["timestamp"])
                lines = (unescaped(text) if escaped else text).splitlines()
                found.lines[_vm_id(entry)] += [LogLine(at, line) for line in lines]

    def _pages(
        self, project: str, log_id: str, since: datetime, clauses: list[str]
    ) -> Iterator[list[dict[str, Any]]]:
        """An empty page with a token means that the search goes on. Only a missing token is its end."""
        clauses = [f'log_id("{log_id}")', f'timestamp>="{json_time(since)}"', *clauses]
        body = {
            "resourceNames": [f"projects/{project}"],
            "filter": "\n".join(clauses),
            "orderBy": "timestamp desc",
            "pageSize": PAGE_SIZE,
        }
        for _ in range(MAX_PAGES):
            ask = partial(self._api.rest, "logging", "POST", "/v2/entries:list", body, _TIMEOUT)
            page = self._api.call(_PERMISSION, ask, attempts=2)
            yield page.get("entries", [])
            if not page.get("nextPageToken"):
                return
            body["pageToken"] = page["nextPageToken"]
        raise _TooManyPages(f"Cloud Logging had not finished its search after {MAX_PAGES} pages")


def _not_only_harmless() -> str:
    """One bad job can log thousands of harmless lines. But an entry may hold a second message."""
    harmless_xid = f" Xid [(][^)]*[)]: (?:{'|'.join(map(str, xid.HARMLESS))}),"
    message = f"(?:{driver_messages.START})"
    more = [f"{message}.*{message}", "Xid [(].*Xid [(]", "caused by", xid.NAMES_AN_XID, xid.BOOT_BANNER]
    return _any_of(
        [
            "NOT " + _matching(f"{harmless_xid}|{driver_messages.ORDINARY}"),
            _matching("(?s)" + "|".join([*more, *xid.MARKERS])),
        ]
    )


def _matching(pattern: str) -> str:
    return f'textPayload=~"{pattern}"'


def _of_vms(vm_ids: Collection[str]) -> list[str]:
    named = [f'resource.labels.instance_id="{each}"' for each in sorted(vm_ids)]
    return ['resource.type="gce_instance"', *([_any_of(named)] if len(named) <= _MAX_NAMED else [])]


def _any_of(terms: list[str]) -> str:
    return f"({' OR '.join(terms)})"


def _vm_id(entry: dict[str, Any]) -> str:
    return str(entry["resource"]["labels"]["instance_id"])
