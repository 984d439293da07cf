"""Losses kept by model and tokens, so that no model scores the same tokens twice."""

import gc
import hashlib
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import cached_property
from importlib.metadata import version
from pathlib import Path

import numpy as np
import torch
from filelock import FileLock
from numpy.typing import NDArray

from ..runtime import team
from ..runtime.fingerprints import hash_of
from ..runtime.paths import work_folder
from ..runtime.progress import progress
from .engine.models import load_model
from .engine.routes import Losses, TargetLosses, means
from .engine.scorer import Scorer
from .engine.shares import pooled
from .pins import Pin
from .tokens import Encoded, TokenFile, chunks


class CachedScorer:
    """The model is loaded only if something is new to it."""

    def __init__(
        self, model: Pin, device: torch.device, precision: str, extremes: Sequence[Encoded], sharded: bool = False
    ) -> None:
        self.model, self.device, self.precision, self.extremes = model, device, precision, extremes
        self.sharded = sharded
        # Whatever else could change a loss by more than rounding is part of the name.
        code = [file.read_text("utf-8") for file in sorted(Path(__file__).with_name("engine").glob("*.py"))]
        scorer = [model.content, precision, device.type, version("transformers"), code]
        self.identity = hash_of(scorer)[:32]
        self.path = work_folder("losses") / f"{self.identity}.sqlite"
        self.scored = self.reused = 0

    @cached_property
    def scorer(self) -> Scorer:
        gc.collect()  # the model before this one, whose parts may refer to each other
        name, folder = self.model.name, self.model.folder(weights=True)
        return Scorer(name, load_model(name, folder, self.device, self.sharded), self.extremes)

    def losses(self, samples: TokenFile, label: str) -> Losses:
        with progress(label, int(samples.lengths.sum()), "tok") as bar:
            return means(self.target_losses(samples, bar.update))

    def target_losses(
        self, samples: Iterable[Encoded], advance: Callable[[int], object] = int
    ) -> Iterator[NDArray[np.float32]]:
        for chunk in chunks(samples):  # one at a time, so that an interrupted run keeps its work
            with team.if_leading(self._store()) as store:
                found = self._look_up_or_score(store, chunk, advance)
            yield from found

    @contextmanager
    def _store(self) -> Iterator[sqlite3.Connection]:
        # Two members of a sweep would both score what is new. One waits, and finds it done.
        with FileLock(f"{self.path}.lock"), closing(sqlite3.connect(self.path)) as store, store:
            store.execute("CREATE TABLE IF NOT EXISTS losses (key BLOB PRIMARY KEY, targets BLOB)")
            yield store

    def _look_up_or_score(
        self, store: sqlite3.Connection | None, chunk: list[Encoded], advance: Callable[[int], object]
    ) -> TargetLosses:
        keys = list(map(_key, chunk))
        query = f"SELECT key, targets FROM losses WHERE key IN ({','.join('?' * len(keys))})"
        known = {key: np.frombuffer(blob, np.float32) for key, blob in (store.execute(query, keys) if store else ())}
        new = {keys[i]: chunk[i] for i in team.agree([i for i, key in enumerate(keys) if key not in known])}
        self.scored, self.reused = self.scored + len(new), self.reused + len(chunk) - len(new)
        advance(sum(map(len, chunk)) - sum(map(len, new.values())))
        if new:
            known |= zip(new, self.scorer.score(list(new.values()), self.precision, advance), strict=True)
        if store:
            finite = [(key, known[key].tobytes()) for key in new if np.isfinite(known[key]).all()]
            store.executemany("INSERT INTO losses VALUES (?, ?)", finite)
        return pooled(chunk, {i: known[key] for i, key in enumerate(keys)} if store else {})


def _key(sample: Encoded) -> bytes:
    return hashlib.sha256(sample.tokens.tobytes() + sample.is_target.tobytes()).digest()[:16]
