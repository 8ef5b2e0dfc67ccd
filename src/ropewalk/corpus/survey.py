"""Whether a corpus can reach a length, found out from as little of it as will do."""

from collections.abc import Iterable

from ropewalk.contracts.errors import Refusal
from ropewalk.contracts.settings import Splits
from ropewalk.corpus.codec import Codec, is_chat
from ropewalk.corpus.duplicates import group_duplicates, sketch
from ropewalk.corpus.reading import Text
from ropewalk.corpus.store import FEWEST_LONG, shortfall
from ropewalk.corpus.tokenising import opening, tokenised

_MARGIN = 1.5
"""Splits are dealt by document, so one may get less than its share of tokens."""


def require_long(texts: Iterable[Text], codec: Codec, length: int) -> None:
    """Refuses text with too few documents of this length, and says what it has."""
    sketches, documents, largest = [], 0, Text("", "")
    for text in (each for each in texts if not is_chat(each.content)):
        documents += 1
        largest = max(largest, text, key=lambda each: len(each.content))
        if _may_reach(text, length) and len(tokens := opening(text, codec, length)) == length:
            sketches.append(sketch(tokens))
            if len(set(group_duplicates(sketches))) >= FEWEST_LONG:
                return
    longest = sum(len(tokens) for _, tokens in tokenised([largest], codec))
    raise Refusal(
        f"The target needs documents of {length:,} tokens. "
        f"{shortfall(len(set(group_duplicates(sketches))), documents, longest)} "
        "Add longer text, lower --target, or add --join to join short documents end to end."
    )


def require_joinable(texts: Iterable[Text], codec: Codec, length: int, splits: Splits) -> None:
    """Refuses text whose smallest split would not have this many tokens."""
    needed = round(_MARGIN * length / min(splits.search, splits.dev, splits.test))
    tokens = documents = 0
    for text in (each for each in texts if not is_chat(each.content)):
        tokens, documents = tokens + len(opening(text, codec, needed)), documents + 1
        if tokens >= needed and documents >= FEWEST_LONG:
            return
    raise Refusal(
        f"To join {length:,} tokens in every split, the corpus needs about {needed:,} tokens in "
        f"{FEWEST_LONG} or more documents, and has {tokens:,} in {documents:,}. Add text, or lower --target."
    )


def _may_reach(text: Text, length: int) -> bool:
    """No token is shorter than a byte. The start may add two."""
    return len(text.content.encode() if isinstance(text.content, str) else text.content) + 2 >= length
