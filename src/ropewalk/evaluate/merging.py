"""Joining the results of a model's evaluation stages into one document."""

from collections.abc import Sequence

from ropewalk.contracts.digests import digest_of
from ropewalk.contracts.errors import Refusal
from ropewalk.contracts.evidence import Answers, Attachment, Evaluation, Serving, SuiteScores


def merge(
    text: Evaluation,
    answers: Sequence[Answers],
    serving: Serving | None = None,
    suites: SuiteScores | None = None,
    attachments: Sequence[Attachment] = (),
) -> Evaluation:
    parts: list[Answers | Serving | SuiteScores | None] = [*answers, serving, suites]
    if any(part and part.model_digest != text.model_digest for part in parts):
        raise Refusal("The evaluation's stages did not all measure the same model. Run again.")
    at = {each.length: each for each in answers}
    routed = (
        cell.model_copy(update={"passkeys": at[cell.length].passkeys, "surface": at[cell.length].surface})
        for cell in text.routed
    )
    alone = {
        limit: tuple(cell.model_copy(update={"passkeys": at[cell.length].alone[limit]}) for cell in cells)
        for limit, cells in text.alone.items()
    }
    digest = digest_of([text.items_digest, {length: each.items_digest for length, each in at.items()}])
    return text.model_copy(
        update={
            "items_digest": digest,
            "routed": tuple(routed),
            "alone": alone,
            "serving": serving,
            "suites": suites,
            "attachments": tuple(attachments),
        }
    )
