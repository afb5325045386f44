"""Reading a file of text, up to a limit. `-` is standard input."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from itertools import chain, islice
from pathlib import Path
from typing import Any

import ijson
import webencodings

from pitstop.model.errors import InputError

CHUNK_BYTES = 65536
_PASTED_SPACE = "\N{NO-BREAK SPACE}"  # as copied from a web page

# ijson keeps the path to each level, such as `items.item.spec`, so its memory grows with the square of the
# depth. It is given a small piece at a time, and stopped at a path that no real document has.
_JSON_PIECE = 4096
_MAX_JSON_PATH = 5000


def read_text(path: Path, max_bytes: int, *, errors: str = "strict") -> str:
    try:
        text: str = webencodings.decode(b"".join(_chunks(path, max_bytes)), "utf-8", errors)[0]
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}:{line}: is not UTF-8 text; save the file as UTF-8") from None
    return text.replace(_PASTED_SPACE, " ")


def stream_text(path: Path, max_bytes: int) -> Iterator[str]:
    """For what a program has printed, in which a stray byte is no reason to refuse the rest."""
    chunks, _ = webencodings.iter_decode(_chunks(path, max_bytes), "utf-8", "replace")
    return (chunk.replace(_PASTED_SPACE, " ") for chunk in chunks)


def json_values(chunks: Iterable[str], prefix: str, *, several: bool = False) -> Iterator[Any]:
    """Each value at ijson's `prefix`. With `several`, one document may follow another. Raises ValueError."""
    pieces = (
        chunk[at : at + _JSON_PIECE].encode() for chunk in chunks for at in range(0, len(chunk), _JSON_PIECE)
    )
    events = ijson.parse(ijson.from_iter(pieces), use_float=True, multiple_values=several)
    try:
        yield from ijson.items(chain.from_iterable(_shallow(events)), prefix)
    except ijson.JSONError as error:
        raise ValueError(" ".join(str(error).partition("(right here)")[0].split())) from None


def _shallow(events: Iterator[tuple[str, str, Any]]) -> Iterator[list[tuple[str, str, Any]]]:
    """In batches, as a look at every event would double the time that a large file takes."""
    while batch := list(islice(events, 100)):
        path, _, _ = batch[-1]
        if len(path) > _MAX_JSON_PATH:
            raise ValueError("it is nested too deeply")
        yield batch


def _chunks(path: Path, max_bytes: int) -> Iterator[bytes]:
    piped, read = str(path) == "-", 0
    try:
        size = 0 if piped else path.stat().st_size  # a pipe has none
        with nullcontext(sys.stdin.buffer) if piped else path.open("rb") as file:
            while data := file.read(CHUNK_BYTES):
                if max(size, read := read + len(data)) > max_bytes:
                    raise InputError(f"{path}: is larger than the limit of {max_bytes // 1024:,} KiB")
                yield data
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}") from None
