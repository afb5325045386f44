"""The last valid version of each cluster file, under which last calls and faults go on while it is broken."""

from pathlib import Path

from pydantic import ValidationError

from pitstop.airflow import variables
from pitstop.config.files import Catalogue, ClusterFile, load_folder
from pitstop.state.variables import LastValid


def catalogue(default: Path) -> Catalogue:
    """It asks Airflow only about a file that is broken, so that parsing a DAG usually asks nothing."""
    return load_folder(default).with_last_valid(recall)


def recall(file_name: str) -> ClusterFile | None:
    stored = variables.read(LastValid, file_name)
    try:
        return ClusterFile.thaw(stored.file) if stored else None
    except ValidationError:  # it was valid for another release
        return None


def keep(file: ClusterFile) -> None:
    name, latest = Path(file.path).name, LastValid(file=file.freeze())
    if not file.error and variables.read(LastValid, name) != latest:
        variables.write(name, latest)
