"""Run a suite beside its peer: last_word beside lm-evaluation-harness, and perplexity beside a plain loop."""

import argparse
import json
import math
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from stages.data.dropped import Dropped
from stages.scoring.engine.models import load_model
from stages.scoring.engine.scorer import Scorer
from stages.scoring.pins import Pin, pin
from stages.suites.metrics import measure
from stages.suites.params import SuiteParams
from stages.suites.preparing import Preparer
from stages.suites.running import run
from stages.suites.suite import extremes

from .job import apart
from .reference import reference_text_loss

WINDOW, STRIDE = 1024, 512
TRIAL_LINES = 96

# The metrics, and the seconds from the file to them, with the model already loaded.
Result = tuple[dict[str, float], float]
Contender = Callable[[Pin, Path], Result]


def run_dethrone(model: Pin, data: Path, kind: str) -> Result:
    loaded = load_model(model.name, model.folder(weights=True), torch.device("cpu"))
    options = {"stride": STRIDE} if kind == "perplexity" else {}
    started, params = time.perf_counter(), SuiteParams.parse({"kind": kind, "path": str(data)} | options)
    with Dropped(data.parent) as dropped:
        suite = Preparer([model], WINDOW, dropped).suite("suite", params, None)
    outcomes = run(suite, Scorer(model.name, loaded, extremes([suite])), None, "fp32")
    return measure(suite, outcomes.items)(None), time.perf_counter() - started


def run_harness(model: Pin, data: Path, batch_size: int) -> Result:
    """Its own task lambada_openai, pointed at the file, with no bootstrap."""
    import lm_eval
    from lm_eval.models.huggingface import HFLM
    from lm_eval.tasks import TaskManager
    from ruamel.yaml import YAML

    task = YAML(typ="safe").load(Path(lm_eval.__file__).parent / "tasks/lambada/lambada_openai.yaml")
    files = {"data_files": {"test": str(data)}, "cache_dir": str(data.parent / "cache")}
    task |= {"dataset_path": "json", "dataset_name": None, "dataset_kwargs": files}
    loaded = HFLM(str(model.folder(weights=True)), device="cpu", dtype="float32", batch_size=batch_size)
    options: dict[str, Any] = {"task_manager": TaskManager(include_defaults=False), "bootstrap_iters": 0}
    started = time.perf_counter()
    found = lm_eval.simple_evaluate(loaded, tasks=[task], log_samples=False, **options)["results"]["lambada_openai"]
    return {"accuracy": found["acc,none"], "perplexity": found["perplexity,none"]}, time.perf_counter() - started


def run_loop(model: Pin, data: Path) -> Result:
    folder = model.folder(weights=True)
    loaded, tokenizer = (
        AutoModelForCausalLM.from_pretrained(folder, dtype="float32"),
        AutoTokenizer.from_pretrained(folder),
    )
    started, text = time.perf_counter(), data.read_text(encoding="utf-8")
    tokens = tokenizer.encode(text, add_special_tokens=False)
    loss = reference_text_loss(loaded, [tokenizer.bos_token_id, *tokens], WINDOW, STRIDE)
    found = {"token_perplexity": math.exp(loss / len(tokens)), "word_perplexity": math.exp(loss / len(text.split()))}
    return found | {"bits_per_byte": loss / len(text.encode()) / math.log(2)}, time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=["last_word", "perplexity"])
    parser.add_argument("data", type=Path, help="JSON Lines with a text field; for perplexity, plain text")
    parser.add_argument("--model", default="openai-community/gpt2")
    parser.add_argument("--lines", type=int, help="use only the first ones")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    model, lines = pin("--model", args.model), args.data.read_bytes().splitlines(keepends=True)
    with tempfile.TemporaryDirectory() as folder:
        data, trial = (Path(folder, name + args.data.suffix) for name in ("data", "trial"))
        data.write_bytes(b"".join(lines[: args.lines]))
        trial.write_bytes(b"".join(lines[:TRIAL_LINES]))
        peers: dict[str, Contender] = {"plain loop": run_loop}
        if args.kind == "last_word":
            peers = {f"the harness, batch {size}": partial(run_harness, batch_size=size) for size in (1, 4, 16, 32)}
            quickest = min(peers, key=lambda name: apart(peers[name], model, trial)[1])
            peers = {quickest: peers[quickest]}
        contenders = peers | {"dethrone": partial(run_dethrone, kind=args.kind)}
        rounds = [{name: apart(each, model, data) for name, each in contenders.items()} for _ in range(args.rounds)]
    for name in contenders:
        seconds = [each[name][1] for each in rounds]
        spread = f"{min(seconds):.1f} to {max(seconds):.1f}"
        print(f"{name}: {median(seconds):.1f} s ({spread}), {json.dumps(rounds[0][name][0])}")


if __name__ == "__main__":
    main()
