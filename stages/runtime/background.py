"""Ask something that may never answer."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

T = TypeVar("T")


def in_background(question: Callable[[], T]) -> Future[T]:
    """Unlike a pool's thread, this one does not hold up the exit."""
    answer: Future[T] = Future()

    def ask() -> None:
        try:
            answer.set_result(question())
        except Exception as error:  # for whoever reads the answer
            answer.set_exception(error)

    threading.Thread(target=ask, daemon=True).start()
    return answer
