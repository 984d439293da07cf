"""Checkpoints in a run's work folder: to resume from, to revert to, and to export."""

import os
from collections.abc import Callable
from pathlib import Path

from safetensors import SafetensorError

from ..runtime import team
from ..runtime.errors import UserError, first_line
from ..runtime.files import clear, read_json, write_json
from ..scoring.engine.models import share_weights
from .guards import ranked
from .learner import Learner
from .lora import LoraWeights
from .optimizers import library_name
from .params import TrainParams
from .progress import Progress

FORMAT = 2
ABOUT = "checkpoint.json"
# In a folder of their own, where programs that load every .safetensors file of a model do not look.
STATE = "state"
OPTIMIZER, PROGRESS = f"{STATE}/optimizer.safetensors", f"{STATE}/progress.json"


class Checkpoints:
    def __init__(self, folder: Path, learner: Learner, remember: Callable[[Path, Progress], None]) -> None:
        """`remember` writes into a model's folder what it has trained on."""
        self.folder = folder
        self.learner = learner
        self.params = learner.params
        self.remember = remember

    def path(self, step: int) -> Path:
        return self.folder / f"step-{step:06d}"

    def steps(self) -> list[int]:
        return sorted(int(path.name.removeprefix("step-")) for path in self.folder.glob("step-*"))

    def resume(self) -> Progress | None:
        if not (steps := team.agree(self.steps())):
            return None
        self.restore(steps[-1])
        return Progress.model_validate_json((self.path(steps[-1]) / PROGRESS).read_bytes())

    def restore(self, step: int) -> None:
        self.learner.weights.blend(self.path(step), 1)
        self.learner.driver.restore(self.path(step) / OPTIMIZER)

    def consider(self, progress: Progress, at_once: bool = False) -> None:
        """Call after every step. The newest checkpoint is the one to resume from, so it always stays."""
        params = self.params
        needed = {*self.kept(progress), *to_average(progress, params)}
        if params.revert.enabled or params.remerge.enabled:
            needed.add(max(progress.accepted))
        is_due = at_once or progress.stopped_by or progress.step % params.checkpoint_every == 0
        if team.agree(is_due or progress.step in needed):
            self.save(self.path(progress.step), progress)
            for step in set(self.steps()) - needed - {progress.step} if team.leads() else ():
                clear(self.path(step).rename(self.folder / "unfinished"))
            team.wait()  # so that no one reads it, or leaves, before it is whole

    def kept(self, progress: Progress) -> set[int]:
        """Those that the user gets: the last few, and the best."""
        every = self.params.checkpoint_every
        periodic = [step for step in sorted({*self.steps(), progress.step}) if step and step % every == 0]
        if progress.stopped_by and progress.step % every:
            periodic.append(progress.step)
        return {ranked(progress, self.params)[0], *periodic[::-1][: self.params.keep_checkpoints]}

    def save(self, target: Path, progress: Progress, with_state: bool = True) -> None:
        # Under another name until it is whole, so that a kill never leaves half a checkpoint that looks like one.
        draft = self.folder / "unfinished"
        if not team.leads():  # it only hands over its shards
            self.learner.weights.save(draft)
            if with_state:
                self.learner.driver.save(draft / OPTIMIZER)
            return
        try:
            clear(draft)
            self.learner.weights.save(draft)
            self.remember(draft, progress)
            if with_state:
                (draft / STATE).mkdir()
                self.learner.driver.save(draft / OPTIMIZER)
                (draft / PROGRESS).write_text(progress.model_dump_json(), encoding="utf-8")
                write_json(draft / ABOUT, {"format": FORMAT, "step": progress.step} | _identity(self.params))
            share_weights(draft)
            for file in filter(Path.is_file, draft.rglob("*")):
                with file.open("rb") as stream:
                    os.fsync(stream.fileno())  # or a machine that loses power could keep the name and not the content
            clear(target)
            draft.rename(target)
        except Exception as error:  # tokenizers raises a bare Exception when it cannot write
            clear(draft)
            if not isinstance(error, OSError | SafetensorError) and "os error" not in str(error):
                raise
            raise cannot_write(self.folder, error) from None


def cannot_write(folder: Path, error: Exception) -> UserError:
    return UserError(
        f"Cannot write in {folder}: {first_line(error)}. If the disk is full, free some space (`dethrone leftovers` "
        "lists unfinished runs). The same command then resumes from the last checkpoint."
    )


def to_average(progress: Progress, params: TrainParams) -> list[int]:
    steps = [step for step in ranked(progress, params) if step]
    return sorted((steps if params.average.of == "best" else sorted(steps)[::-1])[: params.average.count or 0])


def _identity(params: TrainParams) -> dict[str, object]:
    """What a second phase must share with a checkpoint, to take over its optimizer's state."""
    lora = params.lora.model_dump() if params.lora.rank else None
    return {"optimizer": library_name(params), "optimizer_options": params.optimizer_options, "lora": lora}


def continue_from(name: str, folder: Path, learner: Learner) -> None:
    problem = f"train.continue_optimizer: {name}"
    if not (folder / OPTIMIZER).is_file() or not (folder / ABOUT).is_file():
        raise UserError(
            f"{problem} holds no optimizer state. Set model.start to a copy of a folder in outputs/checkpoints, "
            "from a run with train.keep_optimizer, or set this to false."
        )
    try:
        about = read_json(folder / ABOUT)
        if about["format"] > FORMAT:
            raise UserError(f"{problem} is in the newer format {about['format']}. Upgrade dethrone.")
        for key, value in _identity(learner.params).items():
            if about[key] != value:
                raise UserError(f"{problem} was trained with {key} {about[key]}. Set train.{key} to match it.")
        if isinstance(learner.weights, LoraWeights):
            learner.weights.take_over(folder)
        learner.driver.restore(folder / OPTIMIZER)
    except (OSError, SafetensorError, LookupError, TypeError, ValueError) as error:
        raise UserError(f"{problem} has a damaged optimizer state ({first_line(error)}). Copy it again.") from None
