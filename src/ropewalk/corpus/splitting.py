"""Assigning documents to splits, with near duplicates kept together."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np
from datasketch import MinHash, MinHashLSH
from scipy.cluster.hierarchy import DisjointSet

from ropewalk.contracts.digests import digest_of
from ropewalk.contracts.settings import Split, Splits
from ropewalk.corpus.codec import Tokens
from ropewalk.corpus.shingles import shingles

_SHINGLE = 8
_BINS = 128
_EMPTY = np.uint64(2**64 - 1)
_SIMILARITY = 0.5


def sketch(tokens: Tokens) -> MinHash:
    """A one-permutation MinHash of the document's 8-token shingles, in one pass over them."""
    hashes = shingles(tokens, _SHINGLE)
    # A bin that no shingle fell in takes the overall minimum, which two documents share as often as any.
    lowest = np.full(_BINS, _EMPTY)
    np.minimum.at(lowest, hashes % np.uint64(_BINS), hashes)
    lowest[lowest == _EMPTY] = hashes.min()
    return MinHash(hashvalues=lowest >> np.uint64(32), scheme="legacy")


def group_duplicates(sketches: Sequence[MinHash]) -> list[int]:
    """For each document, the index of the first one in its group."""
    # The index favours recall, and the estimate below then decides.
    index = MinHashLSH(threshold=_SIMILARITY, weights=(0.1, 0.9))
    groups = DisjointSet(range(len(sketches)))
    for number, minhash in enumerate(sketches):
        for other in index.query(minhash):
            if not groups.connected(number, other) and minhash.jaccard(sketches[other]) >= _SIMILARITY:
                groups.merge(number, other)
        index.insert(number, minhash)
    first: dict[int, int] = {}
    return [first.setdefault(groups[number], number) for number in range(len(sketches))]


def assign_splits(
    groups: Sequence[int], lengths: Sequence[int], digests: Sequence[str], splits: Splits, seed: int
) -> list[Split]:
    """Deal groups out from the longest down, so that every split gets long documents at any target.

    The first four go one to each split. Each later one goes to the split furthest below its share.
    The seed shuffles each four neighbours in length.
    """
    shares: dict[Split, float] = {
        "test": splits.test,
        "search": splits.search,
        "dev": splits.dev,
        "train": 1 - splits.test - splits.search - splits.dev,
    }
    longest: dict[int, int] = defaultdict(int)
    for group, length in zip(groups, lengths, strict=True):
        longest[group] = max(longest[group], length)
    ranked = enumerate(sorted(longest, key=lambda group: (-longest[group], digests[group])))
    draws = sorted((rank // len(shares), digest_of([seed, digests[group]]), group) for rank, group in ranked)
    dealt: Counter[Split] = Counter()
    chosen: dict[int, Split] = {}
    for _, _, group in draws:
        chosen[group] = min(shares, key=lambda split: dealt[split] / shares[split])
        dealt[chosen[group]] += 1
    return [chosen[group] for group in groups]
