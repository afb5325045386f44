"""The command outside the checkout, after a plain install. Its dependencies are those of this environment."""

import os
import subprocess
import sys

import pytest

from tests.conftest import ROOT

pytestmark = pytest.mark.soak


def run(*command, timeout=300, **options):
    result = subprocess.run(command, capture_output=True, text=True, timeout=timeout, check=False, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def from_a_wheel(folder):
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", folder, ROOT)
    return next(folder.glob("*.whl"))


def from_git(folder):
    return f"git+file://{ROOT}"  # the last commit


@pytest.mark.airflow
@pytest.mark.parametrize("source", [from_a_wheel, from_git])
def test_init_and_the_demo_work(tmp_path, source):
    target, project = tmp_path / "installed", tmp_path / "project"
    run(sys.executable, "-m", "pip", "install", "--no-deps", "--target", target, source(tmp_path))
    outside = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(target)}}
    where = run(
        sys.executable,
        "-c",
        "import pitstop, pitstop_sandbox as s; print(pitstop.__file__, s.__file__)",
        **outside,
    )
    assert all(path.startswith(str(target)) for path in where.split())

    run(target / "bin/pitstop", "init", project, **outside)
    run(target / "bin/pitstop", "check", project / "include/clusters/example.yaml", **outside)
    assert {path.name for path in (project / "dags").iterdir()} == {
        path.name for path in (ROOT / "dags").glob("*.py")
    }
    run(target / "bin/pitstop", "demo", timeout=700, **outside)
