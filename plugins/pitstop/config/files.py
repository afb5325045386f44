"""Finding and loading cluster files."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, Self

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from pitstop.config import document
from pitstop.config.settings import Settings
from pitstop.config.textfile import read_text
from pitstop.core.errors import InputError

MAX_BYTES = 128 * 1024
FOLDER_VARIABLE = "PITSTOP_CLUSTERS"

_CAUSES = {
    "missing": "is required",
    "model_type": "should be a set of `key: value` lines",
    "dict_type": "should be a set of `key: value` lines",
    "tuple_type": "should be a list",
    "too_short": "needs at least one entry",
    "int_parsing": "should be a whole number",
    "bool_parsing": "should be true or false",
}


@dataclass(frozen=True)
class ClusterFile:
    path: str
    sha256: str
    data: dict[str, Any]
    settings: Settings

    def freeze(self) -> dict[str, Any]:
        """A JSON copy, with which a run can go on whatever becomes of the file."""
        return {"path": self.path, "sha256": self.sha256, "data": self.data}

    @classmethod
    def thaw(cls, frozen: dict[str, Any]) -> Self:
        return cls(frozen["path"], frozen["sha256"], frozen["data"], Settings.model_validate(frozen["data"]))


@dataclass(frozen=True)
class Catalogue:
    """The files that are valid, and what is wrong with each of the others."""

    files: list[ClusterFile]
    broken: list[str]

    @cached_property
    def clusters(self) -> dict[str, ClusterFile]:
        """By name. Two files for one cluster would share a ledger under two rules, so neither counts."""
        refused = {path for paths in self._shared for path in paths}
        return {file.settings.name: file for file in self.files if file.path not in refused}

    @property
    def clashes(self) -> list[str]:
        return [f"{' and '.join(paths)} have the same {what}" for paths, what in self._shared.items()]

    @property
    def errors(self) -> list[str]:
        return self.broken + self.clashes

    def get(self, name: str) -> ClusterFile:
        if name in self.clusters:
            return self.clusters[name]
        raise InputError("\n".join([f"There is no valid cluster file for {name!r}.", *self.errors]))

    @cached_property
    def _shared(self) -> dict[tuple[str, ...], str]:
        users = defaultdict(list)
        for file in self.files:
            users[f"GKE cluster, {file.settings.resource_name}"].append(file.path)
            users[f"name, {file.settings.name}"].append(file.path)
        return {tuple(paths): what for what, paths in users.items() if len(paths) > 1}


def load(path: Path) -> ClusterFile:
    return _from_text(read_text(path, MAX_BYTES), path)


@lru_cache(maxsize=256)  # each view of the Fleet page loads every file
def _from_text(text: str, path: Path) -> ClusterFile:
    parsed = document.parse(text, path)
    try:
        settings = Settings.model_validate(parsed.data)
    except ValidationError as error:
        problems = error.errors()
        # A list whose entries are all wrong is also reported as too short, which says nothing new.
        causes = [each for each in problems if each["type"] != "too_short" or not each["input"]]
        raise InputError("\n".join(_explain(parsed, each) for each in (causes or problems)[:10])) from None
    return ClusterFile(str(path), hashlib.sha256(text.encode()).hexdigest(), parsed.data, settings)


def _explain(parsed: document.Document, problem: ErrorDetails) -> str:
    place = problem["loc"]
    if problem["type"] == "unknown_key":
        place = (*place, problem["ctx"]["key"])
    cause = _CAUSES.get(problem["type"]) or problem["msg"].removeprefix("Value error, ").removeprefix(
        "Input "
    )
    if problem["type"] in {"enum", "literal_error"} and isinstance(problem["input"], str):
        cause += f", not {problem['input']!r}"
    if problem["input"] is None and problem["type"] != "missing":
        cause = "has no value; give it one, or remove the line"
    key = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in place).lstrip(".")
    return f"{parsed.path}:{parsed.line_of(place)}: {key or 'the file'}: {cause}"


def load_all(paths: Iterable[Path]) -> Catalogue:
    files, errors = [], []
    for path in paths:
        try:
            files.append(load(path))
        except InputError as error:
            errors.append(str(error))
    return Catalogue(files, errors)


def load_folder(default: Path) -> Catalogue:
    """Every cluster file in the folder named by PITSTOP_CLUSTERS, else in `default`."""
    folder = Path(os.environ.get(FOLDER_VARIABLE) or default)
    try:
        paths = sorted(folder.iterdir())
    except OSError as error:
        return Catalogue(
            [], [f"{folder}: {error.strerror}; set {FOLDER_VARIABLE} to the cluster files' folder"]
        )
    return load_all(p for p in paths if p.suffix.lower() in {".yaml", ".yml"} and not p.name.startswith("."))
