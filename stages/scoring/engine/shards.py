"""Split a model's weights among the processes with FSDP2, and put them together again."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FSDPModule, fully_shard, register_fsdp_forward_method
from transformers import GradientCheckpointingLayer

from ...runtime import team
from ...runtime.errors import UserError


def blocks(model: Any, param: str) -> list[Any]:
    """The repeated layers, which `param` works on one by one."""
    if not (found := [layer for layer in model.modules() if isinstance(layer, GradientCheckpointingLayer)]):
        raise UserError(f"{param}: this model does not mark its layers for it. Set it to false.")
    return found


def shard(model: Any, device: torch.device) -> None:
    """Moves it to the device a layer at a time, so that it is never there whole."""
    mesh = init_device_mesh(device.type, (team.size(),))
    for part in [*reversed(blocks(model, "train.shard")), model]:
        # The outermost weights stay whole after their pass, because the head is applied outside it.
        fully_shard(part, mesh=mesh, reshard_after_forward=part is not model)
        # Each sample already has its weight in the batch, so the processes' gradients are summed and not averaged.
        part.set_gradient_divide_factor(1)
        part.set_force_sum_reduction_for_comms(True)
        part.set_reduce_scatter_unused_params(True)  # an expert may get no token in one process
    model.trunk = model.base_model.__call__
    register_fsdp_forward_method(model, "trunk")


def is_sharded(model: Any) -> bool:
    return isinstance(model, FSDPModule)


def settle(model: Any) -> None:
    """Call after passes with no gradient. The whole weights that they leave would not follow the next update."""
    if is_sharded(model):
        model.reset_iter_state()
        for part in filter(is_sharded, model.modules()):
            part.reshard()


@contextmanager
def gathered(model: Any) -> Iterator[None]:
    """In this block the leader's model is an ordinary one, to save."""
    with ExitStack() as undo:
        if is_sharded(model):
            found = {}
            for weight in model.parameters():
                full = weight.full_tensor()  # off the device at once, which may not have room for all
                found[weight] = nn.Parameter(full.cpu() if team.leads() else torch.empty(0), weight.requires_grad)
            for layer in model.modules():
                for name, weight in list(layer.named_parameters(recurse=False)):
                    undo.callback(setattr, layer, name, weight)
                    setattr(layer, name, found[weight])
        yield
