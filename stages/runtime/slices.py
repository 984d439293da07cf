"""Tensors of which each process holds a slice. Ordinary ones pass through, so callers need no second path."""

from typing import Any

from torch import Tensor
from torch.distributed.tensor import DTensor, distribute_tensor


def whole(value: Any) -> Any:
    """Every process must ask."""
    return value.full_tensor() if isinstance(value, DTensor) else value


def like(tensor: Tensor, weight: Tensor) -> Tensor:
    """A copy on the weight's device: of this process's part, if it has the shape of a sharded weight."""
    if isinstance(weight, DTensor) and tensor.shape == weight.shape:
        return distribute_tensor(tensor, weight.device_mesh, weight.placements, src_data_rank=None).clone()
    return tensor.to(weight.device, copy=True)
