"""A guard that keeps a Python process on this machine."""

import contextlib
import ipaddress
import os
import socket
from collections.abc import Callable
from typing import Any

import google.auth
from google.oauth2.credentials import Credentials

LOGIN_VARIABLE = "SANDBOX_LOGIN"  # names the file that stands in for application default credentials


def guard(replace: Callable[[Any, str, Any], None] = setattr) -> None:
    """Refuse connections and look-ups beyond loopback, and searches for Google's default credentials."""
    for name in ("getaddrinfo", "gethostbyname", "gethostbyname_ex", "gethostbyaddr"):
        replace(socket, name, _guard_lookup(getattr(socket, name)))
    for name in ("connect", "connect_ex"):
        replace(socket.socket, name, _guard_connect(getattr(socket.socket, name)))
    replace(google.auth, "default", _sandbox_login_only)


def _require_loopback(host: str | bytes | None) -> None:
    name = host.decode() if isinstance(host, bytes) else host
    if name in (None, "localhost"):
        return
    with contextlib.suppress(ValueError):
        if ipaddress.ip_address(name).is_loopback:
            return
    # Not an OSError, which clients would retry or swallow.
    raise RuntimeError(f"The sandbox may reach only loopback, not {name}")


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


def _sandbox_login_only(scopes: Any = None, *args: Any, **kwargs: Any) -> Any:
    if path := os.environ.get(LOGIN_VARIABLE):
        return Credentials.from_authorized_user_file(path, scopes), None
    raise RuntimeError("The sandbox may not look for Google's default credentials")
