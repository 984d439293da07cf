"""How fast this machine multiplies matrices, and how many of those operations training needs."""

from os.path import commonprefix

import numpy as np
import torch

from stages.scoring.engine.budget import layer_matrices
from stages.scoring.engine.layers import matmul
from stages.scoring.engine.machine import DTYPES

from .job import Job, now


def matmul_peak(job: Job, precision: str) -> float:
    """Operations a second: the best of many tries, at the best of several sizes."""
    best = 0.0
    for size in (512, 1024, 2048) if job.device.type == "cpu" else (4096, 8192):
        a, b = torch.randn(2, size, size, dtype=DTYPES[precision], device=job.device)
        for _ in range(10):
            started = now(job)
            matmul(a, b.T)
            best = max(best, 2 * size**3 / (now(job) - started))
    return best


def needed_per_token(job: Job) -> float:
    """For full training: a step's common prefix counts once, the head on targets only, and attention causally."""
    model = job.model()
    weights, head = sum(each.numel() for each in layer_matrices(model)), model.get_output_embeddings().weight.numel()
    depth_by_width = model.config.num_hidden_layers * model.config.hidden_size
    total = 0
    for batch in job.batches()[1:]:
        prefix = len(commonprefix([sample.tokens.tolist() for sample in batch]))  # noqa: RUF071
        positions = np.concatenate([np.arange(prefix), *(np.arange(prefix, len(sample) - 1) for sample in batch)])
        total += weights * len(positions) + head * sum(sample.targets for sample in batch)
        total += 2 * depth_by_width * int((positions + 1).sum())
    return 6 * total / sum(map(len, job.timed_samples()))  # a multiply and an add, once forwards and twice backwards
