"""Drawing sequences from a tokenised corpus. A sequence never spans two documents."""

from functools import cache, cached_property
from itertools import count, islice
from pathlib import Path
from typing import NamedTuple, get_args

import numpy as np
from numpy.typing import NDArray

from ropewalk.contracts.digests import digest_of
from ropewalk.contracts.errors import Refusal
from ropewalk.contracts.results import DataManifest, StoredText
from ropewalk.contracts.settings import Split
from ropewalk.corpus.codec import Codec, Tokens

TOKENS = "tokens.bin"
DATA_MANIFEST = "data.json"
FEWEST_LONG = len(get_args(Split))
TOKEN_TYPE = np.dtype("<u4")


class Excerpt(NamedTuple):
    document: str
    """The digest of the document that it comes from."""
    tokens: Tokens


def shortfall(long: int, documents: int, longest: int) -> str:
    return (
        f"The corpus needs at least {FEWEST_LONG} distinct ones, one for each split, and has {long} "
        f"among its {documents:,} documents. The longest has {longest:,} tokens."
    )


class Store:
    def __init__(self, folder: Path, codec: Codec) -> None:
        self.codec = codec
        self.manifest = DataManifest.read(folder / DATA_MANIFEST)
        self._folder = folder
        self.long_enough = cache(self._long_enough)
        self.able = cache(self._able)
        self._drawn = cache(self._chances)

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

    def _able(self, split: Split, length: int) -> dict[int, list[StoredText]]:
        """By source: the split's documents that have this many tokens, and its conversations."""
        found: dict[int, list[StoredText]] = {}
        for each in self.manifest.documents:
            if each.split == split and (each.chat or each.tokens + len(self.codec.bos) >= length):
                found.setdefault(each.source, []).append(each)
        return found

    def _long_enough(self, split: Split, length: int) -> list[StoredText]:
        if found := [each for own in self.able(split, length).values() for each in own if not each.chat]:
            return found
        texts = [each for each in self.manifest.documents if not each.chat]
        long = {each.group for each in texts if each.tokens + len(self.codec.bos) >= length}
        longest = max((each.tokens for each in texts), default=0)
        advice = "Add more text" if self.manifest.joined_to else "Add longer text, set corpus.join"
        raise Refusal(
            f"The {split} split has no document of {length:,} tokens. "
            f"{shortfall(len(long), len(texts), longest)} {advice}, or lower the length."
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

    def _chances(
        self, split: Split, length: int, source: int | None
    ) -> tuple[list[StoredText], NDArray[np.float64]]:
        documents = self.long_enough(split, length) if source is None else self.able(split, length)[source]
        sizes = np.array([document.tokens for document in documents], np.float64)
        return documents, sizes / sizes.sum()

    def sample(
        self,
        split: Split,
        length: int,
        rng: np.random.Generator,
        shortest: int | None = None,
        source: int | None = None,
    ) -> Tokens:
        """One sequence from anywhere. A document's chance is in proportion to its length.

        With `shortest`, a document that long may be drawn too, and is then given whole.
        """
        documents, chances = self._drawn(split, shortest or length, source)
        document = documents[rng.choice(len(documents), p=chances)]
        available = document.tokens + len(self.codec.bos)
        length = min(length, available)
        return self._sequence(document, int(rng.integers(available - length + 1)), length)

    def conversation(self, source: int, most: int, rng: np.random.Generator) -> Tokens:
        """The start of one, as its template made it."""
        documents = self.able("train", 2)[source]
        return self.tokens_of(documents[rng.integers(len(documents))])[:most].astype(np.int64)
