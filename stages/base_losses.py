"""Score the samples with the base, once, so that training need not load it."""

import numpy as np

from .runtime import paths, secrecy, team
from .runtime.errors import UserError, exit_on_user_error
from .runtime.files import clear, read_json
from .runtime.launching.params import TeamParams
from .runtime.launching.worker import together
from .runtime.params import StageParams
from .runtime.tracking import track
from .scoring.base_table import BaseLosses, write_base_losses
from .scoring.engine.machine import choose_device, choose_precision
from .scoring.loss_cache import CachedScorer
from .scoring.params import Device, Precision
from .scoring.pins import Pin
from .scoring.tokens import TokenFile

FEW_SAMPLES = 1000  # a larger training split could take longer to score, for a curve, than a run takes to train


class Stage(StageParams):
    device: Device
    score_precision: Precision


def finite_losses(scorer: CachedScorer, samples: TokenFile, split: str) -> BaseLosses:
    losses = scorer.losses(samples, f"scoring {split}")
    if not np.isfinite(losses).all():
        raise UserError(
            f"{scorer.model.name} has a non-finite loss on sample {samples[np.isfinite(losses).argmin()].id}, so there "
            "is nothing to beat. Set score_precision to fp32, or choose another model.base."
        )
    return BaseLosses(losses, scorer.precision, scorer.model.content)


def main() -> None:
    params, base, layout = Stage.load(), Pin.read("base"), TeamParams.read()
    logged = params.dotted() | base.params("base")
    try:
        device = choose_device(params.device)
    except UserError:  # this stage is the first to look for the GPU, so the experiment's row should say why it failed
        with track("base_losses", logged):
            raise
    with together("base_losses", layout, device), team.if_leading(track("base_losses", logged)) as run:
        precision = team.agree(choose_precision(params.score_precision, device, training=False))
        splits = {split: TokenFile(paths.tokens_file(split)) for split in paths.SPLITS}
        is_wanted = read_json(paths.SCORE_TRAIN)
        if not (len(splits["train"]) <= FEW_SAMPLES if is_wanted is None else is_wanted):
            del splits["train"]
        extremes = [sample for samples in splits.values() for sample in samples.extremes()]
        kept = CachedScorer(base, device, precision, extremes, layout.is_sharded)
        found = {split: finite_losses(kept, samples, split) for split, samples in splits.items()}
        if not run:
            return

        clear(paths.BASE_LOSSES)
        for split, losses in ({"train": BaseLosses(np.empty(0), precision)} | found).items():
            ids = splits[split].ids() if split in found else np.empty(0, "S")
            write_base_losses(paths.split_file(paths.BASE_LOSSES, split), ids, losses)
        metrics = {f"{split}_base_loss": float(losses.values.mean()) for split, losses in found.items()}
        metrics["tokens_per_second"] = kept.scorer.scored_tokens / kept.scorer.scoring_seconds if kept.scored else 0
        withheld = ("train_base_loss", "tokens_per_second") if secrecy.is_private() else ()
        metrics = {name: value for name, value in metrics.items() if name not in withheld}
        run.log_params({"chosen.device": str(device), "chosen.score_precision": precision})
        run.conclude(metrics | {"scored": kept.scored, "reused": kept.reused})


if __name__ == "__main__":
    with exit_on_user_error():
        main()
