"""docker-compose.yaml's own commands, settings and health checks, run with no Docker engine."""

import csv
import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import psutil
import pytest
import requests
import yaml

from pitstop_sandbox import wait_for
from pitstop_sandbox.cluster.binaries import find_program
from pitstop_sandbox.demo.airflow import connection
from pitstop_sandbox.demo.databases import postgres
from pitstop_sandbox.demo.rest import Rest
from pitstop_sandbox.demo.stack import NIGHTLY_DAG
from pitstop_sandbox.processes import Processes, free_port
from tests.conftest import ROOT
from tests.rig.cluster_files import cluster_file, window
from tests.rig.real import BATCH, SETTINGS, Real
from tests.rig.scenarios import PAIR, TRAIN
from tests.soak.test_real_kills import WATCHFUL

pytestmark = [pytest.mark.soak, pytest.mark.airflow]
AIRFLOW = [sys.executable, "-m", "pitstop_sandbox.demo.launch"]
COMPONENTS = ["api-server", "dag-processor", "scheduler", "triggerer"]


def services(folder, executor):
    for name in ("docker-compose.yaml", "Makefile"):
        shutil.copy(ROOT / name, folder)
    subprocess.run(["make", ".env"], cwd=folder, check=True, timeout=60)
    command = [
        find_program("docker-compose", "docker-compose"),
        "--profile",
        "*",
        "config",
        "--format",
        "json",
    ]
    found = subprocess.run(
        command, cwd=folder, env={"EXECUTOR": executor}, check=True, capture_output=True, timeout=60
    )
    return json.loads(found.stdout)["services"]


@contextmanager
def composed(rig, tmp_path, executor, workers=("worker",), settings=SETTINGS, more_env=None):
    """Yields the running Airflow, and a function that runs every service's health check."""
    found, home, api, redis = services(tmp_path, executor), tmp_path / "airflow", free_port(), free_port()
    assert {port["host_ip"] for each in found.values() for port in each.get("ports", ())} == {"127.0.0.1"}
    tools = Path(sys.executable).parent
    subprocess.run([tools / "pitstop", "init", home], check=True, capture_output=True, timeout=60)
    for folder in ("clusters", "state"):
        (home / folder).mkdir()
    (home / "clusters/sandbox.yaml").write_text(yaml.safe_dump(cluster_file(**settings)))

    password = found["postgres"]["environment"]["POSTGRES_PASSWORD"]
    with postgres(tmp_path, password) as url, Processes(tmp_path / "logs", grace=0) as processes:
        places = {
            "postgres:5432": urlsplit(url).port,
            "redis:6379": redis,
            "api-server:8080": api,
            "localhost:8080": api,
        }

        def native(text):
            for name, port in places.items():
                text = text.replace(name, f"127.0.0.1:{port}")
            return text.replace("/opt/airflow", str(home))

        env = {key: native(value) for key, value in found["scheduler"]["environment"].items()} | {
            "PATH": f"{tools}:{os.defpath}",
            "HOME": str(home),
            "AIRFLOW_HOME": str(home),
            "AIRFLOW__API__HOST": "127.0.0.1",
            "AIRFLOW__API__PORT": str(api),
            "AIRFLOW__CORE__HOSTNAME_CALLABLE": "socket.gethostname",
            "AIRFLOW_CONN_SANDBOX": json.dumps(connection(rig.box)),
            **(more_env or {}),
        }
        subprocess.run(
            [*AIRFLOW, *found["migrate"]["command"]], env=env, check=True, capture_output=True, timeout=300
        )
        names = COMPONENTS + ["worker"] * (executor == "CeleryExecutor")
        if "worker" in names:
            _, *flags = found["redis"]["command"]
            server = [
                find_program("redis-server", "redis-server"),
                *flags,
                "--bind",
                "127.0.0.1",
                "--port",
                str(redis),
            ]
            processes.start("redis", server, cwd=tmp_path)
        for name in COMPONENTS:
            processes.start(name, [*AIRFLOW, *found[name]["command"]], env)
        for name in workers if "worker" in names else ():
            own = ["--celery-hostname", f"celery@{name}", "--pid", home / f"{name}.pid"]  # as in a container
            processes.start(name, [*AIRFLOW, *found["worker"]["command"], *own], env)

        def log_in():
            processes.check()
            try:
                return Rest(
                    f"http://127.0.0.1:{api}",
                    "admin",
                    json.loads((home / "state/passwords.json").read_text())["admin"],
                )
            except (OSError, ValueError, requests.RequestException):
                return None

        real = Real(processes, wait_for(log_in, 240, "the API server"))
        real.until("the DAG", lambda: real.rest.call("GET", f"/dags/{BATCH}"))

        def check_health():
            for name in names:
                check = [native(part) for part in found[name]["healthcheck"]["test"][1:]]
                result = subprocess.run(
                    check, env=env, capture_output=True, text=True, timeout=120, check=False
                )
                assert result.returncode == 0, (name, result.stdout, result.stderr)

        yield real, check_health


@pytest.mark.parametrize("executor", ["LocalExecutor", "CeleryExecutor"])
def test_a_batch_runs_on_postgres_and_every_health_check_passes(rig, tmp_path, executor):
    rig.load(PAIR, workloads=[TRAIN])
    with composed(rig, tmp_path, executor) as (real, check_health):
        run = real.start("gpu-0", "gpu-1")
        real.until("the run", lambda: real.rest.ended(BATCH), patience=600)
        assert real.record(run)["summary"] == "Maintained gpu-0, gpu-1"
        check_health()
        logs = [(tmp_path / "logs" / "worker.log").read_text()] if executor == "CeleryExecutor" else []
        assert all("execute_workload" in each for each in logs)
    assert list((tmp_path / "airflow/state/audit/sandbox").glob(f"*/*{BATCH}*.json"))
    rig.assert_clean()


COLLECTD = """
Hostname "collector"
Interval 2
BaseDir "{folder}"
LoadPlugin statsd
LoadPlugin csv
<Plugin statsd>
  Host "127.0.0.2"
  Port "{port}"
</Plugin>
<Plugin csv>
  DataDir "{folder}"
</Plugin>
"""


@contextmanager
def collector(folder):
    """collectd, as a StatsD server. Yields Airflow's settings for it, and a function that reads a metric."""
    program = shutil.which("collectd") or pytest.skip("this needs `collectd` on the PATH")
    folder.mkdir()
    (folder / "config").write_text(COLLECTD.format(folder=folder, port=(port := free_port())))
    env = {
        "AIRFLOW__METRICS__STATSD_ON": "True",
        "AIRFLOW__METRICS__STATSD_HOST": "127.0.0.2",  # free_port holds the UDP port of 127.0.0.1
        "AIRFLOW__METRICS__STATSD_PORT": str(port),
    }

    def latest(name):
        days = sorted(folder.glob(f"collector/statsd/*-airflow.pitstop.{name}-*"))
        rows = [row for day in days for row in csv.DictReader(day.read_text().splitlines())]
        return float(rows[-1]["value"]) if rows else 0

    with Processes(folder, grace=0) as processes:
        processes.start("collectd", [program, "-f", "-C", folder / "config"])
        yield env, latest


def test_a_night_outlasts_the_loss_of_one_of_two_celery_workers_and_its_metrics_arrive(rig, tmp_path):
    rig.load(PAIR, {"name": "idle", "pool": "idle"}, workloads=[TRAIN])
    tonight, lost = SETTINGS | {"maintenance": {"windows": window(-1, 12)}}, []
    with (
        collector(tmp_path / "collector") as (env, metric),
        composed(rig, tmp_path, "CeleryExecutor", ("one", "two"), tonight, WATCHFUL | env) as (real, _),
    ):

        def lose_the_worker(request):
            """The one that has just suspended the job."""
            drains = real.rest.call("GET", f"/dags/{BATCH}/dagRuns/~/taskInstances?task_id=drain_nodes")
            pids = {each["pid"] for each in drains["task_instances"] if each["state"] == "running"}
            for name in ("one", "two"):
                family = [top := psutil.Process(real.airflow.pid(name)), *top.children(recursive=True)]
                if not lost and pids.intersection(each.pid for each in family):
                    lost.append(name)
                    for each in family:
                        each.kill()

        def suspends(request):
            return request.method == "PATCH" and request.body.get("spec", {}).get("suspend")

        rig.box.intercept(suspends, after=lose_the_worker)
        (night,) = wait_for(lambda: real.rest.ended(NIGHTLY_DAG), 900, "the night")
        assert (night["state"], len(lost), rig.box.referee.interruptions) == ("success", 1, {"train": 1})
        assert rig.box.referee.triggers == dict.fromkeys(["gpu-0", "gpu-1", "idle"], 1)
        wait_for(lambda: metric("nodes.maintained") == 3, 30, "the count of nodes")
        assert metric("runs.gke_host_maintenance.succeeded") == len(real.rest.ended(BATCH))
        wait_for(lambda: time.time() - metric("last_scan.sandbox") < 600, 300, "the patrol's gauge")
    rig.assert_clean()
