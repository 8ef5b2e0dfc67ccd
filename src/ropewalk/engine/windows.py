"""Scoring a sequence in sliding windows."""

from collections.abc import Iterator

import numpy as np

from ropewalk.contracts.position import RopeMap
from ropewalk.corpus.codec import Tokens
from ropewalk.engine.model import Engine
from ropewalk.rope.formulas import Vector


def sliding_windows(length: int, window: int, stride: int) -> Iterator[tuple[int, range]]:
    """Each window's start, and the positions that it scores. Together they cover 1 to length − 1 once."""
    if not 0 < stride < window:
        raise ValueError("the stride must be positive and shorter than the window")
    scored = 1
    for start in range(0, length, stride):
        end = min(start + window, length)
        yield start, range(scored, end)
        if (scored := end) == length:
            return


def windowed_losses(engine: Engine, tokens: Tokens, rope_map: RopeMap, window: int, bos: Tokens) -> Vector:
    """The loss of every token but the first, in windows that overlap by half and each begin with `bos`."""
    losses = []
    for start, scored in sliding_windows(len(tokens), window, window // 2):
        seen = np.concatenate([bos, tokens[start + len(bos) : scored.stop]])
        losses.append(engine.losses(seen, rope_map, np.arange(scored.start, scored.stop) - start))
    return np.concatenate(losses)
