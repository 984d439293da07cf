"""The `train` section of params.yaml. It is apart from the loop so that checking it needs no torch."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from ..runtime.launching.params import TeamParams
from ..runtime.params import Count, Params, Text, Texts, Whole
from ..scoring.params import Margin, Precision

Positive = Annotated[float, Field(gt=0)]
NotNegative = Annotated[float, Field(ge=0)]
Factor = Annotated[float, Field(gt=0, le=1)]
Option = bool | int | float | str | list[float] | None
DUEL_METRICS = ("win_rate", "win_rate_low", "win_rate_high", "win_rate_no_margin", "overshoot", "loss", "shortfall")


def _known_metric(name: str) -> str:
    if name not in DUEL_METRICS and "." not in name:
        raise ValueError(f"use one of {DUEL_METRICS}, or a suite's metric, as in wiki.word_perplexity")
    return name


class RelativeParams(Params):
    margin: Margin = 0.02
    skip_won: bool = False
    skip_buffer: NotNegative = 0.01
    behind_weight: Positive = 1.0


class ScheduleParams(Params):
    kind: Literal["constant", "linear", "cosine", "polynomial", "step", "plateau"] = "linear"
    cycles: Count = 1
    floor: Annotated[float, Field(ge=0, le=1)] = 0.0
    power: Positive = 2.0
    drops: Count = 2
    factor: Factor = 0.5
    patience: Count = 2

    @model_validator(mode="after")
    def _can_repeat(self) -> Self:
        if self.cycles > 1 and self.kind in ("constant", "plateau"):
            raise ValueError(f"a {self.kind} schedule has no shape to repeat. Set train.schedule.cycles to 1")
        return self


class RevertParams(Params):
    enabled: bool = True
    shortfall: NotNegative = 0.004
    win_rate: NotNegative = 0.125
    win_rate_no_margin: NotNegative = 0.225
    first_loss: NotNegative = 0.02
    lr_factor: Factor = 0.5
    limit: Count = 5


class RemergeParams(Params):
    enabled: bool = False
    new_share: Factor = 0.75


class AverageParams(Params):
    count: Annotated[Whole, Field(ge=2)] | None = None
    of: Literal["last", "best"] = "last"


class LoraParams(Params):
    rank: Count | None = None
    alpha: Positive | None = None
    targets: Texts = Field(default=[])

    @model_validator(mode="after")
    def _is_on(self) -> Self:
        if self.rank is None and (self.alpha or self.targets):
            raise ValueError("all the weights would be trained, whatever alpha and targets say. Set train.lora.rank")
        return self


class PrivacyParams(Params):
    epsilon: Positive | None = None
    delta: Annotated[float, Field(gt=0, lt=1)] = 1e-6
    max_sample_norm: Positive = 1.0


class TrainParams(TeamParams):
    steps: Annotated[Whole, Field(ge=0)]
    epochs: Positive | None = None
    minutes: Positive | None = None
    batch_size: Count
    final_batch_size: Count | None = None
    lr: Positive
    seed: Annotated[Whole, Field(ge=0)]

    objective: Literal["loss", "tokens", "relative"]
    relative: RelativeParams = RelativeParams()
    loss_floor: Positive | None = None
    log_wins: bool | None = None

    optimizer: Text
    optimizer_options: dict[str, Option] = Field(default={})
    betas: list[Annotated[float, Field(ge=0, le=1)]] | None = None
    weight_decay: NotNegative
    max_grad_norm: Positive | None
    warmup_fraction: Annotated[float, Field(ge=0, le=1)]
    schedule: ScheduleParams = ScheduleParams()

    eval_every: Count
    metric: Annotated[str, AfterValidator(_known_metric)] = "win_rate"
    patience: Count | None = None
    revert: RevertParams = RevertParams()
    remerge: RemergeParams = RemergeParams()
    average: AverageParams = AverageParams()

    checkpoint_every: Count
    keep_checkpoints: Annotated[Whole, Field(ge=0)]
    keep_optimizer: bool = True
    continue_optimizer: bool = False

    lora: LoraParams = LoraParams()
    privacy: PrivacyParams = PrivacyParams()
    gradient_checkpointing: bool = False
    compile: bool = False
    pack_tokens: Count | None = None
    precision: Precision
    export_dtype: Literal["fp32", "bf16", "fp16"] = "fp32"

    @model_validator(mode="after")
    def _keeps_its_guarantee(self) -> Self:
        refill = "draws another sample in place of a skipped one, so that one sample would decide who else is drawn"
        spread = "would send the secret draws, and gradients with no noise yet, to other processes"
        voiding = {
            "relative.skip_won": (self.objective == "relative" and self.relative.skip_won, refill, "false"),
            "loss_floor": (self.loss_floor, refill, "null"),
            "minutes": (self.minutes, "makes the number of steps depend on the samples' lengths", "null"),
            "processes": (self.processes > 1, spread, "1"),
            "nodes": (self.nodes > 1, spread, "1"),
            "compile": (self.compile, "hides the layers at which each sample's gradient is told apart", "false"),
            "final_batch_size": (self.final_batch_size, "changes the rate that the noise is calibrated to", "null"),
        }
        for name, (is_set, reason, off) in voiding.items():
            if self.privacy.epsilon and is_set:
                raise ValueError(f"train.{name} would void the privacy guarantee: it {reason}. Set it to {off}")
        if self.privacy.epsilon and self.objective == "tokens":
            raise ValueError("clipping each sample would undo the weights of train.objective tokens. Set it to loss")
        return self

    @model_validator(mode="after")
    def _can_shard(self) -> Self:
        if self.is_sharded and self.optimizer.lower() not in ("adamw", "sgd"):
            raise ValueError(
                f"with train.shard each process steps a slice of every weight, which is known to be exact for adamw "
                f"and sgd but not for {self.optimizer}. Choose one of those, or set train.shard to false"
            )
        return self

    @property
    def reads_base_losses(self) -> bool | None:
        """Those of the training split, for the objective or for the curves. None: if they are few."""
        return self.objective == "relative" or (not self.privacy.epsilon and self.log_wins)

    def idle(self) -> list[str]:
        """The params that were changed but have no effect. A sweep over their switch needs them, so they may stay."""
        kind = self.schedule.kind
        is_on = {
            "relative.": self.objective == "relative",
            "relative.skip_buffer": self.relative.skip_won,
            "schedule.floor": kind != "constant",
            "schedule.power": kind == "polynomial",
            "schedule.drops": kind == "step",
            "schedule.factor": kind in ("step", "plateau"),
            "schedule.patience": kind == "plateau",
            "remerge.new_share": self.remerge.enabled,
            "average.of": self.average.count,
            "privacy.": self.privacy.epsilon,
            "rendezvous": self.nodes > 1,
        }
        defaults: dict[str, object] = {"rendezvous": None}
        for section in ("relative", "schedule", "remerge", "average", "privacy"):
            defaults |= TrainParams.model_fields[section].default.dotted(f"{section}.")
        off, values = tuple(name for name, on in is_on.items() if not on), self.dotted()
        return [f"train.{name}" for name, value in defaults.items() if name.startswith(off) and values[name] != value]
