"""Tokenising documents of any size in batches of one size, with the tokens that each would get whole."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import NamedTuple

import numpy as np

from ropewalk.corpus.codec import Codec, Tokens, is_chat
from ropewalk.corpus.reading import Text

_PIECE, _BATCH = 2**16, 2**21
"""Characters. The tokenizer holds over a hundred bytes for each, and gives each piece to one core."""
_CONTEXT, _TRIES = 256, 32


class _Piece(NamedTuple):
    text: str
    skipped: int
    """How many of its first tokens the piece before it has given."""


def tokenised(texts: Iterable[Text], codec: Codec) -> Iterator[tuple[Text, Tokens]]:
    """Text that is only white space has no tokens."""
    for _, parts in groupby(_parts(texts, codec), lambda part: part[0]):
        _, owners, tokens = zip(*parts, strict=True)
        yield owners[0], np.concatenate(tokens)


def opening(text: Text, codec: Codec, length: int) -> Tokens:
    """A document's start as one sequence, of `length` tokens if it has as many."""
    if not isinstance(text.content, str):
        tokens = codec.encode_list(text.content, text.name)
        return (tokens if is_chat(text.content) else np.concatenate([codec.bos, tokens]))[:length]
    parts = [codec.bos]
    for piece in _pieces(text.content, codec, min(_PIECE, 4 * length + _CONTEXT)):
        parts.append(codec.encode(piece.text)[piece.skipped :])
        if sum(map(len, parts)) >= length:
            break
    return np.concatenate(parts)[:length]


def _parts(texts: Iterable[Text], codec: Codec) -> Iterator[tuple[int, Text, Tokens]]:
    """Each piece's tokens, in order, with its document and that document's number."""
    batch: list[tuple[int, Text, _Piece]] = []
    size = 0

    def flush() -> Iterator[tuple[int, Text, Tokens]]:
        nonlocal batch, size
        encoded = codec.encode_all([piece.text for _, _, piece in batch]) if batch else []
        for (number, text, piece), tokens in zip(batch, encoded, strict=True):
            yield number, text, tokens[piece.skipped :]
        batch, size = [], 0

    for number, text in enumerate(texts):
        if not isinstance(text.content, str):
            yield from flush()
            yield number, text, codec.encode_list(text.content, text.name)
            continue
        for piece in _pieces("" if text.content.isspace() else text.content, codec, _PIECE):
            batch.append((number, text, piece))
            if (size := size + len(piece.text) + 1) >= _BATCH:
                yield from flush()
    yield from flush()


def _pieces(text: str, codec: Codec, size: int) -> Iterator[_Piece]:
    """Each but the first repeats the end of the one before, since a tokenizer may treat a start apart."""
    start = skipped = 0
    for near in range(size, len(text) - size // 2, size):
        if cut := _cut(text, near, codec):
            yield _Piece(text[start : cut[0]], skipped)
            start, skipped = cut[0] - _CONTEXT, cut[1]
    yield _Piece(text[start:], skipped)


def _cut(text: str, near: int, codec: Codec) -> tuple[int, int] | None:
    """A place across which no tokens merge, and how many the context before it has."""
    places = range(near, near + _CONTEXT // 2)
    # The end of a word comes first, then any other change between letters and the rest.
    ranked = sorted(places, key=lambda at: (not text[at - 1].isalpha(), text[at] != " ", text[at].isalpha()))
    for at in ranked[:_TRIES]:
        before, across = codec.encode_all([text[at - _CONTEXT : at], text[at - _CONTEXT : at + _CONTEXT]])
        if np.array_equal(before, across[: len(before)]):
            return at, len(before)
    return None
