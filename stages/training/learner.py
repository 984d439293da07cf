"""One step of training."""

import math
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from ..runtime import team
from ..runtime.errors import UserError
from ..runtime.slices import whole
from ..scoring.engine.head import dense_grad
from ..scoring.engine.scorer import Scorer
from ..scoring.engine.shards import is_sharded
from ..scoring.tokens import Encoded
from ..scoring.wins import Losses, duel
from .batches import batch_size, draw, planned_steps
from .driver import Driver
from .objectives import counts, is_plain, objective
from .params import TrainParams
from .progress import Metrics, Progress
from .provenance import Provenance
from .schedules import learning_rate
from .weights import Weights

# A step draws at most this many batches' worth, so it ends even when every sample is skipped.
MOST_DRAWN = 4


class Learner:
    def __init__(
        self,
        scorer: Scorer,
        weights: Weights,
        samples: Sequence[Encoded],
        base_losses: Losses,
        params: TrainParams,
        margin: float,
        precision: str,
    ) -> None:
        """`base_losses` may be NaN, unless the objective needs them."""
        self.scorer, self.weights = scorer, weights
        self.samples, self.base_losses = samples, base_losses
        self.params, self.margin, self.precision = params, margin, precision
        self.steps = planned_steps(len(samples), params)
        self.driver = Driver(weights.named, params, self.steps)

    def begin(self, work: Path, provenance: Provenance) -> None:
        """Call before the first step. Only a private learner has anything to do."""

    def catch_up(self, progress: Progress) -> None:
        """Likewise, with the progress that a run resumes from."""

    def step(self, progress: Progress) -> Metrics:
        """Takes the next step, and counts it and its samples in `progress`."""
        started, params = time.perf_counter(), self.params
        progress.step += 1
        size = batch_size(progress.step, self.steps, params)
        lr = learning_rate(progress.step, self.steps, params, progress.plateaus) * progress.lr_scale
        with self.driver.training():
            rows, batch, losses = self.scorer.within_memory(lambda: self._gradient(progress.drawn, size))
            base = self.base_losses[rows]
            terms = objective(losses, base, counts(batch, params), params)
            used, divisor = int((~terms.is_skipped).sum()), max(1, terms.counts.sum())
            gradients = list(map(dense_grad, self.weights.named.values()))
            if not is_sharded(self.weights.model):  # which sums each pack's as it goes, and never holds one whole
                team.add_up(gradients)
            if (expected := counts(batch[:size], params).sum()) != divisor:
                torch._foreach_mul_(gradients, expected / divisor)
            limit = params.max_grad_norm or math.inf
            norm = whole(torch.nn.utils.clip_grad_norm_(self.weights.named.values(), limit, foreach=True)).item()
            # With no gradient, momentum and decay would still move the weights.
            if math.isfinite(norm) and terms.slopes.any():
                self._update(progress.step, lr)
        progress.drawn += len(rows)
        seconds, tokens = time.perf_counter() - started, sum(map(len, batch))
        against_base = duel(losses, base, self.margin) | {"behind_samples": int((losses > base).sum())}
        return (against_base if np.isfinite(base).all() else {}) | {
            "loss": float(losses.mean()),
            "objective": float(terms.values.sum() / divisor),
            "lr": lr,
            "grad_norm": norm,
            "batch_size": used,
            "skipped_samples": len(rows) - used,
            "skipped": int(not math.isfinite(norm)),
            "tokens": tokens,
            "seconds": seconds,
            "tokens_per_second": tokens / seconds,
        }

    def release(self) -> None:
        """Frees the memory that only steps need."""
        self.driver.optimizer.state.clear()
        self.weights.model.zero_grad()

    def _gradient(self, first: int, size: int) -> tuple[list[int], list[Encoded], Losses]:
        """Draws until `size` samples count. Returns all that were drawn: their rows, themselves and their losses."""
        # Zeroed and not freed, which the next step would only allocate again.
        torch._foreach_zero_(list(map(dense_grad, self.weights.named.values())))
        rows, batch, losses, wanted = list[int](), list[Encoded](), np.empty(0), size
        while wanted := min(wanted, MOST_DRAWN * size - len(rows)):
            new = list(draw(len(self.samples), self.params.seed, first + len(rows), wanted))
            rows, batch = rows + new, batch + [self.samples[row] for row in new]
            found, wanted = self._add(batch[-wanted:], self.base_losses[new], counts(batch[:size], self.params).sum())
            losses = np.append(losses, found)
        return rows, batch, losses

    def _add(self, samples: list[Encoded], base: Losses, divisor: float) -> tuple[Losses, int]:
        """Their terms, to the gradient. Returns their losses, and how many were skipped."""
        own = counts(samples, self.params)

        def weigh(members: list[int], found: Losses) -> Losses:
            return objective(found, base[members], own[members], self.params).slopes / divisor

        found = self.scorer.backward(samples, self.precision, own / divisor if is_plain(self.params) else weigh)
        return found, int(objective(found, base, own, self.params).is_skipped.sum())

    def _update(self, number: int, lr: float) -> None:
        try:
            self.driver.step(number, lr)
        except torch.OutOfMemoryError:
            raise UserError(
                "The optimizer's state does not fit in memory. Set train.lora.rank, to 16 say, or train.shard."
            ) from None
