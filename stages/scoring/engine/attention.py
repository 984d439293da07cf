"""Attention within each sample of a pack, plugged into transformers by name."""

from collections.abc import Callable
from itertools import accumulate
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention.varlen import varlen_attn
from transformers import AttentionInterface
from transformers.masking_utils import AttentionMaskInterface, causal_mask_function

from .packs import Pack

NAME = "dethrone_packed"


class Visibility:
    """Which positions may see which, in the model's own words.

    transformers asks for one of these where it would build a dense mask, and hands it to each layer. So sliding
    windows and chunks come from the model, layer by layer, and not from a list of architectures.
    """

    def __init__(self, mask_function: Callable[..., Tensor], local_size: int | None = None, **_: Any) -> None:
        self.rule = mask_function
        self.window = local_size
        self.masks: dict[tuple[int, int], Tensor] = {}

    def is_causal(self, length: int) -> bool:
        """Whether, in a sample this long, a token simply sees all before it."""
        return self.rule is causal_mask_function or (self.window is not None and length <= self.window)

    def mask(self, start: int, end: int, device: torch.device) -> Tensor:
        """For queries at positions start to end, and keys at 0 to end."""
        if (start, end) not in self.masks:
            keys = torch.arange(end, device=device)
            self.masks[start, end] = self.rule(keys[0], keys[0], keys[start:, None], keys[None, :])
        return self.masks[start, end]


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
    # Rotary embeddings widen queries and keys under autocast. A CPU's attention is faster left in fp32.
    dtype = torch.float32 if value.is_cpu else value.dtype
    query, key, value = query.to(dtype), key.to(dtype), value.to(dtype)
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
    if softcap is None and start == 0 and visibility.is_causal(end):
        return F.scaled_dot_product_attention(q, k, v, is_causal=True, scale=scale, enable_gqa=True)
    mask = visibility.mask(start, end, q.device)
    if softcap is None:
        return F.scaled_dot_product_attention(q, k, v, mask, scale=scale, enable_gqa=True)
    k, v = (x.repeat_interleave(q.shape[1] // x.shape[1], 1) for x in (k, v))
    scores = torch.tanh(q @ k.mT * (scale / softcap)) * softcap
    return scores.masked_fill(~mask, -torch.inf).softmax(-1, dtype=torch.float32).to(v.dtype) @ v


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
