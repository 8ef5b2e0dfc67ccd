"""Finding near duplicates, with MinHash and its banded index, in 512 bytes a document."""

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.cluster.hierarchy import DisjointSet

from ropewalk.corpus.codec import Tokens
from ropewalk.corpus.shingles import shingles

_SHINGLE, _BINS = 8, 128
_EMPTY = np.uint64(2**64 - 1)
_SIMILARITY = 0.5
_BAND = 4
"""Two documents are compared if they agree on all bins of a band. At the threshold, 87% of pairs do."""
_CROWD = 512
"""The most that are all compared with each other, so that the time stays linear."""


def sketch(tokens: Tokens) -> NDArray[np.uint32]:
    """A one-permutation MinHash of the document's 8-token shingles, in one pass over them."""
    hashes = shingles(tokens, _SHINGLE)
    # A bin that no shingle fell in takes the overall minimum, which two documents share as often as any.
    lowest = np.full(_BINS, _EMPTY)
    np.minimum.at(lowest, hashes & np.uint64(_BINS - 1), hashes)
    lowest[lowest == _EMPTY] = hashes.min()
    return (lowest >> np.uint64(32)).astype(np.uint32)


def group_duplicates(sketches: ArrayLike) -> list[int]:
    """For each document, the index of the first one in its group."""
    rows = np.reshape(np.asarray(sketches, np.uint32), (-1, _BINS))
    groups = DisjointSet(range(len(rows)))
    for start in range(0, _BINS, _BAND):
        band = np.ascontiguousarray(rows[:, start : start + _BAND]).view(f"V{4 * _BAND}")[:, 0]
        _, buckets, sizes = np.unique(band, return_inverse=True, return_counts=True)
        shared = np.flatnonzero(sizes[buckets] > 1)
        shared = shared[np.argsort(buckets[shared], kind="stable")]
        for members in np.split(shared, np.cumsum(sizes[sizes > 1])[:-1]):
            if len(members) > _CROWD:  # boilerplate. Sorted by all their bins, near duplicates stand close
                members = members[np.lexsort(np.roll(rows[members], -start, 1).T[::-1])]
            for first_member in range(0, len(members), _CROWD):
                _connect(members[first_member : first_member + _CROWD + 1], rows, groups)
    first: dict[int, int] = {}
    return [first.setdefault(groups[number], number) for number in range(len(rows))]


def _connect(members: NDArray[np.intp], rows: NDArray[np.uint32], groups: DisjointSet) -> None:
    """A member that has been reached is compared no more, so many copies cost no more than as many others."""
    reached: list[int] = []
    while len(members):
        if not reached:
            reached, members = [int(members[0])], members[1:]
        one = reached.pop()
        similar = (rows[members] == rows[one]).sum(1) >= _SIMILARITY * _BINS
        for other in members[similar].tolist():
            groups.merge(one, other)
            reached.append(other)
        members = members[~similar]
