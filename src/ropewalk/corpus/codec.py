"""A model's tokenizer, and its policy on the beginning-of-sequence token."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ropewalk.contracts.errors import Refusal

Tokens = NDArray[np.int64]
Content = str | list[int] | list[dict[str, Any]]
"""A document: text, ready token ids, or a conversation's messages."""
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


def is_chat(content: Content) -> bool:
    return bool(content) and isinstance(content[0], dict)


class Turn(NamedTuple):
    """What a chat template puts around a user's message, up to the start of the reply."""

    before: Tokens
    after: str


class Codec:
    def __init__(self, folder: Path) -> None:
        self._tokenizer = load_tokenizer(folder)
        if not self._tokenizer.is_fast:
            raise Refusal(
                f"The tokenizer in {folder} is not one of the tokenizers library. Add a tokenizer.json."
            )
        start = self._tokenizer("a")["input_ids"][:1]
        self.bos: Tokens = np.array(start if start == [self._tokenizer.bos_token_id] else [], np.int64)
        """What every sequence begins with: the BOS token if the tokenizer adds one, or nothing."""

    @cached_property
    def turn(self) -> Turn | None:
        if not self._tokenizer.chat_template:
            return None
        # With no thinking, since the answer must come first.
        text = self._templated(
            [{"role": "user", "content": _MESSAGE}], add_generation_prompt=True, enable_thinking=False
        )
        before, found, after = text.partition(_MESSAGE)
        if not found:
            raise Refusal("The chat template does not show the user's message. Set evaluation.chat to false.")
        return Turn(self.encode_template(before), after)

    def _templated(self, messages: list[Any], **options: bool) -> str:
        template = _FIXED_DATE + self._tokenizer.get_chat_template()
        return str(
            self._tokenizer.apply_chat_template(messages, tokenize=False, chat_template=template, **options)
        )

    @property
    def separator(self) -> Tokens:
        """What stands between two documents that are joined."""
        end = self._tokenizer.eos_token_id
        return self.encode("\n\n") if end is None else np.array([end], np.int64)

    @cached_property
    def _size(self) -> int:
        return len(self._tokenizer)

    def encode_list(self, content: list[Any], name: str) -> Tokens:
        """A conversation as the chat template has it, or ready ids with no BOS."""
        if not is_chat(content):
            if not 0 <= min(content, default=0) <= max(content, default=0) < self._size:
                raise Refusal(f"{name} holds a token id that is not one of this tokenizer's {self._size:,}.")
            return np.array(
                content[len(self.bos) :] if content[:1] == self.bos.tolist() else content, np.int64
            )
        if not self._tokenizer.chat_template:
            raise Refusal(f"{name} is a conversation, and the model has no chat template.")
        try:
            return self.encode_template(self._templated(content))
        except Exception as error:  # a template can raise anything
            raise Refusal(f"The model's chat template rejects {name}: {error}") from None

    def encode_template(self, text: str) -> Tokens:
        """Text that spells a special token is that token."""
        return np.array(self._tokenizer(text, add_special_tokens=False)["input_ids"], np.int64)

    def joins(self, token: int, following: int) -> bool:
        """Whether the two are parts of one word or number."""
        first, both = self.decode(np.array([token])), self.decode(np.array([token, following]))
        return first[-1:].isalnum() and both[len(first) :][:1].isalnum()

    def encode_all(self, texts: Sequence[str]) -> list[Tokens]:
        """Text that spells a special token stays text."""
        backend = self._tokenizer.backend_tokenizer  # transformers would also work out every token's offsets
        backend.no_truncation()
        backend.no_padding()
        backend.encode_special_tokens = True
        encoded = backend.encode_batch_fast(list(texts), add_special_tokens=False)
        return [np.array(each.ids, np.int64) for each in encoded]

    def encode(self, text: str) -> Tokens:
        return self.encode_all([text])[0]

    def decode(self, tokens: Tokens) -> str:
        return str(self._tokenizer.decode(tokens.tolist(), clean_up_tokenization_spaces=False))
