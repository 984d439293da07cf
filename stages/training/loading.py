"""Load the start, ready to be trained."""

from pathlib import Path

import torch

from ..scoring.engine.models import read_model
from ..scoring.pins import Pin
from ..scoring.tokenizer import load_tokenizer
from .learner import Learner
from .lora import LoraWeights
from .params import TrainParams
from .weights import Weights, recompute_layers


def learner_class(params: TrainParams) -> type[Learner]:
    if not params.privacy.epsilon:
        return Learner
    from .privacy.learner import PrivateLearner  # Opacus is an extra

    return PrivateLearner


def load_weights(start: Pin, folder: Path, device: torch.device, params: TrainParams) -> Weights:
    model, tokenizer = read_model(start.name, folder), load_tokenizer(start.name, folder)
    if params.gradient_checkpointing:
        recompute_layers(model)
    weights = LoraWeights(model, tokenizer, params, start) if params.lora.rank else Weights(model, tokenizer)
    weights.place(device, params.is_sharded)
    return weights
