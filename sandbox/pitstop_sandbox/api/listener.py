"""A loopback HTTP server, with keep-alive and optional TLS."""

import contextlib
import json
import socket
import ssl
import struct
import threading
from collections.abc import Callable, Iterable
from http.server import BaseHTTPRequestHandler
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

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

    def _serve(self, connection: socket.socket, address: tuple[str, int]) -> None:
        server: Any = self
        # A client that hangs up, or distrusts the certificate, is no failure of the sandbox.
        with contextlib.suppress(OSError):
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if self._tls:
                connection = self._tls.wrap_socket(connection, server_side=True)
            self._connections.add(connection)
            _Handler(connection, address, server)
        self._connections.discard(connection)
        connection.close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    wbufsize = -1  # Headers and body leave in one packet.
    server: Any

    def _respond(self) -> None:
        length = int(self.headers.get("Content-Length", 0))
        data = self.rfile.read(length)
        if len(data) < length:  # The client was killed in mid-request.
            self.close_connection = True
            return
        try:
            body = json.loads(data)
        except ValueError:
            body = None
        url = urlsplit(self.path)
        request = Request(
            api=self.server.api,
            door=self.server.door,
            method=self.command,
            path=unquote(url.path),
            query=dict(parse_qsl(url.query)),
            body=body,
            target=self.path,
            headers={name.lower(): value for name, value in self.headers.items()},
            data=data,
        )
        reply = self.server.handle(request)
        if reply.status == RESET:
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.close_connection = True
            return
        self.send_response(reply.status)
        self.send_header("Content-Type", reply.content_type)
        if reply.chunks is not None:
            self._stream(reply.chunks)
            return
        self.send_header("Content-Length", str(len(reply.data)))
        self.end_headers()
        self.wfile.write(reply.data)

    def _stream(self, chunks: Iterable[bytes]) -> None:
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        self.wfile.flush()
        for chunk in filter(None, chunks):
            self.wfile.write(b"%x\r\n%b\r\n" % (len(chunk), chunk))
            self.wfile.flush()
        self.wfile.write(b"0\r\n\r\n")

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = _respond

    def log_message(self, format: str, *args: object) -> None:
        """Stay quiet: requests are logged in `Sandbox.requests`."""
