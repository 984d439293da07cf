"""The weights that training changes, and how they are saved and read again."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from ..runtime import team
from ..runtime.slices import like
from ..scoring.engine.models import place, read_model, save_model
from ..scoring.engine.shards import blocks, gathered


class Weights:
    """All of a model's."""

    def __init__(self, model: Any, tokenizer: Any) -> None:
        self.model = model
        self.tokenizer = tokenizer
        self.named = _trainable(model)

    def place(self, device: torch.device, sharded: bool) -> None:
        self.named = _trainable(place(self.model, device, sharded))

    def save(self, folder: Path) -> None:
        """As a model that `from_pretrained` loads. Every process takes part, and the leader writes."""
        with gathered(self.model):
            if team.leads():
                self.write(folder)

    def write(self, folder: Path) -> None:
        save_model(self.model, self.tokenizer, folder)

    def read(self, folder: Path) -> Mapping[str, Tensor]:
        # Through transformers, which renames and regroups some models' weights when it saves them.
        return dict(read_model(str(folder), folder).named_parameters())

    @torch.no_grad()
    def blend(self, folder: Path, share: float) -> None:
        """Move towards those saved in `folder`. A share of 1 takes them exactly, even from weights that are NaN."""
        saved = self.read(folder)
        for name, weight in self.named.items():
            other = like(saved[name], weight)
            weight.copy_(other) if share == 1 else weight.lerp_(other, share)


def _trainable(model: Any) -> dict[str, nn.Parameter]:
    return {name: weight for name, weight in model.named_parameters() if weight.requires_grad}


def recompute_layers(model: Any) -> None:
    """Gradient checkpointing. The switch in transformers works only in training mode, which would turn dropout on."""
    for layer in blocks(model, "train.gradient_checkpointing"):
        layer.forward = partial(checkpoint, layer.forward, use_reentrant=False)
