"""Airflow's REST API, as one logged-in user."""

from collections.abc import Iterable
from datetime import datetime
from typing import Any
from urllib.parse import quote

import requests

from pitstop_sandbox.cluster.kube import Json
from pitstop_sandbox.errors import SandboxError

ENDED = ("success", "failed")
_TIMEOUT = 60


class Rest:
    def __init__(self, url: str, user: str, password: str) -> None:
        self._url = url
        self._http = requests.Session()
        self._http.trust_env = False  # no proxy stands between us and loopback
        self._http.headers["Connection"] = "close"
        login = self._http.post(
            f"{url}/auth/token", json={"username": user, "password": password}, timeout=_TIMEOUT
        )
        login.raise_for_status()
        self.token = login.json()["access_token"]
        self._http.headers["Authorization"] = f"Bearer {self.token}"

    def call(self, method: str, path: str, body: Json | None = None, **query: Any) -> Any:
        """The reply's JSON; None for a 404."""
        reply = self._http.request(
            method, f"{self._url}/api/v2{path}", json=body, params=query, timeout=_TIMEOUT
        )
        if reply.status_code == 404:
            return None
        if not reply.ok:
            raise SandboxError(f"Airflow answered {reply.status_code} to {method} {path}: {reply.text[:500]}")
        return reply.json() if reply.content else {}

    def runs(self, dag_id: str) -> list[Json]:
        """Oldest first."""
        found = self.call("GET", f"/dags/{dag_id}/dagRuns", order_by="-id", limit=100)
        return list(reversed(found["dag_runs"])) if found else []

    def ended(self, dag_id: str) -> list[Json]:
        return [run for run in self.runs(dag_id) if run["state"] in ENDED]

    def trigger(self, dag_id: str, **conf: object) -> Json:
        return dict(self.call("POST", f"/dags/{dag_id}/dagRuns", {"logical_date": None, "conf": conf}))

    def answer(self, run: Json, option: str) -> bool:
        """Answer the run's request for approval if it is open. Returns whether an answer has been taken.

        Wait for `Airflow.times_asked` first.
        """
        path = f"{run_path(run)}/taskInstances/request_approval"
        state = self.call("GET", path)["state"]
        if state == "awaiting_input":
            self.call("PATCH", f"{path}/-1/hitlDetails", {"chosen_options": [option], "params_input": {}})
        return bool(state == "success")

    def tasks(self, run: Json) -> list[Json]:
        found = self.call("GET", f"{run_path(run)}/taskInstances", limit=100)
        return list(found["task_instances"]) if found else []

    def ended_tasks(self, since: datetime, states: Iterable[str]) -> list[Json]:
        """The latest hundred of all runs, oldest first."""
        query = {"state": list(states), "end_date_gt": since.isoformat(), "order_by": "-end_date"}
        found = self.call("GET", "/dags/~/dagRuns/~/taskInstances", None, limit=100, **query)
        # A task that another one has skipped can lack a date, and Airflow's filter lets it through.
        return [task for task in reversed(found["task_instances"]) if task["end_date"]]

    def xcom(self, run: Json, task_id: str, key: str) -> Any:
        path = f"{run_path(run)}/taskInstances/{task_id}/xcomEntries/{key}"
        found = self.call("GET", path, deserialize=True)
        return found["value"] if found else None


def run_path(run: Json) -> str:
    return f"/dags/{run['dag_id']}/dagRuns/{quote(run['dag_run_id'], safe='')}"
