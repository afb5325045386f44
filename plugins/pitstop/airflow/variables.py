"""What Pitstop keeps in Airflow's Variables, since it must be there when a cluster is out of reach.

No work waits for it, so a failure to read or write it is only logged.
"""

import logging
from collections.abc import Callable
from typing import TypeVar

from airflow.sdk import Variable

from pitstop.state.variables import VariableValue

log = logging.getLogger(__name__)

T = TypeVar("T")


S = TypeVar("S", bound=VariableValue)


def read(model: type[S], name: str) -> S | None:
    def get() -> S | None:
        text = Variable.get(_key(model, name), default=None)
        return model.model_validate_json(text) if text else None

    return _tried(get)


def write(name: str, value: VariableValue) -> None:
    _tried(lambda: Variable.set(_key(type(value), name), value.model_dump_json(), "Kept by Pitstop"))


def delete(model: type[VariableValue], name: str) -> None:
    _tried(lambda: Variable.delete(_key(model, name)))


def names(model: type[VariableValue], prefix: str = "") -> list[str]:
    keys = _tried(lambda: sorted(Variable.keys(_key(model, prefix)))) or []
    return [key.removeprefix(_key(model, "")) for key in keys if key.startswith(_key(model, prefix))]


def _key(model: type[VariableValue], name: str) -> str:
    return f"pitstop.{model.KIND}.{name}"


def _tried(call: Callable[[], T]) -> T | None:
    try:
        return call()
    except Exception as error:
        log.warning("Airflow's Variables could not be used: %s", error)
        return None
