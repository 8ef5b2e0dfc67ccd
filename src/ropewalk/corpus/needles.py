"""The one generator of synthetic items: keys planted in real text, and asked for at its end."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ropewalk.contracts.errors import Refusal
from ropewalk.contracts.settings import Split
from ropewalk.corpus.codec import Codec, Tokens
from ropewalk.corpus.wording import WORDING

_LINE_SEARCH = 32


@dataclass(frozen=True)
class Needle:
    evidence: range
    answer: range

    @property
    def distance(self) -> int:
        return self.answer.start - self.evidence.start


@dataclass(frozen=True)
class Item:
    tokens: Tokens
    text: Tokens
    """The positions of real text that can be predicted."""
    needles: tuple[Needle, ...] = ()

    @classmethod
    def plain(cls, tokens: Tokens) -> "Item":
        return cls(tokens, np.arange(1, len(tokens)))

    @property
    def answers(self) -> Tokens:
        return np.array([position for needle in self.needles for position in needle.answer], np.int64)


def plant(
    sequence: Tokens, depths: Sequence[float], split: Split, codec: Codec, rng: np.random.Generator
) -> Item:
    """An item as long as `sequence`, with a five-digit key at each depth (0 is the start, 1 the end).

    The text is cut short to make room, so evidence and answers always lie within the length.
    """
    # Small models copy some numbers better than others, so one seed must give each split its own keys.
    rng = np.random.default_rng([int(rng.integers(2**63)), list(WORDING).index(split)])
    wording = WORDING[split]
    frame = wording.frames[rng.integers(len(wording.frames))]
    statements, questions = [], []
    for name in rng.choice(wording.names, len(depths), replace=False):
        key = rng.integers(10_000, 100_000)
        asked = "\n" + frame.question.format(name=name)
        statement, question, answered = codec.encode_all(
            [frame.statement.format(name=name, key=key) + "\n", asked, f"{asked} {key}"]
        )
        statements.append(statement)
        questions.append((answered, len(answered) - _shared_prefix(question, answered)))

    start = len(codec.bos)
    room = len(sequence) - start - sum(map(len, statements)) - sum(len(tokens) for tokens, _ in questions)
    if room < 2:
        raise Refusal(f"{len(sequence)} tokens are too few to hold {len(depths)} needle(s) and some text.")
    text = sequence[start : start + room]

    pieces, is_text = [sequence[:start]], [False] * start
    evidence, needles = [], []

    def add(tokens: Tokens, real: bool) -> range:
        pieces.append(tokens)
        is_text.extend([real] * len(tokens))
        return range(len(is_text) - len(tokens), len(is_text))

    used = 0
    for depth, statement in zip(sorted(depths), statements, strict=True):
        cut = max(used, _line_start(text, round(depth * room), codec))
        add(text[used:cut], real=True)
        evidence.append(add(statement, real=False))
        used = cut
    add(text[used:], real=True)
    for index in rng.permutation(len(depths)):
        tokens, answer_size = questions[index]
        needles.append(Needle(evidence[index], add(tokens, real=False)[-answer_size:]))
    return Item(np.concatenate(pieces), np.flatnonzero(is_text[1:]) + 1, tuple(needles))


def _shared_prefix(first: Tokens, second: Tokens) -> int:
    differs = np.flatnonzero(first != second[: len(first)])
    return int(differs[0]) if len(differs) else len(first)


def _line_start(text: Tokens, position: int, codec: Codec) -> int:
    """The nearest line start shortly before `position`, or `position` itself."""
    for cut in range(position, max(position - min(_LINE_SEARCH, len(text) // 32), 0), -1):
        if "\n" in codec.decode(text[cut - 1 : cut]):
            return cut
    return position
