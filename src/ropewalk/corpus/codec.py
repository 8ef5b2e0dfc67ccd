"""A model's tokenizer, and its policy on the beginning-of-sequence token."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ropewalk.contracts.errors import Refusal

Tokens = NDArray[np.int64]


def load_tokenizer(folder: Path) -> Any:
    from transformers import AutoTokenizer

    try:
        tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False, local_files_only=True)
    except Exception as error:  # the tokenizers library raises the bare class
        raise Refusal(f"Cannot load a tokenizer from {folder}: {error}") from None
    if tokenizer.vocab_size <= len(tokenizer.all_special_ids):  # what transformers makes from no files
        raise Refusal(f"{folder} holds no tokenizer.")
    return tokenizer


class Codec:
    def __init__(self, folder: Path) -> None:
        self._tokenizer = load_tokenizer(folder)
        start = self._tokenizer("a")["input_ids"][:1]
        self.bos: Tokens = np.array(start if start == [self._tokenizer.bos_token_id] else [], np.int64)
        """What every sequence begins with: the BOS token if the tokenizer adds one, or nothing."""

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
