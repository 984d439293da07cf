"""Where things are. Outputs are relative to the working folder, which `dvc exp run --temp` replaces with a copy."""

import os
from pathlib import Path

from .errors import UserError

SPLITS = ("train", "validation", "test")

OUTPUTS = Path("outputs")
CHECK = OUTPUTS / "check"
FETCH = OUTPUTS / "fetch"
SNAPSHOT = OUTPUTS / "snapshot"
TOKENS = OUTPUTS / "tokens"
BASE_LOSSES = OUTPUTS / "base_losses"
CHECKPOINTS = OUTPUTS / "checkpoints"
MODEL = OUTPUTS / "model"
EVALUATION = OUTPUTS / "evaluation"
REPORT = OUTPUTS / "report"
RUNS = OUTPUTS / "runs"
METRICS = Path("metrics")


def root() -> Path:
    """The real project, even from such a copy, which lacks the user's untracked files and the MLflow store."""
    return Path(os.environ.get("DVC_ROOT", ".")).resolve()


def user_path(param: str, text: str) -> Path:
    path = root() / os.path.expanduser(text)
    if any(each.is_relative_to(root() / OUTPUTS) for each in (Path(os.path.normpath(path)), path.resolve())):
        raise UserError(
            f"{param}: {text} is inside {OUTPUTS}/, which each run replaces. Copy it elsewhere and use the copy."
        )
    return path


def split_file(folder: Path, split: str) -> Path:
    return folder / f"{split}.parquet"
