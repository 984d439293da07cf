"""Progress bars."""

import sys
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

from tqdm import tqdm

T = TypeVar("T")


def progress(label: str, total: int | None, unit: str) -> "tqdm[Any]":
    """A bar with speed and time left. Quick work shows none, and a log file gets few updates."""
    interval = 0.5 if sys.stderr.isatty() else 10
    return tqdm(desc=label, total=total, unit=unit, delay=1, mininterval=interval, leave=False, dynamic_ncols=True)


def counted(label: str, samples: Iterable[T], total: int | None = None) -> Iterator[T]:
    with progress(label, total, " samples") as bar:
        for sample in samples:
            yield sample
            bar.update()
