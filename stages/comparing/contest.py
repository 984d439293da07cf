"""Score several models on the same samples, one model in memory at a time."""

import json
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from ..data.dropped import Dropped
from ..data.pool import Pool
from ..data.reading.files import Reading, file_tables
from ..data.reading.intake import Intake
from ..data.samples import FETCHED_FIELDS, origin, read_samples, write_samples
from ..data.snapshot_params import Likeness
from ..data.sources import FetchParams, listed_files
from ..runtime.errors import UserError
from ..scoring.pins import Pin
from ..scoring.tokens import TokenFile, write_tokens
from ..scoring.wins import Losses


class Settings(NamedTuple):
    data: list[str]
    prompt_field: str | None
    response_field: str | None
    max_length: int
    max_samples: int | None
    device: str
    precision: str


class Contest:
    def __init__(self, models: dict[str, Pin], settings: Settings, scratch: Path) -> None:
        """The first model is the one to beat."""
        self.models, self.settings = models, settings
        with Dropped(scratch) as self.dropped:
            distinct = self._read(scratch)
            self.samples = self._encode(distinct, scratch / "tokens.arrow")

    def losses(self) -> dict[str, Losses]:
        from ..scoring.engine.machine import choose_device, choose_precision
        from ..scoring.loss_cache import CachedScorer

        device = choose_device(self.settings.device)
        precision, found = choose_precision(self.settings.precision, device, training=False), {}
        for name, model in self.models.items():
            found[name] = CachedScorer(model, device, precision, self.samples.extremes()).losses(self.samples, name)
        return found

    def left_out(self) -> list[dict[str, Any]]:
        return list(map(json.loads, self.dropped.path.read_bytes().splitlines()))

    def _read(self, scratch: Path) -> Path:
        """Without duplicates, which would make the intervals too narrow."""
        data, prompt_field, response_field = self.settings[:3]
        params = FetchParams.parse(
            {"source": "files", "paths": data, "prompt_field": prompt_field, "response_field": response_field}
        )
        intake, fetched, distinct = Intake(params, self.dropped), scratch / "rows.parquet", scratch / "samples.parquet"
        tables = file_tables(
            listed_files("--data", data, announce=True, may_be_output=True), Reading(intake.recognised)
        )
        if not write_samples(fetched, intake.tables(tables), FETCHED_FIELDS):
            raise UserError("--data has no usable row. Name a file in a shape from docs/data.md.")
        pool = Pool({}, fetched, scratch)
        rows = pool.distinct(Likeness(), self.dropped)
        write_samples(distinct, pool.shelf.samples(rows), FETCHED_FIELDS)
        return distinct

    def _encode(self, source: Path, target: Path) -> TokenFile:
        from ..scoring.sifting import LeftOut, Sifter  # only now, so that bad data is refused before seconds of imports

        left_out, sifter = LeftOut(), Sifter(self.models.values(), self.settings.max_length)
        # In order of id, so the first that can be used are a random share.
        most = self.settings.max_samples
        write_tokens(target, islice(sifter.sift(source, True, left_out, lazily=bool(most)), most))
        self.max_length, self.cut = sifter.encoder.max_length, sifter.totals["at_max_length"]
        samples = TokenFile(target)
        reached = len(samples) + len(left_out)
        for at, row in enumerate(read_samples(source)):
            if row["id"] in left_out or at >= reached:
                reason = left_out.get(row["id"], ("over_cap", "over --max-samples"))
                self.dropped.add(*reason, {"id": row["id"]} | origin(row))
        if not len(samples):
            raise UserError(f"No sample can be used ({self.dropped.commonest()}). Give other --data.")
        return samples
