"""Each safety check is disabled in a copy of the package, and a test must go red."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.conftest import ROOT

PACKAGE = ROOT / "plugins/pitstop"
CHECKS = yaml.safe_load(Path(__file__).with_name("safety_checks.yaml").read_text())
TESTS = {path: path.read_text() for path in (ROOT / "tests").rglob("test_*.py")}
IN_CI = "an_unknown_owner_blocks"


def files_of(check):
    names = check["noticed_by"].split(" or ")
    return sorted(
        {path for name in names for path, text in TESTS.items() if re.search(rf"def \w*{name}", text)}
    )


def test_each_check_and_its_tests_are_still_there():
    assert [
        check
        for check in CHECKS
        if (PACKAGE / check["file"]).read_text().count(check["replace"]) != 1 or not files_of(check)
    ] == []


@pytest.mark.parametrize(
    "check",
    [
        pytest.param(
            each, id=f"{n}-{each['file']}", marks=() if each["noticed_by"] == IN_CI else pytest.mark.soak
        )
        for n, each in enumerate(CHECKS)
    ],
)
def test_a_test_goes_red_without_it(tmp_path, check):
    path = shutil.copytree(PACKAGE, tmp_path / "pitstop") / check["file"]
    path.write_text(path.read_text().replace(check["replace"], check.get("with", "if False")))
    compile(path.read_text(), path, "exec")
    options = ["-x", "--tb=line", "--show-capture=no", f"--basetemp={tmp_path}/tmp", "-p", "no:cacheprovider"]
    options += ["-m", "not airflow"]  # with the cases that CI leaves out
    result = subprocess.run(
        [sys.executable, "-m", "pytest", *options, *files_of(check), "-k", check["noticed_by"]],
        cwd=ROOT,
        env=os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path), str(ROOT / "sandbox")])},
        capture_output=True,
        text=True,
        timeout=300,
        check=False,
    )
    assert " 1 failed" in result.stdout, result.stdout[-500:]
    assert "NameError" not in result.stdout
