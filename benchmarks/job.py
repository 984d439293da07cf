"""What every contender is given, and how each is timed in a process of its own."""

import argparse
import multiprocessing
import random
import resource
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field, replace
from importlib.metadata import version
from pathlib import Path
from statistics import median
from typing import Any

import torch

from stages.data.reading.files import Reading, file_tables
from stages.data.reading.shapes import Shape
from stages.runtime.params import read_params
from stages.scoring.engine.machine import choose_device
from stages.scoring.engine.models import load_model
from stages.scoring.matching import DuelEncoder
from stages.scoring.pins import pin
from stages.scoring.tokens import Encoded
from stages.training.batches import draw
from stages.training.params import TrainParams


@dataclass(frozen=True)
class Job:
    folder: Path
    device: torch.device
    samples: list[Encoded]
    batch_size: int
    steps: int  # timed, after one that warms up
    lora_rank: int | None = None

    def model(self) -> Any:
        return load_model(str(self.folder), self.folder, self.device)

    def params(self, **changes: Any) -> TrainParams:
        own = {"steps": self.steps + 1, "batch_size": self.batch_size, "lora": {"rank": self.lora_rank}}
        return TrainParams.parse(read_params()["train"] | own | changes)

    def batches(self) -> list[list[Encoded]]:
        """Those that the pipeline's own loop draws. The first one warms up."""
        size, seed = self.batch_size, self.params().seed
        steps = (draw(len(self.samples), seed, step * size, size) for step in range(self.steps + 1))
        return [[self.samples[row] for row in rows] for rows in steps]

    def timed_samples(self) -> list[Encoded]:
        return [sample for batch in self.batches()[1:] for sample in batch]


@dataclass
class Result:
    speed: dict[str, float] = field(default_factory=dict)  # tokens a second, by task
    memory: dict[str, float] = field(default_factory=dict)  # peak GB, by task
    losses: list[float] | None = None

    def time_scoring(self, job: Job, score: Callable[[list[Encoded]], list[float]]) -> None:
        score(job.batches()[0][:4])
        started = now(job)
        self.losses = score(job.timed_samples())
        self.record("score", job, now(job) - started)

    def record(self, task: str, job: Job, seconds: float, tokens: int | None = None) -> None:
        self.speed[task] = (tokens or sum(map(len, job.timed_samples()))) / seconds
        host = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        self.memory[task] = (torch.cuda.max_memory_allocated() if job.device.type == "cuda" else host) / 1e9


Contender = Callable[[Job], Result]


def now(job: Job) -> float:
    if job.device.type == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter()


def timed(job: Job, ends: list[tuple[float, int]]) -> Result:
    """From the time and the tokens so far at the end of each step."""
    result = Result()
    result.record("train", job, ends[-1][0] - ends[0][0], ends[-1][1] - ends[0][1])
    return result


def apart(work: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(work, *arguments).result()


def measure(name: str, contender: Contender, job: Job) -> Result:
    """One that does not fit on the GPU has no speed."""
    try:
        result = apart(contender, job)
    except torch.OutOfMemoryError:
        result = Result()
    speeds = ", ".join(f"{task} {speed:,.0f} tok/s" for task, speed in result.speed.items())
    print(f"{name}: {speeds or 'out of memory'}", file=sys.stderr)
    return result


def quickest(settings: dict[str, Contender], job: Job) -> dict[str, Contender]:
    """A peer's best setting, by a trial of one step."""
    trial = replace(job, steps=1, samples=job.samples[: 2 * job.batch_size])
    name = max(settings, key=lambda name: measure(name, settings[name], trial).speed.get("train", 0))
    return {name: settings[name]}


def take_turns(contenders: dict[str, Contender], job: Job, rounds: int) -> dict[str, list[Result]]:
    """Which spreads a machine's slow spells over everyone."""
    found = [{name: measure(name, each, job) for name, each in contenders.items()} for _ in range(rounds)]
    return {name: [each[name] for each in found] for name in contenders}


def speed(rounds: list[Result], task: str) -> float:
    return median(each.speed.get(task, 0) for each in rounds)


def cells(rounds: list[Result], task: str) -> list[str]:
    """The speed with its range, and the peak memory."""
    if not (speeds := [each.speed[task] for each in rounds if task in each.speed]):
        return ["", ""]
    peak = max(each.memory.get(task, 0) for each in rounds)
    return [f"{median(speeds):,.0f} ({min(speeds):,.0f}-{max(speeds):,.0f})", f"{peak:.2f}"]


def hardware(job: Job) -> str:
    name = torch.cuda.get_device_name() if job.device.type == "cuda" else torch.cpu.get_capabilities()["cpu_name"]
    libraries = ", ".join(f"{each} {version(each)}" for each in ("torch", "transformers"))
    return f"{name}, {torch.get_num_threads()} threads, {libraries}"


def add_job_options(parser: argparse.ArgumentParser, steps: int, batch_size: int = 16) -> None:
    parser.add_argument("--device", default="auto")
    parser.add_argument("--batch-size", type=int, default=batch_size)
    parser.add_argument("--steps", type=int, default=steps, help="timed steps, after one that warms up")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seed", type=int, default=0, help="chooses the samples")


def add_data_options(parser: argparse.ArgumentParser, **how: Any) -> None:
    parser.add_argument("data", type=Path, help="prompt/response JSON Lines", **how)
    parser.add_argument("--model", default=read_params()["model"]["start"])


def make_job(args: argparse.Namespace, lora_rank: int | None = None) -> Job:
    folder = pin("--model", args.model).folder(weights=True)
    pair, tables = Shape(("prompt",), "response"), file_tables({str(args.data): args.data}, Reading(len))
    rows = [pair.sample(row) for _, table in tables for _, row in table if isinstance(row, dict)]
    random.Random(args.seed).shuffle(rows)
    encoder = DuelEncoder({args.model: folder}, 2048)
    samples = [encoder.encode(row["id"], row["messages"]) for row in rows[: (args.steps + 1) * args.batch_size]]
    return Job(folder, choose_device(args.device), list(filter(None, samples)), args.batch_size, args.steps, lora_rank)
