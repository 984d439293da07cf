"""Score every sample with the base, once, so that no later stage needs to load it."""

import time

import numpy as np

from .runtime import paths
from .runtime.errors import UserError, exit_on_user_error
from .runtime.files import clear
from .runtime.params import StageParams
from .runtime.tracking import track
from .scoring.base_table import BaseLosses, write_base_losses
from .scoring.engine.machine import choose_device, choose_precision
from .scoring.engine.models import load_model
from .scoring.engine.scorer import Scorer
from .scoring.params import Device, Precision
from .scoring.pins import Pin
from .scoring.tokens import read_tokens


class Stage(StageParams):
    device: Device
    score_precision: Precision


def main() -> None:
    params, base = Stage.load(), Pin.read("base")
    with track("base_losses", params.dotted() | base.params("base")) as run:
        clear(paths.BASE_LOSSES)
        device = choose_device(params.device)
        precision = choose_precision(params.score_precision, device, training=False)
        run.log_params({"chosen.device": str(device), "chosen.score_precision": precision})
        splits = {split: read_tokens(paths.split_file(paths.TOKENS, split)) for split in paths.SPLITS}
        everything = [sample for samples in splits.values() for sample in samples]
        scorer = Scorer(base.name, load_model(base.name, base.folder(weights=True), device), everything)

        metrics, started = {}, time.perf_counter()
        for split, samples in splits.items():
            losses = scorer.losses(samples, precision, f"scoring {split}")
            if not np.isfinite(losses).all():
                raise UserError(
                    f"{base.name} has a non-finite loss on sample {samples[np.isfinite(losses).argmin()].id}, so there "
                    "is nothing to beat. Set score_precision to fp32, or choose another model.base."
                )
            write_base_losses(paths.split_file(paths.BASE_LOSSES, split), samples, BaseLosses(losses, precision))
            metrics[f"{split}_base_loss"] = float(losses.mean())
        run.conclude(metrics | {"tokens_per_second": sum(map(len, everything)) / (time.perf_counter() - started)})


if __name__ == "__main__":
    with exit_on_user_error():
        main()
