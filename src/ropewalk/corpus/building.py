"""Tokenising a corpus once, and freezing its splits."""

import hashlib
from collections.abc import Iterable, Iterator
from pathlib import Path

from ropewalk.contracts.digests import file_digest
from ropewalk.contracts.results import DataManifest, StoredText
from ropewalk.contracts.settings import Splits
from ropewalk.corpus.codec import Codec
from ropewalk.corpus.reading import Text
from ropewalk.corpus.splitting import assign_splits, group_duplicates, sketch
from ropewalk.corpus.store import DATA_MANIFEST, TOKEN_TYPE, TOKENS

_BATCH_CHARACTERS = 2**21


def build_store(texts: Iterable[Text], codec: Codec, splits: Splits, seed: int, folder: Path) -> DataManifest:
    names, digests, offsets, lengths, sketches = [], [], [], [], []
    empty = 0
    with (folder / TOKENS).open("wb") as file:
        for batch in _batches(texts):
            for text, tokens in zip(batch, codec.encode_all([text.text for text in batch]), strict=True):
                if not len(tokens) or text.text.isspace():
                    empty += 1
                    continue
                stored = tokens.astype(TOKEN_TYPE).tobytes()
                names.append(text.name)
                digests.append(hashlib.sha256(stored).hexdigest())
                offsets.append(file.tell() // TOKEN_TYPE.itemsize)
                lengths.append(len(tokens))
                sketches.append(sketch(tokens))
                file.write(stored)
    groups = group_duplicates(sketches)
    chosen = assign_splits(groups, lengths, digests, splits, seed)
    rows = zip(names, digests, offsets, lengths, groups, chosen, strict=True)
    manifest = DataManifest(
        tokens_digest=file_digest(folder / TOKENS),
        documents=tuple(StoredText(**dict(zip(StoredText.model_fields, row, strict=True))) for row in rows),
        empty=empty,
    )
    manifest.write(folder / DATA_MANIFEST)
    return manifest


def _batches(texts: Iterable[Text]) -> Iterator[list[Text]]:
    batch: list[Text] = []
    size = 0
    for text in texts:
        batch.append(text)
        size += len(text.text)
        if size >= _BATCH_CHARACTERS:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
