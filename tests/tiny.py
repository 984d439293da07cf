"""Tiny real tokenizers and models, made on the spot."""

import json
from functools import cache

import numpy as np
import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

from stages.data.sources import SAMPLE_FILE
from stages.scoring.tokens import Encoded

VOCABULARY = 400
CHATML = (
    "{% for m in messages %}"
    "{% if loop.first and m.role != 'system' %}{{ '<|im_start|>system\\nBe brief.<|im_end|>\\n' }}{% endif %}"
    "{{ '<|im_start|>' + m.role + '\\n' + m.content + '<|im_end|>\\n' }}"
    "{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)
PAIRS = [json.loads(line) for line in SAMPLE_FILE.read_text(encoding="utf-8").splitlines()]


@cache
def trained_bpe(size):
    bpe = Tokenizer(models.BPE())
    bpe.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    bpe.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=size,
        special_tokens=["<s>", "<|im_start|>", "<|im_end|>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    bpe.train_from_iterator([text for pair in PAIRS for text in pair.values()] + ["\n\n"] * 5000, trainer)
    return bpe.to_str()


def make_tokenizer(template=CHATML, size=VOCABULARY):
    """Its pad token is its EOS token, as in SmolLM2."""
    return PreTrainedTokenizerFast(
        tokenizer_object=Tokenizer.from_str(trained_bpe(size)),
        bos_token="<s>",
        eos_token="<|im_end|>",
        pad_token="<|im_end|>",
        chat_template=template,
    )


def make_model(kind="llama", seed=0, **options):
    """Large random weights, biases and gains, so that a wrong mask or a missed term shows in the loss."""
    sizes = {"vocab_size": VOCABULARY, "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
    sizes |= {"intermediate_size": 48, "max_position_embeddings": 512}
    sizes |= {"bos_token_id": 0, "eos_token_id": 2, "pad_token_id": 2}
    torch.manual_seed(seed)
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(kind, **sizes | options), dtype=torch.float32)
    with torch.no_grad():
        for weight in model.parameters():
            weight += 0.15 * torch.randn_like(weight)
    return model.eval()


def save_model(folder, model=None, tokenizer=None):
    (model or make_model()).save_pretrained(folder)
    (tokenizer or make_tokenizer()).save_pretrained(folder)
    return folder


def chat(*contents):
    return [{"role": ("user", "assistant")[i % 2], "content": content} for i, content in enumerate(contents)]


def encoded(prompt, response, name="a"):
    tokens = np.array([*prompt, *response], dtype=np.int32)
    return Encoded(name, tokens, np.arange(len(tokens)) >= len(prompt))


def random_samples(seed, count=7, vocabulary=VOCABULARY):
    """Under two system prompts, with short prompts that often begin alike, and with gaps between the targets."""
    random = np.random.default_rng(seed)
    systems = [random.integers(vocabulary, size=random.integers(0, 12)) for _ in range(2)]
    samples = []
    for i in range(count):
        prompt = [*systems[random.integers(2)], *random.integers(3, size=random.integers(1, 5))]
        sample = encoded(prompt, random.integers(vocabulary, size=random.integers(1, 25)), str(i))
        sample.is_target[len(prompt) + 1 :] &= random.random(len(sample) - len(prompt) - 1) < 0.8
        samples.append(sample)
    return samples
