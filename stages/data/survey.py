"""One pass over tables of samples, on every core: fingerprint them, and shelve their text."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow.parquet as pq
from numpy.typing import NDArray

from ..runtime.progress import progress
from ..runtime.workers import in_processes
from .duplicates.fingerprints import Fingerprints, fingerprint
from .samples import read_batches
from .shelf import Places, shelve

GROUPS_IN_A_JOB = 8


class Survey(NamedTuple):
    ids: NDArray[np.bytes_]
    prints: Fingerprints
    places: Places
    uses_tools: NDArray[np.bool_]


def survey(tables: list[tuple[Path, str | None]], shelf: Path) -> Survey:
    """Each table comes with the name to record as its samples' file, or None if they have their own."""
    files = [(path, name, pq.read_metadata(path)) for path, name in tables]
    rows = sum(metadata.num_rows for *_, metadata in files)
    jobs = (
        (path, name, range(metadata.num_row_groups)[first : first + GROUPS_IN_A_JOB], shelf)
        for path, name, metadata in files
        for first in range(0, metadata.num_row_groups, GROUPS_IN_A_JOB)
    )
    parts = []
    with progress("fingerprinting", rows, " samples") as bar:
        for batches in in_processes(_survey_groups, jobs, rows):
            parts += batches
            bar.update(sum(len(batch.ids) for batch in batches))
    return Survey(*map(np.concatenate, zip(*parts, strict=True)))


def _survey_groups(path: Path, name: str | None, groups: range, shelf: Path) -> list[Survey]:
    parts = []
    for batch in read_batches(path, groups):
        samples = [sample | {"file": name} for sample in batch] if name else batch
        ids, tools = [sample["id"] for sample in samples], [bool(sample.get("tool_use")) for sample in samples]
        parts.append(Survey(np.array(ids, "S"), fingerprint(samples), shelve(shelf, samples), np.array(tools)))
    return parts
