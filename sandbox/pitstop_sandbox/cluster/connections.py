"""Keep-alive connections to the API server."""

import contextlib
import select
import socket
import ssl
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, urlsplit

from urllib3.exceptions import ProtocolError

from pitstop_sandbox import wire


class Response(NamedTuple):
    status: int
    data: bytes
    content_type: str


class Connections:
    def __init__(self, url: str, ca: Path) -> None:
        self._server = urlsplit(url)
        self._tls = ssl.create_default_context(cafile=ca)
        self._idle: list[ssl.SSLSocket] = []

    def send(self, method: str, path: str, body: bytes, headers: Mapping[str, str]) -> Response:
        target = quote(path, safe="%/?&=:,+!$'()*;@")
        sent = {"Host": self._server.netloc, "Content-Length": len(body), **headers}
        with contextlib.ExitStack() as unless_reusable:
            try:
                connection = unless_reusable.enter_context(self._take())
                connection.sendall(wire.head(f"{method} {target} HTTP/1.1", sent) + body)
                with connection.makefile("rb") as stream:
                    words, received, data = wire.read_message(stream)
            except OSError as error:
                raise ProtocolError(f"{method} {path}: {error}") from error
            if received.get("connection") != "close":
                unless_reusable.pop_all()
                self._idle.append(connection)
        return Response(int(words[1]), data, received.get("content-type", "application/json"))

    def close(self) -> None:
        idle, self._idle = self._idle, []
        for connection in idle:
            connection.close()

    def _take(self) -> ssl.SSLSocket:
        with contextlib.suppress(IndexError):
            while _has_hung_up(connection := self._idle.pop()):
                connection.close()
            return connection
        plain = socket.create_connection((self._server.hostname, self._server.port or 443), timeout=60)
        plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return self._tls.wrap_socket(plain, server_hostname=self._server.hostname)


def _has_hung_up(idle: socket.socket) -> bool:
    poll = select.poll()
    poll.register(idle, select.POLLIN)
    return bool(poll.poll(0))
