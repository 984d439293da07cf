"""Load and save models."""

import shutil
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM
from transformers.utils.logging import disable_progress_bar

from ...runtime.errors import UserError, first_line
from .shards import shard

disable_progress_bar()


def load_model(name: str, folder: Path, device: torch.device, sharded: bool = False) -> Any:
    return place(read_model(name, folder), device, sharded)


def place(model: Any, device: torch.device, sharded: bool) -> Any:
    try:
        shard(model, device) if sharded else model.to(device)
    except torch.OutOfMemoryError:
        raise UserError(
            "The model does not fit in the GPU's memory. Set train.shard, with more train.processes."
        ) from None
    return model


def read_model(name: str, folder: Path) -> Any:
    """In fp32, whatever the file holds: in bf16, a small update rounds to nothing.

    Dropout stays off, so that a sample's loss is the same in training as in scoring.
    """
    try:
        loaded: Any = AutoModelForCausalLM.from_pretrained(
            folder, dtype=torch.float32, use_safetensors=True, trust_remote_code=False, output_loading_info=True
        )
    except Exception as error:  # a damaged file raises whatever its parser does
        raise UserError(
            f"{name}: cannot load the model: {first_line(error)}. It must be a causal one, in whole safetensors."
        ) from None
    model, report = loaded
    if missing := sorted(report["missing_keys"]):
        # transformers would fill them with random numbers, and any challenger beats such a base.
        raise UserError(
            f"{name} lacks {len(missing)} weights, such as {missing[0]}. Choose a whole causal language model."
        )
    return model.eval()


def save_model(model: Any, tokenizer: Any, folder: Path, state: dict[str, torch.Tensor] | None = None) -> None:
    model.save_pretrained(folder, state_dict=state)
    tokenizer.save_pretrained(folder)


def share_weights(folder: Path) -> None:
    """safetensors ignores the umask, which would keep a serving process under another user from the weights."""
    for weights in folder.rglob("*.safetensors"):
        shutil.copymode(folder / "config.json", weights)
