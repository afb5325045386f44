"""As much of HTTP/1.1 as the sandbox speaks. The standard library reads headers with its parser of e-mail,
which takes longer than the rest of a request."""

from collections.abc import Iterator, Mapping
from io import BufferedIOBase


def head(first_line: str, headers: Mapping[str, object]) -> bytes:
    lines = [first_line, *(f"{name}: {value}" for name, value in headers.items()), "", ""]
    return "\r\n".join(lines).encode("latin-1")


def read_message(stream: BufferedIOBase) -> tuple[list[str], dict[str, str], bytes]:
    """The words of the first line, the headers by their names in lower case, and the body."""
    words = _line(stream).split(" ", 2)
    headers = {}
    while line := _line(stream):
        name, _, value = line.partition(":")
        headers[name.lower()] = value.strip()
    if headers.get("transfer-encoding") == "chunked":
        return words, headers, b"".join(_chunks(stream))
    return words, headers, _exactly(stream, int(headers.get("content-length", 0)))


def _chunks(stream: BufferedIOBase) -> Iterator[bytes]:
    while size := int(_line(stream), 16):
        yield _exactly(stream, size)
        _line(stream)
    _line(stream)


def _line(stream: BufferedIOBase) -> str:
    line = stream.readline()
    if not line.endswith(b"\n"):
        raise ConnectionResetError("The other end has hung up")
    return line.decode("latin-1").rstrip("\r\n")


def _exactly(stream: BufferedIOBase, size: int) -> bytes:
    data = stream.read(size)
    if len(data) < size:
        raise ConnectionResetError("The other end has hung up in mid-message")
    return data
