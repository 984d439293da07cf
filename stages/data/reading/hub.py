"""Stream a data set from the Hugging Face hub."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice

from ...runtime.errors import UserError, first_line, import_extra
from ..sources import HubParams
from .files import Reading, tables, typed_row
from .rows import Rows


def hub_tables(params: HubParams, commit: str, reading: Reading, param: str) -> Iterator[tuple[str, Rows]]:
    left = params.max_rows

    def capped(rows: Rows) -> Rows:
        nonlocal left
        with _explained(param, params):
            for row in islice(rows, left):
                left = left and left - 1
                yield row

    with _explained(param, params):
        for name, rows in _tables(params, commit, reading, param):
            yield name, capped(rows)
            if left == 0:
                return


def _tables(params: HubParams, commit: str, reading: Reading, param: str) -> Iterator[tuple[str, Rows]]:
    datasets = import_extra("datasets", "hub")
    from huggingface_hub import HfFileSystem

    datasets.disable_progress_bars()
    datasets.config.HF_UPDATE_DOWNLOAD_COUNTS = False
    builder = datasets.load_dataset_builder(params.name, params.config, revision=commit)
    splits = {str(split): urls for split, urls in builder.config.data_files.items()}
    if params.split not in splits:
        raise UserError(f"{param}.split: {params.name} has no split {params.split}. Choose one of {list(splits)}.")
    if builder.name not in ("json", "csv", "parquet"):
        rows = builder.as_streaming_dataset(params.split)
        yield str(params.name), enumerate(map(typed_row, rows), start=1)
        return
    # With our own readers, because those of `datasets` turn the answer 007 into 7, and NA into nothing.
    for url in splits[params.split]:
        with HfFileSystem().open(url, "rb") as stream:
            yield from tables(re.sub(r"^hf://datasets/|@\w+(?=/)", "", url), stream, reading)


@contextmanager
def _explained(param: str, params: HubParams) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except Exception as error:  # a lost connection raises whatever the HTTP library does
        # The line after the first lists the configs, when one is missing.
        cause = first_line(ValueError(" ".join(str(error).splitlines()[:2])))
        raise UserError(
            f"{param}: cannot read {params.name}: {cause}. "
            f"Check {param}.config and the network, and set HF_TOKEN for a gated data set."
        ) from None
