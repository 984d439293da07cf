"""Have a model answer a suite's prompts, in batches."""

from collections.abc import Iterator
from contextlib import ExitStack
from itertools import takewhile
from typing import Any

import torch
from transformers import GenerationConfig, LogitsProcessorList

from ..runtime.errors import UserError
from ..runtime.progress import progress
from ..scoring.engine.layers import stand_ins, standing_in
from ..scoring.engine.machine import DTYPES, autocast
from ..scoring.engine.scorer import Scorer
from .choices import BannedWords, SeededSampling
from .suite import Suite

# Of one batch, every beam counted. Its keys and values stay in memory.
MOST_ROWS, MOST_TOKENS = 64, 2**13
MOST_PADDING = 1.25


def generate(suite: Suite, scorer: Scorer, tokenizer: Any, precision: str) -> list[list[str]]:
    """For each item, the texts returned: with beams, the best first."""
    model, params = scorer.model, suite.params
    waiting = sorted(range(len(suite.items)), key=lambda i: -len(suite.items[i].tokens))
    found: dict[int, list[str]] = {}
    most = MOST_ROWS
    with ExitStack() as stack, progress(suite.name, len(waiting), " items") as bar:
        # A model's own settings, such as a repetition penalty, would have the two write by different rules.
        stack.callback(setattr, model, "generation_config", model.generation_config)
        model.generation_config = GenerationConfig()
        stack.enter_context(standing_in(stand_ins(model) if scorer.is_packed else {}))
        stack.enter_context(autocast(model.device, DTYPES[precision], many_passes=True))
        while waiting:
            batch = list(_next_batch(suite, waiting, most, may_pad=scorer.is_packed))
            try:
                rows = _write(model, tokenizer, suite, [suite.items[i].tokens for i in batch])
            except torch.OutOfMemoryError:
                if len(batch) == 1:
                    raise UserError(
                        f"{suite.name}: one item does not fit in the GPU's memory. Use fewer beams."
                    ) from None
                most = len(batch) // 2
                continue
            ended = [list(takewhile(lambda token: token not in suite.stop_tokens, row)) for row in rows]
            texts = [text.strip() for text in tokenizer.backend_tokenizer.decode_batch(ended)]
            found |= {i: texts[at * params.returned :][: params.returned] for at, i in enumerate(batch)}
            waiting = waiting[len(batch) :]
            bar.update(len(batch))
    return [found[i] for i in range(len(found))]


def _next_batch(suite: Suite, waiting: list[int], most: int, may_pad: bool) -> Iterator[int]:
    """A model that cannot take packs may not ignore padding either, so it gets prompts of one length."""
    params, longest = suite.params, len(suite.items[waiting[0]].tokens)
    rows = params.beams if params.decoding == "beam" else params.returned
    room = min(MOST_ROWS, MOST_TOKENS // (longest + params.max_new_tokens)) // rows
    shortest = (longest + params.max_new_tokens) / MOST_PADDING - params.max_new_tokens if may_pad else longest
    return takewhile(lambda i: len(suite.items[i].tokens) >= shortest, waiting[: max(1, min(most, room))])


def _write(model: Any, tokenizer: Any, suite: Suite, prompts: list[list[int]]) -> list[list[int]]:
    params, length, pad = suite.params, len(prompts[0]), suite.stop_tokens[0]
    beams, rules = params.beams if params.decoding == "beam" else 1, LogitsProcessorList()
    if params.decoding == "sample":
        draws = [(prompt, number) for prompt in prompts for number in range(params.returned)]
        prompts = [prompt for prompt, _ in draws]
        rules.append(SeededSampling(params, draws, model.device))
    if params.banned_words:
        wanted = beams * (1 + len(suite.stop_tokens)) if beams > 1 else 1
        rules.append(BannedWords(params.banned_words, tokenizer, length, wanted))
    settings = GenerationConfig(
        num_beams=beams,
        num_return_sequences=min(beams, params.returned),
        min_new_tokens=params.min_new_tokens,
        max_new_tokens=params.max_new_tokens,
        eos_token_id=suite.stop_tokens,
        pad_token_id=pad,
    )
    tokens = torch.tensor([[pad] * (length - len(prompt)) + prompt for prompt in prompts], device=model.device)
    mask = torch.tensor([[0] * (length - len(prompt)) + [1] * len(prompt) for prompt in prompts], device=model.device)
    return model.generate(tokens, settings, rules, attention_mask=mask)[:, length:].tolist()
