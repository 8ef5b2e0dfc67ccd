"""The ledger's entries."""

from datetime import datetime
from typing import Literal

from pydantic import NonNegativeInt

from ropewalk.contracts.digests import Digest
from ropewalk.contracts.document import Document, Strict


class Routing(Strict):
    live: Digest
    fallback: NonNegativeInt | None
    """The entry whose routing a rollback restores."""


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
    action: Literal["register", "promote", "rollback"]
    release: Digest
    registration: Registration | None = None
    routing: Routing
    """The whole routing state after this entry."""
