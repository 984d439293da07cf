"""The numbers that a training run reports."""

from collections import Counter

from .loop import Metrics, Step

CURVES = ("loss", "lr", "grad_norm", "tokens_per_second")
VALIDATION_CURVES = (
    "win_rate",
    "win_rate_low",
    "win_rate_high",
    "win_rate_no_margin",
    "loss",
    "shortfall",
    "overshoot",
)


class History:
    def __init__(self) -> None:
        self.totals: Counter[str] = Counter()
        self.latest: Metrics = {}

    def add(self, step: Step) -> Metrics:
        """Returns the step's points on the curves."""
        self.totals.update(step.training)
        points = _named("train", step.training, CURVES) | _named("validation", step.validation, VALIDATION_CURVES)
        self.latest |= points
        return points

    def status(self) -> str:
        speed, win_rate = self.latest.get("train_tokens_per_second", 0), self.latest["validation_win_rate"]
        return f"{speed:,.0f} tok/s, validation win-rate {win_rate:.0%}"

    def summary(self, best: Step) -> Metrics:
        """No name here is also a curve's, because MLflow would draw it as one more point."""
        return {
            "best_step": best.number,
            **_named("best_validation", best.validation, ("win_rate", "win_rate_no_margin", "loss")),
            "skipped_steps": self.totals["skipped"],
            "tokens_per_second": self.totals["tokens"] / (self.totals["seconds"] or 1),
        }


def _named(prefix: str, metrics: Metrics, names: tuple[str, ...]) -> Metrics:
    return {f"{prefix}_{name}": metrics[name] for name in names if name in metrics}
