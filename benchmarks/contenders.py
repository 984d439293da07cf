"""dethrone and the reference loop, each scoring and then training on a job's samples."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch

from stages.scoring.engine.scorer import Scorer
from stages.scoring.pins import Pin
from stages.training.learner import Learner
from stages.training.loading import learner_class, load_weights
from stages.training.params import TrainParams
from stages.training.progress import Progress
from stages.training.provenance import Provenance

from .job import Job, Result, now
from .reference import reference_loss

REFERENCE = "the reference loop, fp32"


@contextmanager
def own_learner(
    folder: Path, device: torch.device, samples: Any, params: TrainParams, precision: str
) -> Iterator[Learner]:
    """The pipeline's, outside the pipeline."""
    start = Pin(str(folder))
    weights = load_weights(start, folder, device, params)
    scorer = Scorer(start.name, weights.model, samples, params.pack_tokens, params.compile)
    learner = learner_class(params)(scorer, weights, samples, np.full(len(samples), np.nan), params, 0, precision)
    with tempfile.TemporaryDirectory() as work:
        learner.begin(Path(work), Provenance(start, samples, params.seed))
        yield learner


def run_dethrone(job: Job, precision: str, compiled: bool = False) -> Result:
    result, progress, ends = Result(), Progress(), []
    with own_learner(job.folder, job.device, job.samples, job.params(compile=compiled), precision) as learner:
        result.time_scoring(job, lambda samples: learner.scorer.losses(samples, precision).tolist())
        for _ in range(learner.steps):
            learner.step(progress)
            ends.append(now(job))
    result.record("train", job, ends[-1] - ends[0])
    return result


def run_reference(job: Job) -> Result:
    result, model = Result(), job.model()
    with torch.no_grad():
        result.time_scoring(job, lambda samples: [reference_loss(model, s.tokens, s.is_target).item() for s in samples])
    optimizer = torch.optim.AdamW(model.parameters(), job.params().lr, fused=True)
    ends = []
    for batch in job.batches():
        for sample in batch:
            (reference_loss(model, sample.tokens, sample.is_target) / len(batch)).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        ends.append(now(job))
    result.record("train", job, ends[-1] - ends[0])
    return result
