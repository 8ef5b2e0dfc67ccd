"""Which step of a rollout a release may take, and which release serves a request."""

from pathlib import Path
from typing import NamedTuple

from ropewalk.contracts.digests import SHORT, digest_of, file_digest
from ropewalk.contracts.errors import Refusal
from ropewalk.contracts.history import Trial
from ropewalk.contracts.project import Project
from ropewalk.contracts.rollout import STEPS, EndpointEvidence, Step
from ropewalk.release.bundle import Bundle
from ropewalk.release.ledger import Ledger

ENDPOINT_EVIDENCE = "endpoint-{}.json"


def take_step(ledger: Ledger, bundle: Bundle, step: Step | None) -> tuple[Trial | None, str | None]:
    """The trial after this step, or None for the default; and the digest of the evidence that allowed it.

    With no `step`, the release goes straight to the default, if its recipe allows that.
    """
    settings, trial, name = bundle.rollout, ledger.routing.trial, bundle.digest[:SHORT]
    taken = STEPS.index(trial.step) + 1 if trial and trial.release == bundle.digest else 0
    if step in (None, "default") and not settings.required and not (step and taken):
        return None, None
    # Every promotion verifies, so the first step need not be asked for.
    if (step or "default") not in STEPS[taken : max(taken, 1) + 1]:
        raise Refusal(
            f"Release {name} must take its rollout's steps in order. Next: promote {name} --to {STEPS[taken]}"
        )
    evidence = None if step == "offline-verified" else _evidence(ledger, bundle, taken > 1)
    if step in (None, "default"):
        return None, evidence
    longest = bundle.manifest.position_contract.target.limit
    share = {"canary": settings.canary, "staged": settings.staged}.get(step, {})
    shares = share if isinstance(share, dict) else {longest: share}
    return Trial(release=bundle.digest, step=step, shares=shares), evidence


def _evidence(ledger: Ledger, bundle: Bundle, since_last_step: bool) -> str:
    name = bundle.digest[:SHORT]
    paths = sorted((ledger.project.attestations / bundle.digest).glob(ENDPOINT_EVIDENCE.format("*")))
    found = EndpointEvidence.read(paths[-1]) if paths else None
    stepped = max((entry.number for entry in ledger.entries if entry.action == "promote"), default=-1)
    whole = found and (found.release, found.max_length) == (
        bundle.digest,
        bundle.manifest.position_contract.target.limit,
    )
    if not found or not whole or (since_last_step and found.entries <= stepped):
        raise Refusal(
            f"This step needs a new check of the server, at every length: evaluate {name} --endpoint URL"
        )
    if found.failures:
        raise Refusal(f"The last check of the server for {name} failed: {'; '.join(found.failures)}.")
    return file_digest(paths[-1])


class Route(NamedTuple):
    release: str
    path: Path
    shadow: str | None = None
    """A release that should get a copy of the request, and whose reply is not used."""


class Gateway:
    """The project's routing as it was when this was made. Make another to follow a promotion."""

    def __init__(self, project: str | Path = ".") -> None:
        self._ledger = Ledger(Project(Path(project)))
        self._routing = self._ledger.routing

    def route(self, request_id: str, length: int) -> Route:
        """`length` is the prompt plus the reserved output. The same request always gets the same release.

        A request that a trial has taken stays with it as its share grows. From the canary on, the trial also
        takes what is too long for the live release.
        """
        live, trial = self._routing.live, self._routing.trial
        fits = {
            each
            for each in (live, trial and trial.release)
            if each and length <= self._ledger.releases[each].max_length
        }
        chosen, shadow = live, None
        if trial and trial.release in fits:
            shadow = trial.release if trial.step == "shadow" else None
            share = next((share for limit, share in sorted(trial.shares.items()) if length <= limit), 0)
            draw = int(digest_of([trial.release, str(request_id)]), 16) / 2**256
            if trial.step in ("canary", "staged") and (draw < share or live not in fits):
                chosen = trial.release
        if chosen not in fits:
            raise Refusal(f"{length:,} tokens exceed the window of the release that is served.")
        return Route(chosen, self._ledger.project.releases / chosen, shadow)
