"""Just enough HTTP/1.1 for the API server. urllib3 takes as long over a small call as the server does."""

import select
import socket
import ssl
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from io import BufferedReader
from pathlib import Path
from urllib.parse import urlsplit

_TIMEOUT = 60


@dataclass(frozen=True)
class Response:
    status: int
    headers: dict[str, str]  # by their names in lower case
    data: bytes


class _Connection:
    def __init__(self, host: str, port: int, tls: ssl.SSLContext) -> None:
        plain = socket.create_connection((host, port), _TIMEOUT)
        plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.socket = tls.wrap_socket(plain, server_hostname=host)
        self._reader: BufferedReader = self.socket.makefile("rb")

    def close(self) -> None:
        self._reader.close()
        self.socket.close()

    def was_dropped(self) -> bool:
        """An idle connection has something to read only if the server has closed it."""
        poll = select.poll()
        poll.register(self.socket, select.POLLIN)
        return bool(poll.poll(0))

    def ask(self, request: bytes) -> tuple[int, dict[str, str]]:
        self.socket.sendall(request)
        status, headers = int(self._line().split()[1]), {}
        while line := self._line():
            name, _, value = line.partition(":")
            headers[name.lower()] = value.strip()
        return status, headers

    def body(self, headers: Mapping[str, str]) -> Iterator[bytes]:
        if headers.get("transfer-encoding") != "chunked":
            yield self._exactly(int(headers.get("content-length", 0)))
            return
        while size := int(self._line(), 16):
            yield self._exactly(size)
            self._line()
        self._line()

    def _line(self) -> str:
        if not (line := self._reader.readline()).endswith(b"\r\n"):
            raise ConnectionError("The API server hung up")
        return line[:-2].decode("latin-1")

    def _exactly(self, size: int) -> bytes:
        if len(data := self._reader.read(size)) < size:
            raise ConnectionError("The API server hung up")
        return data


class Pool:
    """Connections to one server, for any number of threads. A call that gets no reply raises OSError."""

    def __init__(self, url: str, ca: Path) -> None:
        address = urlsplit(url)
        self._host, self._port = str(address.hostname), address.port or 443
        self._tls = ssl.create_default_context(cafile=ca)
        self._idle: list[_Connection] = []

    def send(self, method: str, path: str, body: bytes, headers: Mapping[str, str]) -> Response:
        connection = self._take()
        try:
            status, found = connection.ask(self._request(method, path, body, headers))
            data = b"".join(connection.body(found))
        except BaseException:
            connection.close()
            raise
        if found.get("connection") == "close":
            connection.close()
        else:
            self._idle.append(connection)
        return Response(status, found, data)

    def stream(self, path: str, headers: Mapping[str, str]) -> Iterator[bytes]:
        """The body as it arrives, however long that takes."""
        connection = self._take()
        try:
            connection.socket.settimeout(None)
            yield from connection.body(connection.ask(self._request("GET", path, b"", headers))[1])
        finally:
            connection.close()

    def close(self) -> None:
        with suppress(IndexError):
            while True:
                self._idle.pop().close()

    def _take(self) -> _Connection:
        with suppress(IndexError):
            while (connection := self._idle.pop()).was_dropped():
                connection.close()
            return connection
        return _Connection(self._host, self._port, self._tls)

    def _request(self, method: str, path: str, body: bytes, headers: Mapping[str, str]) -> bytes:
        fields = {"Host": f"{self._host}:{self._port}", "Content-Length": len(body), **headers}
        lines = [f"{method} {path} HTTP/1.1", *(f"{name}: {value}" for name, value in fields.items()), "", ""]
        return "\r\n".join(lines).encode("latin-1") + body
