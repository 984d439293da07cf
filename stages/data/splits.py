"""Remove duplicates, and split by the prompt."""

import hashlib
import unicodedata
from collections.abc import Iterable
from typing import Annotated, Self

from pydantic import Field, model_validator

from ..runtime.errors import UserError
from ..runtime.params import Count, Params
from ..runtime.paths import SPLITS
from .samples import Sample

Fraction = Annotated[float, Field(gt=0, lt=1)]


class SnapshotParams(Params):
    validation_fraction: Fraction
    test_fraction: Fraction
    max_train: Count | None
    max_validation: Count | None
    max_test: Count | None

    @model_validator(mode="after")
    def _leaves_training_data(self) -> Self:
        if self.validation_fraction + self.test_fraction >= 1:
            raise ValueError(
                "snapshot.validation_fraction and snapshot.test_fraction leave nothing to train on. Lower one"
            )
        return self


def distinct(samples: Iterable[Sample]) -> list[Sample]:
    """In order of id, so that the order of the files changes nothing, and a cap takes an unbiased share."""
    by_id = {sample["id"]: sample for sample in samples}
    return [by_id[key] for key in sorted(by_id)]


def split_of(sample: Sample, params: SnapshotParams) -> str:
    prompt = next(message["content"] for message in sample["messages"] if message["role"] == "user")
    # The same question in another case, spacing or Unicode form would leak just as well.
    key = " ".join(unicodedata.normalize("NFKC", prompt).casefold().split())
    point = int.from_bytes(hashlib.sha256(key.encode()).digest()[:8]) / 2**64
    # From opposite ends, so that changing one fraction leaves the other split alone.
    if point < params.test_fraction:
        return "test"
    return "validation" if point >= 1 - params.validation_fraction else "train"


def split(samples: list[Sample], params: SnapshotParams) -> dict[str, list[Sample]]:
    splits: dict[str, list[Sample]] = {name: [] for name in SPLITS}
    for sample in samples:
        splits[split_of(sample, params)].append(sample)
    for name, members in splits.items():
        if not members:
            fix = "lower the snapshot's fractions" if name == "train" else f"raise snapshot.{name}_fraction"
            raise UserError(f"None of the {len(samples)} samples fell in the {name} split. Add more prompts, or {fix}.")
    return {name: members[: getattr(params, f"max_{name}")] for name, members in splits.items()}
