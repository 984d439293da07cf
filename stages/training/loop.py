"""The training loop. It yields what happened, and knows nothing of MLflow."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from ..runtime import team
from .checkpoints import Checkpoints
from .guards import MOST_SKIPPED, judge
from .learner import Learner
from .progress import Metrics, Progress


@dataclass(frozen=True)
class Step:
    """While the loop waits at one of these, the model holds the weights that the next step starts from."""

    training: Metrics  # empty at step 0
    validation: Metrics  # empty between validations
    reverted_for: str | None = None


def train(
    learner: Learner, validate: Callable[[], Metrics], checkpoints: Checkpoints, progress: Progress
) -> Iterator[Step]:
    """From wherever `progress` stands. After each step, the caller gives it to `checkpoints.consider`."""
    params, started = learner.params, time.monotonic() - progress.seconds
    if not progress.accepted:
        progress.accepted[0] = validate()
        progress.stopped_by = None if learner.steps else "steps"
        yield Step({}, progress.accepted[0])
    while not progress.stopped_by:
        # A private run may have spent its last step before a kill. Its weights then still need their validation.
        training, validation, reason = learner.step(progress) if progress.step < learner.steps else {}, {}, None
        for name in filter(training.__contains__, ("tokens", "seconds", "skipped", "skipped_samples")):
            progress.totals[name] = progress.totals.get(name, 0) + training[name]
        progress.skipped_in_a_row = progress.skipped_in_a_row + 1 if training.get("skipped") else 0
        if progress.step == learner.steps:
            progress.stopped_by = "steps"
        elif params.minutes and team.agree(time.monotonic() - started >= 60 * params.minutes):
            progress.stopped_by = "minutes"

        if progress.stopped_by or progress.step % params.eval_every == 0 or progress.skipped_in_a_row == MOST_SKIPPED:
            last_accepted = max(progress.accepted)
            if params.remerge.enabled:
                learner.weights.blend(checkpoints.path(last_accepted), 1 - params.remerge.new_share)
            validation = validate()
            if reason := judge(validation, progress, params):
                checkpoints.restore(last_accepted)
        progress.seconds = time.monotonic() - started
        yield Step(training, validation, reason)
