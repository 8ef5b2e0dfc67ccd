"""Tokenising a corpus once, and freezing its splits."""

import hashlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from ropewalk.contracts.digests import file_digest
from ropewalk.contracts.errors import Refusal
from ropewalk.contracts.results import DataManifest, StoredText
from ropewalk.contracts.settings import Splits
from ropewalk.corpus.codec import Codec, is_chat
from ropewalk.corpus.duplicates import group_duplicates, sketch
from ropewalk.corpus.joining import join_short
from ropewalk.corpus.reading import Text
from ropewalk.corpus.splitting import assign_splits
from ropewalk.corpus.store import DATA_MANIFEST, TOKEN_TYPE, TOKENS
from ropewalk.corpus.tokenising import tokenised


def build_store(
    texts: Iterable[Text], codec: Codec, splits: Splits, seed: int, folder: Path, join: int | None = None
) -> DataManifest:
    rows: list[dict[str, Any]] = []
    chats: dict[int, bool] = {}
    sketches, empty = bytearray(), 0
    with (folder / TOKENS).open("wb") as file:
        for text, tokens in tokenised(texts, codec):
            if not len(tokens):
                empty += 1
                continue
            if (chat := is_chat(text.content)) != chats.setdefault(text.source, chat):
                raise Refusal(
                    f"{text.name} mixes conversations and text in one source. Make them two of a mixture."
                )
            stored = tokens.astype(TOKEN_TYPE).data
            rows.append(
                {
                    "name": text.name,
                    "digest": hashlib.sha256(stored).hexdigest(),
                    "offset": file.tell() // TOKEN_TYPE.itemsize,
                    "tokens": len(tokens),
                    "group": len(rows),
                    "split": "train",
                    "source": text.source,
                    "chat": chat,
                }
            )
            sketches += b"" if chat else sketch(tokens).tobytes()
            file.write(stored)
    _split([row for row in rows if not row["chat"]], sketches, splits, seed)
    documents = [StoredText(**rows.pop()) for _ in range(len(rows))][::-1]  # never both in memory
    if join:
        documents = join_short(documents, folder / TOKENS, join, codec.separator)
    manifest = DataManifest(
        tokens_digest=file_digest(folder / TOKENS),
        documents=documents,
        empty=empty,
        joined_to=join if any(each.parts for each in documents) else None,
    )
    manifest.write(folder / DATA_MANIFEST)
    return manifest


def _split(rows: list[dict[str, Any]], sketches: bytearray, splits: Splits, seed: int) -> None:
    firsts = group_duplicates(np.frombuffer(sketches, np.uint32))
    lengths, digests = ([row[key] for row in rows] for key in ("tokens", "digest"))
    for row, first, split in zip(
        rows, firsts, assign_splits(firsts, lengths, digests, splits, seed), strict=True
    ):
        row.update(group=rows[first]["group"], split=split)
