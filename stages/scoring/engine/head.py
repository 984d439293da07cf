"""The output head and the loss, on targets only, with the gradient taken in the same pass."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from .layers import matmul

# Logits held at once. A chunk of targets is scored and differentiated before the next one starts.
CHUNK_LOGITS = 2**25
GPU_CHUNK_LOGITS = 2**28  # more, because each chunk reads and writes the whole head
# A CPU takes the vocabulary in tiles that stay in its cache through the softmax.
CPU_TILE = 2048


class Scored(NamedTuple):
    losses: Tensor
    hits: Tensor  # whether no other token was likelier

    @staticmethod
    def join(parts: Sequence["Scored"]) -> "Scored":
        return Scored(*(torch.cat(each) for each in zip(*parts, strict=True)))


@dataclass(frozen=True)
class Head:
    """logits = cap * tanh(scale * linear(hidden) / cap), which is just the scaled output when there is no cap."""

    linear: nn.Linear
    scale: float = 1.0
    cap: float | None = None

    def transform(self, outputs: Tensor) -> Tensor:
        if self.cap is not None:
            return outputs.mul_(self.scale / self.cap).tanh_().mul_(self.cap)
        return outputs if self.scale == 1 else outputs.mul_(self.scale)

    @torch.no_grad()
    def losses(
        self, hidden: Tensor, targets: Tensor, dtype: torch.dtype, weights: Tensor | None = None
    ) -> tuple[Scored, Tensor]:
        """For each target. Also the gradient of the losses' weighted sum with respect to `hidden`.

        The head's own gradient is added to its `.grad`. Without weights no gradient is taken.
        """
        step = max(1, (CHUNK_LOGITS if hidden.is_cpu else GPU_CHUNK_LOGITS) // self.linear.out_features)
        chunks = [slice(start, start + step) for start in range(0, len(hidden), step)]
        results = [
            self._chunk(hidden[rows].to(dtype), targets[rows, None], None if weights is None else weights[rows, None])
            for rows in chunks
        ]
        scored, grads = zip(*results, strict=True)
        return Scored.join(scored), torch.cat(grads)

    def _chunk(self, x: Tensor, targets: Tensor, weights: Tensor | None) -> tuple[Scored, Tensor]:
        vocabulary = self.linear.out_features
        width = CPU_TILE if x.is_cpu else vocabulary
        picked = torch.zeros_like(targets, dtype=torch.float32)
        log_sums, peaks, kept = [], [], []
        for start in range(0, vocabulary, width):
            tile = slice(start, min(start + width, vocabulary))
            logits = self._logits(x, tile)
            nearest = targets.clamp(start, tile.stop - 1)
            column, inside = nearest - start, nearest == targets
            picked = torch.where(inside, logits.gather(1, column), picked)
            slope = None if self.cap is None or weights is None else 1 - (logits / self.cap) ** 2
            peak = logits.amax(1, keepdim=True)
            peaks.append(peak)
            odds = logits.sub_(peak).exp_()
            log_sums.append(peak + odds.sum(1, keepdim=True).log())
            if weights is not None:
                kept.append((tile, column, inside, peak, odds, slope))
        log_total = torch.cat(log_sums, 1).logsumexp(1, keepdim=True)

        grad = torch.zeros_like(x, dtype=torch.float32)
        if weights is not None:
            weights = weights * self.scale
            for tile, column, inside, peak, odds, slope in kept:
                # The gradient at the logits is the probabilities, less 1 at the target.
                error = odds.mul_((peak - log_total).exp() * weights).scatter_add_(1, column, -weights * inside)
                grad += self._backward(x, tile, error if slope is None else error.mul_(slope))
        return Scored((log_total - picked)[:, 0], picked[:, 0] >= torch.cat(peaks, 1).amax(1)), grad

    def _logits(self, x: Tensor, tile: slice) -> Tensor:
        outputs = matmul(x, self.linear.weight[tile].to(x.dtype).T).float()
        if self.linear.bias is not None:
            outputs += self.linear.bias[tile]
        return self.transform(outputs)

    def _backward(self, x: Tensor, tile: slice, error: Tensor) -> Tensor:
        weight, bias = self.linear.weight, self.linear.bias
        if bias is not None and bias.requires_grad:
            dense_grad(bias)[tile] += error.sum(0)
        error = error.to(x.dtype)
        if weight.requires_grad:
            dense_grad(weight)[tile] += matmul(error.T, x)
        return matmul(error, weight[tile].to(x.dtype))


@torch.no_grad()
def measure_head(model: Any) -> Head:
    """Feed the model logits, to see what it does to them: Gemma caps, Cohere multiplies, Granite divides."""
    linear = model.get_output_embeddings()
    if type(linear) is not nn.Linear:
        raise ValueError("its output head is not a linear layer")
    tiny, huge = 2.0**-12, 2.0**40
    fed = torch.linspace(-200, 200, linear.out_features, device=model.device)
    fed[:2] = torch.tensor([tiny, huge])
    with linear.register_forward_hook(lambda *_: fed.clone()[None, None]):
        logits = model(input_ids=torch.zeros(1, 1, dtype=torch.int64, device=model.device), use_cache=False).logits[
            0, 0
        ]
    scale, limit = logits[0].item() / tiny, logits[1].item()
    head = Head(linear, scale, cap=limit if limit < scale * huge / 2 else None)
    if not torch.allclose(head.transform(fed), logits, rtol=1e-5, atol=1e-6):
        raise ValueError("it changes its logits in an unknown way")
    return head


def dense_grad(parameter: Tensor) -> Tensor:
    if parameter.grad is None:
        parameter.grad = torch.zeros_like(parameter)
    return parameter.grad
