"""The parts of a JSON document that is too large to hold, one at a time."""

from collections.abc import Iterable, Iterator
from typing import Any

import ijson

MAX_DEPTH = 1000  # ijson's memory grows with its square
_PIECE = 8192  # characters, within which the depth is not looked at
_NO_PUNCTUATION = bytes(set(range(256)).difference(b'"[]{}'))


class _Nesting:
    """The depth of a text that comes in pieces. ijson has no limit of its own."""

    def __init__(self) -> None:
        self._depth = 0
        self._in_string = False
        self._escape = b""  # the backslash that the last piece ended on

    def after(self, piece: bytes) -> int:
        piece = (self._escape + piece).replace(b"\\\\", b"").replace(b'\\"', b"")
        self._escape = b"\\" * piece.endswith(b"\\")
        parts = piece.translate(None, _NO_PUNCTUATION).replace(b'""', b"").split(b'"')
        brackets = b"".join(parts[self._in_string :: 2])
        self._in_string ^= len(parts) % 2 == 0
        self._depth += 2 * (brackets.count(b"[") + brackets.count(b"{")) - len(brackets)
        return self._depth


def values(chunks: Iterable[str], prefix: str, *, several: bool = False) -> Iterator[Any]:
    """Each value at ijson's `prefix`. With `several`, one document may follow another. Raises ValueError."""
    found, nesting, first, last = ijson.sendable_list(), _Nesting(), 1, 1
    parser = ijson.items_coro(found, prefix, use_float=True, multiple_values=several)
    try:
        for chunk in chunks:
            for piece in (chunk[at : at + _PIECE].encode() for at in range(0, len(chunk), _PIECE)):
                if nesting.after(piece) > MAX_DEPTH:
                    raise ValueError("it is nested too deeply")
                first, last = last, last + piece.count(b"\n")
                parser.send(piece)
                yield from found
                found.clear()
        parser.close()
    except ijson.JSONError as error:
        cause = error.args[0] if isinstance(error.args[0], str) else error.args[0].decode(errors="replace")
        where = f"line {last}" if first == last else f"lines {first} to {last}"
        raise ValueError(f"in {where}, {' '.join(cause.partition('(right here)')[0].split())}") from None
    yield from found
