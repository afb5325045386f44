"""Fixtures for every test: the sandbox, and a guard that keeps tests on this machine."""

import contextlib
import ipaddress
import socket
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import google.auth
import pytest
from hypothesis import settings

from pitstop_sandbox import Sandbox, SandboxError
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


def _require_loopback(host: str | bytes | None) -> None:
    name = host.decode() if isinstance(host, bytes) else host
    if name in (None, "localhost"):
        return
    with contextlib.suppress(ValueError):
        if ipaddress.ip_address(name).is_loopback:
            return
    # Not an OSError, which clients would retry or swallow.
    raise RuntimeError(f"Tests may reach only loopback, not {name}")


def _guard_lookup(real: Callable[..., Any]) -> Callable[..., Any]:
    def lookup(host: str | bytes | None, *args: Any, **kwargs: Any) -> Any:
        if host != socket.gethostname():  # Airflow looks up the name of the machine that it runs on.
            _require_loopback(host)
            return real(host, *args, **kwargs)
        return real("localhost", *args, **kwargs)

    return lookup


def _guard_connect(real: Callable[..., Any]) -> Callable[..., Any]:
    def connect(self: socket.socket, address: Any) -> Any:
        if self.family in (socket.AF_INET, socket.AF_INET6):
            _require_loopback(address[0])
        return real(self, address)

    return connect


def _no_default_credentials(*args: Any, **kwargs: Any) -> None:
    raise RuntimeError("Tests may not look for Google's default credentials")


@pytest.fixture(scope="session", autouse=True)
def _loopback_only(request: pytest.FixtureRequest) -> Iterator[None]:
    if any(item.get_closest_marker("cluster") for item in request.session.items):
        with contextlib.suppress(SandboxError):  # Only the tests that need the binaries should fail.
            find_binaries()
    with pytest.MonkeyPatch.context() as patch:
        for name in ("getaddrinfo", "gethostbyname", "gethostbyname_ex", "gethostbyaddr"):
            patch.setattr(socket, name, _guard_lookup(getattr(socket, name)))
        for name in ("connect", "connect_ex"):
            patch.setattr(socket.socket, name, _guard_connect(getattr(socket.socket, name)))
        patch.setattr(google.auth, "default", _no_default_credentials)
        yield
