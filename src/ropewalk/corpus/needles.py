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
        questions.append((answered, len(answered) - shared_prefix(question, answered)))

    order, start = rng.permutation(len(depths)), len(codec.bos)
    tail = np.concatenate([questions[index][0] for index in order])
    lines = list(zip(sorted(depths), statements, strict=True))
    tokens, evidence = weave(sequence[:start], sequence[start:], lines, tail, len(sequence), codec)
    is_text = np.zeros(len(tokens), bool)
    is_text[max(start, 1) : -len(tail)] = True
    needles, end = [], len(tokens) - len(tail)
    for index in order:
        is_text[evidence[index].start : evidence[index].stop] = False
        end += len(questions[index][0])
        needles.append(Needle(evidence[index], range(end - questions[index][1], end)))
    return Item(tokens, np.flatnonzero(is_text), tuple(needles))


def weave(
    head: Tokens, text: Tokens, lines: Sequence[tuple[float, Tokens]], tail: Tokens, length: int, codec: Codec
) -> tuple[Tokens, list[range]]:
    """`length` tokens: the head, the start of the text with each line at its depth, and the tail.

    Also gives where each line stands.
    """
    room = length - len(head) - len(tail) - sum(len(line) for _, line in lines)
    if room < 2:
        raise Refusal(f"{length} tokens are too few to hold {len(lines)} planted line(s) and some text.")
    text, pieces, spans, used = text[:room], [head], {}, 0
    for number, (depth, line) in sorted(enumerate(lines), key=lambda each: each[1][0]):
        cut = max(used, _line_start(text, round(depth * room), codec))
        pieces += [text[used:cut], line]
        end, used = sum(map(len, pieces)), cut
        spans[number] = range(end - len(line), end)
    return np.concatenate([*pieces, text[used:], tail]), [spans[number] for number in range(len(lines))]


def shared_prefix(first: Tokens, second: Tokens) -> int:
    shorter = min(len(first), len(second))
    differs = np.flatnonzero(first[:shorter] != second[:shorter])
    return int(differs[0]) if len(differs) else shorter


def _line_start(text: Tokens, position: int, codec: Codec) -> int:
    """The nearest line start shortly before `position`, or `position` itself."""
    for cut in range(position, max(position - min(_LINE_SEARCH, len(text) // 32), 0), -1):
        if "\n" in codec.decode(text[cut - 1 : cut]):
            return cut
    return position
