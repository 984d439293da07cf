"""Run a model on a suite."""

import json
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from filelock import FileLock

from ..runtime.files import write_text
from ..runtime.fingerprints import hash_of
from ..runtime.paths import work_folder
from ..runtime.progress import progress
from ..scoring.engine.scorer import Scorer
from ..scoring.loss_cache import CachedScorer
from ..scoring.tokens import chunks
from .generation import generate
from .metrics import measure
from .suite import Suite

# Params that choose the items, and change nothing that a model does with one.
CHOOSING = {"path", "hub", "max_items", "in_training", "classification"}


class Outcomes(NamedTuple):
    items: list[Any]  # the texts written, or the summed loss and whether every target was the likeliest token
    seconds: float
    reused: bool = False

    def speed(self, prefix: str) -> dict[str, float]:
        return {f"{prefix}seconds": self.seconds, f"{prefix}samples_per_second": len(self.items) / self.seconds}


def run(suite: Suite, scorer: Scorer, tokenizer: Any, precision: str) -> Outcomes:
    started = time.perf_counter()
    if suite.params.writes:
        return Outcomes(generate(suite, scorer, tokenizer, precision), time.perf_counter() - started)
    found = []
    with progress(suite.name, sum(len(item.tokens) for item in suite.items), "tok") as bar:
        for chunk in chunks(item.encoded() for item in suite.items):
            for losses, hits in zip(*scorer.predict(chunk, precision, bar.update), strict=True):
                found.append([float(losses.sum(dtype=np.float64)), bool(hits.all())])
    return Outcomes(found, time.perf_counter() - started)


def run_once(suite: Suite, model: CachedScorer, tokenizer: Any) -> Outcomes:
    """Kept by the model and the items' tokens, so that a sweep runs its base once."""
    code = [Path(__file__).with_name(name).read_text("utf-8") for name in ("running.py", "generation.py", "choices.py")]
    items = [(item.tokens, item.context) for item in suite.items]
    key = hash_of([model.identity, code, suite.params.model_dump(exclude=CHOOSING), suite.stop_tokens, items])
    path = work_folder("benchmarks") / f"{key[:32]}.json"
    with FileLock(path.with_suffix(".lock")):
        if path.exists():
            return Outcomes(*json.loads(path.read_bytes()))._replace(reused=True)
        found = run(suite, model.scorer, tokenizer, model.precision)
        write_text(path, json.dumps(found))
    return found


def validation_metrics(suites: list[Suite], scorer: Scorer, tokenizer: Any, precision: str) -> dict[str, float]:
    return {
        f"{suite.name}.{name}": value
        for suite in suites
        for name, value in measure(suite, run(suite, scorer, tokenizer, precision).items)(None).items()
    }
