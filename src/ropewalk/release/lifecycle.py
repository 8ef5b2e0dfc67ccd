"""Register, promote and roll back.

Each verifies, commits one ledger entry, and then updates what derives from the ledger, under one lock.
After a crash the ledger is whole, and the next command repairs the rest.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from filelock import Timeout

from ropewalk.contracts.digests import SHORT, file_digest
from ropewalk.contracts.errors import Refusal
from ropewalk.contracts.files import copy_files, list_files, remove, remove_drafts, staged
from ropewalk.contracts.history import Registration
from ropewalk.contracts.project import Project
from ropewalk.release.archive import archive
from ropewalk.release.bundle import MANIFEST, Bundle, verify
from ropewalk.release.ledger import Ledger
from ropewalk.release.registry import is_current, mirror, tolerating_mlflow


@contextmanager
def _locked(project: Project, timeout: float = -1) -> Iterator[Ledger]:
    with project.lock("ledger").acquire(timeout=timeout):
        ledger = Ledger(project)
        if project.live.exists() and not project.live.is_symlink():
            raise Refusal(f"{project.live} must be a symbolic link that Ropewalk keeps. Move it away.")
        _relink(ledger)
        yield ledger
        _relink(ledger)
        with tolerating_mlflow():
            mirror(ledger)


def _is_linked(ledger: Ledger) -> bool:
    link = ledger.project.live
    return not ledger.live or (link.is_symlink() and link.readlink() == Path("releases", ledger.live))


def _relink(ledger: Ledger) -> None:
    if not _is_linked(ledger):
        with staged(ledger.project.live) as draft:
            draft.symlink_to(f"releases/{ledger.live}")


def repair(project: Project) -> Ledger:
    """The ledger, after bringing the `live` link and MLflow up to it. It never waits for a writer."""
    ledger = Ledger(project)
    if _is_linked(ledger) and is_current(ledger):
        return ledger
    try:
        with _locked(project, timeout=0) as repaired:
            return repaired
    except Timeout:
        return ledger


def register(project: Project, releases: Sequence[Sequence[Path]]) -> None:
    """Each release is the folders whose files make it, with the one that holds the manifest last."""
    with _locked(project) as ledger:
        remove_drafts(project.releases)
        for parts in releases:
            bundle = _install(project, parts)
            archive(project, bundle.folder)
            manifest = bundle.manifest
            registration = Registration(
                model_digest=manifest.model_digest,
                base=manifest.parent_release_digest,
                max_length=manifest.position_contract.target.limit,
                passed=bundle.passed,
            )
            ledger.register(bundle.digest, registration)


def _install(project: Project, parts: Sequence[Path]) -> Bundle:
    digest = file_digest(parts[-1] / MANIFEST)
    folder = project.releases / digest
    try:
        return verify(folder)
    except Refusal:
        with staged(folder) as draft:
            for part in parts:
                copy_files(part, list_files(part), draft)
            manifest = verify(draft, digest).manifest
            for name in list_files(draft):
                (draft / name).chmod(0o444)
            remove(folder)  # a damaged copy, if any
        return Bundle(folder, digest, manifest)


def promote(project: Project, ref: str) -> tuple[str | None, str]:
    """Returns what was live and what is live now."""
    with _locked(project) as ledger:
        before, digest = ledger.live, ledger.resolve(ref)
        verdict = verify(project.releases / digest, digest).verdict
        if verdict and not verdict.passed:
            raise Refusal(f"Release {digest[:SHORT]} cannot be promoted: {'; '.join(verdict.failures)}.")
        ledger.promote(digest)
        return before, digest


def rollback(project: Project) -> tuple[str | None, str]:
    """Returns what was live and what is live now. The release that was live may be damaged."""
    with _locked(project) as ledger:
        before, digest = ledger.live, ledger.fallback.live
        verify(project.releases / digest, digest)
        ledger.rollback()
        return before, digest
