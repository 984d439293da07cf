"""A sample, its id, and the table that holds samples."""

import hashlib
import json
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import TypedDict

import pyarrow as pa
import pyarrow.parquet as pq

MESSAGE = pa.struct([("role", pa.string()), ("content", pa.string())])
SCHEMA = pa.schema([("id", pa.string()), ("messages", pa.list_(MESSAGE))])
BATCH_ROWS = 2048


class Sample(TypedDict):
    id: str
    messages: list[dict[str, str]]


def make_sample(prompt: str, response: str) -> Sample:
    """The id depends on the content alone, so it outlives any reordering of the data."""
    messages = [{"role": "user", "content": prompt}, {"role": "assistant", "content": response}]
    content = json.dumps([[message["role"], message["content"]] for message in messages])
    return {"id": hashlib.sha256(content.encode()).hexdigest()[:32], "messages": messages}


def write_samples(path: Path, samples: Iterable[Sample]) -> int:
    path.parent.mkdir(parents=True, exist_ok=True)
    remaining, count = iter(samples), 0
    with pq.ParquetWriter(path, SCHEMA) as writer:
        while batch := list(islice(remaining, BATCH_ROWS)):
            writer.write_table(pa.Table.from_pylist(batch, SCHEMA))
            count += len(batch)
    return count


def read_samples(path: Path) -> Iterator[Sample]:
    for batch in pq.ParquetFile(path).iter_batches(BATCH_ROWS):
        yield from batch.to_pylist()


def count_samples(path: Path) -> int:
    return pq.read_metadata(path).num_rows
