"""The items that base and candidate are both measured on."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import cycle
from typing import NamedTuple

import numpy as np

from ropewalk.contracts.settings import Measuring, Split
from ropewalk.corpus.codec import Codec, Tokens
from ropewalk.corpus.needles import Item, plant
from ropewalk.corpus.store import Excerpt, Store


class Question(NamedTuple):
    document: str
    depth: float
    item: Item


@dataclass(frozen=True)
class Suite:
    documents: list[Tokens]
    """Of the longest length. Each shorter length scores their start."""
    questions: dict[int, list[Question]]
    """By length, in rising order."""
    bos: Tokens

    @property
    def digest(self) -> str:
        digest = hashlib.sha256()
        for tokens in [
            *self.documents,
            *(each.item.tokens for row in self.questions.values() for each in row),
        ]:
            digest.update(tokens.astype("<i8").tobytes())
        return digest.hexdigest()


def make_questions(
    haystacks: Sequence[Excerpt], count: int, split: Split, codec: Codec, seed: int
) -> list[Question]:
    """One passkey in each of `count` items, at even depths from the very start to the very end."""
    rng = np.random.default_rng([seed, len(haystacks[0].tokens)])
    return [
        Question(document, depth, plant(tokens, [depth], split, codec, rng))
        for depth, (document, tokens) in zip(
            np.linspace(0, 1, count).tolist(), cycle(haystacks), strict=False
        )
    ]


def build_suite(store: Store, lengths: tuple[int, ...], settings: Measuring, seed: int) -> Suite:
    split, target = settings.split, max(lengths)
    questions = {}
    for length in sorted(lengths):
        count = settings.target_passkeys if length == target else settings.passkeys
        questions[length] = make_questions(
            store.excerpts(split, length, count, seed), count, split, store.codec, seed
        )
    documents = [excerpt.tokens for excerpt in store.excerpts(split, target, settings.documents, seed)]
    return Suite(documents, questions, store.codec.bos)
