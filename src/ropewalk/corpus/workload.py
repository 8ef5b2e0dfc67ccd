"""Reading what a user brings to the evaluation: questions of their own, and text from another domain."""

import heapq
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import ConfigDict, Field

from ropewalk.contracts.digests import digest_of
from ropewalk.contracts.document import Strict
from ropewalk.contracts.errors import Refusal
from ropewalk.contracts.evidence import OwnQuestion
from ropewalk.contracts.settings import Name, Names
from ropewalk.corpus.codec import Codec, Turn
from ropewalk.corpus.prompts import answered
from ropewalk.corpus.reading import Text, json_lines
from ropewalk.corpus.tokenising import opening

OTHER_TEXTS = 20


class Record(Strict):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    prompt: Name
    answer: Annotated[str, Field(pattern=r"\S")]
    group: Name
    """Questions about one source share a group."""
    evidence: Names = ()
    """The passages of the prompt that the answer depends on."""


def read_questions(path: Path, turn: Turn | None, codec: Codec, longest: int) -> Iterator[OwnQuestion]:
    # 1.50 is to be answered as it is written.
    if not (lines := list(json_lines(path, parse_int=str, parse_float=str))):
        raise Refusal(f"{path} holds no question.")
    for number, data in lines:
        where = f"{path}, line {number}"
        if not isinstance(data, dict):
            raise Refusal(f"{where}: not a JSON object.")
        record = Record.parse(
            {key: data[key] for key in Record.model_fields if data.get(key) is not None}, where
        )
        question = _tokenised(record, turn, codec, where)
        if len(question.tokens) > longest:
            raise Refusal(
                f"{where}: {len(question.tokens):,} tokens exceed the target. Nothing is truncated."
            )
        yield question


def _tokenised(record: Record, turn: Turn | None, codec: Codec, where: str) -> OwnQuestion:
    head = turn.before if turn else codec.bos

    def tokens(prompt: str) -> tuple[list[int], int]:
        if turn:
            reply, size = answered(turn.after, record.answer, codec.encode_template)
            return np.concatenate([head, codec.encode(prompt), reply]).tolist(), size
        space = "" if prompt[-1:].isspace() or record.answer[0].isspace() else " "
        whole, size = answered(prompt, space + record.answer, codec.encode)
        return [*head.tolist(), *whole.tolist()], size

    spans, without = [], record.prompt
    for passage in record.evidence:
        if (start := record.prompt.find(passage)) < 0:
            raise Refusal(f"{where}: the evidence '{passage[:40]}' is not in the prompt.")
        before, through = codec.encode_all(
            [record.prompt[:start].rstrip(" "), record.prompt[: start + len(passage)]]
        )
        spans.append((len(head) + len(before), len(head) + len(through)))
        without = without.replace(passage, "")
    whole, size = tokens(record.prompt)
    control = tokens(without) if spans else None
    if size >= len(whole) or (control and (control[1] != size or size >= len(control[0]))):
        raise Refusal(f"{where}: the prompt must end with a question that is not part of the evidence.")
    return OwnQuestion(
        group=digest_of(record.group),
        tokens=whole,
        answer=size,
        evidence=spans,
        control=control and control[0],
    )


def other_openings(texts: Iterable[Text], codec: Codec, window: int) -> dict[str, list[int]]:
    """The start of a few documents, chosen by their content."""
    filled = (each for each in texts if each.content and not str(each.content).isspace())
    drawn = heapq.nsmallest(OTHER_TEXTS, filled, key=lambda each: digest_of(each.content))
    openings = {digest_of(each.content): opening(each, codec, window).tolist() for each in drawn}
    if not (usable := {digest: tokens for digest, tokens in openings.items() if len(tokens) > 1}):
        raise Refusal("evaluation.other_corpus holds no text.")
    return usable
