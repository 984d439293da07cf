"""The base's losses, stored by sample id."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from ..runtime.errors import UserError
from .tokens import Encoded


class BaseLosses(NamedTuple):
    values: NDArray[np.float64]
    # A challenger is scored at this precision too, whatever machine it is on, or rounding would decide close duels.
    precision: str


def write_base_losses(path: Path, samples: Sequence[Encoded], losses: BaseLosses) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    columns = {"id": [sample.id for sample in samples], "base_loss": losses.values}
    pq.write_table(pa.table(columns, metadata={"precision": losses.precision}), path)


def read_base_losses(path: Path, samples: Sequence[Encoded]) -> BaseLosses:
    """In the order of `samples`."""
    table = pq.read_table(path)
    by_id = dict(zip(table["id"].to_pylist(), table["base_loss"].to_pylist(), strict=True))
    try:
        values = np.array([by_id[sample.id] for sample in samples])
    except KeyError as error:
        raise UserError(f"{path} has no loss for sample {error}. Run dvc repro to bring it up to date.") from None
    return BaseLosses(values, table.schema.metadata[b"precision"].decode())
