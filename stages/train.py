"""Fine-tune the start, and export the step that validates best. The same command resumes an interrupted run."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path

import torch

from .runtime import paths, team
from .runtime.errors import exit_on_user_error
from .runtime.files import read_json
from .runtime.fingerprints import fingerprints
from .runtime.interrupts import deferred_interrupts
from .runtime.launching.worker import together
from .runtime.params import StageParams
from .runtime.progress import progress as progress_bar
from .runtime.tracking import Run, track
from .runtime.tracking.machine import system_metrics
from .runtime.work import working
from .scoring.base_table import losses_to_beat, read_base_losses
from .scoring.engine.machine import choose_device, choose_precision
from .scoring.engine.models import load_model
from .scoring.engine.scorer import Scorer
from .scoring.params import Device, Margin
from .scoring.pins import Pin
from .scoring.tokens import TokenFile
from .scoring.wins import duel
from .suites.running import validation_metrics
from .suites.suite import extremes as extreme_items
from .suites.suite import read_suites
from .training import history
from .training.checkpoints import Checkpoints, continue_from
from .training.curves import add_points, write_curves
from .training.export import choose, export
from .training.loading import learner_class, load_weights
from .training.loop import train
from .training.params import TrainParams
from .training.progress import Metrics, Progress
from .training.provenance import Provenance

SPLITS = ("train", "validation")
FILES = [*map(paths.tokens_file, SPLITS), *(paths.split_file(paths.BASE_LOSSES, split) for split in SPLITS)]


class Stage(StageParams):
    margin: Margin
    device: Device
    train: TrainParams


def follow(checkpoints: Checkpoints, validate: Callable[[], Metrics], progress: Progress, run: Run | None) -> None:
    """Runs the loop to its end. Each step is logged before it is saved, so that resuming leaves no gap."""
    learner = checkpoints.learner
    with (
        deferred_interrupts("Saving after this step. Interrupt again to stop at once.") as interrupted,
        progress_bar("training", learner.steps, "step", progress.step) as bar,
    ):
        for step in train(learner, validate, checkpoints, progress):
            if run:
                add_points(checkpoints.folder, progress.step, points := history.curves(step))
                # The machine's load follows the batch, which under privacy is a secret.
                run.log(points if learner.params.privacy.epsilon else points | system_metrics(), progress.step)
            if step.reverted_for:
                bar.write(f"Step {progress.step} is reverted to {max(progress.accepted)}: {step.reverted_for}.")
            must_stop = bool(team.most(interrupted.is_set()))
            checkpoints.consider(progress, at_once=must_stop)
            if must_stop:
                bar.write(f"Saved at step {progress.step}. The same command resumes from there.")
                raise KeyboardInterrupt
            bar.set_postfix_str(history.status(step, progress), refresh=False)
            bar.update(progress.step - bar.n)


@contextmanager
def recorded(params: Stage, start: Pin, chosen: dict[str, str]) -> Iterator[tuple[Path, Run]]:
    """The work folder and the MLflow run, both of which a resumed run finds again."""
    # Who shares the work is in neither's params, so that the run can resume on another number of processes.
    layout = {f"train.{name}": value for name, value in params.train.team().items()}
    logged = {name: value for name, value in params.dotted().items() if name not in layout}
    logged |= start.params("start") | chosen
    digests = fingerprints([file.resolve() for file in (*FILES, paths.TRAINING_SUITES, paths.BASE_PHASES)])
    inputs = [digests, version("torch"), version("transformers")]
    with working(inputs, logged) as (work, token), track("train", logged, token) as run:
        run.tag(layout)
        yield work, run


def fine_tune(params: Stage, device: torch.device) -> None:
    start, precision = Pin.read("start"), team.agree(choose_precision(params.train.precision, device, training=True))
    make_learner = learner_class(params.train)  # first, so that its code is part of what names the work
    chosen = {"chosen.device": str(device), "chosen.train_precision": precision}
    with team.if_leading(recorded(params, start, chosen)) as record:
        work, run = record or (None, None)
        work = Path(team.agree(str(work)))
        samples, held_out = map(TokenFile, FILES[:2])
        to_beat, base = losses_to_beat(FILES[2], samples), read_base_losses(FILES[3], held_out)
        suites = read_suites(paths.TRAINING_SUITES)
        folder, extremes = start.folder(weights=True), samples.extremes() + held_out.extremes() + extreme_items(suites)
        weights = load_weights(start, folder, device, params.train)
        scorer = Scorer(start.name, weights.model, extremes, params.train.pack_tokens, params.train.compile)
        provenance = Provenance(start, samples, params.train.seed, read_json(paths.BASE_PHASES))
        learner = make_learner(scorer, weights, samples, to_beat, params.train, params.margin, precision)
        learner.begin(work, provenance)
        checkpoints = Checkpoints(work, learner, provenance.write)
        if params.train.continue_optimizer:
            continue_from(start.name, folder, learner)
        if resumed := checkpoints.resume():
            print(f"Resuming from step {resumed.step}.")
        learner.catch_up(progress := resumed or Progress())

        def validate(scorer: Scorer = scorer) -> Metrics:
            is_the_base = scorer is learner.scorer and not progress.step and start.content == base.model
            losses = base.values if is_the_base else scorer.losses(held_out, base.precision, "validating")
            found = duel(losses, base.values, params.margin)
            return team.agree(found | validation_metrics(suites, scorer, weights.tokenizer, base.precision))

        follow(checkpoints, validate, progress, run)
        learner.release()
        choice = choose(checkpoints, progress, validate)
        if run:
            export(choice, checkpoints, progress)
            provenance.finish()
            write_curves(work, progress.step)
        if params.train.export_dtype != "fp32":  # rounding can erase small updates, so the file itself is judged
            team.wait()
            saved = load_model(str(paths.MODEL), paths.MODEL, device, params.train.is_sharded)
            choice = choice._replace(validation=validate(Scorer(str(paths.MODEL), saved, extremes, scorer.budget)))
        if run:
            for remark in history.remarks(choice, progress, params.train):
                print(remark)
            run.conclude(history.summary(choice, progress, len(samples), provenance.spent()))


def main() -> None:
    params = Stage.load()
    device = choose_device(params.device)
    with together("train", params.train, device):
        fine_tune(params, device)


if __name__ == "__main__":
    with exit_on_user_error():
        main()
