"""What training lowers, as a function of each sample's loss and its base loss."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..scoring.tokens import Encoded
from ..scoring.wins import BASE_LOSS_FLOOR, Losses
from .params import TrainParams


class Terms(NamedTuple):
    values: Losses
    slopes: Losses  # of each value, with respect to the sample's loss
    is_skipped: NDArray[np.bool_]  # another sample takes its place in the batch
    counts: Losses  # what each adds to the divisor of the batch's sum


def is_plain(params: TrainParams) -> bool:
    """Whether the slopes are known before the losses are."""
    return params.objective != "relative" and params.loss_floor is None


def counts(samples: Sequence[Encoded], params: TrainParams) -> Losses:
    return np.array([sample.targets if params.objective == "tokens" else 1 for sample in samples], np.float64)


def objective(loss: Losses, base_loss: Losses, counts: Losses, params: TrainParams) -> Terms:
    values, slopes = loss * counts, counts
    is_skipped = loss < (params.loss_floor or -np.inf)
    if params.objective == "relative":
        relative = params.relative
        excess = loss - (1 - relative.margin) * base_loss
        # Written so that a NaN loss keeps its slope, and is caught in the gradient.
        slopes = np.where(excess <= 0, 0.0, np.where(loss > base_loss, relative.behind_weight, 1.0))
        slopes /= np.maximum(base_loss, BASE_LOSS_FLOOR)
        values = slopes * excess
        is_skipped |= relative.skip_won & (loss < (1 - relative.margin - relative.skip_buffer) * base_loss)
    return Terms(np.where(is_skipped, 0, values), np.where(is_skipped, 0, slopes), is_skipped, counts * ~is_skipped)
