"""A model's tokenizer, and its policy on the beginning-of-sequence token."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ropewalk.contracts.errors import Refusal

Tokens = NDArray[np.int64]
_MESSAGE = "ropewalk-message"
_FIXED_DATE = "{% macro strftime_now(format) %}26 Jul 2024{% endmacro %}{{ '' }}"
"""Some templates print today's date, which would change the items from day to day."""


def load_tokenizer(folder: Path) -> Any:
    from transformers import AutoTokenizer

    try:
        tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False, local_files_only=True)
    except Exception as error:  # the tokenizers library raises the bare class
        raise Refusal(f"Cannot load a tokenizer from {folder}: {error}") from None
    if tokenizer.vocab_size <= len(tokenizer.all_special_ids):  # what transformers makes from no files
        raise Refusal(f"{folder} holds no tokenizer.")
    return tokenizer


class Turn(NamedTuple):
    """What a chat template puts around a user's message, up to the start of the reply."""

    before: Tokens
    after: str


class Codec:
    def __init__(self, folder: Path) -> None:
        self._tokenizer = load_tokenizer(folder)
        start = self._tokenizer("a")["input_ids"][:1]
        self.bos: Tokens = np.array(start if start == [self._tokenizer.bos_token_id] else [], np.int64)
        """What every sequence begins with: the BOS token if the tokenizer adds one, or nothing."""

    @cached_property
    def turn(self) -> Turn | None:
        if not self._tokenizer.chat_template:
            return None
        text = self._tokenizer.apply_chat_template(
            [{"role": "user", "content": _MESSAGE}],
            tokenize=False,
            add_generation_prompt=True,
            enable_thinking=False,  # the answer must come first
            chat_template=_FIXED_DATE + self._tokenizer.get_chat_template(),
        )
        before, found, after = text.partition(_MESSAGE)
        if not found:
            raise Refusal("The chat template does not show the user's message. Set evaluation.chat to false.")
        return Turn(self.encode_template(before), after)

    def encode_template(self, text: str) -> Tokens:
        """Text that spells a special token is that token."""
        return np.array(self._tokenizer(text, add_special_tokens=False)["input_ids"], np.int64)

    def joins(self, token: int, following: int) -> bool:
        """Whether the two are parts of one word or number."""
        first, both = self.decode(np.array([token])), self.decode(np.array([token, following]))
        return first[-1:].isalnum() and both[len(first) :][:1].isalnum()

    def encode_all(self, texts: Sequence[str]) -> list[Tokens]:
        """Text that spells a special token stays text."""
        encoded = self._tokenizer(
            list(texts),
            add_special_tokens=False,
            split_special_tokens=True,
            return_attention_mask=False,
            verbose=False,
        )
        return [np.array(ids, np.int64) for ids in encoded["input_ids"]]

    def encode(self, text: str) -> Tokens:
        return self.encode_all([text])[0]

    def decode(self, tokens: Tokens) -> str:
        return str(self._tokenizer.decode(tokens.tolist()))

    def opening(self, text: str, length: int) -> Tokens | None:
        """The first `length` tokens of a text as one sequence, or None if the text is too short."""
        margin = 256  # tokens near a cut may differ from the whole text's
        tokens = self.encode(text[: (cut := 8 * (length + margin))])
        if len(tokens) < length + margin and len(text) > cut:
            tokens = self.encode(text)
        sequence = np.concatenate([self.bos, tokens])[:length]
        return sequence if len(sequence) == length else None
