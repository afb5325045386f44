"""Fixtures for every test: the sandbox, and a guard that keeps tests on this machine."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import pytest
from hypothesis import settings

from pitstop_sandbox import Sandbox, SandboxError, loopback
from pitstop_sandbox.cluster.binaries import find_binaries

ROOT = Path(__file__).parent.parent

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_itemcollected(item: pytest.Item) -> None:
    if "sandbox" in getattr(item, "fixturenames", ()):
        item.add_marker(pytest.mark.cluster)


@pytest.fixture(scope="session")
def sandbox(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Sandbox]:
    with Sandbox(tmp_path_factory.mktemp("sandbox"), rbac=ROOT / "include/rbac/operator.yaml") as running:
        yield running


@pytest.fixture
def box(sandbox: Sandbox) -> Iterator[Sandbox]:
    """The worker's one sandbox. Start by calling `box.load`."""
    sandbox.clear_intercepts()
    yield sandbox
    sandbox.clear_intercepts()


@pytest.fixture(scope="session", autouse=True)
def _loopback_only(request: pytest.FixtureRequest) -> Iterator[None]:
    if any(item.get_closest_marker("cluster") for item in request.session.items):
        with contextlib.suppress(SandboxError):  # Only the tests that need the binaries should fail.
            find_binaries()
    with pytest.MonkeyPatch.context() as patch:
        loopback.guard(patch.setattr)
        yield
