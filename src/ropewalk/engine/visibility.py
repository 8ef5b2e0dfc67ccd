"""Which keys each query sees, as blocks that need no mask."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Literal, NamedTuple


class Block(NamedTuple):
    rows: range
    keys: range
    shape: Literal["full", "causal", "reversed"]
    """Row i sees every key, the keys up to i, or the keys from i on."""


def blocks(
    tile: range, starts: Sequence[int], window: int | None, width: int, forks: Sequence[int] = ()
) -> Iterator[Block]:
    """Cover, once each, the keys that the queries of `tile` see, with at most `width` in a full block.

    A query sees the keys of its own document up to itself: the last `window` of them, if that is set.
    Documents begin at `starts`, of which the first is 0. With no window, each may also see the first so many
    keys of the sequence, given in `forks`.
    """
    cuts = starts[bisect_right(starts, tile.start) : bisect_left(starts, tile.stop)]
    for first, stop in pairwise([tile.start, *cuts, tile.stop]):
        document = bisect_right(starts, first) - 1
        start, fork = starts[document], forks[document] if forks else 0
        span = window or stop - start
        # Cut every `span` tokens, so that a piece is all in the document's first window or all past it.
        edges = range(first + span - (first - start) % span, stop, span)
        for low, high in pairwise([first, *edges, stop]):
            rows = range(low, high)
            yield Block(rows, rows, "causal")
            for keys in (range(fork), range(max(start, high - span), low)):
                for key in range(0, len(keys), width):
                    yield Block(rows, keys[key : key + width], "full")
            if low - start >= span and len(rows) > 1:
                yield Block(rows[:-1], range(low - span + 1, high - span), "reversed")
