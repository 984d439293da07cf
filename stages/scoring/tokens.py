"""Samples as tokens, and the table that holds them."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

SCHEMA = pa.schema([("id", pa.string()), ("tokens", pa.list_(pa.int32())), ("is_target", pa.list_(pa.bool_()))])


@dataclass(frozen=True, eq=False)
class Encoded:
    """One sample. It has at least one target, and its first token is never one."""

    id: str
    tokens: NDArray[np.int32]
    is_target: NDArray[np.bool_]

    def __len__(self) -> int:
        return len(self.tokens)

    def same_as(self, other: "Encoded | None") -> bool:
        return (
            other is not None
            and np.array_equal(self.tokens, other.tokens)
            and np.array_equal(self.is_target, other.is_target)
        )

    @property
    def targets(self) -> int:
        return int(self.is_target.sum())


def write_tokens(path: Path, samples: Sequence[Encoded]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    columns = {name: [getattr(sample, name) for sample in samples] for name in SCHEMA.names}
    pq.write_table(pa.table(columns, schema=SCHEMA), path)


def read_tokens(path: Path) -> list[Encoded]:
    table = pq.read_table(path)
    return list(map(Encoded, table["id"].to_pylist(), table["tokens"].to_numpy(), table["is_target"].to_numpy()))
