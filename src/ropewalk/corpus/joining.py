"""Joining short documents end to end, after they have been split, so that no split sees another's text."""

import hashlib
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path

from ropewalk.contracts.files import staged
from ropewalk.contracts.results import StoredText
from ropewalk.corpus.codec import Tokens
from ropewalk.corpus.store import TOKEN_TYPE


def join_short(
    documents: Sequence[StoredText], path: Path, length: int, separator: Tokens
) -> list[StoredText]:
    """Rewrites the tokens at `path`, and gives the documents that it then holds."""
    joined: list[StoredText] = []
    firsts: dict[int, int] = {}
    between = separator.astype(TOKEN_TYPE).tobytes()
    with staged(path) as draft, path.open("rb") as old, draft.open("wb") as new:
        for run in _runs(documents, length):
            digest, offset = hashlib.sha256(), new.tell() // TOKEN_TYPE.itemsize
            for place, part in enumerate(run):
                old.seek(part.offset * TOKEN_TYPE.itemsize)
                content = (between if place else b"") + old.read(part.tokens * TOKEN_TYPE.itemsize)
                digest.update(content)
                new.write(content)
            changes = {
                "digest": digest.hexdigest(),
                "offset": offset,
                "tokens": new.tell() // TOKEN_TYPE.itemsize - offset,
                "group": firsts.setdefault(run[0].group, len(joined)),
            }
            if run[1:]:
                changes |= {
                    "name": f"{run[0].name} and {len(run) - 1} more",
                    "parts": tuple(each.digest for each in run),
                }
            joined.append(run[0].model_copy(update=changes))
    return joined


def _runs(documents: Sequence[StoredText], length: int) -> list[list[StoredText]]:
    """Each has one source and one split. Near duplicates stay in one, and what is left over goes last."""
    runs = [[each] for each in documents if each.chat or each.tokens >= length]
    short = [each for each in documents if not each.chat and each.tokens < length]
    short.sort(key=lambda each: (each.source, each.split, each.group))
    for _, kin in groupby(short, lambda each: (each.source, each.split)):
        own: list[list[StoredText]] = []
        size = length
        for _, group in groupby(kin, lambda each: each.group):
            if size >= length:
                own.append([])
                size = 0
            own[-1] += (members := list(group))
            size += sum(each.tokens for each in members)
        if size < length and own[1:]:
            own[-2:] = [own[-2] + own[-1]]
        runs += own
    return runs
