"""How much of the measured text also stands in the splits that made the model.

Splitting keeps near duplicates together. This finds what that cannot: a document inside a longer one.
"""

from collections.abc import Sequence

import numpy as np

from ropewalk.corpus.shingles import shingles
from ropewalk.corpus.store import Excerpt, Store

_WIDTH = 32
_ONE_IN = np.uint64(8)
"""Only this share of shingles is compared, chosen by content so that both sides keep the same ones."""


def leaked_shares(store: Store, excerpts: Sequence[Excerpt]) -> dict[str, float]:
    """By document name: the share of its excerpt's runs of 32 tokens that a train or search document has."""

    def sampled(tokens: np.ndarray) -> np.ndarray:
        hashes = shingles(tokens, _WIDTH)
        return hashes[hashes % _ONE_IN == 0]  # type: ignore[no-any-return]

    measured = [sampled(each.tokens) for each in excerpts]
    wanted = np.unique(np.concatenate([*measured, np.zeros(1, np.uint64)]))
    seen = np.zeros(len(wanted), bool)
    for document in store.manifest.documents:
        if document.split in ("train", "search"):
            hashes = sampled(store.tokens_of(document))
            places = np.searchsorted(wanted, hashes).clip(max=len(wanted) - 1)
            seen[places[wanted[places] == hashes]] = True
    shares: dict[str, float] = {}
    for excerpt, hashes in zip(excerpts, measured, strict=True):
        name = store.by_digest[excerpt.document].name
        shares[name] = max(
            shares.get(name, 0), seen[np.searchsorted(wanted, hashes)].sum() / max(len(hashes), 1)
        )
    return shares
