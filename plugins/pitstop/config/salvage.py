"""What can be used of a cluster file that is broken: enough to reach the cluster and its people."""

import difflib
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from pitstop.config import document
from pitstop.config.settings import Settings
from pitstop.model.errors import InputError

ADDRESS = ("name", "project", "location", "gke_name", "connections")
_INERT = {
    "mode": "dry_run",
    "maintenance": {"timezone": "UTC", "windows": [{"days": ["sun"], "start": "00:00", "end": "00:01"}]},
}


def salvage(text: str, path: Path) -> dict[str, Any] | None:
    """Its valid top-level keys, in `dry_run`. None if there is any doubt which cluster it is for."""
    data, lost = _top_level(text, path)
    lost |= data.keys() - Settings.model_fields.keys()
    kept = {key: value for key, value in data.items() if key not in {*lost, "mode", "modes"}}
    try:
        Settings.model_validate(_INERT | kept)
    except ValidationError as error:
        lost |= {str(each["loc"][0]) for each in error.errors()}
    if any(difflib.get_close_matches(key, ADDRESS, cutoff=0.75) for key in lost):
        return None
    return _INERT | {key: value for key, value in kept.items() if key not in lost}


def _top_level(text: str, path: Path) -> tuple[dict[str, Any], set[str]]:
    """The keys that parse, and the names of those that do not."""
    with suppress(InputError):
        if isinstance(whole := document.parse(text, path).data, dict):
            return whole, set()
    data: dict[str, Any] = {}
    lost: set[str] = set()
    for block in re.split(r"^(?=[^\s#-])", text, flags=re.MULTILINE):
        key = re.split(r"\W", block, maxsplit=1)[0]
        try:
            found = document.parse(block, path).data
        except InputError:
            found = None
        if isinstance(found, dict) and all(data.get(each, value) == value for each, value in found.items()):
            data |= found
        else:
            lost.add(key)
    return data, lost
