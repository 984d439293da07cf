"""Stand-ins for common layers on a CPU: the same values in less time and memory."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from types import MethodType
from typing import Any

import torch
from torch import Tensor, nn
from transformers.activations import NewGELUActivation
from transformers.pytorch_utils import Conv1D

from .machine import prefers_onednn

ONEDNN = prefers_onednn()

StandIns = dict[nn.Module, Callable[[Tensor], Tensor]]


def matmul(a: Tensor, b: Tensor) -> Tensor:
    """`a @ b` for matrices, outside autograd."""
    if ONEDNN and a.is_cpu and a.dtype == torch.float32 and not torch.compiler.is_compiling():
        return torch.ops.mkldnn._linear_pointwise(a, b.T, None, "none", [], "")
    return a @ b


def stand_ins(model: Any) -> StandIns:
    """A faster `forward` for each layer that has one."""
    found: StandIns = {}
    for layer in model.modules() if model.device.type == "cpu" else ():
        if type(layer) in (nn.Linear, Conv1D):
            found[layer] = MethodType(_linear, layer)
        elif _is_rms_norm(layer):
            found[layer] = MethodType(_rms_norm, layer)
        elif type(layer) is NewGELUActivation:
            found[layer] = MethodType(_gelu, layer)
    return found


@contextmanager
def standing_in(forwards: StandIns) -> Iterator[None]:
    with ExitStack() as undo:
        for layer, forward in forwards.items():
            own = vars(layer).get("forward")
            undo.callback(partial(setattr, layer, "forward", own) if own else partial(delattr, layer, "forward"))
            layer.forward = forward
        yield


def _matmul_dtype() -> torch.dtype:
    return torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else torch.float32


def _linear(layer: Any, x: Tensor) -> Tensor:
    weight = layer.weight.T if isinstance(layer, Conv1D) else layer.weight
    y = _Linear.apply(x.flatten(0, -2).to(_matmul_dtype()), weight).view(*x.shape[:-1], len(weight))
    return y if layer.bias is None else y + layer.bias.to(y.dtype)


class _Linear(torch.autograd.Function):
    """Casts the weight each time that it is used, where autocast would hold a second copy of the model."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight)
        return matmul(x, weight.to(x.dtype).T)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, Tensor | None]:
        x, weight = ctx.saved_tensors
        needs_x, needs_weight = ctx.needs_input_grad
        return matmul(grad, weight.to(x.dtype)) if needs_x else None, matmul(grad.T, x) if needs_weight else None


def _gelu(_: Any, x: Tensor) -> Tensor:
    return nn.functional.gelu(x, approximate="tanh")  # the same formula, in one pass and not in eight


def _rms_norm(layer: Any, x: Tensor) -> Tensor:
    # Cast here, once, or each projection that follows would make and keep its own copy.
    return _RMSNorm.apply(x.float(), layer.weight, layer.variance_epsilon).to(_matmul_dtype())


@torch.no_grad()
def _is_rms_norm(layer: Any) -> bool:
    """Judged by what the layer computes, because some of that name add 1 to the weight or subtract the mean."""
    if not (type(layer).__name__.endswith("RMSNorm") and hasattr(layer, "variance_epsilon")):
        return False
    if getattr(layer, "weight", None) is None or layer.weight.ndim != 1:
        return False
    x, weight = (torch.linspace(low, 2, len(layer.weight)) for low in (-1, 1))  # its own weight may be sharded
    found = torch.func.functional_call(layer, {"weight": weight}, x[None, None])
    return torch.allclose(found, _RMSNorm.apply(x, weight, layer.variance_epsilon), atol=1e-6)


class _RMSNorm(torch.autograd.Function):
    """Keeps one activation for the backward pass, where autograd would keep two."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, epsilon: float) -> Tensor:
        scale = (torch.linalg.vector_norm(x, dim=-1, keepdim=True).square() / len(weight) + epsilon).rsqrt_()
        normed = x * scale
        ctx.save_for_backward(normed, scale, weight)
        return normed * weight

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, None]:
        normed, scale, weight = ctx.saved_tensors
        product = (grad * normed).flatten(0, -2)
        along_normed = (product @ weight).view_as(scale) / len(weight)
        return (grad * weight).addcmul_(normed, along_normed, value=-1).mul_(scale), product.sum(0), None
