"""Drawing sequences from a tokenised corpus. A sequence never spans two documents."""

from functools import cache, cached_property
from itertools import count, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ropewalk.contracts.digests import digest_of
from ropewalk.contracts.errors import Refusal
from ropewalk.contracts.results import DataManifest, StoredText
from ropewalk.contracts.settings import Split
from ropewalk.corpus.codec import Codec, Tokens

TOKENS = "tokens.bin"
DATA_MANIFEST = "data.json"
TOKEN_TYPE = np.dtype("<u4")


class Excerpt(NamedTuple):
    document: str
    """The digest of the document that it comes from."""
    tokens: Tokens


class Store:
    def __init__(self, folder: Path, codec: Codec) -> None:
        self.codec = codec
        self.manifest = DataManifest.read(folder / DATA_MANIFEST)
        self._folder = folder
        self.long_enough = cache(self._long_enough)
        self.chances = cache(self._chances)

    @cached_property
    def _tokens(self) -> NDArray[np.uint32]:
        return np.memmap(self._folder / TOKENS, TOKEN_TYPE, mode="r")

    @cached_property
    def by_digest(self) -> dict[str, StoredText]:
        return {document.digest: document for document in self.manifest.documents}

    def group_of(self, digest: str) -> str:
        """The digest of the first of a document's near duplicates."""
        return self.manifest.documents[self.by_digest[digest].group].digest

    def tokens_of(self, document: StoredText) -> NDArray[np.uint32]:
        return self._tokens[document.offset : document.offset + document.tokens]

    def _long_enough(self, split: Split, length: int) -> list[StoredText]:
        documents = self.manifest.documents
        long = [document for document in documents if document.tokens + len(self.codec.bos) >= length]
        if found := [document for document in long if document.split == split]:
            return found
        raise Refusal(
            f"The {split} split has no document of {length:,} tokens. The corpus needs at least 4 distinct "
            f"ones, one for each split, and has {len({document.group for document in long})} among its "
            f"{len(documents)} documents. The longest has "
            f"{max((document.tokens for document in documents), default=0):,} tokens."
        )

    def _sequence(self, document: StoredText, start: int, length: int) -> Tokens:
        text = self.tokens_of(document)[start : start + length - len(self.codec.bos)]
        return np.concatenate([self.codec.bos, text], dtype=np.int64)

    def excerpts(self, split: Split, length: int, most: int, seed: int) -> list[Excerpt]:
        """Up to `most` sequences that do not overlap: each document's first, then its second, and so on."""
        documents = sorted(self.long_enough(split, length), key=lambda each: digest_of([seed, each.digest]))
        size = length - len(self.codec.bos)
        available = sum(document.tokens // size for document in documents)
        every = (
            Excerpt(document.digest, self._sequence(document, start, length))
            for start in count(0, size)
            for document in documents
            if start + size <= document.tokens
        )
        return list(islice(every, min(most, available)))

    def _chances(self, split: Split, length: int) -> NDArray[np.float64]:
        sizes = np.array([document.tokens for document in self.long_enough(split, length)], np.float64)
        return sizes / sizes.sum()  # type: ignore[no-any-return]

    def sample(
        self, split: Split, length: int, rng: np.random.Generator, shortest: int | None = None
    ) -> Tokens:
        """One sequence from anywhere. A document's chance is in proportion to its length.

        With `shortest`, a document that long may be drawn too, and is then given whole.
        """
        documents = self.long_enough(split, shortest or length)
        document = documents[rng.choice(len(documents), p=self.chances(split, shortest or length))]
        available = document.tokens + len(self.codec.bos)
        length = min(length, available)
        return self._sequence(document, int(rng.integers(available - length + 1)), length)
