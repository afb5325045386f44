"""The Cloud Logging API: serial-port output, and as much of the query language as reading it takes."""

import re
from collections.abc import Callable
from datetime import UTC, datetime

from google.cloud.logging_v2 import types

from pitstop_sandbox.api.errors import error
from pitstop_sandbox.api.google import Route, render
from pitstop_sandbox.api.traffic import Reply, Request
from pitstop_sandbox.simulator.cloud import Cloud

Line = tuple[float, int, str]
_LOG_ID = "serialconsole.googleapis.com/serial_port_1_output"
_LONGEST_FILTER = 20_000
_TERMS: dict[str, Callable[[str, Line], bool]] = {
    r'resource\.type="(.*)"': lambda value, line: value == "gce_instance",
    r'resource\.labels\.instance_id="(\d+)"': lambda value, line: int(value) == line[1],
    r'log_id\("(.*)"\)': lambda value, line: value == _LOG_ID,
    r'timestamp>="(.*)"': lambda value, line: line[0] >= datetime.fromisoformat(value).timestamp(),
    r'textPayload:"(.*)"': lambda value, line: value.lower() in line[2].lower(),
    r'textPayload=~"(.*)"': lambda value, line: re.search(value, line[2]) is not None,
}


class Logging:
    def __init__(self, cloud: Cloud) -> None:
        self._cloud = cloud
        self.routes: list[Route] = [("POST", "/v2/entries:list", self._list_entries)]

    def _list_entries(self, request: Request) -> Reply:
        asked = types.ListLogEntriesRequest.from_json(request.data)
        if list(asked.resource_names) != [f"projects/{self._cloud.project}"]:
            return error(403, "Permission denied for all log views")
        if len(asked.filter) > _LONGEST_FILTER:
            return error(400, f"The filter is longer than {_LONGEST_FILTER} characters")
        try:
            _matches(asked.filter, (0, 0, ""))
        except ValueError as cause:
            return error(400, f"Unparseable filter: {cause}")
        lines = [line for line in self._cloud.serial_log if _matches(asked.filter, line)]
        lines.sort(reverse=asked.order_by == "timestamp desc")
        # A search that is not finished gives a token and no entries. Those tokens count up to zero.
        start = int(asked.page_token or -self._cloud.scenario.empty_log_pages)
        if start < 0:
            return render(types.ListLogEntriesResponse(next_page_token=str(start + 1)))
        end = start + min(asked.page_size or 50, self._cloud.page_size)
        entries = [self._entry(*line) for line in lines[start:end]]
        return render(
            types.ListLogEntriesResponse(entries=entries, next_page_token=str(end) * (end < len(lines)))
        )

    def _entry(self, at: float, instance: int, text: str) -> types.LogEntry:
        labels = {"instance_id": str(instance), "project_id": self._cloud.project, "zone": self._cloud.zone}
        return types.LogEntry(
            log_name=f"projects/{self._cloud.project}/logs/{_LOG_ID.replace('/', '%2F')}",
            resource={"type": "gce_instance", "labels": labels},
            timestamp=datetime.fromtimestamp(at, UTC),
            labels={"is_text_escaped": "true"},
            text_payload=text,
        )


def _matches(query: str, line: Line) -> bool:
    """Each line of the query must hold. A line is a term, or terms in brackets joined by OR."""
    clauses = [each[1:-1].split(" OR ") if each.startswith("(") else [each] for each in query.splitlines()]
    verdicts = [[_holds(term, line) for term in terms] for terms in clauses]
    return all(map(any, verdicts))


def _holds(term: str, line: Line) -> bool:
    if term.startswith("NOT "):
        return not _holds(term.removeprefix("NOT "), line)
    for pattern, test in _TERMS.items():
        if found := re.fullmatch(pattern, term):
            return test(found[1], line)
    raise ValueError(term)
