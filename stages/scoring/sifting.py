"""Encode a table of samples for a duel, leaving out what the models cannot read or have seen."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow.parquet as pq

from ..data.duplicates.fingerprints import fingerprint
from ..data.lineage import is_remembered, read_lineage
from ..data.samples import conversation, read_batches
from ..runtime.progress import progress
from ..runtime.workers import in_processes
from .chat import Unreadable
from .matching import DuelEncoder
from .pins import Pin
from .tokens import Encoded

LeftOut = dict[str, tuple[str, str]]  # the kind and the reason, by id

GROUPS_IN_A_JOB = 4  # each job is sent the tokenizers


class Row(NamedTuple):
    id: str
    outcome: Encoded | tuple[str, str]  # or why it is left out
    lists_tools: bool


class Sifter:
    def __init__(self, models: Iterable[Pin], max_length: int) -> None:
        """The base comes first."""
        folders = {model.name: model.folder(weights=False) for model in dict.fromkeys(models)}
        self.encoder = DuelEncoder(folders, max_length)
        self.lineage = np.concatenate([read_lineage(*model) for model in folders.items()])
        self.totals = Counter(tokens=0)

    def sift(
        self, source: Path, must_be_new: bool, left_out: LeftOut, echoes: Collection[str] = (), lazily: bool = False
    ) -> Iterator[Encoded]:
        """`echoes` are the ids of samples whose reply is in the training split. `lazily` is for who may stop early."""
        encoder, table, seen = self.encoder, pq.read_metadata(source), None
        if must_be_new and len(self.lineage):
            seen = iter(is_remembered(np.concatenate(list(map(fingerprint, read_batches(source)))), self.lineage))
        groups = range(table.num_row_groups)
        jobs = ((encoder, source.resolve(), groups[at : at + GROUPS_IN_A_JOB]) for at in groups[::GROUPS_IN_A_JOB])
        parts = [_rows(encoder, source, groups)] if lazily else in_processes(_all_rows, jobs, table.num_rows)
        with progress(f"encoding {source.stem}", table.num_rows, " samples") as bar:
            for key, outcome, lists_tools in chain.from_iterable(parts):
                bar.update()
                if seen and next(seen):
                    left_out[key] = "trained_on", "one of the models was trained on it"
                elif key in echoes:
                    left_out[key] = "trained_on", "its reply is also in the training split"
                elif not isinstance(outcome, Encoded):
                    left_out[key] = outcome
                else:
                    self.totals.update(tokens=len(outcome), targets=outcome.targets)
                    self.totals["at_max_length"] += len(outcome) == encoder.max_length
                    self.totals["tools_not_shown"] += lists_tools and not encoder.base.shows("tools")
                    yield outcome


def _all_rows(encoder: DuelEncoder, source: Path, groups: range) -> list[Row]:
    return list(_rows(encoder, source, groups))


def _rows(encoder: DuelEncoder, source: Path, groups: range) -> Iterator[Row]:
    no_target = "no_target", f"no target within the first {encoder.max_length:,} tokens"
    for batch in read_batches(source, groups):
        for row, mark in zip(batch, fingerprint(batch), strict=True):
            messages, tools = conversation(row)
            try:
                sample = encoder.encode(row["id"], messages, tools)
                outcome = replace(sample, fingerprint=mark.tobytes()) if sample else no_target
            except Unreadable as error:
                outcome = "unreadable", error.cause
            yield Row(row["id"], outcome, bool(tools))
