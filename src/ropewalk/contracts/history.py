"""The ledger's entries."""

from datetime import datetime
from typing import Literal

from pydantic import NonNegativeInt

from ropewalk.contracts.digests import Digest
from ropewalk.contracts.document import Document, Strict, optional
from ropewalk.contracts.rollout import Step
from ropewalk.contracts.settings import Share

Action = Literal["register", "promote", "rollback"]


class Trial(Strict):
    """A release on its way to being the default."""

    release: Digest
    step: Step
    shares: dict[int, Share]
    """Of the requests in each bucket of lengths, by the bucket's longest."""


class Routing(Strict):
    live: Digest
    fallback: NonNegativeInt | None
    """The entry whose routing a rollback restores."""
    trial: Trial | None = optional(None)


class Registration(Strict):
    model_digest: Digest
    base: Digest | None
    """The base's release. Null for a base."""
    max_length: int
    passed: bool


class Entry(Document):
    number: NonNegativeInt
    previous: Digest | None
    """The SHA-256 of the previous entry's file."""
    time: datetime
    action: Action
    release: Digest
    registration: Registration | None = None
    routing: Routing
    """The whole routing state after this entry."""
    actor: str | None = optional(None)
    reason: str | None = optional(None)
    evidence: Digest | None = optional(None)
    """Of the check of a server that a step relied on."""


class Deployment(Document):
    """The last call of the project's deploy hook."""

    routing: Routing
    error: str | None
