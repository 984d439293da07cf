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
from .objectives import is_plain, objective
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
            rows, losses, tokens = self.scorer.within_memory(lambda: self._gradient(progress.drawn, size))
            terms = objective(losses, self.base_losses[rows], params)
            used = int((~terms.is_skipped).sum())
            gradients = list(map(dense_grad, self.weights.named.values()))
            if not is_sharded(self.weights.model):  # which sums each pack's as it goes, and never holds one whole
                team.add_up(gradients)
            if 0 < used < size:
                torch._foreach_mul_(gradients, size / used)
            limit = params.max_grad_norm or math.inf
            norm = whole(torch.nn.utils.clip_grad_norm_(self.weights.named.values(), limit, foreach=True)).item()
            # With no gradient, momentum and decay would still move the weights.
            if math.isfinite(norm) and terms.slopes.any():
                self._update(progress.step, lr)
        progress.drawn += len(rows)
        seconds = time.perf_counter() - started
        return duel(losses, self.base_losses[rows], self.margin) | {
            "objective": float(terms.values.sum()) / max(1, used),
            "lr": lr,
            "grad_norm": norm,
            "batch_size": used,
            "skipped_samples": len(rows) - used,
            "behind_samples": int((losses > self.base_losses[rows]).sum()),
            "skipped": int(not math.isfinite(norm)),
            "tokens": tokens,
            "seconds": seconds,
            "tokens_per_second": tokens / seconds,
        }

    def release(self) -> None:
        """Frees the memory that only steps need."""
        self.driver.optimizer.state.clear()
        self.weights.model.zero_grad()

    def _gradient(self, first: int, size: int) -> tuple[list[int], Losses, int]:
        """Draws until `size` samples count. Returns all that were drawn, their losses, and their number of tokens."""
        # Zeroed and not freed, which the next step would only allocate again.
        torch._foreach_zero_(list(map(dense_grad, self.weights.named.values())))
        rows, losses, tokens, wanted = list[int](), np.empty(0), 0, size
        while wanted := min(wanted, MOST_DRAWN * size - len(rows)):
            new = list(draw(len(self.samples), self.params.seed, first + len(rows), wanted))
            batch, base = [self.samples[row] for row in new], self.base_losses[new]

            def weigh(members: list[int], found: Losses, base: Losses = base) -> Losses:
                return objective(found, base[members], self.params).slopes / size

            found = self.scorer.backward(batch, self.precision, None if is_plain(self.params) else weigh)
            rows, losses, tokens = rows + new, np.append(losses, found), tokens + sum(map(len, batch))
            wanted = int(objective(found, base, self.params).is_skipped.sum())
        return rows, losses, tokens

    def _update(self, number: int, lr: float) -> None:
        try:
            self.driver.step(number, lr)
        except torch.OutOfMemoryError:
            raise UserError(
                "The optimizer's state does not fit in memory. Set train.lora.rank, to 16 say, or train.shard."
            ) from None
