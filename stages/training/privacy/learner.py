"""One private step."""

from pathlib import Path

import numpy as np
import torch

from ...runtime.errors import UserError
from ...scoring.wins import Losses
from ..learner import Learner
from ..objectives import is_plain, objective
from ..progress import Metrics, Progress
from ..provenance import Provenance
from ..schedules import learning_rate
from .clipping import Clipper
from .ledger import Ledger
from .randomness import add_noise, poisson_rows


class PrivateLearner(Learner):
    """It reports nothing of the samples that it draws, not even how many."""

    def begin(self, work: Path, provenance: Provenance) -> None:
        privacy, size = self.params.privacy, len(self.samples)
        if privacy.delta * size >= 1:
            raise UserError(
                f"train.privacy.delta is {privacy.delta:g}, which with {size:,} samples would allow one to be "
                f"published outright. Set it well below {1 / size:.1g}."
            )
        self.expected_size = min(self.params.batch_size, size)
        self.ledger = provenance.ledger = Ledger(
            work, privacy, provenance.phases, self.expected_size / size, self.steps
        )
        # Recomputed layers exist to free the inputs that separating a pack's samples would keep.
        may_pack = not self.params.gradient_checkpointing
        self.clipper = Clipper(self.scorer, list(self.weights.named.values()), privacy.max_sample_norm, may_pack)

    def catch_up(self, progress: Progress) -> None:
        """After a kill, the steps since the checkpoint are spent. They are not taken again."""
        progress.step = max(progress.step, self.ledger.charged)
        progress.drawn = progress.step * self.expected_size

    def step(self, progress: Progress) -> Metrics:
        self.ledger.charge()
        self.catch_up(progress)
        lr = learning_rate(progress.step, self.steps, self.params, progress.plateaus) * progress.lr_scale
        rows = poisson_rows(len(self.samples), self.ledger.rate)
        with self.driver.training():
            self.scorer.within_memory(lambda: self._clipped_sum(rows))
            gradients: list[torch.Tensor] = [weight.grad for weight in self.clipper.weights]
            for gradient in gradients:
                add_noise(gradient, self.ledger.noise_multiplier * self.params.privacy.max_sample_norm)
            torch._foreach_div_(gradients, self.expected_size)  # the real size is a secret
            self._update(progress.step, lr)
        return {"lr": lr, "epsilon": self.ledger.epsilon()}

    def _clipped_sum(self, rows: list[int]) -> None:
        def weigh(members: list[int], found: Losses) -> Losses:
            return objective(found, self.base_losses[rows][members], np.ones_like(found), self.params).slopes

        batch = [self.samples[row] for row in rows]
        self.clipper.clipped_sum(batch, self.precision, 1.0 if is_plain(self.params) else weigh)
