"""Deal samples out among the processes, and give every process all the results."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from ...runtime import team
from ..tokens import Encoded


def deal(lengths: Sequence[int], hands: int) -> list[list[int]]:
    """The longest first, each to whoever has the fewest tokens. So no two differ by more than one sample's."""
    shares: list[list[int]] = [[] for _ in range(hands)]
    loads = [0] * hands
    for i in sorted(range(len(lengths)), key=lambda i: -lengths[i]):
        lightest = loads.index(min(loads))
        shares[lightest].append(i)
        loads[lightest] += lengths[i]
    return list(map(sorted, shares))


def pooled(samples: Sequence[Encoded], own: Mapping[int, NDArray[Any]]) -> list[NDArray[np.float32]]:
    """A number for each target of each sample. Every sample's come from exactly one process."""
    parts = [own[i] if i in own else np.zeros(sample.targets) for i, sample in enumerate(samples)]
    flat = np.concatenate(parts, dtype=np.float32)
    team.add_up([torch.from_numpy(flat)])
    return np.split(flat, np.cumsum(list(map(len, parts)))[:-1])
