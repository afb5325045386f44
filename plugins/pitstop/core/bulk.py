"""For work that makes millions of small objects and no cycles."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def without_collections() -> Iterator[None]:
    """Each full garbage collection walks the whole fleet, and on a large one there would be dozens."""
    was_on = gc.isenabled()
    if was_on:  # otherwise another thread could turn it on just before this turns it off for good
        gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()
