"""The question that is asked just before each write: may this task still act?"""

import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

FEW = 8  # calls that are made one after another. More are made this many at a time.
_ANSWER_LASTS = 1  # second, from when it was asked for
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


def in_parallel(work: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """For calls that do not depend on each other. None begins once one has failed.

    The writes of one moment share their answer, since asking takes a read of the ledger.
    """
    if len(items := list(items)) <= FEW:
        return list(map(work, items))
    questions = _questions.get()
    lock = threading.Lock()
    failed = threading.Event()
    lapses = 0.0

    def ask_for_all() -> None:
        nonlocal lapses
        with lock:
            if (now := time.monotonic()) >= lapses:
                for question in questions:
                    question()
                lapses = now + _ANSWER_LASTS

    def run(item: T) -> list[R]:
        try:
            with required(ask_for_all):
                return [] if failed.is_set() else [work(item)]
        except BaseException:
            failed.set()
            raise

    with ThreadPoolExecutor(FEW, "pitstop-call") as pool:
        return [result for done in pool.map(run, items) for result in done]
