"""A loopback HTTP server, with keep-alive and optional TLS."""

import contextlib
import json
import socket
import ssl
import struct
import threading
from collections.abc import Callable
from http.client import responses
from io import BufferedIOBase
from urllib.parse import parse_qsl, unquote, urlsplit

from pitstop_sandbox import wire
from pitstop_sandbox.api.traffic import RESET, Api, Reply, Request
from pitstop_sandbox.processes import LOOPBACK


class Listener:
    def __init__(
        self, api: Api, door: str, handle: Callable[[Request], Reply], tls: ssl.SSLContext | None = None
    ) -> None:
        self.api = api
        self.door = door
        self.handle = handle
        self._tls = tls
        self._socket = socket.create_server((LOOPBACK, 0), backlog=128)
        self._connections: set[socket.socket] = set()
        self.port: int = self._socket.getsockname()[1]
        threading.Thread(target=self._accept, name=f"{door} door", daemon=True).start()

    def close(self) -> None:
        for each in (self._socket, *self._connections.copy()):
            with contextlib.suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
        self._socket.close()

    def _accept(self) -> None:
        while self._socket.fileno() != -1:
            with contextlib.suppress(OSError):
                threading.Thread(target=self._serve, args=self._socket.accept(), daemon=True).start()

    def _serve(self, connection: socket.socket, _: object) -> None:
        # A client that hangs up, is killed or distrusts the certificate is no failure of the sandbox.
        with contextlib.suppress(OSError):
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if self._tls:
                connection = self._tls.wrap_socket(connection, server_side=True)
            self._connections.add(connection)
            with connection.makefile("rb") as stream:
                self._converse(connection, stream)
        self._connections.discard(connection)
        connection.close()

    def _converse(self, connection: socket.socket, stream: BufferedIOBase) -> None:
        while request := self._read(stream):
            reply = self.handle(request)
            if reply.status == RESET:
                connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                return
            _send(connection, reply)
            if request.headers.get("connection", "").lower() == "close":
                return

    def _read(self, stream: BufferedIOBase) -> Request | None:
        """None if it is not HTTP."""
        try:
            (method, target, _), headers, data = wire.read_message(stream)
        except ValueError:
            return None
        url = urlsplit(target)
        return Request(
            api=self.api,
            door=self.door,
            method=method,
            path=unquote(url.path),
            query=dict(parse_qsl(url.query)),
            body=_json_or_none(data),
            target=target,
            headers=headers,
            data=data,
        )


def _json_or_none(data: bytes) -> object:
    try:
        return json.loads(data) if data else None
    except ValueError:
        return None


def _send(connection: socket.socket, reply: Reply) -> None:
    status = f"HTTP/1.1 {reply.status} {responses.get(reply.status, '')}"
    kind = {"Content-Type": reply.content_type}
    if reply.chunks is None:
        connection.sendall(wire.head(status, {**kind, "Content-Length": len(reply.data)}) + reply.data)
        return
    connection.sendall(wire.head(status, {**kind, "Transfer-Encoding": "chunked"}))
    for chunk in filter(None, reply.chunks):
        connection.sendall(b"%x\r\n%b\r\n" % (len(chunk), chunk))
    connection.sendall(b"0\r\n\r\n")
