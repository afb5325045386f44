"""The question that is asked just before each write: may this task still act?"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_questions: ContextVar[tuple[Callable[[], object], ...]] = ContextVar("permit", default=())


@contextmanager
def required(question: Callable[[], object]) -> Iterator[None]:
    """Inside this, each try of each write first calls `question`, which raises to forbid it.

    Any question from further out is still asked, so that no step can lift the triggerer's ban on writes.
    """
    token = _questions.set((*_questions.get(), question))
    try:
        yield
    finally:
        _questions.reset(token)


def ask() -> None:
    for question in _questions.get():
        question()
