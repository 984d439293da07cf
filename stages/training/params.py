"""The `train` section of params.yaml. It is apart from the loop so that checking it needs no torch."""

from typing import Annotated, Literal

from pydantic import Field

from ..runtime.params import Count, Params, Whole
from ..scoring.params import Precision


class TrainParams(Params):
    steps: Annotated[Whole, Field(ge=0)]
    batch_size: Count
    lr: Annotated[float, Field(gt=0)]
    seed: Annotated[Whole, Field(ge=0)]
    optimizer: Literal["adamw"]
    objective: Literal["loss"]
    warmup_fraction: Annotated[float, Field(ge=0, le=1)]
    weight_decay: Annotated[float, Field(ge=0)]
    max_grad_norm: Annotated[float, Field(gt=0)] | None
    eval_every: Count
    checkpoint_every: Count
    keep_checkpoints: Annotated[Whole, Field(ge=0)]
    precision: Precision
