"""A suite as it is stored: its params, and its items with their tokens."""

import hashlib
from itertools import groupby
from pathlib import Path

import numpy as np
from pydantic import BaseModel, TypeAdapter

from ..data.samples import Message
from ..runtime.files import write_text
from ..runtime.paths import BENCHMARK
from ..scoring.tokens import Encoded
from .params import METRICS, SuiteParams

ANSWERS = "Answers"  # to validation prompts, for the report. No suite of the user's has a capital.


class Item(BaseModel):
    text: str  # the input, the passage, or the part of a text that a window scores
    place: dict[str, str | int] = {}
    task: str = ""
    messages: list[Message] = []  # the prompt, for a model that writes
    references: list[str] = []
    tokens: list[int] = []
    context: int = 1  # tokens before the first target
    words: int = 0  # that start in a window's text

    def encoded(self) -> Encoded:
        return Encoded("", np.array(self.tokens, np.int32), np.arange(len(self.tokens)) >= self.context)


class Suite(BaseModel):
    name: str
    params: SuiteParams
    items: list[Item]  # those of a task are together
    classification: list[str] = []  # tasks
    lost_tasks: list[str] = []  # of which no item could be encoded
    stop_tokens: list[int] = []

    def capped(self, most: int | None) -> "Suite":
        """A random share of each task, by content. A lower cap keeps a part of what a higher one does."""
        kept: list[Item] = []
        for _, group in groupby(self.items, key=lambda item: item.task):
            items = list(group)
            order = sorted(range(len(items)), key=lambda i: hashlib.sha256(items[i].text.encode()).digest())
            kept += [items[i] for i in sorted(order[:most])]
        return self.model_copy(update={"items": kept})

    def for_training(self) -> "Suite":
        """Without what changes no metric, so that a moved row or a higher max_items trains nothing again."""
        items = [item.model_copy(update={"place": {}}) for item in self.capped(self.params.in_training).items]
        params = self.params.model_copy(update={"max_items": None})
        return self.model_copy(update={"items": items, "params": params})

    def tasks(self) -> list[str]:
        return list(dict.fromkeys(item.task for item in self.items if item.task))

    def metric_names(self) -> list[str]:
        """Without the suite's name."""
        absent = set() if set(self.classification) & set(self.tasks()) else {"macro_f1"}
        names = [name for name in METRICS[self.params.kind] if name not in absent]
        for task in self.tasks():
            names += [f"{task}.exact_match", f"{task}.rouge_l"] + [f"{task}.macro_f1"] * (task in self.classification)
        return names


SUITES = TypeAdapter(list[Suite])


def extremes(suites: list[Suite]) -> list[Encoded]:
    """The longest item, and the one with the highest token."""
    items = [item for suite in suites for item in suite.items]
    measures = (lambda item: len(item.tokens), lambda item: max(item.tokens))
    return [max(items, key=measure).encoded() for measure in measures if items]


def texts_file(name: str) -> Path:
    return BENCHMARK / ("answers.jsonl" if name == ANSWERS else f"texts/{name}.jsonl")


def write_suites(path: Path, suites: list[Suite]) -> None:
    write_text(path, SUITES.dump_json(suites, exclude_defaults=True).decode())


def read_suites(path: Path) -> list[Suite]:
    return SUITES.validate_json(path.read_bytes())
