"""Whether a corpus can reach a length, found out from as little of it as will do."""

from collections.abc import Iterable
from itertools import chain, islice

from ropewalk.contracts.settings import Splits
from ropewalk.corpus.codec import Codec, is_chat
from ropewalk.corpus.duplicates import group_duplicates, sketch
from ropewalk.corpus.reading import Text
from ropewalk.corpus.store import FEWEST_LONG, shortfall
from ropewalk.corpus.tokenising import opening, tokenised

_MARGIN = 1.5
"""Splits are dealt by document, so one may get less than its share of tokens."""


def what_lacks(texts: Iterable[Text], codec: Codec, length: int, joined: Splits | None) -> str | None:
    """Why a split would lack a document of this length. With `joined`, short ones will be joined."""
    texts = (each for each in texts if not is_chat(each.content))
    first = list(islice(texts, FEWEST_LONG))
    if len(first) < FEWEST_LONG:
        return (
            f"The corpus needs {FEWEST_LONG} documents of {length:,} tokens, one for each split, and has "
            f"only {len(first)} of any length. A text file is one document, so cut a large one into its "
            "parts. Conversations do not count."
        )
    texts = chain(first, texts)
    return _too_few_tokens(texts, codec, length, joined) if joined else _too_few_long(texts, codec, length)


def _too_few_long(texts: Iterable[Text], codec: Codec, length: int) -> str | None:
    sketches, documents, largest = [], 0, Text("", "")
    for text in texts:
        documents += 1
        largest = max(largest, text, key=lambda each: len(each.content))
        if _may_reach(text, length) and len(tokens := opening(text, codec, length)) == length:
            sketches.append(sketch(tokens))
            if len(set(group_duplicates(sketches))) >= FEWEST_LONG:
                return None
    longest = sum(len(tokens) for _, tokens in tokenised([largest], codec))
    return (
        f"The target needs documents of {length:,} tokens. "
        f"{shortfall(len(set(group_duplicates(sketches))), documents, longest)} "
        "Add longer text, lower --target, or add --join to join short documents end to end."
    )


def _too_few_tokens(texts: Iterable[Text], codec: Codec, length: int, splits: Splits) -> str | None:
    """A document serves one split, so no more of it counts than one sequence."""
    needed, tokens = round(_MARGIN * length / min(splits.search, splits.dev, splits.test)), 0
    for text in texts:
        if (tokens := tokens + len(opening(text, codec, length))) >= needed:
            return None
    return (
        f"To join {length:,} tokens in every split, the corpus needs about {needed:,} tokens, and has "
        f"{tokens:,}, with each document counted up to the target. Add text, or lower --target."
    )


def _may_reach(text: Text, length: int) -> bool:
    """No token is shorter than a byte. The start may add two."""
    return len(text.content.encode() if isinstance(text.content, str) else text.content) + 2 >= length
