"""The optimizer and its schedule."""

import torch

from .params import TrainParams


def make_optimizer(model: torch.nn.Module, params: TrainParams) -> torch.optim.Optimizer:
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    groups = [
        {"params": [weight for weight in weights if weight.ndim > 1], "weight_decay": params.weight_decay},
        # Biases and norm gains set scales, which decay would only distort.
        {"params": [weight for weight in weights if weight.ndim <= 1], "weight_decay": 0.0},
    ]
    return torch.optim.AdamW(groups, lr=params.lr, fused=True)


def learning_rate(step: int, params: TrainParams) -> float:
    """For steps 1 to `steps`: a line up to `lr`, then down. Zero lies just beyond each end, so no step is wasted."""
    peak = max(1, round(params.warmup_fraction * params.steps))
    return params.lr * min(step / peak, (params.steps + 1 - step) / (params.steps + 1 - peak))
