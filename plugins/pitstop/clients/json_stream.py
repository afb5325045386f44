"""The parts of a JSON document that is too large to hold, one at a time."""

from collections.abc import Iterable, Iterator
from typing import Any

import ijson

MAX_DEPTH = 1000  # ijson's memory grows with its square
_PIECE = 8192  # characters, within which the depth is not looked at


def values(chunks: Iterable[str], prefix: str, *, several: bool = False) -> Iterator[Any]:
    """Each value at ijson's `prefix`. With `several`, one document may follow another. Raises ValueError."""
    found, depth, first, last = ijson.sendable_list(), 0, 1, 1
    parser = ijson.items_coro(found, prefix, use_float=True, multiple_values=several)
    try:
        for chunk in chunks:
            for piece in (chunk[at : at + _PIECE].encode() for at in range(0, len(chunk), _PIECE)):
                depth += piece.count(b"[") + piece.count(b"{") - piece.count(b"]") - piece.count(b"}")
                if depth > MAX_DEPTH:
                    raise ValueError("it is nested too deeply")
                first, last = last, last + piece.count(b"\n")
                parser.send(piece)
                depth *= not found  # or brackets in strings would add up
                yield from found
                found.clear()
        parser.close()
    except ijson.JSONError as error:
        cause = error.args[0] if isinstance(error.args[0], str) else error.args[0].decode(errors="replace")
        where = f"line {last}" if first == last else f"lines {first} to {last}"
        raise ValueError(f"in {where}, {' '.join(cause.partition('(right here)')[0].split())}") from None
    yield from found
