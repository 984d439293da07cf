"""Check the CUDA path against the reference, and time it beside it and transformers' Trainer, with no download."""

import argparse
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tokenizers import Tokenizer, models
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

from stages.runtime.errors import exit_on_user_error
from stages.scoring.engine.machine import choose_device, choose_precision
from stages.scoring.engine.scorer import Scorer
from stages.scoring.tokens import Encoded

from .contenders import REFERENCE, run_dethrone, run_reference
from .job import Contender, Job, add_job_options, apart, cells, hardware, quickest, speed, take_turns
from .reference import reference_loss
from .trainers import run_trainer

WIDTHS = ("vocab_size", "hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads")
SIZES = {"1b": (128_256, 2048, 8192, 16, 32), "tiny": (1000, 64, 128, 2, 4)}
# On a sample's loss, and on the gradient in relative norm. In bf16 they only catch a path that is wrong.
TOLERANCES = {"fp32": (1e-4, 1e-4), "bf16": (0.05, 0.05)}
CHECKED_SAMPLES = 8


def save_llama(folder: Path, size: str) -> None:
    torch.manual_seed(0)
    widths: dict[str, Any] = dict(zip(WIDTHS, SIZES[size], strict=True))
    config = LlamaConfig(**widths, num_key_value_heads=widths["num_attention_heads"] // 4, tie_word_embeddings=True)
    LlamaForCausalLM(config).save_pretrained(folder)
    words = Tokenizer(models.WordLevel({"word": 0}, "word"))
    PreTrainedTokenizerFast(tokenizer_object=words, eos_token="word").save_pretrained(folder)


def random_chats(count: int, vocabulary: int, seed: int) -> list[Encoded]:
    """A shared opening of 24 tokens, then a prompt of about 60 and a reply of about 200, both with a long tail."""
    random, samples = np.random.default_rng(seed), []
    opening = random.integers(vocabulary, size=24)
    for number in range(count):
        prompt, reply = np.clip(random.lognormal(np.log([40, 140]), 0.9), 2, 1000).astype(int)
        tokens = np.concatenate([opening, random.integers(vocabulary, size=prompt + reply)]).astype(np.int32)
        samples.append(Encoded(str(number), tokens, np.arange(len(tokens)) >= len(tokens) - reply))
    return samples


def check(job: Job, precisions: list[str], compiled: bool) -> bool:
    model, samples, expected = job.model(), job.samples[:CHECKED_SAMPLES], []
    for sample in samples:
        loss = reference_loss(model, sample.tokens, sample.is_target)
        (loss / len(samples)).backward()
        expected.append(loss.item())
    gradients, passed = [weight.grad for weight in model.parameters()], True
    scorer = Scorer("the model", model, samples, compiled=compiled)
    print(f"Packs: {scorer.is_packed}. Variable-length attention: {getattr(scorer.route, 'varlen', False)}.")
    for precision in precisions:
        model.zero_grad()
        loss_gap = np.abs(scorer.backward(samples, precision) - expected).max()
        pairs = zip(model.parameters(), gradients, strict=True)
        gap, whole = np.sum([[(w.grad - g).square().sum().item(), g.square().sum().item()] for w, g in pairs], 0) ** 0.5
        is_close = bool(np.all(np.array([loss_gap, gap / whole]) <= TOLERANCES[precision]))
        verdict = "passed" if is_close else "FAILED"
        print(f"{precision}: losses within {loss_gap:.0e}, gradient within {gap / whole:.0e}: {verdict}", flush=True)
        passed &= is_close
    return passed and scorer.is_packed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_job_options(parser, steps=5, batch_size=64)
    parser.add_argument("--size", choices=SIZES, default="1b", help="of the Llama, whose weights are random")
    parser.add_argument("--compile", action="store_true", help="with train.compile")
    args = parser.parse_args()
    device = choose_device("cuda" if args.device == "auto" else args.device)
    precision = choose_precision("auto", device, training=True)
    with tempfile.TemporaryDirectory() as folder:
        apart(save_llama, Path(folder), args.size)
        samples = random_chats((args.steps + 1) * args.batch_size, SIZES[args.size][0], args.seed)
        job = Job(Path(folder), device, samples, args.batch_size, args.steps)
        if not apart(check, job, list(dict.fromkeys(["fp32", precision])), args.compile):
            sys.exit("The fast path does not equal the reference, so it is not timed.")
        trainers: dict[str, Contender] = {
            f"Trainer, {precision}, {size} in a pass": partial(run_trainer, precision=precision, size=size)
            for size in (4, 8, 16, 32)
            if args.batch_size % size == 0
        }
        peers = {REFERENCE: run_reference} | quickest(trainers, job)
        ours = {"dethrone": partial(run_dethrone, precision=precision, compiled=args.compile)}
        results = take_turns(peers | ours, job, args.rounds)
    print(f"{hardware(job)}\n\n| | train tok/s | peak GB | score tok/s | peak GB |\n|---|---|---|---|---|")
    for name, rounds in results.items():
        print("| " + " | ".join([name, *cells(rounds, "train"), *cells(rounds, "score")]) + " |")
    if best := max(speed(results[name], "train") for name in peers):
        print(f"\ndethrone trains {speed(results['dethrone'], 'train') / best:.2f} times as fast as the better peer.")


if __name__ == "__main__":
    with exit_on_user_error():
        main()
