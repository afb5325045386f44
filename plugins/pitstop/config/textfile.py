"""Reading a text file however it was saved."""

import codecs
import sys
from contextlib import nullcontext
from pathlib import Path

from pitstop.model.errors import InputError

_COMPRESSED = (b"\x1f\x8b", b"PK\x03\x04", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd", b"BZh9")


def read_text(path: Path, max_bytes: int, *, errors: str = "strict") -> str:
    """UTF-8 with or without a mark, or the UTF-16 that PowerShell's `>` writes. `-` is standard input."""
    try:
        piped = str(path) == "-"
        too_big = not piped and path.stat().st_size > max_bytes
        with nullcontext(sys.stdin.buffer) if piped else path.open("rb") as file:
            data = b"" if too_big else file.read(max_bytes + 1)  # a pipe has no size
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}") from None
    if too_big or len(data) > max_bytes:
        raise InputError(f"{path}: is larger than the limit of {max_bytes // 1024:,} KiB")
    if data.startswith(_COMPRESSED):
        raise InputError(f"{path}: is compressed; unpack it first")
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = data.decode("utf-16" if wide else "utf-8-sig", errors)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}:{line}: is not UTF-8 text; save the file as UTF-8") from None
    return text.replace("\N{NO-BREAK SPACE}", " ")  # as pasted from a web page
