"""Collect new samples from the history of Cortex's validators."""

import json
import os
import random
from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import count
from typing import Any

from filelock import FileLock

from ...runtime import paths
from ...runtime.errors import UserError
from ...runtime.files import read_json, write_text
from ...runtime.fingerprints import hash_of
from ..duplicates.fingerprints import exact_keys
from ..samples import Sample
from ..sources import CortexParams
from .history import history_place
from .intake import Intake
from .rows import Row, UnusableRow
from .wandb_client import Client

PAGE_STEPS = 25  # a step can hold 256 essays


class Journal:
    """The server's answers, kept under the label. An interrupted fetch replays them, and so goes on where it was."""

    def __init__(self, params: CortexParams) -> None:
        self.params = params
        view = [os.environ.get("WANDB_BASE_URL"), params.project, params.run_type, params.running_only, params.label]
        self.folder = paths.work_folder("cortex") / hash_of(view)[:20]
        self.folder.mkdir(exist_ok=True)

    @cached_property
    def client(self) -> Client:
        return Client(self.params)

    def runs(self) -> list[str]:
        return self._kept(["runs"], lambda: self.client.runs())

    def length(self, run: str) -> int:
        return self._kept([run], lambda: self.client.length(run))

    def page(self, run: str, steps: range) -> list[Row]:
        return self._kept([run, steps.start, steps.stop], lambda: self.client.rows(run, steps))

    def _kept(self, question: list[Any], ask: Callable[[], Any]) -> Any:
        file = self.folder / f"{hash_of(question)[:20]}.json"
        # Members of a sweep get the same answer, even from a run that is still logging.
        with FileLock(self.folder / "lock"):
            if not file.exists():
                write_text(file, json.dumps(ask()))
        return read_json(file)


def cortex_samples(params: CortexParams, intake: Intake, earlier: set[int]) -> Iterator[Sample]:
    """`earlier` has the exact keys of the samples in earlier snapshots."""
    journal, taken = Journal(params), set[int]()
    for run, row in _rows(journal, params):
        place = history_place(row) | {"run": run}
        try:
            samples = intake.history(row, place)
        except UnusableRow as problem:
            intake.dropped.add("unusable", str(problem), place)
            continue
        for sample, key in zip(samples, exact_keys(samples), strict=True):
            if key in earlier or key in taken:
                reason = "in an earlier snapshot" if key in earlier else "a repeat"
                intake.dropped.add("repeats", reason, place | {"uid": sample["uid"]})
            elif len(taken) == params.samples:
                intake.dropped.add("surplus", "over fetch.cortex.samples", place | {"uid": sample["uid"]})
            else:
                taken.add(key)
                yield sample
        if len(taken) == params.samples:
            return
    dry = f"{params.project} ran dry at {len(taken):,} new samples, of the {params.samples:,} asked for"
    if not taken:
        raise UserError(f"fetch.cortex: {dry}. To look again for newer steps, change fetch.cortex.label.")
    print(f"{dry}. Going on with those.")


def _rows(journal: Journal, params: CortexParams) -> Iterator[tuple[str, Row]]:
    """Each run's window, latest step first. Then each window again twice as wide, until nothing is left."""
    runs = journal.runs()
    if params.window == "random":
        random.Random(params.seed).shuffle(runs)
    for widening in count():
        width = params.steps * 2**widening
        read = width // 2 if widening else 0
        for run in runs:
            length = journal.length(run)
            end = length
            if params.window == "random":
                end = random.Random(f"{params.seed} {run}").randint(min(params.steps, length), length)
            for steps in pages(length, end, read, width):
                for row in reversed(journal.page(run, steps)):
                    yield run, row
        runs = [run for run in runs if journal.length(run) > width]
        if not runs:
            return


def pages(length: int, end: int, near: int, far: int) -> Iterator[range]:
    """The steps from `near` to `far` back from `end`. Past the first step of a run, it goes on from the last."""
    far = min(far, length)
    while near < far:
        stop = (end - near - 1) % length + 1
        size = min(PAGE_STEPS, far - near, stop)
        yield range(stop - size, stop)
        near += size
