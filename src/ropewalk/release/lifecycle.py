"""Register, promote and roll back.

Each verifies, commits one ledger entry and moves the `live` link, under one lock. After a crash the ledger
is whole, and the next command repairs what derives from it.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from filelock import Timeout

from ropewalk.contracts.digests import SHORT, file_digest
from ropewalk.contracts.errors import Refusal
from ropewalk.contracts.files import copy_files, list_files, remove_drafts, staged
from ropewalk.contracts.history import Routing
from ropewalk.contracts.project import Project
from ropewalk.contracts.rollout import Step
from ropewalk.contracts.site import read_site, site_path
from ropewalk.release.archive import archive
from ropewalk.release.bundle import MANIFEST, verify
from ropewalk.release.hook import deploy
from ropewalk.release.ledger import Ledger, settle
from ropewalk.release.registry import mirror
from ropewalk.release.rollout import take_step
from ropewalk.release.shelf import install, intact, restored, stocking
from ropewalk.release.signatures import require_trusted, sign


class Switch(NamedTuple):
    before: Routing
    after: Routing
    hook_error: str | None


@contextmanager
def locked(project: Project, timeout: float = -1) -> Iterator[Ledger]:
    with project.lock("ledger").acquire(timeout=timeout):
        if project.live.exists() and not project.live.is_symlink():
            raise Refusal(f"{project.live} must be a symbolic link that Ropewalk keeps. Move it away.")
        remove_drafts(project.ledger)
        settle(project)
        ledger = Ledger(project)
        _relink(ledger)
        yield ledger
        _relink(ledger)


def _is_linked(ledger: Ledger) -> bool:
    link = ledger.project.live
    return not ledger.live or (link.is_symlink() and link.readlink() == Path("releases", ledger.live))


def _relink(ledger: Ledger) -> None:
    if not _is_linked(ledger):
        with staged(ledger.project.live, beside=ledger.project.ledger) as draft:
            draft.symlink_to(f"releases/{ledger.live}")


def repair(project: Project) -> Ledger:
    """The ledger, after bringing the `live` link and MLflow up to it. It never waits for a writer."""
    ledger = Ledger(project)
    if not _is_linked(ledger):
        with suppress(Timeout), locked(project, timeout=0) as ledger:
            pass
    mirror(ledger, wait=False)
    return ledger


def restore(project: Project, ref: str | None) -> list[str]:
    """Make whole this release, or else every needed one, and then DVC's copy of it."""
    with stocking(project):
        with locked(project) as ledger:
            bundles = [
                restored(project, each) for each in sorted([ledger.resolve(ref)] if ref else ledger.needed)
            ]
        for bundle in bundles:
            archive(project, bundle.folder)
    return [bundle.digest for bundle in bundles]


def register(project: Project, releases: Sequence[Sequence[Path]]) -> None:
    """Each release is the folders whose files make it, with the one that holds the manifest last."""
    with stocking(project):
        for parts in releases:
            digest = file_digest(parts[-1] / MANIFEST)
            bundle = intact(project, digest) or install(project, digest, partial(_copy, parts))
            archive(project, bundle.folder)
            if key := read_site(project).signing_key:
                sign(project, bundle, site_path(project, key))
            with locked(project) as ledger:
                ledger.register(digest, bundle.registration)
    mirror(ledger)


def _copy(parts: Sequence[Path], folder: Path) -> None:
    for part in parts:
        copy_files(part, list_files(part), folder)


def promote(
    project: Project,
    ref: str,
    *,
    step: Step | None = None,
    expect: str | None = None,
    reason: str | None = None,
) -> Switch:
    with locked(project) as ledger:
        before, digest = _expected(ledger, expect), ledger.resolve(ref)
        bundle = verify(project.releases / digest, digest)
        require_trusted(project, bundle)
        if bundle.verdict and not bundle.passed:
            raise Refusal(
                f"Release {digest[:SHORT]} cannot be promoted: {'; '.join(bundle.verdict.failures)}."
            )
        if digest != before.live:
            trial, evidence = take_step(ledger, bundle, step)
            ledger.promote(digest, trial, reason=reason, evidence=evidence)
    return _announce(ledger, before)


def rollback(
    project: Project, *, to: str | None = None, expect: str | None = None, reason: str | None = None
) -> Switch:
    """The release that is live may be damaged."""
    with locked(project) as ledger:
        before, release = _expected(ledger, expect), to and ledger.resolve(to)
        restored(project, ledger.way_back(release).live)
        ledger.rollback(release, reason=reason)
    return _announce(ledger, before)


def _expected(ledger: Ledger, expect: str | None) -> Routing:
    live = ledger.routing.live
    if expect is not None and ledger.resolve(expect) != live:
        raise Refusal(f"{live[:SHORT]} is live, and not {expect}. Nothing was changed.")
    return ledger.routing


def _announce(ledger: Ledger, before: Routing) -> Switch:
    error = deploy(ledger.project)
    mirror(ledger)
    return Switch(before, ledger.routing, error)
