"""Time each stage and command as a user meets it, in a new project."""

import argparse
import re
import subprocess
import sys
import tempfile
import time
from contextlib import chdir
from pathlib import Path
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

from stages.commands import init
from stages.data.sources import SAMPLE_FILE

from .duel import configure
from .job import add_data_options

TINY = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "head_dim": 8}
TINY |= {"num_attention_heads": 4, "num_key_value_heads": 2}


def save_tiny(like: str, folder: str) -> None:
    """With the real tokenizer, which is part of the overhead."""
    torch.manual_seed(0)
    config: Any = AutoConfig.from_pretrained(like, **TINY)
    AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    AutoTokenizer.from_pretrained(like).save_pretrained(folder)


def time_command(program: str, *words: str) -> None:
    module = {"dvc": "dvc", "dethrone": "stages.cli"}[program]
    started, marks = time.perf_counter(), []
    with subprocess.Popen([sys.executable, "-u", "-m", module, *words], stdout=subprocess.PIPE, text=True) as process:
        for line in process.stdout or ():
            if stage := re.match(r"Running stage '(\w+)'", line):
                marks.append((stage[1], time.perf_counter()))
    if process.returncode:
        sys.exit(f"{program} {words[0]} failed.")
    ends = [at for _, at in marks[1:]] + [time.perf_counter()]
    stages = ", ".join(f"{name} {end - at:.1f}" for (name, at), end in zip(marks, ends, strict=False))
    print(f"| {program} {' '.join(words)} | {ends[-1] - started:.1f} | {stages} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_options(parser, nargs="?", default=SAMPLE_FILE)
    parser.add_argument("--tiny", action="store_true", help="shrink a Llama-like model, so that all is overhead")
    parser.add_argument("--held-out", type=int, help="cap the validation and test splits")
    parser.add_argument("--first-run", action="store_true", help="time nothing after the first two `dvc repro`")
    args = parser.parse_args()
    data, model = str(args.data.resolve()), str(Path(args.model).resolve()) if Path(args.model).is_dir() else args.model
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        init.run(argparse.Namespace(folder=Path(folder)))
        if args.tiny:
            save_tiny(model, model := "tiny")
        caps = dict.fromkeys(["max_validation", "max_test"], args.held_out)
        configure(model={"start": model}, fetch={"source": "files", "paths": [data]}, snapshot=caps)
        print("| | seconds | by stage |\n|---|---|---|")
        time_command("dvc", "repro")
        time_command("dvc", "repro")
        if not args.first_run:
            time_command("dvc", "exp", "run", "-S", "train.lr=3e-4")
            time_command("dvc", "exp", "run", "--temp", "-S", "train.lr=5e-4")
            time_command("dethrone", "compare", model, "outputs/model", "--data", data, "--max-samples", "100")
            for words in (["round"], ["leftovers"], ["init", "another"], ["--help"]):
                time_command("dethrone", *words)


if __name__ == "__main__":
    main()
