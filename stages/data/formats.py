"""Make samples of rows, and account for each row that cannot be one."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from ..runtime.errors import UserError
from .jsonl import SURROGATE
from .samples import Sample, make_sample


class UnusableRow(Exception):
    """The message is the reason."""


@dataclass
class PairReader:
    prompt_field: str
    response_field: str
    dropped: list[dict[str, Any]] = field(default_factory=list)

    def samples(self, name: str, rows: Iterable[tuple[int, dict[str, Any]]]) -> Iterator[Sample]:
        kept, dropped_before, fields = 0, len(self.dropped), dict[str, None]()
        for line, row in rows:
            try:
                yield make_sample(_text(row, self.prompt_field), _text(row, self.response_field))
                kept += 1
            except UnusableRow as reason:
                self.dropped.append({"file": name, "line": line, "reason": str(reason)})
                fields |= dict.fromkeys(row)
        if not kept and len(self.dropped) > dropped_before:
            first = self.dropped[dropped_before]
            raise UserError(
                f"{name}: no row is usable (line {first['line']}: {first['reason']}). "
                f"Its fields are {list(fields)[:20]}. "
                "Choose two that hold text with fetch.prompt_field and fetch.response_field."
            )


def _text(row: dict[str, Any], name: str) -> str:
    keys = [name] if name in row else [key for key in row if key.strip().casefold() == name.casefold()]
    if len(keys) != 1:
        raise UnusableRow(f"several fields could be {name}" if keys else f"no {name} field")
    value = row[keys[0]]
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, list | dict):
        raise UnusableRow(f"{name} is not text")
    if value is None or not value.strip():
        raise UnusableRow(f"{name} is empty")
    if not value.isascii() and SURROGATE.search(value):
        raise UnusableRow(f"{name} holds half of a Unicode character")
    return value
