"""Where things are. Outputs are relative to the working folder, which `dvc exp run --temp` replaces with a copy."""

import os
from pathlib import Path

from .errors import UserError

SPLITS = ("train", "validation", "test")

OUTPUTS = Path("outputs")
CHECK = OUTPUTS / "check"
BASE_PHASES = CHECK / "base_phases.json"  # of private training
SCORE_TRAIN = CHECK / "score_train.json"  # whether the base does; null: if the split is small
FETCH = OUTPUTS / "fetch"
FETCHED = FETCH / "samples.parquet"
SNAPSHOT = OUTPUTS / "snapshot"
ORIGINS = SNAPSHOT / "origins.parquet"
TOKENS = OUTPUTS / "tokens"
BASE_LOSSES = OUTPUTS / "base_losses"
CHECKPOINTS = OUTPUTS / "checkpoints"
MODEL = OUTPUTS / "model"
SUITES = OUTPUTS / "suites"
ALL_SUITES, TRAINING_SUITES = SUITES / "all.json", SUITES / "training.json"
BENCHMARK = OUTPUTS / "benchmark"
EVALUATION = OUTPUTS / "evaluation"
TRAINING_CURVES = OUTPUTS / "plots" / "training.csv"
VALIDATION_CURVES = OUTPUTS / "plots" / "validation.csv"
SAMPLES_PLOT = OUTPUTS / "plots" / "samples.csv"
REPORT = OUTPUTS / "report"
RUNS = OUTPUTS / "runs"
METRICS = Path("metrics")
LINEAGE_FILE = "trained_on.npy"  # in a model's folder
WORK_VARIABLE = "DETHRONE_WORK"


def root() -> Path:
    """The real project, even from such a copy, which lacks the user's untracked files and the MLflow store."""
    return Path(os.environ.get("DVC_ROOT", ".")).resolve()


def work_folder(name: str) -> Path:
    """For what outlives a stage's outputs, and is shared by all experiments. Deleting it costs only time."""
    folder = Path(os.environ.get(WORK_VARIABLE) or root() / ".dethrone") / name
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def rooted(text: str) -> Path:
    return root() / os.path.expanduser(text)


def user_path(param: str, text: str, may_be_output: bool = False) -> Path:
    path = rooted(text)
    if not may_be_output and any(
        each.is_relative_to(root() / OUTPUTS) for each in (Path(os.path.normpath(path)), path.resolve())
    ):
        raise UserError(
            f"{param}: {text} is inside {OUTPUTS}/, which each run replaces. Copy it elsewhere and use the copy."
        )
    return path


def split_file(folder: Path, split: str) -> Path:
    return folder / f"{split}.parquet"


def judged_file(split: str) -> Path:
    return EVALUATION / ("samples.parquet" if split == "test" else f"{split}.parquet")


def tokens_file(split: str) -> Path:
    return TOKENS / f"{split}.arrow"
