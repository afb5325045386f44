"""Levers on a real scheduler, triggerer and API server."""

import yaml

from pitstop_sandbox import wait_for
from pitstop_sandbox.demo.rest import run_path
from tests.rig.cluster_files import cluster_file, window

BATCH = "gke_host_maintenance"
PATIENCE = 150
SETTINGS = {
    "maintenance": {"windows": window(opens_in=9)},
    "modes": {"last_calls": "dry_run"},
    "polling": {"interval": "1s", "patrol_interval": "4s"},
}


class Real:
    def __init__(self, airflow, rest):
        self.airflow = airflow
        self.rest = rest

    def configure(self, **changes):
        (self.airflow.clusters / "sandbox.yaml").write_text(
            yaml.safe_dump(cluster_file(**SETTINGS | changes))
        )

    def start(self, *nodes, **form):
        conf = {
            "cluster": "sandbox",
            "nodes": nodes,
            "reason": "{{ 7*7 }}",
            "dry_run": False,
            "override_window": True,
        }
        return self.rest.trigger(BATCH, **conf | form)

    def until(self, what, found, patience=PATIENCE):
        return wait_for(lambda: self.airflow.check() or found(), patience, what)

    def state(self, run, task_id):
        return self.rest.call("GET", f"{run_path(run)}/taskInstances/{task_id}")["state"]

    def reach(self, run, task_id, state):
        self.until(task_id, lambda: self.state(run, task_id) == state)

    def record(self, run):
        self.until("the run", lambda: self.rest.call("GET", run_path(run))["state"] in {"success", "failed"})
        return self.rest.xcom(run, "record_outcome", "audit_record")

    def await_question(self, run, times=1):
        self.until("the question", lambda: self.airflow.times_asked(run) >= times)
        self.reach(run, "request_approval", "awaiting_input")
        question = self.rest.call("GET", f"{run_path(run)}/taskInstances/request_approval/-1/hitlDetails")
        assert not question["response_received"]
        return question

    def answer(self, run, option):
        question = self.await_question(run)
        self.until("the answer", lambda: self.rest.answer(run, option))
        return question
