"""Fine-tune the start, and export the step with the best validation win-rate."""

from .runtime import paths
from .runtime.errors import exit_on_user_error
from .runtime.files import clear
from .runtime.params import StageParams
from .runtime.progress import progress
from .runtime.tracking import track
from .scoring.base_table import read_base_losses
from .scoring.chat import load_tokenizer
from .scoring.engine.machine import choose_device, choose_precision
from .scoring.engine.models import load_model
from .scoring.engine.scorer import Scorer
from .scoring.params import Device, Margin
from .scoring.pins import Pin
from .scoring.tokens import read_tokens
from .scoring.wins import duel
from .training.checkpoints import Checkpoints
from .training.history import History
from .training.loop import train
from .training.params import TrainParams


class Stage(StageParams):
    margin: Margin
    device: Device
    train: TrainParams


def main() -> None:
    params, start = Stage.load(), Pin.read("start")
    with track("train", params.dotted() | start.params("start")) as run:
        device = choose_device(params.device)
        precision = choose_precision(params.train.precision, device, training=True)
        run.log_params({"chosen.device": str(device), "chosen.train_precision": precision})
        samples = read_tokens(paths.split_file(paths.TOKENS, "train"))
        held_out = read_tokens(paths.split_file(paths.TOKENS, "validation"))
        base = read_base_losses(paths.split_file(paths.BASE_LOSSES, "validation"), held_out)
        folder = start.folder(weights=True)
        scorer = Scorer(start.name, load_model(start.name, folder, device), samples + held_out)

        def validate() -> dict[str, float]:
            return duel(scorer.losses(held_out, base.precision, "validating"), base.values, params.margin)

        clear(paths.CHECKPOINTS, paths.MODEL)
        checkpoints = Checkpoints(paths.CHECKPOINTS, scorer.model, load_tokenizer(start.name, folder), params.train)
        history = History()
        with progress("training", params.train.steps, "step") as bar:
            for step in train(scorer, samples, validate, params.train, precision):
                checkpoints.consider(step)
                run.log(history.add(step), step.number)
                bar.set_postfix_str(history.status(), refresh=False)
                bar.update(step.number - bar.n)
        checkpoints.export_best(paths.MODEL)
        run.conclude(
            history.summary(checkpoints.best) | {"epochs": params.train.steps * params.train.batch_size / len(samples)}
        )


if __name__ == "__main__":
    with exit_on_user_error():
        main()
