"""The guards are tried around mocks, so that a broken one still reaches nothing."""

import socket
from unittest.mock import Mock

import google.auth
import pytest

from pitstop_sandbox.loopback import _guard_connect, _guard_lookup


def test_the_guards_are_on():
    assert socket.getaddrinfo.__qualname__.startswith("_guard_lookup")
    assert socket.socket.connect.__qualname__.startswith("_guard_connect")
    assert google.auth.default.__name__ == "_sandbox_login_only"
    with pytest.raises(RuntimeError, match="default credentials"):
        google.auth.default()


@pytest.mark.parametrize("host", ["elsewhere.invalid", "192.0.2.1"])
def test_other_hosts_are_refused(host):
    real = Mock()
    with pytest.raises(RuntimeError, match="only loopback"):
        _guard_lookup(real)(host, 443)
    with pytest.raises(RuntimeError, match="only loopback"):
        _guard_connect(real)(Mock(family=socket.AF_INET), (host, 443))
    real.assert_not_called()


@pytest.mark.parametrize("host", ["localhost", "127.0.0.1", "::1"])
def test_loopback_is_let_through(host):
    real = Mock()
    assert _guard_lookup(real)(host, 443) is real.return_value
    assert _guard_connect(real)(Mock(family=socket.AF_INET), (host, 443)) is real.return_value
