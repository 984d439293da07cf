"""The base's losses, stored by sample id."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import ArrayLike, NDArray

from ..runtime.errors import UserError
from .tokens import TokenFile


class BaseLosses(NamedTuple):
    values: NDArray[np.float64]
    # A challenger is scored at this precision too, whatever machine it is on, or rounding would decide close duels.
    precision: str
    model: str = ""  # the base's commit or fingerprint


def write_base_losses(path: Path, ids: ArrayLike, losses: BaseLosses) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    columns = {"id": pa.array(ids, pa.string()), "base_loss": losses.values}
    pq.write_table(pa.table(columns, metadata={"precision": losses.precision, "model": losses.model}), path)


def read_base_losses(path: Path, samples: TokenFile) -> BaseLosses:
    """In the order of `samples`."""
    table = pq.read_table(path)
    if not table["id"].equals(pa.chunked_array(pa.array(samples.ids(), pa.string()))):
        raise UserError(f"{path} is for other samples than {samples.path}. Run dvc repro to bring it up to date.")
    about = table.schema.metadata
    return BaseLosses(table["base_loss"].to_numpy(), about[b"precision"].decode(), about.get(b"model", b"").decode())


def losses_to_beat(path: Path, samples: TokenFile) -> NDArray[np.float64]:
    """Of the training split. They are NaN if the base did not score it."""
    return read_base_losses(path, samples).values if pq.read_metadata(path).num_rows else np.full(len(samples), np.nan)
