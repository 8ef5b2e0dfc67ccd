"""What the gates made of the evidence."""

from typing import Literal

from ropewalk.contracts.criteria import Gates
from ropewalk.contracts.digests import Digest
from ropewalk.contracts.document import Document, Strict
from ropewalk.contracts.lengths import format_length
from ropewalk.contracts.results import Measured
from ropewalk.contracts.settings import Split

Sense = Literal["at most", "at least"]
FEWEST_GROUPS = 10


class Check(Strict):
    gate: str
    subject: str = ""
    """The task, score or document, if the gate has several."""
    length: int
    """0 for a figure over all lengths."""
    alone: int | None
    """The limit of the one map that was used, or null for the regime table."""
    value: Measured
    interval: tuple[Measured, Measured] | None = None
    """At 95%. If there is one, its worse end was judged in place of the value."""
    groups: int | None = None
    """The source groups behind a comparison with the base."""
    sense: Sense | None = None
    threshold: float
    passed: bool
    required: bool
    """Whether the release depends on it. Otherwise only an export does."""

    @property
    def is_quality(self) -> bool:
        """Whether it is one of the few figures by which releases are compared."""
        named = self.gate.endswith(("perplexity", "accuracy", "forgetting", "weighted_score"))
        return named and self.required and (self.alone is None or self.gate == "exported_short_perplexity")

    @property
    def where(self) -> str:
        return "".join(
            [
                self.gate,
                f" of {self.subject}" if self.subject else "",
                f" at {format_length(self.length)}" if self.length else "",
                f" under the {format_length(self.alone)} map alone" if self.alone else "",
            ]
        )

    @property
    def figure(self) -> str:
        value = f"{self.value:.1e}" if 0 < abs(self.value) < 1e-3 else f"{self.value:.3f}"
        if self.interval:
            return f"{value} (95%: {self.interval[0]:.3f} to {self.interval[1]:.3f})"
        return "missing or not finite" if value == "nan" else value

    @property
    def demand(self) -> str:
        sense = self.sense or ("at least" if self.gate == "passkey_accuracy" else "at most")
        return f"{sense} {self.threshold:g}"

    @property
    def explanation(self) -> str:
        return f"{self.where} is {self.figure}, and must be {self.demand}"


class Effective(Strict):
    """The lengths up to which a task's accuracy reaches `threshold`. 0 means at none."""

    threshold: float
    pointwise: int
    stable: int
    """It does at every shorter length too."""


class Verdict(Document):
    model_digest: Digest
    split: Split
    gates: Gates
    checks: tuple[Check, ...]
    failures: tuple[str, ...]
    exportable: tuple[int, ...]
    """Limits of the regimes whose map passed alone."""
    scores: dict[str, Measured] = {}  # noqa: RUF012
    effective: dict[str, Effective] = {}  # noqa: RUF012
    weighted_score: Measured | None = None
    """It ranks releases that meet every hard constraint, and is null for the others."""

    @property
    def passed(self) -> bool:
        return not self.failures
