"""Reading a text file however it was saved."""

import codecs
import sys
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path

from pitstop.model.errors import InputError

CHUNK_BYTES = 65536
_COMPRESSED = (b"\x1f\x8b", b"PK\x03\x04", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd", b"BZh9")


def read_text(path: Path, max_bytes: int, *, errors: str = "strict") -> str:
    return "".join(stream_text(path, max_bytes, errors=errors))


def stream_text(path: Path, max_bytes: int, *, errors: str = "strict") -> Iterator[str]:
    """UTF-8 with or without a mark, or the UTF-16 that PowerShell's `>` writes. `-` is standard input."""
    chunks, line = _chunks(path, max_bytes), 1
    data = next(chunks, b"")
    if data.startswith(_COMPRESSED):
        raise InputError(f"{path}: is compressed; unpack it first")
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    decoder = codecs.getincrementaldecoder("utf-16" if wide else "utf-8-sig")(errors)
    while data:
        following = next(chunks, b"")
        try:
            text = decoder.decode(data, final=not following)
        except UnicodeDecodeError as error:
            line += error.object.count(b"\n", 0, error.start)
            raise InputError(f"{path}:{line}: is not UTF-8 text; save the file as UTF-8") from None
        yield text.replace("\N{NO-BREAK SPACE}", " ")  # as pasted from a web page
        data, line = following, line + text.count("\n")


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
