"""How many tokens go in a pack."""

from typing import Any

import torch

from .head import GPU_CHUNK_LOGITS

CPU_TOKENS = 512  # enough to keep the matmuls busy. More would cost memory, and most of all in fp32 training.
GPU_TOKENS = [2**power for power in range(9, 15)]  # few, so that a little more free memory changes no rounding
SPARE = 0.2  # of a GPU's free memory, for its allocator's gaps


def pack_budget(model: Any, precision: str, training: bool) -> int:
    if model.device.type == "cpu":
        return CPU_TOKENS * 3 // 4 if training and precision == "fp32" else CPU_TOKENS
    free = torch.cuda.mem_get_info()[0] + torch.cuda.memory_reserved() - torch.cuda.memory_allocated()
    return tokens_that_fit(model, precision, training, free)


def tokens_that_fit(model: Any, precision: str, training: bool, free: int) -> int:
    # The logits in both precisions, and the bf16 copy of the weights that autocast keeps for the backward pass.
    fixed = 8 * GPU_CHUNK_LOGITS + 2 * model.num_parameters() * (training and precision == "bf16")
    room = (free * (1 - SPARE) - fixed) / bytes_per_token(model, precision, training)
    return max((tokens for tokens in GPU_TOKENS if tokens <= room), default=GPU_TOKENS[0])


def bytes_per_token(model: Any, precision: str, training: bool) -> float:
    """An estimate from above, by the widths that go into and come out of each matrix."""
    kept = sum(sum(each.shape[-2:]) for each in layer_matrices(model)) * {"bf16": 5, "fp32": 7}[precision]
    layers = getattr(model.config.get_text_config(), "num_hidden_layers", 1)
    return kept if training else kept / layers


def layer_matrices(model: Any) -> list[torch.Tensor]:
    """Those that every token goes through: not the embedding, and not the head."""
    tables = (model.get_input_embeddings().weight, model.get_output_embeddings().weight)
    return [each for each in model.parameters() if each.ndim > 1 and not any(each is table for table in tables)]
