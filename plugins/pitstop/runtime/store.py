"""One record in one ConfigMap, changed only by compare-and-swap."""

import secrets
from collections.abc import Callable
from typing import Generic, TypeVar

from pydantic import ValidationError

from pitstop.clients.errors import Conflict, NotFound, retrying
from pitstop.clients.kubernetes.api import KubeApi
from pitstop.clients.kubernetes.kube import CONFLICT_ATTEMPTS
from pitstop.model.annotations import NAMESPACE
from pitstop.model.errors import PitstopError
from pitstop.model.reasons import Code
from pitstop.model.text import Json
from pitstop.state.stored import StoredModel

_COLLECTION = f"/api/v1/namespaces/{NAMESPACE}/configmaps"
_KEY = "state.json"
_MAX_BYTES = 1_000_000
_WRITES = "pitstop/writes"  # an annotation with the ids of the latest writes
_WRITES_KEPT = 100

R = TypeVar("R", bound=StoredModel)


class Store(Generic[R]):
    def __init__(self, api: KubeApi, name: str, model: type[R]) -> None:
        self._api = api
        self._name = name
        self._model = model

    def read(self) -> R:
        return self._read()[0]

    def update(self, change: Callable[[R], R]) -> R:
        """Store what `change` makes of a fresh read. It may be called again, and no change means no write.

        It takes effect once: a write whose reply was lost finds its own id in the next read.
        """
        sent: dict[str, R] = {}
        return retrying(Conflict, 2 * CONFLICT_ATTEMPTS)(self._attempt, change, sent)

    def _read(self) -> tuple[R, Json | None]:
        raw = self._api.get(f"{_COLLECTION}/{self._name}")
        if raw is None:
            return self._model(), None
        try:
            return self._model.model_validate_json((raw.get("data") or {}).get(_KEY, "")), raw
        except ValidationError as error:
            problem = error.errors()[0]
            raise PitstopError(
                Code.STATE_DAMAGED.because(
                    f"ConfigMap {NAMESPACE}/{self._name} is damaged, or from a newer Pitstop "
                    f"({'.'.join(map(str, problem['loc'])) or _KEY}: {problem['msg']}). It is left as it is, "
                    "and nothing is disrupted until it can be read; see docs/operating.md"
                )
            ) from None

    def _attempt(self, change: Callable[[R], R], sent: dict[str, R]) -> R:
        before, raw = self._read()
        metadata: Json = raw["metadata"] if raw else {"name": self._name}
        annotations = metadata.get("annotations") or {}
        writes = annotations.get(_WRITES, "").split()
        if landed := sent.keys() & writes:
            return sent[landed.pop()]
        after = change(before)
        if after == before:
            return after
        text = after.model_dump_json()
        if len(text.encode()) > _MAX_BYTES:
            raise PitstopError(
                f"ConfigMap {NAMESPACE}/{self._name} would outgrow its 1 MiB; nothing was stored"
            )
        sent[write := secrets.token_hex(6)] = after
        body = {
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": metadata
            | {"annotations": annotations | {_WRITES: " ".join([*writes, write][-_WRITES_KEPT:])}},
            "data": (raw["data"] if raw else {}) | {_KEY: text},
        }
        if raw:
            self._api.call("PUT", f"{_COLLECTION}/{self._name}", body)
            return after
        try:
            self._api.call("POST", _COLLECTION, body)
        except NotFound:
            raise PitstopError(
                f"Namespace {NAMESPACE} is missing; apply include/rbac/operator.yaml"
            ) from None
        return after
