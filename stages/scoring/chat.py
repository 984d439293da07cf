"""Turn a conversation into tokens and mark its targets."""

import json
import re
from collections.abc import Sequence
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from tokenizers import Tokenizer
from transformers import AutoConfig, AutoTokenizer

from ..runtime.errors import UserError, first_line
from .tokens import Encoded

Messages = Sequence[dict[str, str]]

# For tokenizers with no template of their own. The space before a message belongs to its first word.
PLAIN_TEMPLATE = (
    "{{ bos_token or '' }}"
    "{% for message in messages %}"
    "{{ message['role'] | capitalize }}: {{ message['content'] }}"
    "{{ eos_token if message['role'] == 'assistant' else '\\n\\n' }}"
    "{% endfor %}"
    "{% if add_generation_prompt %}Assistant:{% endif %}"
)
# What a template sees as today, so that base losses still hold tomorrow. Llama 3 falls back to the same day.
FIXED_DATE = datetime(2024, 7, 26)
# Unicode noncharacters: reserved for a program's own use, so real text never holds this run of them.
MARK = "\ufdd0\ufdef\ufde7\ufdd3"


def load_tokenizer(name: str, folder: Path) -> Any:
    try:
        tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    except Exception as error:  # a damaged file raises whatever its parser does
        raise UserError(f"{name}: cannot load the tokenizer: {first_line(error)}. Check the model's files.") from None
    # With its files missing, transformers builds a tokenizer that knows no text, and says nothing.
    if not hasattr(tokenizer, "backend_tokenizer") or not tokenizer.encode("text", add_special_tokens=False):
        raise UserError(f"{name} has no usable tokenizer. Save one beside the weights with tokenizer.save_pretrained.")
    if not tokenizer.chat_template:
        if tokenizer.eos_token is None:
            raise UserError(f"{name} has no chat template and no EOS token. Add a chat_template.jinja to its folder.")
        tokenizer.chat_template = PLAIN_TEMPLATE
    return tokenizer


def context_length(name: str, folder: Path) -> int | None:
    try:
        config = AutoConfig.from_pretrained(folder, trust_remote_code=False).get_text_config()
    except Exception as error:
        raise UserError(
            f"{name}: cannot load config.json: {first_line(error)}. Choose a model that transformers has."
        ) from None
    return getattr(config, "max_position_embeddings", None) or getattr(config, "max_seq_len", None)


class ChatEncoder:
    """Applies the rule for targets, with one tokenizer."""

    def __init__(self, name: str, tokenizer: Any, max_length: int) -> None:
        self.name = name
        self.tokenizer = tokenizer
        self.max_length = max_length
        self.template = _with_fixed_date(tokenizer.get_chat_template())
        self.backend = tokenizer.backend_tokenizer
        self.backend.no_truncation()
        self.backend.no_padding()
        self.controls = self._control_tokens()
        self.control_pattern = re.compile("|".join(map(re.escape, self.controls)) or "(?!)")

    def encode(self, sample_id: str, messages: Messages) -> Encoded | None:
        """None when the cut at `max_length` leaves no target."""
        quoted = [{**message, "content": self._quote(message["content"])} for message in messages]
        backend = self.backend if quoted == list(messages) else self._unquoting_backend

        def tokenize(text: str) -> list[int]:
            # The template writes BOS itself, if the model has one.
            return backend.encode(text, add_special_tokens=False).ids

        turns = [i for i, message in enumerate(quoted) if message["role"] == "assistant"]
        tokens: list[int] = []
        spans = []
        for turn in turns:
            finished = self.render(quoted[: turn + 1])
            earlier, tokens = tokens, tokenize(finished)
            if tokens[: len(earlier)] != earlier:
                raise self._unusable("rewrites earlier turns", "Use conversations with one reply, or another template")
            context = tokenize(self._before_reply(quoted[:turn], finished))
            # A token that spans the boundary holds part of the reply, so it is a target.
            spans.append((max(1, _shared_length(context, tokens)), len(tokens)))

        is_target = np.zeros(min(len(tokens), self.max_length), dtype=bool)
        for start, end in spans:
            is_target[start:end] = True
        if not is_target.any():
            return None
        return Encoded(sample_id, np.array(tokens[: self.max_length], dtype=np.int32), is_target)

    def _before_reply(self, history: Messages, finished: str) -> str:
        """The part of a finished turn that comes before its targets."""
        prompt = self.render(history, add_generation_prompt=True)
        before, found, _ = self.render([*history, {"role": "assistant", "content": MARK * 2}]).rpartition(MARK * 2)
        # Reasoning templates open a thought in the generation prompt that a finished turn lacks.
        for context in (prompt, before):
            if found and finished.startswith(context):
                return context
        raise self._unusable("hides where a reply starts", "Fix its chat_template.jinja, or choose another model")

    def render(self, messages: Messages, add_generation_prompt: bool = False) -> str:
        try:
            return self.tokenizer.apply_chat_template(
                messages, chat_template=self.template, tokenize=False, add_generation_prompt=add_generation_prompt
            )
        except Exception as error:  # a template is a program, and can fail like one
            raise self._unusable(f"failed: {first_line(error)}", "Change the data or the template to agree") from None

    def _unusable(self, cause: str, fix: str) -> UserError:
        return UserError(f"The chat template of {self.name} {cause}. {fix}.")

    def _control_tokens(self) -> list[str]:
        """The tokens that only the template may write: special ones, and any that it puts between turns."""
        frame = self.render([{"role": role, "content": "x"} for role in ("user", "assistant", "user")])
        added = self.backend.get_added_tokens_decoder().values()
        return [t.content for t in added if len(t.content.strip()) > 1 and (t.special or t.content in frame)]

    def _quote(self, text: str) -> str:
        """Break up control tokens in a user's text, so that the tokenizer reads them as ordinary characters."""
        return self.control_pattern.sub(lambda match: match[0][0] + MARK + match[0][1:], text)

    @cached_property
    def _unquoting_backend(self) -> Tokenizer:
        """The tokenizer, changed to drop the marks once it has looked for control tokens."""
        spec = json.loads(self.backend.to_str())
        for token in spec["added_tokens"]:
            if token["content"] in self.controls:
                token["normalized"] = False
        unquote = {"type": "Replace", "pattern": {"String": MARK}, "content": ""}
        spec["normalizer"] = {"type": "Sequence", "normalizers": list(filter(None, [unquote, spec["normalizer"]]))}
        return Tokenizer.from_str(json.dumps(spec))


def _with_fixed_date(template: str) -> str:
    """Shadow the clock that transformers gives to templates. Variables cannot carry a function, so a macro does."""
    if "strftime_now" not in template:
        return template
    codes = [*(f"%{letter}" for letter in "aAbBdHIjmMpSyYFT"), "%-d", "%-m", "%e"]
    fields = "".join(f" | replace('{code}', '{FIXED_DATE.strftime(code)}')" for code in codes)
    return "{% macro strftime_now(format) %}{{ format" + fields + " }}{% endmacro %}" + template


def _shared_length(a: list[int], b: list[int]) -> int:
    return next((i for i, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b)))
