"""The one scorer: per-sample losses, and the gradient of their mean."""

import sys
import time
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray

from ...runtime import team
from ...runtime.errors import UserError
from ...runtime.progress import progress
from ..tokens import Encoded, TokenFile, chunks
from . import packs
from .budget import pack_budget
from .head import Scored
from .machine import DTYPES, tune_memory
from .probe import choose_route
from .routes import Losses, PackedRoute, TargetLosses, Weight, by_sample, means
from .shards import is_sharded, settle
from .shares import deal, pooled

T = TypeVar("T")
Predictions = tuple[TargetLosses, list[NDArray[np.bool_]]]
# For a process that has run out of samples, while the others still need its part of each layer.
FILLER = Encoded("", np.zeros(2, np.int32), np.array([False, True]))


class _AnotherRanOut(Exception):
    pass


class Scorer:
    """In a job of several processes, all call it with the same samples. Each does a share, and gets every loss."""

    def __init__(
        self, name: str, model: Any, samples: Sequence[Encoded], budget: int | None = None, compiled: bool = False
    ) -> None:
        """`samples` include the longest that the model will meet, and the highest token.

        `budget` is the tokens in a pack (None: by the machine). `compiled` is for training on packs.
        """
        tune_memory(is_sharded(model))
        self.model = model
        self.budget = budget
        self.last_pack = 0, 0  # its samples and its tokens
        self.scored_tokens, self.scoring_seconds = 0, 0.0
        rows = model.get_input_embeddings().weight.shape[0]
        if (highest := max(int(sample.tokens.max()) for sample in samples)) >= rows:
            raise UserError(
                f"{name} has {rows} embeddings, but its tokenizer gave token {highest}. Resize them to fit."
            )
        try:
            self.route, reason = choose_route(model, max(map(len, samples)))
        except UserError as error:
            raise UserError(f"{name}: {error}.") from None
        settle(model)
        self.is_packed = reason is None
        if compiled and isinstance(self.route, PackedRoute):
            self.route.compile()
        if reason:
            print(f"{name} takes the slower exact path, one sample at a time: {reason}.", file=sys.stderr)

    def losses(self, samples: Sequence[Encoded], precision: str, label: str = "scoring") -> Losses:
        """Each sample's loss, in the order given."""
        tokens = int(samples.lengths.sum()) if isinstance(samples, TokenFile) else sum(map(len, samples))
        with progress(label, tokens, "tok") as bar:
            return np.concatenate([means(self.score(chunk, precision, bar.update)) for chunk in chunks(samples)])

    def score(self, chunk: list[Encoded], precision: str, advance: Callable[[int], object] = int) -> TargetLosses:
        """For samples in memory, the loss of each target. `advance` is told of the tokens done."""
        return self.predict(chunk, precision, advance)[0]

    def predict(self, chunk: list[Encoded], precision: str, advance: Callable[[int], object] = int) -> Predictions:
        """Those losses, and whether each target was the likeliest token."""
        started = time.perf_counter()
        found = self.within_memory(lambda: self._run(chunk, precision, None, advance))
        self.scored_tokens += sum(map(len, chunk))
        self.scoring_seconds += time.perf_counter() - started
        return found

    def backward(self, samples: Sequence[Encoded], precision: str, weigh: Weight = None) -> Losses:
        """Each sample's loss. The gradient of their mean, or of their sum as weighed, is added to the model's.

        A replica's then holds only its own share's.
        """
        return means(self._run(samples, precision, 1 / len(samples) if weigh is None else weigh, int)[0])

    def backward_apart(
        self,
        samples: Sequence[Encoded],
        precision: str,
        weigh: Weight,
        after_pack: Callable[[int], object],
        alone: bool,
    ) -> None:
        """With no prefix shared, so that no token's gradient is two samples'. If `alone`, each is a pack."""
        self._run(samples, precision, weigh, after_pack, share=False, budget=1 if alone else None)

    def within_memory(self, work: Callable[[], T]) -> T:
        """When the GPU runs out, does `work` again from its start, in smaller packs."""
        while True:
            try:
                return work()
            except _AnotherRanOut:
                continue
            except torch.OutOfMemoryError:
                if self.last_pack[0] <= 1:
                    raise UserError(
                        "One sample does not fit in the GPU's memory. Lower model.max_length, "
                        "or set train.gradient_checkpointing or train.lora.rank."
                    ) from None
                if is_sharded(self.model):  # the others are waiting in the middle of a layer
                    raise UserError(
                        f"A pack does not fit in the GPU's memory. Set train.pack_tokens to {self.last_pack[1] // 2}."
                    ) from None
            # Out here, where the error no longer holds the failed pack's tensors.
            self.budget = max(1, self.last_pack[1] // 2)
            torch.cuda.empty_cache()
            print(f"Out of memory. Going on with packs of {self.budget:,} tokens.", file=sys.stderr)

    def _run(
        self,
        samples: Sequence[Encoded],
        precision: str,
        weight: Weight,
        advance: Callable[[int], object],
        share: bool = True,
        budget: int | None = None,
    ) -> Predictions:
        sharded, training = is_sharded(self.model), weight is not None
        if sharded and not self.is_packed:
            budget = 1  # so that a pack is one pass on this route too
        budget = budget or self.budget or pack_budget(self.model, precision, training)
        own = deal(list(map(len, samples)), team.size())[team.rank()]
        groups = [[own[i] for i in members] for members in packs.group([samples[i] for i in own], budget, share)]
        fillers = team.most(len(groups)) - len(groups) if sharded else 0
        found = []
        try:
            for members in groups:
                pack = [samples[i] for i in members]
                self.last_pack = len(pack), min(budget, sum(map(len, pack)))
                found.append(self.route(pack, DTYPES[precision], _within(weight, members), share))
                advance(sum(map(len, pack)) * team.size())
            for _ in range(fillers):
                self.route([FILLER], DTYPES[precision], 0.0 if training else None)
        except torch.OutOfMemoryError:
            if not sharded:
                team.most(True)
            raise
        if team.most(False):
            raise _AnotherRanOut
        settle(self.model)
        # Only now does the host wait for the device.
        order = [i for members in groups for i in members]
        columns = [by_sample(each, [samples[i] for i in order]) for each in Scored.join(found)] if found else [[], []]
        losses, hits = (pooled(samples, dict(zip(order, column, strict=True))) for column in columns)
        return losses, [each > 0 for each in hits]


def _within(weight: Weight, members: list[int]) -> Weight:
    """For a route, which knows the samples by their positions in one pack."""
    if callable(weight):
        return lambda some, losses: weight([members[i] for i in some], losses)
    return weight[members] if isinstance(weight, np.ndarray) else weight
