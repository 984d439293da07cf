"""Time private LoRA beside ordinary LoRA and a stock Opacus loop: python -m benchmarks.private_speed pairs.jsonl"""

import argparse
import warnings
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader

from stages.scoring.engine.machine import DTYPES, autocast, choose_precision
from stages.scoring.tokens import Encoded
from stages.training.progress import Progress

from .contenders import own_learner
from .job import (
    Contender,
    Job,
    Result,
    add_data_options,
    add_job_options,
    cells,
    make_job,
    now,
    quickest,
    take_turns,
    timed,
)

RANK, EPSILON = 8, 8.0


class Counted(list[Encoded]):
    """Poisson batches differ, so each contender is credited with the tokens that it drew."""

    tokens = 0

    def __getitem__(self, row: Any) -> Any:
        sample = super().__getitem__(row)
        self.tokens += len(sample)
        return sample


def run_dethrone(job: Job, precision: str, epsilon: float | None) -> Result:
    samples, progress, ends = Counted(job.samples), Progress(), []
    with own_learner(job.folder, job.device, samples, job.params(privacy={"epsilon": epsilon}), precision) as learner:
        for _ in range(learner.steps):
            learner.step(progress)
            ends.append((now(job), samples.tokens))
    return timed(job, ends)


class SampleLoss(torch.nn.Module):
    """The mean over samples of each one's mean. Ghost clipping switches the reduction off."""

    reduction = "mean"

    def forward(self, logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        losses = F.cross_entropy(logits.flatten(0, 1).float(), labels.flatten(), reduction="none").view_as(labels)
        each = losses.sum(1) / (labels >= 0).sum(1)
        return each.mean() if self.reduction == "mean" else each


class Labelled(Counted):
    def __getitem__(self, row: Any) -> Any:
        sample = super().__getitem__(row)
        tokens = torch.tensor(sample.tokens).long()
        return tokens[:-1], tokens.masked_fill(~torch.tensor(sample.is_target), -100)[1:]


def padded(batch: list[Any]) -> list[torch.Tensor]:
    return [pad_sequence([row[0] for row in batch], True), pad_sequence([row[1] for row in batch], True, -100)]


def run_opacus(job: Job, precision: str, mode: str, rows: int) -> Result:
    """`make_private` and `BatchMemoryManager`, with `rows` samples in a padded pass."""
    from opacus import PrivacyEngine
    from opacus.utils.batch_memory_manager import BatchMemoryManager
    from peft import LoraConfig, get_peft_model

    warnings.simplefilter("ignore")
    samples: Any = Labelled(job.samples)
    model = get_peft_model(job.model(), LoraConfig(r=RANK, lora_alpha=2 * RANK, target_modules="all-linear")).train()
    wrapped, optimizer, *criterion, loader = PrivacyEngine(accountant="rdp").make_private(
        module=model,
        optimizer=torch.optim.AdamW([weight for weight in model.parameters() if weight.requires_grad], fused=True),
        criterion=SampleLoss(),
        data_loader=DataLoader(samples, job.batch_size, collate_fn=padded),
        noise_multiplier=1.0,
        max_grad_norm=1.0,
        grad_sample_mode=mode,
    )
    loss_of, ends = (criterion or [SampleLoss()])[0], []
    with BatchMemoryManager(data_loader=loader, max_physical_batch_size=rows, optimizer=optimizer) as passes:
        for tokens, labels in passes:
            optimizer.zero_grad()
            with autocast(job.device, DTYPES[precision]):
                logits = wrapped(input_ids=tokens.to(job.device), use_cache=False).logits
            loss_of(logits, labels.to(job.device)).backward()
            optimizer.step()
            if not optimizer._is_last_step_skipped:
                ends.append((now(job), samples.tokens))
    return timed(job, ends)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_options(parser)
    add_job_options(parser, steps=3)
    args = parser.parse_args()
    job = make_job(args, RANK)
    precision = choose_precision("auto", job.device, training=True)
    stock: dict[str, Contender] = {
        f"Opacus, {mode}, {rows} in a pass": partial(run_opacus, precision=precision, mode=mode, rows=rows)
        for mode, rows in [("hooks", 1), ("hooks", 4), ("hooks", 8), ("ghost", 4)]
    }
    contenders = quickest(stock, job) | {
        "dethrone, private": partial(run_dethrone, precision=precision, epsilon=EPSILON),
        "dethrone, ordinary": partial(run_dethrone, precision=precision, epsilon=None),
    }
    results = take_turns(contenders, job, args.rounds)
    print(f"| LoRA of rank {RANK}, {precision} | tokens a second | peak GB |\n|---|---|---|")
    for name, rounds in results.items():
        print("| " + " | ".join([name, *cells(rounds, "train")]) + " |")


if __name__ == "__main__":
    main()
