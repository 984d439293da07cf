"""Attention within each sample of a pack, plugged into transformers by name."""

from collections.abc import Callable
from itertools import accumulate
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention.varlen import varlen_attn
from torch.utils.checkpoint import checkpoint
from transformers import AttentionInterface
from transformers.masking_utils import AttentionMaskInterface, causal_mask_function

from .packs import Pack

NAME = "dethrone_packed"
QUERY_BLOCK = 160
KEPT_KEYS = 768  # in a longer sample the scores are computed again for the backward pass, as they grow with its square


class Visibility:
    """Which positions may see which, in the model's own words.

    transformers asks for one of these where it would build a dense mask, and hands it to each layer. So sliding
    windows and chunks come from the model, layer by layer, and not from a list of architectures.
    """

    def __init__(self, mask_function: Callable[..., Tensor], local_size: int | None = None, **_: Any) -> None:
        self.rule = mask_function
        self.window = local_size
        self.biases: dict[tuple[int, int], Tensor] = {}

    def is_causal(self, length: int) -> bool:
        """Whether, in a sample this long, a token simply sees all before it."""
        return self.rule is causal_mask_function or (self.window is not None and length <= self.window)

    def bias(self, start: int, end: int, like: Tensor) -> Tensor:
        """What is added to the scores of queries at positions start to end, for keys at 0 to end."""
        if (start, end) not in self.biases:
            keys = torch.arange(end, device=like.device)
            sees = self.rule(keys[0], keys[0], keys[start:, None], keys[None, :])
            self.biases[start, end] = torch.where(sees, 0, -torch.inf).to(like.dtype)
        return self.biases[start, end]


@torch.compiler.disable  # its calls depend on each pack's samples
def packed_attention(
    module: torch.nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    visibility: Visibility,
    *,
    pack: Pack,
    varlen: bool,
    scaling: float | None = None,
    softcap: float | None = None,
    **_: Any,
) -> tuple[Tensor, None]:
    """Takes (1, heads, tokens, width) and returns (1, tokens, heads, width), as transformers expects."""
    query, key = query.to(value.dtype), key.to(value.dtype)  # rotary embeddings widen them under autocast
    scale = query.shape[-1] ** -0.5 if scaling is None else scaling
    # The prefix attends to itself, and each sample to the prefix and itself.
    sizes = [pack.prefix, *pack.lengths]
    if varlen and softcap is None and visibility.is_causal(pack.prefix + max(pack.lengths)):
        return _in_one_kernel(query, key, value, sizes, scale), None

    outputs = []
    keys, values = key.split(sizes, 2), value.split(sizes, 2)
    for i, (q, k, v) in enumerate(zip(query.split(sizes, 2), keys, values, strict=True)):
        if i and pack.prefix:
            k, v = torch.cat([keys[0], k], 2), torch.cat([values[0], v], 2)
        if sizes[i]:
            with torch.autocast(q.device.type, enabled=False):
                outputs.append(_attend(q, k, v, visibility, scale, softcap).transpose(1, 2))
    return torch.cat(outputs, 1), None


def _attend(q: Tensor, k: Tensor, v: Tensor, visibility: Visibility, scale: float, softcap: float | None) -> Tensor:
    start, end = k.shape[2] - q.shape[2], k.shape[2]
    # On a CPU in bf16, plain matmuls are up to four times as fast as torch's kernel, which has no cap either.
    if softcap is not None or (q.is_cpu and q.dtype == torch.bfloat16):
        arguments = q[0], k[0], v[0], visibility, scale, softcap
        if end > KEPT_KEYS and torch.is_grad_enabled():
            return checkpoint(_by_matmuls, *arguments, use_reentrant=False, preserve_rng_state=False)[None]
        return _by_matmuls(*arguments)[None]
    if start == 0 and visibility.is_causal(end):
        return F.scaled_dot_product_attention(q, k, v, is_causal=True, scale=scale, enable_gqa=True)
    return F.scaled_dot_product_attention(q, k, v, visibility.bias(start, end, q), scale=scale, enable_gqa=True)


def _by_matmuls(q: Tensor, k: Tensor, v: Tensor, visibility: Visibility, scale: float, softcap: float | None) -> Tensor:
    """A block of queries at a time, which stays in the cache and skips the keys after it."""
    outputs, end = [], k.shape[1] - q.shape[1]
    for block in (q * scale).split(QUERY_BLOCK, 1):
        heads, rows, width = block.shape
        end += rows
        # The heads that share a key are more rows of one matmul.
        scores = torch.bmm(block.reshape(len(k), -1, width), k[:, :end].mT)
        if softcap is not None:
            scores = torch.tanh(scores / softcap) * softcap
        shares = (scores.view(heads, rows, end) + visibility.bias(end - rows, end, q)).softmax(-1)
        outputs.append(torch.bmm(shares.view_as(scores), v[:, :end]).view(heads, rows, -1))
    return torch.cat(outputs, 1) if outputs[1:] else outputs[0]


def _in_one_kernel(query: Tensor, key: Tensor, value: Tensor, sizes: list[int], scale: float) -> Tensor:
    """Flash attention aligns a causal mask to the last key, which is just what a sample after a prefix needs."""
    prefix = sizes[0]
    query_sizes = [size for size in sizes if size]
    key_sizes = [size for size in (prefix, *(prefix + size for size in sizes[1:])) if size]

    def with_prefixes(x: Tensor) -> Tensor:
        shared, *rests = x[0].transpose(0, 1).split(sizes)
        return torch.cat([shared, *(part for rest in rests for part in (shared, rest))])

    def offsets(lengths: list[int]) -> Tensor:
        return torch.tensor([0, *accumulate(lengths)], dtype=torch.int32).to(query.device, non_blocking=True)

    output: Any = varlen_attn(
        query[0].transpose(0, 1).contiguous(),
        with_prefixes(key),
        with_prefixes(value),
        offsets(query_sizes),
        offsets(key_sizes),
        max(query_sizes),
        max(key_sizes),
        scale=scale,
        window_size=(-1, 0),
        enable_gqa=True,
    )
    return output[None]


AttentionInterface.register(NAME, packed_attention)
AttentionMaskInterface.register(NAME, Visibility)
