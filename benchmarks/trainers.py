"""The peers: transformers' Trainer, and TRL's SFTTrainer."""

import tempfile
import warnings
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence
from transformers import PrinterCallback, Trainer, TrainerCallback, TrainingArguments

from .job import Contender, Job, Result, now, timed


def _settings(job: Job, precision: str) -> dict[str, Any]:
    return {
        "use_cpu": job.device.type == "cpu",
        "bf16": precision == "bf16",
        "optim": "adamw_torch_fused",
        "learning_rate": job.params().lr,
        "gradient_checkpointing": False,  # TRL's default, which trades speed for memory
        "train_sampling_strategy": "sequential",
        "save_strategy": "no",
        "logging_strategy": "no",
        "report_to": [],
        "disable_tqdm": True,
    }


def _time(job: Job, trainer: Any) -> Result:
    """Packing regroups the samples, so this counts what each step really held."""
    tokens, ends, step = 0, [], trainer.training_step

    def counted(model: Any, inputs: Any, *others: Any) -> Any:
        nonlocal tokens
        tokens += inputs["attention_mask"].sum() if "attention_mask" in inputs else inputs["input_ids"].numel()
        return step(model, inputs, *others)

    class Clock(TrainerCallback):
        def on_step_end(self, *_: Any, **__: Any) -> None:
            ends.append((now(job), int(tokens)))

    trainer.training_step = counted
    trainer.add_callback(Clock())
    trainer.train()
    return timed(job, ends)


def _padded(samples: list[Any]) -> dict[str, torch.Tensor]:
    def column(values: Any, filler: int) -> torch.Tensor:
        return pad_sequence([torch.tensor(each).long() for each in values], True, filler)

    return {
        "input_ids": column((sample.tokens for sample in samples), 0),
        "attention_mask": column((np.ones(len(sample)) for sample in samples), 0),
        "labels": column((np.where(sample.is_target, sample.tokens, -100) for sample in samples), -100),
    }


def run_trainer(job: Job, precision: str, size: int) -> Result:
    """`size` samples in a padded pass. Each step's are sorted by length, which wastes the least."""
    samples: Any = [sample for batch in job.batches() for sample in sorted(batch, key=len)]
    with tempfile.TemporaryDirectory() as output:
        sizes: dict[str, Any] = {
            "per_device_train_batch_size": size,
            "gradient_accumulation_steps": job.batch_size // size,
        }
        config = TrainingArguments(
            output, max_steps=job.steps + 1, remove_unused_columns=False, **sizes | _settings(job, precision)
        )
        config._n_gpu = min(config.n_gpu, 1)  # it would take every GPU
        trainer = Trainer(job.model(), config, _padded, samples)
        trainer.remove_callback(PrinterCallback)
        return _time(job, trainer)


def sft_trainer(job: Job, output: str, precision: str, layout: str, size: int, **changes: Any) -> Any:
    """`size` is the samples in a forward pass or, for `packing`, the tokens."""
    import datasets
    from peft import LoraConfig
    from trl import SFTConfig, SFTTrainer

    warnings.simplefilter("ignore")
    datasets.disable_progress_bars()
    packing, samples = layout == "packing", [sample for batch in job.batches() for sample in batch]
    step = sum(map(len, samples)) / (job.steps + 1) if packing else job.batch_size
    config = SFTConfig(
        output,
        completion_only_loss=True,
        packing=packing,
        padding_free=layout != "padded",
        max_length=size if packing else None,
        per_device_train_batch_size=1 if packing else size,
        gradient_accumulation_steps=max(1, round(step / size)),
        **_settings(job, precision) | changes,
    )
    rows = [{"input_ids": s.tokens.tolist(), "completion_mask": s.is_target.astype(int).tolist()} for s in samples]
    rank = job.lora_rank
    lora = LoraConfig(r=rank, lora_alpha=2 * rank, target_modules="all-linear", task_type="CAUSAL_LM") if rank else None
    trainer = SFTTrainer(job.model(), args=config, train_dataset=datasets.Dataset.from_list(rows), peft_config=lora)
    trainer.remove_callback(PrinterCallback)
    return trainer


def run_trl(job: Job, precision: str, layout: str, size: int) -> Result:
    with tempfile.TemporaryDirectory() as output:
        return _time(job, sft_trainer(job, output, precision, layout, size, max_steps=job.steps + 1))


def trl_settings(job: Job, precision: str) -> dict[str, Contender]:
    longest = max(map(len, job.samples))  # a shorter pack would cut samples
    sizes = {"padded": (1, 4), "padding-free": (2, 4), "packing": (longest, max(longest, 512))}
    return {
        f"TRL, {precision}, {layout} {size}": partial(run_trl, precision=precision, layout=layout, size=size)
        for layout in sizes
        for size in sizes[layout]
    }
