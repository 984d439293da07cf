"""The rule for wins, and the statistics of a duel."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import betaincinv, stdtrit

Losses = NDArray[np.float64]

TAIL = 0.025  # on each side of a 95% interval
# Ratios divide by at least this, or one memorised sample would outweigh all the others.
BASE_LOSS_FLOOR = 0.01


def wins(loss: Losses, base_loss: Losses, margin: float) -> Losses:
    """For each sample: 1 for a win, a half for an exact tie, 0 for a defeat."""
    bar = (1 - margin) * base_loss
    return np.where(np.isfinite(loss), (loss < bar) + 0.5 * (loss == bar), 0.0)


def win_rate_interval(won: float, samples: int) -> tuple[float, float]:
    """Clopper-Pearson. The shorter Wilson interval would crown a challenger for winning 4 samples of 4."""
    low = betaincinv(won, samples - won + 1, TAIL) if won > 0 else 0
    high = betaincinv(won + 1, samples - won, 1 - TAIL) if won < samples else 1
    return float(low), float(high)


@np.errstate(invalid="ignore")
def duel(loss: Losses, base_loss: Losses, margin: float) -> dict[str, float]:
    """Every metric. A non-finite loss is a defeat, and leaves the means non-finite: skipping it would flatter them."""
    samples = len(loss)
    won = float(wins(loss, base_loss, margin).sum())
    low, high = win_rate_interval(won, samples)
    excess = loss - (1 - margin) * base_loss
    difference = loss - base_loss
    reach = stdtrit(samples - 1, 1 - TAIL) * difference.std(ddof=1) / samples**0.5 if samples > 1 else np.nan
    return {
        "win_rate": won / samples,
        "win_rate_low": low,
        "win_rate_high": high,
        "win_rate_no_margin": float(wins(loss, base_loss, 0).mean()),
        "loss": float(loss.mean()),
        "base_loss": float(base_loss.mean()),
        "loss_diff": float(difference.mean()),
        "loss_diff_low": float(difference.mean() - reach),
        "loss_diff_high": float(difference.mean() + reach),
        "shortfall": float((np.maximum(0, excess) / np.maximum(base_loss, BASE_LOSS_FLOOR)).mean()),
        "overshoot": float(np.maximum(0, -excess).mean()),
        "samples": samples,
        "non_finite": int((~np.isfinite(loss)).sum()),
    }
