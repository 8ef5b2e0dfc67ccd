"""Hashes of a text's runs of tokens."""

import numpy as np
from numpy.typing import NDArray

_MIX = np.uint64(0x9E3779B97F4A7C15)


def shingles(tokens: NDArray[np.integer], width: int) -> NDArray[np.uint64]:
    """One for each run of `width` tokens, or one for the whole of a shorter text."""
    width = min(width, len(tokens))
    hashes, wide = np.zeros(len(tokens) - width + 1, np.uint64), tokens.astype(np.uint64)
    for shift in range(width):
        hashes = (hashes + wide[shift : shift + len(hashes)]) * _MIX
        hashes ^= hashes >> np.uint64(29)
    return hashes
