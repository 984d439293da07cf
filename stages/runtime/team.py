"""What the processes of one job tell each other. With one process, each of these does nothing.

Every process runs the same code on the same numbers, and so takes the same turns. Only the leader writes and logs.
Tensors and JSON are all that travels: torch's own way to send objects would unpickle them.
"""

import json
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import TypeVar

import torch
import torch.distributed as dist

T = TypeVar("T")


def size() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


def rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


def leads() -> bool:
    return rank() == 0


def if_leading(context: AbstractContextManager[T]) -> AbstractContextManager[T | None]:
    return context if leads() else nullcontext()


def add_up(tensors: Iterable[torch.Tensor]) -> None:
    """Each becomes its sum over the processes, the same to the bit in all of them."""
    if size() > 1:
        for pending in [dist.all_reduce(tensor, async_op=True) for tensor in tensors]:
            pending.wait()


def most(number: int) -> int:
    """The largest that any process gives."""
    if size() == 1:
        return number
    dist.all_reduce(largest := torch.tensor([number], dtype=torch.int64), dist.ReduceOp.MAX)
    return int(largest)


def agree(value: T) -> T:
    """The leader's value, for what processes could see differently: a clock, a folder, their hardware."""
    if size() == 1:
        return value
    text = json.dumps(value).encode() if leads() else b""
    message = torch.frombuffer(bytearray(text.ljust(most(len(text)))), dtype=torch.uint8)
    dist.broadcast(message, 0)
    return json.loads(message.numpy().tobytes())


def wait() -> None:
    """Until every process is here."""
    most(0)
