"""Assigning documents to splits, with near duplicates kept together."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from ropewalk.contracts.digests import digest_of
from ropewalk.contracts.settings import Split, Splits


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
