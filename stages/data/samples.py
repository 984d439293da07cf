"""A sample, its id, and the tables that hold samples."""

import hashlib
import json
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import accumulate
from json.encoder import encode_basestring_ascii as quoted
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from ..runtime.progress import counted_batches

Message = dict[str, Any]
# A row of a table: `id` and `messages`, and where they apply `tool_use`, `category` and the fields of ORIGIN.
Sample = dict[str, Any]

MESSAGE = pa.struct([("role", pa.string()), ("content", pa.string())])
ID = pa.field("id", pa.string())
CONTENT = [ID, pa.field("messages", pa.list_(MESSAGE))]
# Apart from `messages`, whose type is fixed: JSON with `tools`, and with each message's other fields.
TOOL_USE = pa.field("tool_use", pa.string())
ORIGIN = list(pa.schema({"file": pa.string(), "line": pa.int64(), "run": pa.string(), "step": pa.int64()}))
CATEGORY = pa.field("category", pa.string())  # for the report alone
FETCHED_FIELDS = [*CONTENT, TOOL_USE, *ORIGIN, CATEGORY]

BATCH_ROWS = 2048
BATCH_CHARACTERS = 2**22


def make_sample(messages: list[Message], tool_use: str | None = None) -> Sample:
    """The id depends on the content alone, so it outlives any reordering of the data."""
    # What json.dumps gives for a list of [role, content], in half the time.
    content = ", ".join([f'["{message["role"]}", {quoted(message["content"])}]' for message in messages])
    digest = hashlib.sha256(f"[{content}]{tool_use or ''}".encode()).hexdigest()
    return {"id": digest[:32], "messages": messages, "tool_use": tool_use}


def conversation(sample: Sample) -> tuple[list[Message], list[Any] | None]:
    """The messages and the tools, as chat templates take them."""
    if not sample.get("tool_use"):
        return sample["messages"], None
    use = json.loads(sample["tool_use"])
    return [message | more for message, more in zip(sample["messages"], use["messages"], strict=True)], use["tools"]


def origin(sample: Sample) -> dict[str, Any]:
    return {field.name: sample[field.name] for field in ORIGIN if sample.get(field.name) is not None}


def batched(samples: Iterable[Sample]) -> Iterator[list[Sample]]:
    """Bounded in size as well as in number, so that long samples cost no more memory than short ones."""
    batch, size = [], 0
    for sample in samples:
        batch.append(sample)
        size += len(sample["tool_use"] or "")
        for message in sample["messages"]:
            size += len(message["content"])
        if len(batch) == BATCH_ROWS or size > BATCH_CHARACTERS:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def write_samples(path: Path, samples: Iterable[Sample], fields: list[pa.Field], total: int | None = None) -> int:
    path.parent.mkdir(parents=True, exist_ok=True)
    schema, count = pa.schema(fields), 0
    # Compressing needs no Python, so a second core does it while the next batch is made.
    with (
        pq.ParquetWriter(path, schema, use_dictionary=False, write_statistics=False) as writer,
        ThreadPoolExecutor(1) as pool,
    ):
        writing = pool.submit(int)
        for batch in counted_batches(f"writing {path.stem}", batched(samples), total):
            table = pa.table([_column(batch, field) for field in fields], schema=schema)
            writing.result()
            writing = pool.submit(writer.write_table, table)
            count += len(batch)
        writing.result()
    return count


def _column(batch: list[Sample], field: pa.Field) -> pa.Array:
    values: list[Any] = [sample.get(field.name) for sample in batch]
    if field.name != "messages":
        return pa.array(values, field.type)
    # From flat lists, which Arrow converts several times as fast as nested ones.
    flat = [pa.array([message[key] for each in values for message in each], pa.string()) for key in MESSAGE.names]
    return pa.ListArray.from_arrays([0, *accumulate(map(len, values))], pa.StructArray.from_arrays(flat, MESSAGE.names))


def read_batches(path: Path, groups: range | None = None) -> Iterator[list[Sample]]:
    """Group by group, because each was bounded in size when it was written. None: all of them."""
    with pq.ParquetFile(path) as file:
        for group in range(file.num_row_groups) if groups is None else groups:
            for batch in file.read_row_group(group, use_threads=False).to_batches(BATCH_ROWS):
                yield batch.to_pylist()


def read_samples(path: Path) -> Iterator[Sample]:
    for batch in read_batches(path):
        yield from batch


def count_samples(path: Path) -> int:
    return pq.read_metadata(path).num_rows
