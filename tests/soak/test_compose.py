"""docker-compose.yaml's own commands, settings and health checks, run with no Docker engine."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import requests
import yaml

from pitstop_sandbox import wait_for
from pitstop_sandbox.cluster.binaries import find_program
from pitstop_sandbox.demo.airflow import connection
from pitstop_sandbox.demo.databases import postgres
from pitstop_sandbox.demo.rest import Rest
from pitstop_sandbox.processes import Processes, free_port
from tests.conftest import ROOT
from tests.rig.cluster_files import cluster_file
from tests.rig.real import BATCH, SETTINGS, Real
from tests.rig.scenarios import PAIR, TRAIN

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


@pytest.mark.parametrize("executor", ["LocalExecutor", "CeleryExecutor"])
def test_a_batch_runs_on_postgres_and_every_health_check_passes(rig, tmp_path, executor):
    rig.load(PAIR, workloads=[TRAIN])
    found, home, api, redis = services(tmp_path, executor), tmp_path / "airflow", free_port(), free_port()
    assert {port["host_ip"] for each in found.values() for port in each.get("ports", ())} == {"127.0.0.1"}
    tools = Path(sys.executable).parent
    subprocess.run([tools / "pitstop", "init", home], check=True, capture_output=True, timeout=60)
    for folder in ("clusters", "state"):
        (home / folder).mkdir()
    (home / "clusters/sandbox.yaml").write_text(yaml.safe_dump(cluster_file(**SETTINGS)))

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
        for name in names:
            processes.start(name, [*AIRFLOW, *found[name]["command"]], env)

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
        run = real.start("gpu-0", "gpu-1")
        real.until("the run", lambda: real.rest.ended(BATCH), patience=600)
        assert real.record(run)["summary"] == "Maintained gpu-0, gpu-1"
        for name in names:
            check = [native(part) for part in found[name]["healthcheck"]["test"][1:]]
            result = subprocess.run(check, env=env, capture_output=True, text=True, timeout=120, check=False)
            assert result.returncode == 0, (name, result.stdout, result.stderr)
        assert ("execute_workload" in (tmp_path / "logs" / f"{names[-1]}.log").read_text()) == (
            "worker" in names
        )
    assert list((home / "state/audit/sandbox").glob(f"*/*{BATCH}*.json"))
    rig.assert_clean()
