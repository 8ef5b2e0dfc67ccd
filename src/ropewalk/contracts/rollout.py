"""The steps by which a release takes over traffic, and the evidence that each one checks."""

from datetime import datetime
from typing import Literal, get_args

from pydantic import PositiveFloat, PositiveInt

from ropewalk.contracts.digests import Digest
from ropewalk.contracts.document import Document, Strict
from ropewalk.contracts.lengths import Length
from ropewalk.contracts.settings import Share

Step = Literal["offline-verified", "shadow", "canary", "staged", "default"]
STEPS: tuple[Step, ...] = get_args(Step)
"""After the build, which ends when a release is registered."""


class Rollout(Strict):
    required: bool = False
    """Refuse a plain `promote`: the release must take every step."""
    canary: Share | dict[Length, Share] = 0.05
    """The share of requests that the canary takes: one for all, or one for each bucket, by its longest
    length."""
    staged: Share = 0.5
    agreement: Share = 0.85
    """At each length, the lowest share of a server's completions that must be the release's own."""
    p95_seconds: dict[Length, PositiveFloat] = {}  # noqa: RUF012
    concurrency: PositiveInt = 1
    """The fewest requests that a server must hold at once, at each length."""


class ServedLength(Strict):
    length: int
    requests: int
    errors: int
    truncated: int
    """Requests for which the server counted fewer tokens than were sent."""
    retrieved: int
    release_retrieved: int
    agreement: float | None
    """Null past the length up to which the release was itself run with a cache."""
    p95_seconds: float | None
    concurrency: int


class EndpointEvidence(Document):
    release: Digest
    endpoint: str
    time: datetime
    entries: int
    """How long the ledger was, so that a step can ask for evidence from after the step before."""
    max_length: int
    lengths: tuple[ServedLength, ...]
    failures: tuple[str, ...]
