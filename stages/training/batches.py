"""Which samples each step trains on."""

from collections.abc import Iterator, Sequence
from itertools import count, islice

import numpy as np

from ..scoring.tokens import Encoded


def batches(samples: Sequence[Encoded], size: int, seed: int) -> Iterator[list[Encoded]]:
    """Without end. Every sample comes once before any comes again, in a new order each epoch."""
    stream = (samples[i] for epoch in count() for i in np.random.default_rng([seed, epoch]).permutation(len(samples)))
    while True:
        yield list(islice(stream, size))
