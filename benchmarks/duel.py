"""The hard duel: beat a champion that has trained on the same kind of data, beside TRL. It runs the real pipeline."""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import chdir
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from stages.commands import init
from stages.runtime import paths
from stages.runtime.files import read_json
from stages.runtime.params import PARAMS_FILE, read_params
from stages.scoring.base_table import read_base_losses
from stages.scoring.engine.machine import choose_device, choose_precision
from stages.scoring.engine.models import load_model
from stages.scoring.engine.scorer import Scorer
from stages.scoring.tokens import TokenFile
from stages.scoring.wins import duel

from .job import Job, add_data_options, apart
from .trainers import sft_trainer

CHAMPION = Path("champion")
BATCH_SIZE = 32
RECIPE = {"objective": "tokens", "betas": [0.5, 0.999], "warmup_fraction": 0, "batch_size": BATCH_SIZE, "lr": 1e-4}


def configure(**sections: dict[str, Any]) -> None:
    params = dict(read_params())
    YAML().dump(params | {name: params[name] | values for name, values in sections.items()}, PARAMS_FILE)


def repro(*words: str, **environment: str) -> None:
    command = [sys.executable, "-m", "dvc", "repro", *words]
    subprocess.run(command, check=True, env=os.environ | environment, stdout=sys.stderr)


def in_one_go(steps: int) -> dict[str, Any]:
    return {"steps": steps, "eval_every": steps, "checkpoint_every": steps, "keep_optimizer": False}


def crown(data: Path, model: str, samples: int) -> None:
    """The champion's held-out splits are tiny, because the challenger is kept from every row that it was given."""
    caps = {"max_train": samples, "max_validation": 16, "max_test": 16}
    configure(model={"start": model}, fetch={"source": "files", "paths": [str(data)]}, snapshot=caps)
    configure(train=in_one_go(samples // 16) | {"batch_size": 16, "lr": 1e-4})
    repro("train")
    for folder in (paths.MODEL, paths.SNAPSHOT):
        shutil.copytree(folder, CHAMPION / folder.name)
    rest = {"max_train": None, "max_validation": 128, "exclude": [str(CHAMPION / "snapshot")]}
    configure(model={"start": str(CHAMPION / "model")}, snapshot=rest)


def challenge(samples: int, seed: int, tested: int | None) -> tuple[float, dict[str, float]]:
    """The seconds from tokens to a saved model, the base's validation losses included, and the verdict."""
    configure(train=RECIPE | in_one_go(samples // BATCH_SIZE) | {"seed": seed}, snapshot={"max_test": 1})
    repro("encode", "encode_suites")
    with tempfile.TemporaryDirectory(dir=".") as work:  # so that no loss is found in a cache
        started = time.perf_counter()
        repro("--force", "--single-item", "base_losses", "train", **{paths.WORK_VARIABLE: str(Path(work).resolve())})
        seconds = time.perf_counter() - started
    configure(snapshot={"max_test": tested})
    repro("evaluate")
    return seconds, read_json(paths.METRICS / "evaluate.json")


def train_with_trl(samples: int, lr: float, folder: str) -> None:
    device, tokens = choose_device("auto"), list(TokenFile(paths.tokens_file("train")))
    job = Job(CHAMPION / "model", device, tokens, BATCH_SIZE, samples // BATCH_SIZE - 1)
    longest = max(len(sample) for batch in job.batches() for sample in batch)
    run = {"learning_rate": lr, "num_train_epochs": 1, "train_sampling_strategy": "random"}
    trainer = sft_trainer(job, folder, choose_precision("auto", device, training=True), "packing", longest, **run)
    trainer.train()
    trainer.save_model(folder)


def judge(folder: str, split: str) -> dict[str, float]:
    samples = TokenFile(paths.tokens_file(split))
    base = read_base_losses(paths.split_file(paths.BASE_LOSSES, split), samples)
    scorer = Scorer(folder, load_model(folder, Path(folder), choose_device("auto")), samples.extremes())
    return duel(scorer.losses(samples, base.precision), base.values, read_params()["margin"])


def best_of_trl(samples: int, rates: list[float]) -> tuple[str, float, dict[str, float]]:
    """The rate is chosen on the validation split. The time is that of its one run."""
    runs = []
    for lr in rates:
        started = time.perf_counter()
        apart(train_with_trl, samples, lr, f"trl-{lr}")
        seconds = time.perf_counter() - started
        runs.append((apart(judge, f"trl-{lr}", "validation")["win_rate"], lr, seconds))
    _, lr, seconds = max(runs)
    return f"TRL, {samples:,} samples, lr {lr}", seconds, apart(judge, f"trl-{lr}", "test")


def show(name: str, seconds: float, found: dict[str, float]) -> None:
    rate = "{win_rate:.3f} ({win_rate_low:.3f}-{win_rate_high:.3f}) | {win_rate_no_margin:.3f}".format(**found)
    print(f"| {name} | {seconds:.0f} | {rate} | {found['loss_diff']:+.4f} | {found['samples']} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_options(parser)
    parser.add_argument("--folder", type=Path, help="keep the project here")
    parser.add_argument("--champion-samples", type=int, default=768)
    parser.add_argument("--samples", type=int, default=960, help="that the recipe trains on")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1])
    parser.add_argument("--max-test", type=int)
    parser.add_argument("--trl-samples", type=int, default=1536, help="0 leaves TRL out")
    parser.add_argument("--trl-lr", type=float, nargs="+", default=[1e-4])
    args = parser.parse_args()
    data, model = args.data.resolve(), str(Path(args.model).resolve()) if Path(args.model).is_dir() else args.model
    with tempfile.TemporaryDirectory() as scratch:
        init.run(argparse.Namespace(folder=(folder := args.folder or Path(scratch))))
        with chdir(folder):
            crown(data, model, args.champion_samples)
            print("| | seconds | win-rate | at no margin | loss_diff | test samples |\n|---|---|---|---|---|---|")
            for seed in args.seeds:
                show(
                    f"the recipe, {args.samples:,} samples, seed {seed}", *challenge(args.samples, seed, args.max_test)
                )
            if args.trl_samples:
                show(*best_of_trl(args.trl_samples, args.trl_lr))


if __name__ == "__main__":
    main()
