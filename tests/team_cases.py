"""Train in each of many ways, in one job of however many processes, so that they are started only once.

python tests/team_cases.py FOLDER [SHARD], alone or under torchrun. Each case leaves its outputs in FOLDER/<case>.
"""

import os
import shutil
import sys
from pathlib import Path

import torch
import torch.distributed as dist
from tiny import make_model
from train_stage import configure, prepare

from stages import train
from stages.runtime import team
from stages.scoring.engine.routes import PackedRoute

# No width divides by two, so the shards are uneven.
ODD = {"vocab_size": 401, "intermediate_size": 47}
MODELS = {
    "tied": lambda: make_model(tie_word_embeddings=True, **ODD),
    "untied": lambda: make_model(tie_word_embeddings=False, **ODD),
    "experts": lambda: make_model("mixtral", num_key_value_heads=2, num_local_experts=8),
    "gpt2": lambda: make_model("gpt2"),
    "slow": lambda: make_model("bloom"),
}
# Adam would turn rounding into whole steps on a weight with no true gradient, such as the bias of a key.
SGD = {"optimizer": "sgd", "lr": 0.1, "optimizer_options": {"momentum": 0.9}}
RELATIVE = {"objective": "relative", "relative.skip_won": True, "relative.behind_weight": 2.0}
GUARDS = {"steps": 12, "revert.shortfall": 0.0, "revert.win_rate": 0.0, "revert.limit": 99, "schedule.kind": "constant"}
CASES = {
    "an uneven batch in several packs": ("tied", {"batch_size": 7, "pack_tokens": 24, "lr": 0.001}),
    "a process with no sample": ("untied", {"batch_size": 1, "lr": 0.001}),
    "the tokens objective": ("tied", SGD | {"objective": "tokens", "batch_size": 5}),
    "the relative objective": ("tied", SGD | RELATIVE | {"batch_size": 3, "lr": 1.0}),
    "revert and remerge": ("tied", SGD | GUARDS | {"lr": 1.5, "remerge.enabled": True, "average.count": 2}),
    "early stopping": ("tied", {"lr": 0.001, "metric": "shortfall", "patience": 1, "steps": 30, "eval_every": 1}),
    "a time limit": ("tied", SGD | {"minutes": 1e-9}),
    "LoRA": ("tied", {"lora.rank": 3, "batch_size": 3, "gradient_checkpointing": True, "lr": 0.001}),
    "a second phase of LoRA": ("tied", {"lora.rank": 3, "continue_optimizer": True, "lr": 0.001}),
    "experts": ("experts", SGD | {"batch_size": 3}),
    "a rounded export": ("gpt2", SGD | {"export_dtype": "bf16"}),
    "the slow path": ("slow", SGD | RELATIVE | {"batch_size": 3}),
    "one process out of memory": ("tied", SGD | {"batch_size": 8}),
}


def run_out_once():
    call, calls = PackedRoute.__call__, []

    def cramped(self, samples, dtype, weight=None, share=True):
        found = call(self, samples, dtype, weight, share)
        if weight is not None and not calls:
            calls.append(1)
            raise torch.OutOfMemoryError
        return found

    PackedRoute.__call__ = cramped


def main(root, shard):
    for name, (model, changes) in CASES.items():
        if team.leads():
            (root / name).mkdir(parents=True)
            os.chdir(root / name)
            prepare(MODELS[model]())
            if changes.get("continue_optimizer"):
                shutil.copytree(root / "LoRA/outputs/checkpoints/step-000006", "phase")
            layout = {"processes": team.size(), "shard": shard}
            configure(changes | layout, "phase" if changes.get("continue_optimizer") else "tiny")
            shutil.copy(root.parent / "mlflow.db", ".")  # making one takes seconds
        team.wait()
        os.chdir(root / name)
        if "out of memory" in name and team.rank() == 1 and not shard:
            run_out_once()
        train.fine_tune(train.Stage.load(), torch.device("cpu"))


if __name__ == "__main__":
    if "RANK" in os.environ:
        dist.init_process_group("gloo")
    main(Path(sys.argv[1]), len(sys.argv) > 2)
