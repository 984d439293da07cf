"""Read JSON Lines."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..runtime.errors import UserError

MAX_LINE_CHARACTERS = 2**24
SURROGATE = re.compile("[\ud800-\udfff]")
FIX = "Write one JSON object on each line"

# Numbers stay as they were typed: the answer 1.50 is not 1.5.
DECODER = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda _: None, strict=False)


def read_rows(name: str, path: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each object, with its line number."""
    # Undecodable bytes become surrogates, so that the error can name their line.
    with path.open(encoding="utf-8-sig", errors="surrogateescape") as stream:
        for number, line in enumerate(iter(lambda: stream.readline(MAX_LINE_CHARACTERS + 1), ""), start=1):
            if line.strip():
                yield number, _parse(line, f"{name}, line {number}")


def _parse(line: str, place: str) -> dict[str, Any]:
    if len(line) > MAX_LINE_CHARACTERS:
        raise UserError(f"{place}: longer than the limit of {MAX_LINE_CHARACTERS:,} characters. {FIX}.")
    if not line.isascii() and SURROGATE.search(line):
        raise UserError(f"{place}: not UTF-8 text. Save the file as JSON Lines in UTF-8, uncompressed.")
    line = line.lstrip("\ufeff")  # files joined with `cat` keep each byte-order mark
    if line.lstrip().startswith("["):
        raise UserError(f"{place}: a JSON array, where JSON Lines is expected. {FIX}, as `jq -c '.[]'` does.")
    try:
        row = DECODER.decode(line)
    except json.JSONDecodeError as error:
        raise UserError(
            f"{place}: not valid JSON ({error.msg.removesuffix(' at')} at column {error.pos + 1}). {FIX}."
        ) from None
    except RecursionError:
        raise UserError(f"{place}: nested deeper than the limit of about 900 levels. Remove that field.") from None
    if not isinstance(row, dict):
        raise UserError(f"{place}: not a JSON object. {FIX}.")
    return row
