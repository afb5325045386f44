"""The callbacks, with two ranks of each real framework; and a plain install on Python 3.9."""

import re
import shutil
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import yaml

from pitstop_sandbox import wait_for
from pitstop_sandbox.cluster.binaries import find_python
from pitstop_sandbox.cluster.objects import annotations_of, name_of, uid_of
from pitstop_sandbox.demo.training import PYTORCH
from pitstop_sandbox.processes import Processes, free_port
from tests.conftest import ROOT
from tests.rig.scenarios import PAIR, TRAIN

pytestmark = pytest.mark.soak
FRAMEWORKS = (*PYTORCH, "lightning", "transformers", "accelerate", "orbax-checkpoint", "jax", "jaxlib * cpu*")


@pytest.fixture(scope="module")
def python():
    return find_python("frameworks", FRAMEWORKS)


@pytest.fixture
def train(box, python, tmp_path):
    """Runs both ranks to their end, as if in a Job's two pods. Returns their exit codes and their steps."""
    box.load({"nodes": [PAIR], "workloads": [TRAIN]})
    config = yaml.safe_load(box.admin_kubeconfig.read_text())
    files = {"account/token": config["users"][0]["user"]["token"], "account/namespace": "ml"}
    for rank, pod in enumerate(box.kube.pods()):
        files |= {f"pod-{rank}/name": name_of(pod), f"pod-{rank}/uid": uid_of(pod)}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    shutil.copy(box.ca_file, tmp_path / "account/ca.crt")
    (tmp_path / "bucket").mkdir()
    server = urlsplit(config["clusters"][0]["cluster"]["server"])

    def training(framework, hears_by):
        env = {"KUBERNETES_SERVICE_HOST": server.hostname, "KUBERNETES_SERVICE_PORT": str(server.port)}
        env |= {
            "MASTER_ADDR": "127.0.0.1",
            "MASTER_PORT": str(free_port()),
            "WORLD_SIZE": "2",
            "GLOO_SOCKET_IFNAME": "lo",
        }
        env |= {
            "PYTHONPATH": str(ROOT / "training"),
            "HEARS_BY": hears_by,
            "HOME": str(tmp_path),
            "OMP_NUM_THREADS": "1",
        }
        env |= {"HF_HUB_OFFLINE": "1", "JAX_PLATFORMS": "cpu", "LOCAL_WORLD_SIZE": "2"}
        command = [python, Path(__file__).with_name("frameworks.py"), framework, tmp_path]
        with Processes(tmp_path, grace=0) as group:
            ranks = [
                group.start(each, command, env | {"RANK": each, "LOCAL_RANK": each}, tmp_path)
                for each in "01"
            ]
            codes = [each.wait(300) for each in ranks]
        logs = [(tmp_path / f"{each}.log").read_text() for each in "01"]
        print(*logs)
        return codes, [[int(each) for each in re.findall(r"^step (\d+)", log, re.MULTILINE)] for log in logs]

    return training


@pytest.mark.parametrize("framework", ["lightning", "transformers", "orbax"])
def test_an_announcement_that_one_rank_hears_gets_one_checkpoint_and_a_report(
    box, train, tmp_path, framework
):
    assert train(framework, "announcement") == ([0, 0], [list(range(1, 61))] * 2)
    assert len(list((tmp_path / "bucket").iterdir())) == 1
    reported = [annotations_of(pod).get("pitstop/last-checkpoint", "")[:2] for pod in box.kube.pods()]
    assert reported == ["20", ""]


@pytest.mark.parametrize("framework", ["lightning", "transformers", "orbax"])
def test_sigterm_loses_no_step(train, framework):
    codes, (first, _) = train(framework, "sigterm")
    assert (0 in codes, first[-1] < 60) == (False, True)
    codes, (second, _) = train(framework, "nothing")
    assert (codes, first + second) == ([0, 0], list(range(1, 61)))


def test_it_installs_alone_and_runs_on_python_3_9(tmp_path):
    install = [sys.executable, "-m", "pip", "install", "--target", tmp_path, ROOT / "training"]
    subprocess.run(install, check=True, capture_output=True, timeout=300)
    assert {each.name.partition("-")[0] for each in tmp_path.iterdir()} == {"pitstop_training"}
    env = {"PYTHONPATH": tmp_path, "KUBERNETES_SERVICE_HOST": "127.0.0.1", "LOG": tmp_path / "log"}
    env |= {"POD_INFO": tmp_path, "SERVICE_ACCOUNT": tmp_path}
    env["LOG"].touch()
    with Processes(tmp_path, grace=0) as group:
        python = find_python("python-3.9", ["python 3.9.*"])
        rank = group.start("rank", [python, Path(__file__).with_name("rank.py")], env)
        wait_for(env["LOG"].read_text, 30, "its start")
        (tmp_path / "stop-by").write_text("2027-01-15T22:00:00Z")
        wait_for(lambda: "went on" in env["LOG"].read_text(), 30, "its checkpoint")
        rank.terminate()
        assert (rank.wait(30), env["LOG"].read_text().count("asked")) == (143, 2)
