"""The two ways through a model. Both give each target's loss and, if asked, add to the gradients.

A sharded model takes its backward pass even where every weight is 0, because the other processes need its layers.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, Protocol

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from ..tokens import Encoded
from . import attention, packs
from .head import Scored, dense_grad, measure_head
from .layers import stand_ins, standing_in
from .machine import autocast
from .shards import blocks, is_sharded

Losses = NDArray[np.float64]
TargetLosses = list[NDArray[np.float32]]  # an array for each sample

# What each sample's loss is multiplied by in the gradient: a number, one for each, or a function of the samples'
# positions in the pack and their losses. None: no gradient.
Weight = float | Losses | Callable[[list[int], Losses], Losses] | None


def by_sample(by_target: Tensor, samples: Sequence[Encoded]) -> list[NDArray[Any]]:
    return np.split(by_target.detach().cpu().numpy(), np.cumsum([sample.targets for sample in samples])[:-1])


def means(losses: Iterable[NDArray[np.float32]]) -> Losses:
    return np.array([each.mean(dtype=np.float64) for each in losses])


class Route(Protocol):
    def __call__(
        self, samples: Sequence[Encoded], dtype: torch.dtype, weight: Weight = None, share: bool = True
    ) -> Scored:
        """The loss of every target, sample by sample. With a weight, each sample's loss is also backpropagated."""


class PlainRoute:
    """The model's own forward pass, one sample at a time. It serves any causal model."""

    def __init__(self, model: Any) -> None:
        self.model = model

    def __call__(
        self, samples: Sequence[Encoded], dtype: torch.dtype, weight: Weight = None, share: bool = True
    ) -> Scored:
        found = []
        for i, sample in enumerate(samples):
            tokens = torch.tensor(sample.tokens, dtype=torch.int64, device=self.model.device)
            is_target = torch.tensor(sample.is_target[1:], device=self.model.device)
            with torch.set_grad_enabled(weight is not None):
                with autocast(self.model.device, dtype):
                    logits = self.model(input_ids=tokens[None], use_cache=False).logits[0, :-1]
                logits, targets = logits[is_target].float(), tokens[1:][is_target]
                losses = F.cross_entropy(logits, targets, reduction="none")
                if callable(weight):
                    slope = weight([i], means(by_sample(losses, [sample])))[0]
                else:
                    slope = weight[i] if isinstance(weight, np.ndarray) else weight
                if slope is not None and (slope or is_sharded(self.model)):
                    (losses.mean() * float(slope)).backward()
            found.append(Scored(losses.detach(), logits.argmax(1) == targets))
        return Scored.join(found)


class PackedRoute:
    """The fast path: all the samples in one pack."""

    def __init__(self, model: Any, varlen: bool) -> None:
        self.model = model
        self.trunk = model.trunk if is_sharded(model) else model.base_model
        self.varlen = varlen
        self.head = measure_head(model)
        self.stand_ins = stand_ins(model)
        self.training_stand_ins = self.stand_ins

    def compile(self) -> None:
        """Layer by layer, so that one compilation serves them all, and for any length of pack."""
        layers = blocks(self.model, "train.compile")
        self.training_stand_ins = self.stand_ins | {each: torch.compile(each.forward, dynamic=True) for each in layers}

    def __call__(
        self, samples: Sequence[Encoded], dtype: torch.dtype, weight: Weight = None, share: bool = True
    ) -> Scored:
        pack = packs.build(samples, self.model.device, share)
        with self._rewired(training=weight is not None), torch.set_grad_enabled(weight is not None):
            with autocast(self.model.device, dtype):
                hidden = self.trunk(
                    input_ids=pack.tokens[None],
                    position_ids=pack.positions[None],
                    # With no mask, transformers would read sample boundaries into the positions by itself.
                    attention_mask=torch.ones_like(pack.tokens[None]),
                    use_cache=False,
                    pack=pack,
                    varlen=self.varlen and dtype != torch.float32,  # the kernel has no fp32 form
                ).last_hidden_state[0, pack.predictors]
            if weight is None or callable(weight):
                scored, _ = self.head.losses(hidden, pack.targets, dtype)
                if weight is None:
                    return scored
                # The head takes its gradient as it goes, so weights that depend on the losses cost it a second pass.
                weight = weight(list(range(len(samples))), means(by_sample(scored.losses, samples)))
                if not weight.any() and not is_sharded(self.model):
                    return scored
            targets = [sample.targets for sample in samples]
            each = torch.tensor(np.repeat(np.divide(weight, targets), targets), dtype=torch.float32)
            scored, grad = self.head.losses(hidden, pack.targets, dtype, each.to(hidden.device, non_blocking=True))
            hidden.backward(grad.to(hidden.dtype))
        return scored

    @contextmanager
    def _rewired(self, training: bool) -> Iterator[None]:
        """Outside this block the model is an ordinary one, to save, to generate with or to check against."""
        with ExitStack() as undo:
            config, embedding = self.model.config, self.model.get_input_embeddings()
            undo.callback(setattr, config, "_attn_implementation", config._attn_implementation)
            config._attn_implementation = attention.NAME
            undo.enter_context(standing_in(self.training_stand_ins if training else self.stand_ins))
            if training and embedding.weight.is_cpu and embedding.weight.requires_grad and not is_sharded(self.model):
                # Add only the rows in use to the gradient, not a whole table of zeros for each pack.
                dense_grad(embedding.weight)
                undo.callback(setattr, embedding, "sparse", embedding.sparse)
                embedding.sparse = True
            yield
