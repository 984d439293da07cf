"""Lay samples end to end, with no padding and their shared prefix once."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ..tokens import Encoded


@dataclass(frozen=True)
class Pack:
    """One row for the model: the shared prefix, then the rest of each sample."""

    tokens: Tensor
    positions: Tensor  # of each token within its own sample
    prefix: int  # length; may be 0
    lengths: list[int]  # of each sample after the prefix
    predictors: Tensor  # for each target, the index of the token before it
    targets: Tensor


def group(samples: Sequence[Encoded], budget: int, share: bool = True) -> Iterator[list[int]]:
    """The indices of each pack's samples. A sample over the budget gets a pack to itself."""
    # Sorting puts samples with the same system prompt side by side.
    order = sorted(range(len(samples)), key=lambda i: (samples[i].tokens.tobytes(), samples[i].id))
    members: list[int] = []
    prefix = total = 0
    for i in order:
        sample = samples[i]
        if members:
            prefix = min(prefix, _shared_prefix(samples[members[0]], sample))
            if total + len(_inputs(sample)) - prefix * len(members) > budget:
                yield members
                members = []
        if not members:
            prefix, total = len(sample) * share, 0
        members.append(i)
        total += len(_inputs(sample))
    if members:
        yield members


def build(samples: Sequence[Encoded], device: torch.device, share: bool = True) -> Pack:
    prefix = min((_shared_prefix(samples[0], other) for other in samples[1:]), default=0) * share
    rests = [_inputs(sample)[prefix:] for sample in samples]
    lengths = [len(rest) for rest in rests]
    predicts = [np.zeros(prefix, dtype=bool), *(sample.is_target[prefix + 1 :] for sample in samples)]

    def tensor(parts: Sequence[np.ndarray]) -> Tensor:
        return torch.from_numpy(np.concatenate(parts).astype(np.int64)).to(device, non_blocking=True)

    return Pack(
        tokens=tensor([samples[0].tokens[:prefix], *rests]),
        positions=tensor([np.arange(prefix), *(np.arange(prefix, prefix + length) for length in lengths)]),
        prefix=prefix,
        lengths=lengths,
        predictors=tensor([np.flatnonzero(np.concatenate(predicts))]),
        targets=tensor([sample.tokens[sample.is_target] for sample in samples]),
    )


def _inputs(sample: Encoded) -> np.ndarray:
    """The last token predicts nothing, so the model need not read it."""
    return sample.tokens[:-1]


def _shared_prefix(a: Encoded, b: Encoded) -> int:
    """It stops before the first token that predicts a target, so that every sample owns its predictions."""
    limit = int(min(a.is_target.argmax(), b.is_target.argmax())) - 1
    differences = np.flatnonzero(a.tokens[:limit] != b.tokens[:limit])
    return int(differences[0]) if len(differences) else limit
