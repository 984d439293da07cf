"""Store nested values as JSON and safetensors. Some optimizers keep objects, and unpickling could run code."""

import json
import os
import sys
from collections import deque
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import safe_open

from ..runtime import team
from ..runtime.slices import like, whole

SEQUENCES = {"list": list, "tuple": tuple, "Size": torch.Size}
DTYPES = {torch.float64: "F64", torch.float32: "F32", torch.float16: "F16", torch.bfloat16: "BF16", torch.bool: "BOOL"}
DTYPES |= {torch.int64: "I64", torch.int32: "I32", torch.int16: "I16", torch.int8: "I8", torch.uint8: "U8"}
# Only this library's objects are rebuilt, and only by setting their fields.
TRUSTED = "pytorch_optimizer."


def save_tree(tree: Any, path: Path, weights: Sequence[torch.Tensor]) -> None:
    """A mention of one of `weights` is stored as its position."""
    tensors: dict[str, torch.Tensor] = {}
    known: dict[int, list[Any]] = {id(weight): ["weight", i] for i, weight in enumerate(weights)}

    def encoded(value: Any) -> Any:
        kind = type(value)
        if isinstance(value, torch.Tensor):
            if id(value) not in known:
                known[id(value)] = ["tensor", str(len(tensors))]
                tensors[str(len(tensors))] = value.detach()
            return known[id(value)]
        if isinstance(value, np.generic):
            return value.item()
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if isinstance(value, dict):
            return ["dict", [[encoded(key), encoded(inner)] for key, inner in value.items()]]
        if kind in SEQUENCES.values():
            return [kind.__name__, list(map(encoded, value))]
        if kind is deque:
            return ["deque", list(map(encoded, value)), value.maxlen]
        if kind is torch.dtype:
            return ["dtype", str(value).removeprefix("torch.")]
        if kind.__module__.startswith(TRUSTED):
            return ["object", kind.__module__, kind.__name__, encoded(vars(value))]
        raise TypeError(f"its state holds a {kind.__name__}, which cannot be saved")

    layout = json.dumps(encoded(tree))
    _stream(tensors, path if team.leads() else Path(os.devnull), {"layout": layout})


def _stream(tensors: dict[str, torch.Tensor], path: Path, metadata: dict[str, str]) -> None:
    """One tensor at a time. safetensors' own writer needs them all in host memory, which would undo sharding."""
    names = sorted(tensors, key=lambda name: -tensors[name].element_size())  # so that each is aligned
    header: dict[str, Any] = {"__metadata__": metadata}
    end = 0
    for name in names:
        tensor, start = tensors[name], end
        end += tensor.numel() * tensor.element_size()
        header[name] = {"dtype": DTYPES[tensor.dtype], "shape": tensor.shape, "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with path.open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        for name in names:
            file.write(whole(tensors[name]).cpu().contiguous().view(-1).view(torch.uint8).numpy())


def load_tree(path: Path, weights: Sequence[torch.Tensor]) -> Any:
    """Tensors go to the device of the weights, and those filed under a weight are sharded as it is."""
    tensors: dict[str, torch.Tensor] = {}

    def decoded(value: Any, owner: torch.Tensor | None = None) -> Any:
        match value:
            case ["weight", position]:
                return weights[position]
            case ["tensor", key]:
                if key not in tensors:
                    tensors[key] = like(file.get_tensor(key), weights[0] if owner is None else owner)
                return tensors[key]
            case ["dict", items]:
                pairs = [(decoded(key), inner) for key, inner in items]
                return {key: decoded(inner, key if isinstance(key, torch.Tensor) else owner) for key, inner in pairs}
            case ["deque", items, most]:
                return deque(map(decoded, items), most)
            case ["dtype", name] if isinstance(dtype := vars(torch).get(name), torch.dtype):
                return dtype
            case ["object", module, name, fields]:
                kind = vars(sys.modules[module])[name]
                if not (isinstance(kind, type) and kind.__module__.startswith(TRUSTED)):
                    raise TypeError(f"{module}.{name} is not part of an optimizer")
                rebuilt: Any = object.__new__(kind)
                vars(rebuilt).update(decoded(fields))
                return rebuilt
            case [name, items]:
                return SEQUENCES[name](list(map(decoded, items)))
        return value

    with safe_open(path, "pt") as file:
        return decoded(json.loads(file.metadata()["layout"]))
