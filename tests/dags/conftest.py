import os
import subprocess
import sys

import pytest


@pytest.fixture(scope="session")
def database():
    command = [sys.executable, "-m", "pitstop_sandbox.demo.launch", "db", "migrate"]
    subprocess.run(command, env=os.environ, check=True, capture_output=True, timeout=300)
