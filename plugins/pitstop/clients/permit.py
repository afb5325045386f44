"""The question that is asked just before each write: may this task still act?"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_question: ContextVar[Callable[[], object] | None] = ContextVar("permit", default=None)


@contextmanager
def required(question: Callable[[], object]) -> Iterator[None]:
    """Inside this, each try of each write first calls `question`, which raises to forbid it."""
    token = _question.set(question)
    try:
        yield
    finally:
        _question.reset(token)


def ask() -> None:
    if question := _question.get():
        question()
