"""From a puzzle, or a user's own question, to tokens that end with the answer."""

import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ropewalk.corpus.codec import Codec, Tokens, Turn
from ropewalk.corpus.needles import shared_prefix, weave
from ropewalk.corpus.puzzles import Puzzle


class Prompt(NamedTuple):
    tokens: Tokens
    answer: int
    """How many of the last tokens are the answer."""
    evidence: tuple[range, ...] = ()


def answered(lead: str, answer: str, encode: Callable[[str], Tokens]) -> tuple[Tokens, int]:
    """The tokens of both, and how many are the answer's.

    Alone, it might get other tokens than in its place.
    """
    asked, whole = encode(lead), encode(lead + answer)
    return whole, len(whole) - shared_prefix(asked, whole)


def pose(
    puzzle: Puzzle, haystack: Tokens, depth: float, turn: Turn | None, codec: Codec, rng: np.random.Generator
) -> tuple[Prompt, Prompt]:
    """The item and its control, which has no planted line. Both are as long as `haystack`.

    The first evidence is at `depth`, and the rest is spread between there and the end.
    """
    head, text = turn.before if turn else codec.bos, haystack[len(codec.bos) :]
    if turn:  # the user asks, and the assistant's turn begins with the open sentence
        *asked, lead = re.split(r"(?<=[.?:]) ", puzzle.question)
        reply, size = answered(turn.after + lead, f" {puzzle.answer}", codec.encode_template)
        tail = np.concatenate([codec.encode("\n" + (" ".join(asked) or lead)), reply])
    else:
        tail, size = answered(f"\n{puzzle.question}", f" {puzzle.answer}", codec.encode)
    count = len(puzzle.evidence)
    depths = [*np.linspace(depth, 1, count, endpoint=False), *rng.random(len(puzzle.others))]
    lines = codec.encode_all([f"{line}\n" for line in (*puzzle.evidence, *puzzle.others)])
    tokens, spans = weave(head, text, list(zip(depths, lines, strict=True)), tail, len(haystack), codec)
    control = weave(head, text, [], tail, len(haystack), codec)[0]
    return Prompt(tokens, size, tuple(spans[:count])), Prompt(control, size)
