"""Choose the model that a run hands over, and put it and the kept checkpoints among the outputs."""

import os
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import torch
from safetensors import SafetensorError

from ..runtime import paths
from ..runtime.files import clear
from ..scoring.engine.models import read_model, share_weights
from .checkpoints import ABOUT, PROGRESS, STATE, Checkpoints, cannot_write, to_average
from .guards import is_damaged, merit, ranked
from .progress import Metrics, Progress

DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}


class Choice(NamedTuple):
    folder: Path
    step: int
    validation: Metrics
    averaged: int = 0  # checkpoints


def choose(checkpoints: Checkpoints, progress: Progress, validate: Callable[[], Metrics]) -> Choice:
    """The best step, or the average if that validates better."""
    params = checkpoints.params
    step, members = ranked(progress, params)[0], to_average(progress, params)
    best = Choice(checkpoints.path(step), step, progress.accepted[step])
    if len(members) < 2:
        return best
    for count, member in enumerate(members, start=1):
        checkpoints.learner.weights.blend(checkpoints.path(member), 1 / count)
    validation = validate()
    is_better = merit(validation, params.metric) > merit(best.validation, params.metric)
    if not is_better or is_damaged(validation, progress, params):
        return best
    checkpoints.save(checkpoints.folder / "average", progress, with_state=False)
    return Choice(checkpoints.folder / "average", members[-1], validation, len(members))


def export(choice: Choice, checkpoints: Checkpoints, progress: Progress) -> None:
    """The work folder stays whole, so that a kill before DVC has recorded the outputs costs no training."""
    params = checkpoints.params
    try:
        clear(paths.MODEL, paths.CHECKPOINTS)
        for step in checkpoints.kept(progress):
            left_out = Path(PROGRESS).name if params.keep_optimizer else STATE
            _copy(checkpoints.path(step), paths.CHECKPOINTS / checkpoints.path(step).name, left_out)
        _copy(choice.folder, paths.MODEL, ABOUT, STATE)
        if params.export_dtype != "fp32":
            _narrow(choice.folder, paths.MODEL, DTYPES[params.export_dtype])
    except (OSError, SafetensorError) as error:
        raise cannot_write(paths.OUTPUTS, error) from None


def _narrow(source: Path, target: Path, dtype: torch.dtype) -> None:
    for file in target.glob("model*.safetensors*"):
        file.unlink()  # a link to the checkpoint's
    read_model(str(source), source).to(dtype).save_pretrained(target)
    share_weights(target)


def _copy(source: Path, target: Path, *left_out: str) -> None:
    def link_or_copy(old: str, new: str) -> None:
        # Small files are copied, because people edit them in place.
        if not old.endswith(".safetensors"):
            shutil.copy(old, new)
            return
        try:
            os.link(old, new)
        except OSError:  # another file system, or one without links
            shutil.copy(old, new)

    shutil.copytree(source, target, ignore=shutil.ignore_patterns(*left_out), copy_function=link_or_copy)
